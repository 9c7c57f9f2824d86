"""What a fit needs of a Bernoulli, Poisson or StudentT likelihood.

Every figure comes from GPflow's own `variational_expectations` and its gradient. So any link
works, and the fit ends where an SVGP's natural gradients would.
"""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.likelihoods import Bernoulli, Likelihood, Poisson, StudentT

from ...inputs import Array
from ...likelihoods import Logistic, Probit
from ..read.rows import EXPOSURE, Rows, Support, counts, labels
from .prior import log_noise_limits

BATCH_ROWS = 2**15
NARROW = 0.02  # Below this variance of f, 4 quadrature points are as good as GPflow's 20.
# GPflow's own logistic likelihood overflows at a logit of 37, and its probit stops at 0.001.
EXACT_LINKS = {tf.sigmoid: Logistic, gpflow.likelihoods.utils.inv_probit: Probit}


class Expectations(NamedTuple):
    """E log p(y | f) for f ~ N(mean, variance), row by row, and its derivatives."""

    values: Array
    slopes: Array
    """By the mean."""
    precisions: Array
    """−2 × that by the variance. It is negative where the likelihood is not log-concave."""
    by_log_scale: Array


class Observations:
    """Labels or counts. A row's weight multiplies its log likelihood."""

    scale_information = 0.0
    """What one row says of the log scale. Only StudentT has one."""

    def __init__(self, likelihood: Likelihood) -> None:
        exact = EXACT_LINKS.get(likelihood.invlink) if type(likelihood) is Bernoulli else None
        self.likelihood: Any = exact() if exact else gpflow.utilities.deepcopy(likelihood)
        self.scale_limits = np.zeros(2)
        self.support: Support | None = labels if isinstance(likelihood, Bernoulli) else counts

    def expect(self, rows: Rows, mean: Array, variance: Array, scale: float) -> Expectations:
        y = rows.Y[:, 0]
        values, slopes, precisions = self._derivatives(y, mean, variance)
        # Far from the rows seen so far a rate can be vast, and must not drown all other rows.
        factors = rows.weights / np.maximum(precisions / (1e8 * (1 + y)), 1)
        return Expectations(rows.weights * values, factors * slopes, factors * precisions, 0 * y)

    def _derivatives(self, y: Array, mean: Array, variance: Array) -> Array:
        table, found = np.stack([y, mean, np.maximum(variance, 1e-12)]), np.empty((3, len(y)))
        for likelihood, is_own in [
            (self.for_narrow, variance < NARROW),
            (self.likelihood, ~(variance < NARROW)),
        ]:
            index = np.flatnonzero(is_own)
            for rows in (index[i : i + BATCH_ROWS] for i in range(0, len(index), BATCH_ROWS)):
                Y, *moments = map(tf.constant, table[:, rows, None])
                with tf.GradientTape(watch_accessed_variables=False) as tape:
                    tape.watch(moments)
                    values = likelihood.variational_expectations(Y[:, :0], *moments, Y)
                by_mean, by_variance = map(np.ravel, tape.gradient(values, moments))
                found[:, rows] = values.numpy(), by_mean, -2 * by_variance
        return found

    @property
    def for_narrow(self) -> Any:
        likelihood = copy.copy(self.likelihood)
        likelihood.quadrature = gpflow.quadrature.NDiagGHQuadrature(1, 4)
        return likelihood

    def first_guess(self, rows: Rows) -> tuple[float, Array, float]:
        """A constant mean, each row's f, and a scale. Each is drawn in from the extremes."""
        y, average = rows.Y[:, 0], rows.mean[0]
        if isinstance(self.likelihood, Bernoulli):
            average = (average * rows.counts.sum() + 0.5) / (rows.counts.sum() + 1)
            means = (y + average) / 2
        else:
            average += 0.5 / (rows.weights @ rows.counts)
            means = y + np.minimum(average, 0.5 / rows.weights)
        f = np.sinh(np.linspace(-25, 25, 20_001))[:, None]
        of_f = self.likelihood.conditional_mean(f[:, :0], f).numpy()[:, 0]
        # The link, inverted where it rises and has not yet levelled off.
        rising = np.flatnonzero(np.isfinite(of_f[:-1]) & (of_f[1:] > of_f[:-1] * (1 + 1e-6)))
        if len(rising) < 2:
            raise ValueError("The likelihood's invlink must increase, as tf.sigmoid and tf.exp do.")
        guesses = np.interp(np.r_[average, means], of_f[rising], f[rising, 0])
        return guesses[0], guesses[1:], 1.0

    def working_rows(self, rows: Rows, mean: Array, scale: float) -> Rows:
        """Targets and weights whose Gaussian fit is one step of Newton's method from this mean."""
        _, slopes, precisions, _ = self.expect(rows, mean, 0 * mean + 1e-6, scale)
        # An outlier's step is limited. A rate times its exposure is one count, in any unit.
        trials = rows.weights if isinstance(self.likelihood, Bernoulli) else 1
        weights = np.maximum(precisions, slopes**2 / trials / 100)
        weights += 1e-6 * weights.mean()
        return replace(rows, Y=(mean + slopes / weights)[:, None], weights=weights)

    def scale_for(self, noise: float) -> float:
        """From the noise variance of a fit to `working_rows`."""
        return 1.0

    def fitted(self, scale: float) -> Likelihood:
        return self.likelihood


