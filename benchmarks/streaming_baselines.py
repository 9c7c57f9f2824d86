"""Stock GPflow models with 512 inducing points, each as a series of ever better predictors.

A baseline yields (CPU seconds so far, model) once it has used each of the given times. Its clock
leaves out k-means, tracing and scoring, all of which a user would have to wait for.
"""

import time
from collections.abc import Callable, Iterator, Sequence

import gpflow
import numpy as np
import tensorflow as tf
import tf_keras
from sklearn.cluster import KMeans

from gpflow_nnfeatures.inputs import Array

NUM_INDUCING = 512
Progress = Iterator[tuple[float, gpflow.models.GPModel]]


def _inducing_points(X: Array) -> Array:
    return KMeans(NUM_INDUCING, n_init=1, random_state=0).fit(X[:20_000]).cluster_centers_


def svgp(
    X: Array,
    Y: Array,
    kernel: gpflow.kernels.Kernel,
    times: Sequence[float],
    *,
    rate: float,
    batch: int = 1024,
    gamma: float | None = None,
    move_points: bool = True,
) -> Progress:
    """Adam on everything, or with `gamma`, natural gradients on q(u) from one backward pass."""
    likelihood = gpflow.likelihoods.Gaussian(0.5)
    model = gpflow.models.SVGP(kernel, likelihood, _inducing_points(X), num_data=len(X))
    q = [model.q_mu.unconstrained_variable, model.q_sqrt.unconstrained_variable]
    gpflow.set_trainable([model.q_mu, model.q_sqrt], gamma is None)
    gpflow.set_trainable(model.inducing_variable, move_points)
    adam, variables = tf_keras.optimizers.legacy.Adam(rate), model.trainable_variables
    natural = gpflow.optimizers.NaturalGradient(1.0)

    @tf.function(autograph=False)
    def step(X_batch: tf.Tensor, Y_batch: tf.Tensor, natural_rate: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            tape.watch(q)
            loss = model.training_loss((X_batch, Y_batch))
        gradients, q_gradients = tape.gradient(loss, (variables, q if gamma else []))
        adam.apply_gradients(zip(gradients, variables, strict=True))
        if gamma:
            # The public `minimize` would repeat the forward and backward pass.
            natural.gamma = natural_rate
            natural._natgrad_apply_gradients(*q_gradients, model.q_mu, model.q_sqrt)

    def run(count: int) -> None:
        rows = rng.integers(len(X), size=batch)
        # A running mean of the first batches, which then settles to a moving average. Old batches
        # must fade sooner if the points move.
        haste = 2 if move_points else 1
        step(X[rows], Y[rows], tf.constant(max(gamma or 0, haste / (count + haste)), tf.float64))

    rng, elapsed, count = np.random.default_rng(0), 0.0, 1
    run(0)
    for limit in times:
        start = time.process_time() - elapsed
        while (elapsed := time.process_time() - start) < limit:
            run(count)
            count += 1
        yield elapsed, model


def sgpr(
    X: Array,
    Y: Array,
    kernel: gpflow.kernels.Kernel,
    times: Sequence[float],
    *,
    rows: int,
    solve_rows: int,
) -> Progress:
    """L-BFGS on `rows` rows, then the exact q(u) from `solve_rows` rows.

    One gradient on all rows takes a large part of the time allowed, so that would not train at all.
    """
    small = gpflow.models.SGPR(
        (X[:rows], Y[:rows]), kernel, _inducing_points(X), noise_variance=0.5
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
    X: Array, Y: Array, kernel: gpflow.kernels.Kernel, times: Sequence[float]
) -> Progress:
    """The exact q(u) at the given hyperparameters, from as many rows as there is time for."""
    start = gpflow.models.SGPR((X[:1], Y[:1]), kernel, _inducing_points(X), noise_variance=0.5)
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
