"""Neurons on a DeepKernel for a large table, with held-out rows as the judge.

Two networks, with and without sinusoids, train side by side at first. The better one goes on until
its steps run out or it stops improving, and `from_network` then sets the variance. Work is counted
in steps and never in seconds, so a busy machine gives the same model.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras

from ..batches import in_batches
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array
from ..kernels.deep import NUM_OUTPUTS, DeepKernel
from ..likelihoods import BoundedCategorical, Logistic
from ..models import FittedSVGP
from ..networks import from_network

UNITS, NUM_INDUCING, MAX_OUTPUTS = 96, 32, 16
MIN_BATCH, MAX_BATCH = 128, 512
RATE, STEPS_PER_CALL, ROUNDS = 0.05, 20, 25
# As shares of the training: when the choice is made, how long the rate falls, and the patience.
RACE, DECAY, PATIENCE = 0.28, 0.4, 0.4
VARIANCE_ROWS, VARIANCE_RANK = 16_384, 400


class EncodedRows(NamedTuple):
    X: Array
    Y: Array
    weights: Array

    def drawn(self, shape: Any, rng: np.random.Generator) -> Array:
        """Places of rows in proportion to their weights, with no more repeats than that needs."""
        count, edges = int(np.prod(shape)), np.cumsum(self.weights)
        marks = (np.arange(count) + rng.random()) * (edges[-1] / count)
        return rng.permutation(np.searchsorted(edges[:-1], marks)).reshape(shape)


def num_steps(num_rows: int, width: int, num_classes: int) -> float:
    """At the default effort. Dearer steps are fewer, and the largest tables still get 3 passes."""
    cost = max(1, 0.6 + width / 100 + num_classes / 15) ** 0.5
    return max(10_000 * (num_rows / 36_000) ** 0.4 / cost, 3 * num_rows / MAX_BATCH)


def batch_size(num_rows: int, share: float) -> int:
    """The noise of small batches curbs overfitting, but at first it could drown a weak signal."""
    size = max(1.5 * num_rows**0.5, MIN_BATCH)
    return int(min(2 * size if share < 0.1 else size, MAX_BATCH))


class Candidate:
    """An SVGP in training. `best` is the running average of its variables that scored best."""

    def __init__(
        self,
        rows: EncodedRows,
        held_out: EncodedRows,
        num_data: int,
        classes: int,
        sinusoids: bool,
        rng: Any,
    ) -> None:
        latents = classes if classes > 2 else 1
        kernel = DeepKernel.from_data(
            rows.X,
            rng,
            sinusoids=sinusoids,
            column_scales=True,
            units=UNITS,
            num_outputs=int(np.clip(latents, NUM_OUTPUTS, MAX_OUTPUTS)),
        )
        # On the sphere this equals `ZonalMatern`, without checks that would slow each step.
        kernel.kernel = gpflow.kernels.Matern32()
        gpflow.set_trainable(kernel.kernel.lengthscales, False)
        # Standardising would make a rare indicator huge.
        kernel.body.scales.assign(np.minimum(kernel.body.scales, 2))
        size = int(np.clip(2 * latents, NUM_INDUCING, 128))
        likelihood = BoundedCategorical(classes) if classes > 2 else Logistic()
        # A q(u) that is narrow and off zero gives the network a gradient from the first step.
        self.model = gpflow.models.SVGP(
            kernel,
            likelihood if classes else gpflow.likelihoods.Gaussian(0.3),
            NeuronFeatures.from_data(rows.X[:4096], kernel, size, seed=rng),
            mean_function=gpflow.functions.Constant(_log_odds(rows, classes)) if classes else None,
            num_latent_gps=latents,
            q_diag=latents > 1,
            q_mu=rng.normal(0, 0.5, (size, latents)),
            q_sqrt=np.full((size, latents), 0.1) if latents > 1 else 0.1 * np.eye(size)[None],
            num_data=num_data,
        )
        self.variables, self.rate = self.model.trainable_variables, tf.Variable(RATE)
        self.optimizer = tf_keras.optimizers.legacy.Adam(self.rate, beta_2=0.99)
        # A step of zero makes Adam's state, which would otherwise cost a second trace.
        self.optimizer.apply_gradients((tf.zeros_like(v), v) for v in self.variables)
        self.held_out, self.caution, self.calls = held_out, 1.0, 0
        self.best = self.average = self._values()
        self.loss, self.improved_at = np.inf, 0.0

        batches = [tf.TensorSpec([STEPS_PER_CALL, None, A.shape[1]], tf.float64) for A in rows[:2]]
        kernel.body.precision = "float32"
        self._steps = _traced(self._steps_on, *batches, tf.TensorSpec([], tf.float64))
        self._losses = _traced(self._losses_on, *map(tf.TensorSpec.from_tensor, self._held()))
        kernel.body.precision = "float64"

    def _held(self) -> list[tf.Tensor]:
        return [tf.constant(A) for A in self.held_out[:2]]

    def _steps_on(self, X: tf.Tensor, Y: tf.Tensor, prior_weight: tf.Tensor) -> Any:
        model = self.model

        def step(i: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = -model.elbo((X[i], Y[i])) - prior_weight * model.log_prior_density()
            self.optimizer.minimize(loss, self.variables, tape=tape)
            return [i + 1]

        return tf.while_loop(lambda i: i < STEPS_PER_CALL, step, [0], parallel_iterations=1)

    def _losses_on(self, X: tf.Tensor, Y: tf.Tensor) -> tf.Tensor:
        """Of the mean alone, since the variance is set afterwards."""
        mean, likelihood = self.model.predict_f(X)[0], self.model.likelihood
        if isinstance(likelihood, gpflow.likelihoods.Gaussian):
            return tf.square(mean - Y)[:, 0]
        return -likelihood.log_prob(X, mean, Y)

    def _values(self) -> list[Array]:
        return [variable.numpy() for variable in self.variables]

    def assign(self, values: list[Array]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def train(self, rows: EncodedRows, batches: Array, shares: Array) -> None:
        """One round. Call i takes the rows `batches[i]`, at `shares[i]` of the way through."""
        try:
            for batch, share in zip(batches, shares, strict=True):
                self.rate.assign(self.caution * RATE * min((1 - share) / DECAY, 1))
                # At full weight from the start, the prior can erase a signal before it is found.
                prior_weight = tf.constant(min(share / RACE, 1), tf.float64)
                self._steps(tf.constant(rows.X[batch]), tf.constant(rows.Y[batch]), prior_weight)
                # Averaging over about the last seventh of the steps acts as a small ensemble.
                self.calls += 1
                pairs = zip(self.average, self._values(), strict=True)
                self.average = [old + (new - old) * 7 / (self.calls + 6) for old, new in pairs]
            latest = self._values()
            self.assign(self.average)
            loss = np.average(self._losses(*self._held()), weights=self.held_out.weights)
        except tf.errors.InvalidArgumentError:  # The body or a Cholesky met a NaN.
            loss = np.nan
        if not np.isfinite(loss):
            latest, self.calls, self.caution = self.best, 0, self.caution / 2
            self.average = self.best
            for state in self.optimizer.variables():
                state.assign(tf.zeros_like(state))
        elif loss < self.loss:
            self.best, self.loss, self.improved_at = self.average, float(loss), shares[-1]
        self.assign(latest)


def _log_odds(rows: EncodedRows, classes: int) -> Array:
    logs = np.log(np.bincount(rows.Y[:, 0].astype(int), rows.weights, classes) + 0.5)
    return logs - logs.mean() if classes > 2 else np.diff(logs)


def _traced(function: Callable[..., Any], *signature: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def fit_deep(
    pools: Sequence[Callable[[], EncodedRows]],
    held_out: EncodedRows,
    num_data: int,
    classes: int,
    effort: float,
    rng: np.random.Generator,
    tick: Callable[[float], Any],
) -> tuple[FittedSVGP, dict[str, float]]:
    """The calibrated model, and each network's held-out loss when the choice was made.

    :param pools: each makes a share of the training rows, so that few are in memory.
    :param held_out: the rows that choose the network, stop its training and set its variance.
    :param num_data: how many training rows there are in all.
    :param classes: how many there are, or 0 for regression.
    :param effort: multiplies the number of steps.
    :param rng: draws the first weights and the batches.
    :param tick: is told each share of the work as that is done.
    """
    first = pools[0]()
    racing = {
        name: Candidate(first, held_out, num_data, classes, name == "sinusoids", rng)
        for name in ("plain", "sinusoids")
    }
    calls = effort * num_steps(num_data, first.X.shape[1], classes) / STEPS_PER_CALL
    rounds = max(int(np.clip(calls, 2, ROUNDS)), len(pools))
    schedule = np.linspace(0, 1, rounds * int(np.ceil(calls / rounds)), endpoint=False)
    losses: dict[str, float] = {}
    for index, shares in enumerate(np.split(schedule, rounds)):
        rows = pools[index % len(pools)]()
        batches = rows.drawn((len(shares), STEPS_PER_CALL, batch_size(num_data, shares[0])), rng)
        for candidate in racing.values():
            candidate.train(rows, batches, shares)
        tick(1 / rounds)
        name, winner = min(racing.items(), key=lambda pair: pair[1].loss)
        if not losses and index + 1 >= RACE * rounds:
            losses = {name: candidate.loss for name, candidate in racing.items()}
            racing = {name: winner}
        if shares[-1] - winner.improved_at > PATIENCE:
            break
    if not np.isfinite(winner.loss):
        raise RuntimeError("Training diverged, even at lower rates. Try another `random_state`.")
    winner.assign(winner.best)
    return _calibrated(winner.model, first, held_out, rng), losses


def _calibrated(
    model: gpflow.models.SVGP, trained: EncodedRows, held_out: EncodedRows, rng: Any
) -> FittedSVGP:
    _limit_growth(model, trained.X)
    # The same mean with next to no variance, since `from_network` can add some but not remove any.
    model.kernel.kernel.variance.assign(model.kernel.kernel.variance / 100**2)
    model.q_mu.assign(100 * model.q_mu)

    def sample(rows: EncodedRows) -> tuple[Array, Array]:
        places = rows.drawn(min(len(rows.X), VARIANCE_ROWS), rng)
        return rows.X[places], rows.Y[places]

    data = sample(trained), sample(held_out)
    return from_network(model, *data, max_rank=VARIANCE_RANK, keep_copies=True)


def _limit_growth(model: gpflow.models.SVGP, X: Array) -> None:
    """Outside its range, let a column add no more doubt than its effect inside suggests.

    Otherwise a row number, which every new row exceeds, would widen every interval.
    """
    width = X.shape[1]
    rows, others = np.split(X[: 2 * np.clip(16_384 // width, 16, 256)], 2)

    def swapped(places: Array) -> tf.Tensor:
        column, row = np.divmod(places, len(rows))
        is_swapped = column[:, None] == np.arange(width)
        return model.predict_f(np.where(is_swapped, others[row], rows[row]))[0]

    # The last copy has no column swapped.
    means = in_batches(swapped, np.arange((width + 1) * len(rows))).numpy()
    means = means.reshape(width + 1, len(rows), -1)
    effects = np.mean((means[:-1] - means[-1]) ** 2, (1, 2))
    slopes = np.sqrt(effects / (np.mean((rows - others) ** 2, 0) + 1e-100))
    model.kernel.slopes.assign(np.minimum(model.kernel.slopes, slopes))
