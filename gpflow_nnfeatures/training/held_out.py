"""Rows that judge a kernel with network weights, for which the ELBO does not pay.

They score a running average of the weights, which acts as a small ensemble. The best average is
kept, with the noise variance that suits these rows: the training rows' own would be too small.
A few dozen rows may lack the rare large errors, so on a small table the noise is cross-validated.
"""

from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar

from ..batches import in_batches
from ..duplicates import row_hashes
from ..inputs import Array
from .adam import State
from .minibatches import Batch
from .objectives import OnePass, integrated, latent_moments

MIN_ROWS, MAX_ROWS = 200, 4096
FEWEST_TO_SPLIT, FOLDS = 25, 5


def can_overfit(kernel: Any) -> bool:
    return any(getattr(part, "can_overfit", False) for part in (kernel, *kernel.submodules))


def held_out_folds(X: Array) -> list[Array]:
    """Masks of about a tenth of the rows or, if that is too few, of each fifth.

    Rows are chosen by their values, so duplicates stay together and every call has the same folds.
    """
    if len(X) < FEWEST_TO_SPLIT:
        return []
    keys, count = row_hashes(X), int(np.clip(len(X) // 10, MIN_ROWS, MAX_ROWS))
    ends = [count] if FOLDS * count <= len(X) else len(X) * np.arange(1, FOLDS) // FOLDS
    fold = np.searchsorted(np.partition(keys, ends)[ends], keys, "right")
    masks = [fold == number for number in range(1 if len(ends) == 1 else FOLDS)]
    return [mask for mask in masks if 0 < mask.sum() <= len(X) / 2]


class Errors(NamedTuple):
    squares: Array
    variance: Array
    """Of f."""
    weights: Array


class HeldOut:
    """Scores states of the model of `objective` by the NLPD of `rows`."""

    def __init__(self, objective: Any, rows: Batch) -> None:
        self.objective, self.rows, self.lowest = objective, rows, np.inf
        self.best: State | None = None
        self.noise = np.nan
        """The variance that suits the best state's errors, and those of any other folds."""
        self._errors: list[Errors] = []
        self._margin = 1.0
        self._average: Any = 0.0
        self._rounds = self._next = 0
        likelihood = objective.model.likelihood
        noise = getattr(likelihood, "variance", None)
        is_gaussian = type(likelihood) is gpflow.likelihoods.Gaussian
        self.sets_noise = is_gaussian and isinstance(noise, gpflow.Parameter) and noise.trainable
        self._predict = tf.function(lambda q: self._predicted(q, rows), autograph=False)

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
        mean, variance, log_densities = map(np.asarray, self._predict(state.q))
        noise, score = np.nan, -np.average(log_densities, weights=self.rows.weights)
        errors = []
        if self.sets_noise and np.isfinite(score):
            errors = [Errors(np.square(mean - self.rows.Y), variance, self.rows.weights)]
            noise, score = _best_noise(errors)
        if score < self.lowest:
            self.best, self.lowest, self.noise, self._errors = state, score, noise, errors
        return score

    def add_fold(self, state: State, rows: Batch) -> None:
        """Count the errors of another state, which the model holds, on rows that it never saw."""
        mean, variance, _ = map(np.asarray, self._predicted(state.q, rows))
        self._errors.append(Errors(np.square(mean - rows.Y), variance, rows.weights))
        self.noise = _best_noise(self._errors)[0]

    def keep_margin(self) -> None:
        """Trained weights have seen the other folds, so keep the factor that those put on noise."""
        self._margin = np.fmax(np.mean(self.objective.model.likelihood.variance) / self.noise, 1)

    def set_noise(self) -> None:
        if np.isfinite(self.noise):
            likelihood = self.objective.model.likelihood
            noise = max(self._margin * self.noise, 1.01 * likelihood.variance_lower_bound)
            likelihood.variance.assign(np.full(likelihood.variance.shape, noise))

    def _predicted(self, q: Any, rows: Batch) -> tuple[tf.Tensor, ...]:
        X, Y, _ = rows.tensors()
        objective, predict = self.objective, self.objective.model.predict_f
        if isinstance(objective, OnePass):
            prior, q = objective.prior(), q.cast(tf.float64)
            P = objective.form.spread(q, prior.factor)[0]

            def predict(X: tf.Tensor) -> Any:
                moments = latent_moments(*objective.marginals(prior, q.mean, P, X))
                return objective.latents.outputs(X, *moments)

        mean, variance = in_batches(predict, X, size=MAX_ROWS)
        log_densities = integrated(
            objective.model.likelihood, "predict_log_density", X, mean, variance, Y, 0
        )
        return mean, variance, log_densities


def _best_noise(errors: list[Errors]) -> tuple[float, float]:
    """The noise variance with the lowest NLPD, and that NLPD."""
    squared_errors, variance, weights = map(np.concatenate, zip(*errors, strict=True))
    shares = weights / weights.sum()

    def nlpd(log_noise: float) -> float:
        total = variance + np.exp(log_noise)
        return np.sum(shares @ (np.log(2 * np.pi * total) + squared_errors / total)) / 2

    highest = np.log(squared_errors.mean() + 1e-100) + 1
    result = minimize_scalar(nlpd, bounds=(highest - 10, highest), options={"xatol": 0.01})
    return float(np.exp(result.x)), float(result.fun)
