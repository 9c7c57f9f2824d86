"""Just past the rows: `fit_streaming` beside the true function, and beside the exact GP.

A score is the RMS of errors in predicted standard deviations, so 1 is right and more is too sure.
"Gap" and "ratio" are as in `streaming_forecasts`.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from gpflow.kernels import RBF, Matern12, Matern32, Matern52

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import Array

from .common import print_table
from .streaming_forecasts import beside_exact, beyond

SMOOTH: list[Callable[[Array], Array]] = [
    lambda X: X[:, 0] / 3 - X[:, 1:].sum(1) / 5,
    lambda X: np.sum((X - 4) ** 2, 1) / 15,
    lambda X: np.sin(X[:, 0]) * np.cos(X[:, 1:].sum(1) / 2),
]


def mean_square(model: Any, X: Array, truth: Array, noise: float) -> float:
    mean, variance = map(np.ravel, model.predict_y(X))
    return np.mean(((mean - truth) ** 2 + noise**2) / variance)


def on_rough(kind: type, order: int, noise: float = 1e-4) -> list[float]:
    """The scores among the rows and past them, on a random walk that is summed `order` times."""
    steps, squares = np.geomspace(0.02, 0.3, 6), []
    tests = np.linspace(0, 10, 1000), np.r_[-steps, 10 + steps]
    for rng in map(np.random.default_rng, range(20)):
        walk, x = rng.normal(size=100_000), rng.uniform(0, 10, 50_000)
        for _ in range(order):
            walk = np.cumsum(walk) / np.cumsum(walk).std()
        y, *truths = (np.interp(t, np.linspace(-1, 11, len(walk)), walk) for t in (x, *tests))
        model = nnf.fit_streaming((x, rng.normal(y, noise)), kind(), 128)
        squares.append(
            [mean_square(model, *pair, noise) for pair in zip(tests, truths, strict=True)]
        )
    return np.sqrt(np.mean(squares, 0)).tolist()


def walk_forecasts(steps: int, num_features: int) -> list[Any]:
    """The RMSE over the next 2% of twenty random walks, that of their last value, and coverage.

    One continuation of a walk is about one draw of the error, so each walk gets fifty.
    """
    x, found = np.arange(1.02 * steps), []
    for rng in map(np.random.default_rng, range(20)):
        past = np.cumsum(rng.normal(size=steps))
        model = nnf.fit_streaming((x[:steps], past), Matern12(), num_features)
        mean, variance = map(np.ravel, model.predict_y(x[steps:]))
        changes = np.cumsum(rng.normal(size=(50, len(mean))), 1)
        squares = (past[-1] + changes - mean) ** 2
        found.append(np.mean([squares, changes**2, squares < 1.96**2 * variance], (1, 2)))
    ours, last, coverage = np.mean(found, 0)
    return [steps, num_features, ours**0.5, last**0.5, coverage]


def on_smooth(kind: type, width: int, noise: float) -> str:
    """The largest gap, ratio and score over a plane, a bowl and a wave."""
    rng, found = np.random.default_rng(0), []
    for function in SMOOTH:
        X = rng.uniform(0, 10, (1000, width))
        y, ends = rng.normal(function(X), noise), beyond(X[:, 0])
        model, rows = nnf.fit_streaming((X, y), kind(), 256), np.c_[ends, 0 * ends + 5][:, :width]
        score = mean_square(model, rows, function(rows), noise) ** 0.5
        found.append([*beside_exact(model, X, y, rows)[1:], score])
    return "{:.2f}, {:.1f}, {:.1f}".format(*np.max(found, 0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    forecasts = [walk_forecasts(*case) for case in product([10**5, 10**6], [64, 256])]
    print_table(forecasts, ["Steps", "Features", "RMSE", "Last value", "Coverage"])
    walks = [(Matern12, 1), (Matern32, 1), (Matern32, 2)]
    rows: list[Any] = [[kind.__name__, order, *on_rough(kind, order)] for kind, order in walks]
    print_table(rows, ["Kernel", "Sums", "Among the rows", "Past them"], ".2f")
    cases = list(product([1, 2], [0.1, 0.01]))
    rows = [
        [kind.__name__, *(on_smooth(kind, *case) for case in cases)]
        for kind in (RBF, Matern52, Matern32, Matern12)
    ]
    print_table(rows, ["Kernel", *(f"D = {width}, noise {noise}" for width, noise in cases)])
