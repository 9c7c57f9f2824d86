"""Small trained networks, and a NumPy forward pass to check against."""

import functools
import itertools
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor


def fit(estimator, X, y):
    with warnings.catch_warnings(record=True):  # Small budgets stop before convergence.
        return estimator.fit(X, y)


def regressor(hidden=(12,), **options):
    return MLPRegressor(
        hidden_layer_sizes=hidden,
        **{"solver": "lbfgs", "max_iter": 150, "random_state": 0} | options,
    )


def classifier(hidden=(12,), **options):
    return MLPClassifier(hidden, solver="lbfgs", max_iter=60, random_state=0, **options)


def noise_sd(X):
    return 0.05 + 0.2 * (X[:, 0] + 2) / 4


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 3))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + noise_sd(X) * rng.standard_normal(rows)


TRAIN, VALIDATION, TEST = draw(500, 0), draw(300, 1), draw(2000, 2)


def arrays_of(mlp):
    return [a.copy() for pair in zip(mlp.coefs_, mlp.intercepts_, strict=True) for a in pair]


@functools.cache
def trained():
    return fit(regressor(), *TRAIN)


def random_arrays(widths, seed=0):
    rng = np.random.default_rng(seed)
    shapes = itertools.pairwise(widths)
    return [rng.normal(0, n**-0.5, shape) for n, m in shapes for shape in [(n, m), m]]


def forward(arrays, X, activation=np.tanh):
    for W, b in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
        X = activation(X @ W + b)
    return X @ arrays[-2] + arrays[-1]
