"""Peers of `fit_streaming`: stock GPflow, LightGBM and nearest neighbours.

A GPflow baseline yields (CPU seconds so far, model) once it has used each of the given times. Its
clock leaves out k-means, tracing and scoring, all of which a user would have to wait for.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gpflow
import lightgbm
import numpy as np
import tensorflow as tf
from sklearn.neighbors import KNeighborsRegressor

from gpflow_nnfeatures.inputs import Array

from .common import rmse
from .timed import kmeans, training

Progress = Iterator[tuple[float, gpflow.models.GPModel]]


def boosted_trees(
    X: Array, Y: Array, objective: str, categories: Any = "auto", **settings: Any
) -> Any:
    """LightGBM, stopped early on the first tenth of the rows."""
    held, y = len(X) // 10, Y[:, 0]
    train = lightgbm.Dataset(X[held:], y[held:], categorical_feature=categories)
    options = {"num_leaves": 63, "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    return lightgbm.train(
        options | settings | {"objective": objective},
        train,
        2000,
        [train.create_valid(X[:held], y[:held])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )


def neighbours(X: Array, Y: Array) -> KNeighborsRegressor:
    """With the number of neighbours that does best on the first tenth of the rows."""
    held = len(X) // 10
    model = KNeighborsRegressor(weights="distance").fit(X[held:], Y[held:, 0])
    distances, index = model.kneighbors(X[:held][:5000], 64)
    weights = 1 / (distances + 1e-12)
    means = np.cumsum(weights * Y[held:, 0][index], 1) / np.cumsum(weights, 1)
    errors = [rmse(Y[: len(means), 0], mean) for mean in means.T]
    return model.set_params(n_neighbors=1 + int(np.argmin(errors)))


def svgp(
    X: Array,
    Y: Array,
    kernel: gpflow.kernels.Kernel,
    num_inducing: int,
    times: Sequence[float],
    *,
    gamma: float,
    rate: float = 0.03,
    batch: int = 1024,
    move_points: bool = True,
    likelihood: gpflow.likelihoods.Likelihood | None = None,
    mean: float = 0.0,
) -> Progress:
    """Natural gradients on q(u) and Adam on the rest, from one backward pass."""
    model = gpflow.models.SVGP(
        kernel,
        likelihood or gpflow.likelihoods.Gaussian(0.5),
        kmeans(X, num_inducing),
        mean_function=gpflow.functions.Constant(mean),
        num_data=len(X),
    )
    gpflow.set_trainable(model.inducing_variable, move_points)

    def schedule(count: int, seconds: float) -> tuple[float, float]:
        # A running mean of the first batches, which then settles to a moving average. Old batches
        # must fade sooner if the points move.
        haste = 2 if move_points else 1
        size = max(gamma, haste / (count + haste))
        if likelihood:  # Only a Gaussian's natural gradient holds far from the present q(u).
            size = min(size, 1e-3 * 1.5 ** min(count, 20), 0.2)
        return rate, size

    for elapsed, _ in training(model, (X, Y), times, schedule, batch, natural=True):
        yield elapsed, model


def sgpr(
    X: Array,
    Y: Array,
    kernel: gpflow.kernels.Kernel,
    num_inducing: int,
    times: Sequence[float],
    *,
    rows: int,
    solve_rows: int,
) -> Progress:
    """L-BFGS on `rows` rows, then the exact q(u) from `solve_rows` rows.

    One gradient on all rows takes a large part of the time allowed, so that would not train at all.
    """
    small = gpflow.models.SGPR(
        (X[:rows], Y[:rows]), kernel, kmeans(X, num_inducing), noise_variance=0.5
    )
    loss, variables = small.training_loss_closure(), small.trainable_variables
    optimiser = gpflow.optimizers.Scipy()
    optimiser.minimize(loss, variables, options={"maxiter": 1})
    solve = _solver(X[:solve_rows], Y[:solve_rows], small)
    solving = solve()[0]

    # One unbroken run, since a restart would cost L-BFGS its memory.
    def record(values: Array) -> None:
        steps.append((time.process_time() - start + solving, values.copy()))
        if steps[-1][0] > times[-1]:
            raise StopIteration

    steps, start = [(solving, optimiser.initial_parameters(variables))], time.process_time()
    optimiser.minimize(loss, variables, callback=record)
    for limit in times:
        if within := [step for step in steps if step[0] <= limit]:
            optimiser.assign_tensors(variables, optimiser.unpack_tensors(variables, within[-1][1]))
            yield limit, solve()[1]


def untrained_sgpr(
    X: Array, Y: Array, kernel: gpflow.kernels.Kernel, num_inducing: int, times: Sequence[float]
) -> Progress:
    """The exact q(u) at the given hyperparameters, from as many rows as there is time for."""
    start = gpflow.models.SGPR((X[:1], Y[:1]), kernel, kmeans(X, num_inducing), noise_variance=0.5)
    rate = 20_000 / _solver(X[:20_000], Y[:20_000], start)()[0]
    for limit in times:
        rows = int(rate * limit)
        yield _solver(X[:rows], Y[:rows], start)()
        if rows >= len(X):
            break


def _solver(
    X: Array, Y: Array, model: gpflow.models.SGPR
) -> Callable[[], tuple[float, gpflow.models.SVGP]]:
    """Gives the seconds that q(u) takes, and a model that holds it. XLA is 2 to 12 times faster."""
    kernel, points, likelihood = model.kernel, model.inducing_variable, model.likelihood
    full = gpflow.models.SGPR((X, Y), kernel, points, likelihood=likelihood)
    compute_qu = tf.function(full.compute_qu, autograph=False, jit_compile=True)
    compute_qu()

    def solve() -> tuple[float, gpflow.models.SVGP]:
        start = time.process_time()
        mean, covariance = compute_qu()
        root = tf.linalg.cholesky(covariance)[None]
        seconds = time.process_time() - start
        return seconds, gpflow.models.SVGP(
            kernel, likelihood, points, q_mu=mean, q_sqrt=root, whiten=False
        )

    return solve
