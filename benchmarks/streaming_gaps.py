"""A stock SGPR with too few features, trained by SciPy, in a hole among its 3,000 rows.

It has a `QuadratureKernel` from `from_data`, the same nodes without the prior for their detail, or
as many inducing points. Each is fitted to twelve draws from a kernel of variance 1.
"""

import time
import warnings
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import RBF, Kernel, Matern12, Matern32

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import Array

from .common import print_table, rmse
from .timed import kmeans


def Seasonal(variance: float, lengthscale: float) -> Kernel:
    return Matern32(variance, lengthscale) * gpflow.kernels.Periodic(RBF())


# The kernel, its true and its first lengthscale, the columns, the features and the hole's radius.
CASES = [
    (Seasonal, 1.5, 2.0, 1, 40, 1),
    (Matern12, 2.0, 2.0, 1, 24, 1),
    (Matern32, 0.5, 1.0, 1, 24, 1),
    (RBF, 0.2, 1.0, 1, 24, 1),
    (Matern32, 1.5, 2.0, 2, 100, 2),
    (RBF, 0.7, 1.0, 2, 100, 2),
    (Matern32, 3.0, 3.0, 2, 60, 1),
    (Matern32, 4.0, 5.0, 3, 100, 4),
]
NAMES = ["from_data", "Without the detail", "Inducing points"]
NOISE = 0.03


def choices(X: Array, start: Kernel, count: int) -> list[tuple[Kernel, Any]]:
    kernel = nnf.kernels.QuadratureKernel.from_data(X, start, count, seed=0)
    plain = nnf.kernels.QuadratureKernel(gpflow.utilities.deepcopy(start), kernel.basis)
    features = nnf.QuadratureFeatures.from_data(X, kernel, kernel.rank)
    return [
        (kernel, features),
        (plain, features),
        (start, kmeans(X, count)),
    ]


def in_a_hole(kind: Any, true: float, first: float, width: int, count: int, radius: int) -> list:
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (5000, width))
    is_inside = np.linalg.norm(X - 5, axis=1) < radius
    X = np.vstack([X[~is_inside][:3000], X[is_inside][:300]])
    root = np.linalg.cholesky(kind(1.0, true)(X) + NOISE**2 * np.eye(len(X)))
    (X, hole), (Y, truth) = (np.split(A, [3000]) for A in (X, root @ rng.normal(size=(len(X), 12))))
    cells = [kind.__name__, width, count]
    for kernel, features in choices(X, kind(1.0, first), count):
        model = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)
        gpflow.optimizers.Scipy().minimize(
            model.training_loss, model.trainable_variables, options={"maxiter": 60}
        )
        mean, variance = map(np.array, model.predict_y(hole))
        coverage, learned = np.mean((mean - truth) ** 2 < 1.96**2 * variance), kernel.K_diag(hole)
        cells.append(f"{rmse(mean, truth):.2f}, {coverage:.0%}, {learned[0]:.2g}")
    return cells


def milliseconds(width: int, count: int) -> list[float]:
    """For an SVGP's gradient on 1,024 rows."""
    X, found = np.random.default_rng(0).uniform(-2, 2, (20_000, width)), [width, count]
    for kernel, features in choices(X, Matern32(), count):
        model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)

        @tf.function(autograph=False)
        def step(rows: tf.Tensor, model: Any = model) -> Any:
            return tf.gradients(model.training_loss((rows, rows[:, :1])), model.trainable_variables)

        step(X[:1024])
        start = time.process_time()
        for rows in np.split(X[:10_240], 10):
            step(rows)
        found.append(100 * (time.process_time() - start))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    print_table([in_a_hole(*case) for case in CASES], ["Kernel", "Columns", "Features", *NAMES])
    times = [milliseconds(*case) for case in [(1, 128), (2, 256), (2, 512)]]
    print_table(times, ["Columns", "Features", *NAMES], ".0f")
