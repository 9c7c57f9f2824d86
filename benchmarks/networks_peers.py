"""Networks to measure, and other ways to give them a variance, written in NumPy."""

import warnings
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from sklearn.neural_network import MLPRegressor

import gpflow_nnfeatures as nnf
from benchmarks.common import nlpd
from gpflow_nnfeatures import neurons_from_layer, nystrom_residual
from gpflow_nnfeatures.inputs import Array

Data = tuple[Array, Array]


def hold_out(X: Array, Y: Array) -> tuple[Data, Data]:
    """Training rows, and a sixth for validation."""
    count = len(X) // 6
    return (X[count:], Y[count:]), (X[:count], Y[:count])


def train(data: Data, seed: int, kind: Any = MLPRegressor, **options: Any) -> Any:
    defaults = {
        "hidden_layer_sizes": (64,),
        "learning_rate_init": 5e-3,
        "max_iter": min(500, 600_000 // len(data[0])),
        "n_iter_no_change": 30,
        "tol": 1e-5,
    }
    with warnings.catch_warnings(record=True):  # The budget ends before convergence.
        return kind(random_state=seed, **defaults | options).fit(data[0], data[1].ravel())


def last_layer(mlp: Any, X: Array) -> Array:
    return np.c_[np.maximum(X @ mlp.coefs_[0] + mlp.intercepts_[0], 0), np.ones(len(X))]


def unit_slopes(mlp: Any, X: Array) -> Array:
    return (
        (last_layer(mlp, X)[:, :-1] > 0)
        * np.linalg.norm(mlp.coefs_[1], axis=1)
        * np.sign(mlp.coefs_[1][:, 0])
    )


def jacobian(mlp: Any, X: Array) -> Array:
    first = np.c_[X, np.ones(len(X))][:, :, None] * unit_slopes(mlp, X)[:, None, :]
    return np.c_[first.reshape(len(X), -1), last_layer(mlp, X)]


def calibrate(epistemic: Array, errors: Array) -> tuple[float, Array]:
    """The least NLPD of a + b·epistemic on these rows, and that (a, b)."""
    units = np.mean(errors**2) / np.array([1, epistemic.mean()])

    def loss(logs: Array) -> float:
        a, b = units * np.exp(logs)
        return nlpd(errors, 0, a + b * epistemic)

    best = scipy.optimize.minimize(loss, [-0.5, -1.0], bounds=[(-10, 3)] * 2)
    return best.fun, units * np.exp(best.x)


def laplace(
    features: Array, num_train: int, validation: slice, errors: Array
) -> tuple[Array, Array]:
    """Posterior variance of every row, as if left out, and each training row's leverage.

    Training rows come first. The prior precision is the best for `errors`, on the validation rows.
    """
    power, basis = scipy.linalg.eigh(features[:num_train].T @ features[:num_train], driver="evd")
    precisions = np.logspace(-2, 3, 11)
    variances = (features @ basis) ** 2 @ (1 / (np.maximum(power, 0)[:, None] + precisions))
    epistemic = min(variances.T, key=lambda epistemic: calibrate(epistemic[validation], errors)[0])
    leverage = epistemic[:num_train]
    return np.r_[leverage / (1 - leverage), epistemic[num_train:]], leverage


def nystrom(mlp: Any, X: Array) -> Array:
    kernel = nnf.kernels.NNGP(X.shape[1])
    return nystrom_residual(neurons_from_layer(mlp, X, kernel).features, kernel, X)
