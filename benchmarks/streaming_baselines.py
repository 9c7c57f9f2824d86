"""Stock GPflow models with 512 inducing points, each as a series of ever better predictors.

A baseline yields (CPU seconds so far, model) once it has used each of the given times. Its clock
leaves out k-means, tracing and scoring, all of which a user would have to wait for.
"""

import time
from collections.abc import Iterator, Sequence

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
) -> Progress:
    """Adam on everything, or with `gamma`, natural gradients on q(u) from one backward pass."""
    likelihood = gpflow.likelihoods.Gaussian(0.5)
    model = gpflow.models.SVGP(kernel, likelihood, _inducing_points(X), num_data=len(X))
    q = [model.q_mu.unconstrained_variable, model.q_sqrt.unconstrained_variable]
    gpflow.set_trainable([model.q_mu, model.q_sqrt], gamma is None)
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
        # A running mean of the first batches, which then settles to a moving average.
        step(X[rows], Y[rows], tf.constant(max(gamma or 0, 2 / (count + 2)), tf.float64))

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
    loss, optimiser = small.training_loss_closure(), gpflow.optimizers.Scipy()

    def train(seconds: float) -> None:
        def stop_on_time(_: Array) -> None:
            if time.process_time() > deadline:
                raise StopIteration

        deadline = time.process_time() + seconds
        optimiser.minimize(loss, small.trainable_variables, callback=stop_on_time)

    def solve() -> gpflow.models.SVGP:
        full = gpflow.models.SGPR(
            (X[:solve_rows], Y[:solve_rows]),
            kernel,
            small.inducing_variable,
            likelihood=small.likelihood,
        )
        mean, covariance = full.compute_qu()
        root = tf.linalg.cholesky(covariance)[None]
        return gpflow.models.SVGP(
            kernel, small.likelihood, small.inducing_variable, q_mu=mean, q_sqrt=root, whiten=False
        )

    train(0)
    trained, start = 0.0, time.process_time()
    solve()
    solving = time.process_time() - start
    for limit in times:
        if limit > trained + solving:
            start = time.process_time()
            train(limit - trained - solving)
            trained += time.process_time() - start
            yield trained + solving, solve()
