"""Rows that judge a kernel with network weights, for which the ELBO does not pay.

They score a running average of the weights, which acts as a small ensemble. The best average is
kept, with the noise variance that suits these rows: the training rows' own would be too small.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar

from ..batches import in_batches
from ..duplicates import row_hashes
from ..inputs import Array
from .adam import State
from .objectives import OnePass, integrated, latent_moments
from .rows import Batch

MIN_ROWS, MAX_ROWS = 200, 4096
FEWEST_TO_SPLIT = 25


def can_overfit(kernel: Any) -> bool:
    return any(getattr(part, "can_overfit", False) for part in (kernel, *kernel.submodules))


def is_held_out(X: Array) -> Array:
    """About a tenth of the rows, chosen by their values.

    So duplicates stay together, and a second call holds out the rows that the first did.
    """
    if len(X) < FEWEST_TO_SPLIT:
        return np.zeros(len(X), bool)
    keys = row_hashes(X)
    count = int(np.clip(len(X) // 10, min(MIN_ROWS, len(X) // 5), MAX_ROWS))
    return keys < np.partition(keys, count)[count]


class HeldOut:
    """Scores states of the model of `objective` by the NLPD of `rows`."""

    def __init__(self, objective: Any, rows: Batch) -> None:
        self.objective, self.X, self.Y = objective, tf.constant(rows.X), tf.constant(rows.Y)
        self.shares = rows.weights / rows.weights.sum()
        self.best: State | None = None
        self.lowest, self._noise = np.inf, np.nan
        self._average: Any = 0.0
        self._rounds = self._next = 0
        likelihood = objective.model.likelihood
        noise = getattr(likelihood, "variance", None)
        is_gaussian = type(likelihood) is gpflow.likelihoods.Gaussian
        self.sets_noise = is_gaussian and isinstance(noise, gpflow.Parameter) and noise.trainable
        self._predict = tf.function(self._predicted, autograph=False)

    def average(self, values: tf.Tensor, steps: int) -> tf.Tensor | None:
        """Add these values to the average, and return that if it is time to score it."""
        self._rounds += 1
        weight = 10 / (self._rounds + 9)  # Over about the last tenth of the rounds.
        self._average += weight * (values.numpy() - self._average)
        if steps < self._next:
            return None
        self._next = int(1.06 * steps) + 50
        return tf.constant(self._average)

    def score(self, state: State) -> float:
        """Of a state whose values the model holds."""
        q = state.q and state.q.cast(tf.float64)
        mean, variance, log_densities = (A.numpy() for A in self._predict(q))
        noise, score = np.nan, -float(self.shares @ log_densities)
        if self.sets_noise and np.isfinite(score):
            noise, score = _best_noise(np.square(mean - self.Y.numpy()), variance, self.shares)
        if score < self.lowest:
            self.best, self.lowest, self._noise = state, score, noise
        return score

    def set_noise(self) -> None:
        if np.isfinite(self._noise):
            likelihood = self.objective.model.likelihood
            least = 1.01 * likelihood.variance_lower_bound
            likelihood.variance.assign(np.full(likelihood.variance.shape, max(self._noise, least)))

    def _predicted(self, q: Any) -> tuple[tf.Tensor, ...]:
        objective, predict = self.objective, self.objective.model.predict_f
        if isinstance(objective, OnePass):
            prior = objective.prior()
            P = objective.form.spread(q, prior.factor)[0]

            def predict(X: tf.Tensor) -> Any:
                moments = latent_moments(*objective.marginals(prior, q.mean, P, X))
                return objective.latents.outputs(X, *moments)

        mean, variance = in_batches(predict, self.X, size=MAX_ROWS)
        arguments = self.X, mean, variance, self.Y, 0
        return (
            mean,
            variance,
            integrated(objective.model.likelihood, "predict_log_density", *arguments),
        )


def _best_noise(squared_errors: Array, variance: Array, shares: Array) -> tuple[float, float]:
    """The noise variance with the lowest NLPD, and that NLPD."""

    def nlpd(log_noise: float) -> float:
        total = variance + np.exp(log_noise)
        return np.sum(shares @ (np.log(2 * np.pi * total) + squared_errors / total)) / 2

    highest = np.log(squared_errors.mean() + 1e-100) + 1
    result = minimize_scalar(nlpd, bounds=(highest - 10, highest), options={"xatol": 0.01})
    return float(np.exp(result.x)), float(result.fun)