class HeavyTails(Observations):
    """StudentT noise. A row's weight divides its squared scale, as it would a variance."""

    def __init__(self, likelihood: StudentT) -> None:
        super().__init__(likelihood)
        self.support = None
        self.scale_limits, df = log_noise_limits(likelihood)[:, 0] / 2, float(likelihood.df)
        self.likelihood.scale_lower_bound, self.likelihood.scale = 0.0, tf.constant(1.0, tf.float64)
        self.mean_information, self.scale_information = (df + 1) / (df + 3), 2 * df / (df + 3)

    def expect(self, rows: Rows, mean: Array, variance: Array, scale: float) -> Expectations:
        scales = scale / np.sqrt(rows.weights)
        mean, variance = (mean - rows.Y[:, 0]) / scales, variance / scales**2
        values, slopes, precisions = self._derivatives(0 * mean, mean, variance)
        by_log_scale = variance * precisions - mean * slopes - 1
        return Expectations(
            values - np.log(scales), slopes / scales, precisions / scales**2, by_log_scale
        )

    def first_guess(self, rows: Rows) -> tuple[float, Array, float]:
        y, median = rows.Y[:, 0], float(np.median(rows.Y))
        reach = 6 * np.median(np.abs(y - median)) or np.ptp(y) or 1.0
        guesses = np.clip(y, median - reach, median + reach)
        return median, guesses, reach * np.sqrt(rows.weights.mean()) / 6

    def working_rows(self, rows: Rows, mean: Array, scale: float) -> Rows:
        """With the expected precision, since a row's own is negative for an outlier."""
        slopes = self.expect(rows, mean, 0 * mean, scale).slopes
        steps = slopes * scale**2 / (self.mean_information * rows.weights)
        return replace(rows, Y=(mean + steps)[:, None])

    def scale_for(self, noise: float) -> float:
        return np.exp(np.clip(np.log(noise * self.mean_information) / 2, *self.scale_limits))

    def fitted(self, scale: float) -> Likelihood:
        likelihood, (least, most) = gpflow.utilities.deepcopy(self.likelihood), self.scale_limits
        transform = gpflow.utilities.positive(0.0)
        likelihood.scale = gpflow.Parameter(
            scale, transform=transform, trainable=bool(least < most)
        )
        return likelihood


def observations_for(likelihood: Any) -> Observations | None:
    """None for Gaussian noise, which needs no passes beyond the sums."""
    if likelihood is None or isinstance(likelihood, gpflow.likelihoods.Gaussian):
        return None
    if isinstance(likelihood, StudentT):
        return HeavyTails(likelihood)
    if isinstance(likelihood, Poisson) and np.size(likelihood.binsize) > 1:
        raise ValueError(f"Rows are read in chunks, so binsize must be one number. {EXPOSURE}")
    if isinstance(likelihood, Bernoulli | Poisson):
        return Observations(likelihood)
    raise TypeError(
        "likelihood must be GPflow's Gaussian(), Bernoulli(), Poisson() or StudentT(), not "
        f"{getattr(likelihood, '__name__', type(likelihood).__name__)}. For any other, train an "
        "SVGP on kernels.QuadratureKernel.from_data(X, kernel, num_features)."
    )
