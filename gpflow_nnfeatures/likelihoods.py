"""Likelihoods that stay right far out in their tails.

A trained network's logits and log rates reach the hundreds, with variances in the thousands far
from the data. GPflow's Bernoulli and Softmax then overflow, and their 20 nodes or 100 draws miss
the probability by up to 0.1. Its probit never falls below 0.001, which is too high for rare events.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.base import MeanAndVariance
from gpflow.likelihoods.utils import inv_probit

from .batches import in_batches
from .parameters import fixed

FAR = np.float64(1e9)  # In standard deviations.


def _normal_mixture() -> tuple[Any, Any]:
    """Variances and weights with sigmoid(f) = Σ weight·Φ(f/√variance).

    A logistic variable is a normal one whose sd is twice a Kolmogorov variable.
    """
    sd, k = np.geomspace(0.5, 9, 24), np.arange(1, 60)[:, None]
    weights = np.sum((-1.0) ** (k - 1) * (k * sd) ** 2 * np.exp(-((k * sd) ** 2) / 2), 0)
    return sd**2, weights / weights.sum()


_VARIANCES, _WEIGHTS = _normal_mixture()
_NORMAL = tfp.distributions.Normal(np.float64(0), np.float64(1))


def _log_mean_sigmoid(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """log E sigmoid(f), elementwise."""
    # Since sigmoid(f) = eᶠ·sigmoid(−f), a far tail is a factor times a central case.
    is_tail = mean < -variance / 2
    central = tf.where(is_tail, -mean - variance, mean)
    z = central[..., None] * tf.math.rsqrt(variance[..., None] + _VARIANCES)
    log_mean = tf.reduce_logsumexp(np.log(_WEIGHTS) + _NORMAL.log_cdf(z), -1)
    return tf.where(is_tail, log_mean + mean + variance / 2, log_mean)


class Logistic(gpflow.likelihoods.Bernoulli):
    """p(y = 1) = sigmoid(f), for each column."""

    def __init__(self) -> None:
        super().__init__(invlink=tf.sigmoid)

    def _scalar_log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        return -Y * tf.nn.softplus(-F) - (1 - Y) * tf.nn.softplus(F)

    def _predict_mean_and_var(self, X: Any, Fmu: Any, Fvar: Any) -> MeanAndVariance:
        p = tf.exp(tf.minimum(_log_mean_sigmoid(Fmu, Fvar), 0.0))
        return p, p * (1 - p)

    def _predict_log_density(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        positive, negative = _log_mean_sigmoid(Fmu, Fvar), _log_mean_sigmoid(-Fmu, Fvar)
        return tf.reduce_sum(Y * positive + (1 - Y) * negative, -1)

    def _variational_expectations(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        # softplus(f) is the mean of relu(f + a logistic variable).
        sd = tf.sqrt(Fvar[..., None] + _VARIANCES)
        z = Fmu[..., None] / sd
        softplus = tf.linalg.matvec(sd * (z * _NORMAL.cdf(z) + _NORMAL.prob(z)), _WEIGHTS)
        return tf.reduce_sum(Y * Fmu - softplus, -1)


def probit(f: tf.Tensor) -> tf.Tensor:
    return tf.math.erfc(-f / 2**0.5) / 2


def _log_probit(f: tf.Tensor) -> tf.Tensor:
    """Below −30, where Φ is about to underflow, it goes on as φ(f)/|f|."""
    tail = tf.minimum(f, -30.0) / -30
    return tf.math.log(probit(tf.maximum(f, -30.0)) / tail) - 450 * (tail * tail - 1)


class Probit(gpflow.likelihoods.Bernoulli):
    """p(y = 1) = Φ(f), for each column."""

    def __init__(self) -> None:
        super().__init__(invlink=probit)

    def _scalar_log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        return _log_probit((2 * Y - 1) * F)

    def _predict_mean_and_var(self, X: Any, Fmu: Any, Fvar: Any) -> MeanAndVariance:
        p = probit(Fmu / tf.sqrt(1 + Fvar))
        return p, p * (1 - p)

    def _predict_log_density(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        return self._log_prob(X, Fmu / tf.sqrt(1 + Fvar), Y)


_STEPS = np.linspace(-1, 1, 41)
_GUMBEL = np.linspace(-3, 13, 24)
_GUMBEL_WEIGHTS = np.exp(-_GUMBEL - np.exp(-_GUMBEL)) / np.exp(-_GUMBEL - np.exp(-_GUMBEL)).sum()
_HERMITE, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_MAX_VARIANCE = 400.0


def _log_below(excess: tf.Tensor, sd: tf.Tensor) -> tf.Tensor:
    """log P(normal + Gumbel < excess). The narrower of the two is integrated numerically."""
    z = (_GUMBEL - excess[..., None]) / (2**0.5 * tf.maximum(sd, 0.6)[..., None])
    wide = tf.linalg.matvec(tf.math.erfc(z), _GUMBEL_WEIGHTS / 2)
    exponents = tf.minimum(sd[..., None] * _HERMITE - excess[..., None], 7.0)
    narrow = tf.linalg.matvec(tf.exp(-tf.exp(exponents)), _HERMITE_WEIGHTS / (2 * np.pi) ** 0.5)
    return tf.math.log(tf.where(sd > 0.6, wide, narrow) + 1e-300)


def _log_mean_softmax(mean: tf.Tensor, variance: tf.Tensor, is_label: Any = None) -> tf.Tensor:
    """log E softmax(f) as [N, C], on a grid that suits the class `is_label` if that is rare.

    Class k has the largest of f + Gumbel noise with probability softmax(f)ₖ, so one integral over
    that largest value does for any number of classes.
    """
    # Past this variance the softmax is an argmax, which a common factor leaves alone.
    shrink = _MAX_VARIANCE / tf.maximum(tf.reduce_max(variance, -1, True), _MAX_VARIANCE)
    mean, variance = (mean - tf.reduce_max(mean, -1, True)) * tf.sqrt(shrink), variance * shrink
    widest = tf.reduce_max(variance, -1, True)
    t = 5 + tf.sqrt(81 + 36 * widest) * _STEPS
    if is_label is not None:
        t += tf.maximum(tf.reduce_sum(mean * is_label, -1, True) / 2, -widest)
    excess, variance = t[..., None] - mean[:, None], variance[:, None]
    sd = tf.sqrt(variance + 1e-100)
    below = _log_below(excess, sd)
    density = variance / 2 - excess + _log_below(excess - variance, sd)
    terms = density - below + tf.reduce_sum(below, -1, True)
    return tf.reduce_logsumexp(terms, 1) + tf.math.log(t[:, 1:2] - t[:, :1])


class Categorical(gpflow.likelihoods.Softmax):
    """p(y = k) = softmax(f)ₖ, where Y is a column of class numbers. Predictions are not random."""

    def _log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        return tf.reduce_sum(self._indicators(Y) * tf.nn.log_softmax(F), -1)

    def _indicators(self, Y: Any) -> tf.Tensor:
        return tf.one_hot(tf.cast(Y[..., 0], tf.int32), self.num_classes, dtype=tf.float64)

    def _integrate(self, *arrays: Any) -> tf.Tensor:
        flat = [tf.reshape(array, [-1, self.num_classes]) for array in arrays]
        values = in_batches(_log_mean_softmax, *flat, size=1 + 2048 // flat[0].shape[1])
        return tf.ensure_shape(tf.reshape(values, tf.shape(arrays[0])), arrays[0].shape)

    def _predict_mean_and_var(self, X: Any, Fmu: Any, Fvar: Any, epsilon: Any = None) -> Any:
        p = tf.nn.softmax(self._integrate(Fmu, Fvar))
        return p, p * (1 - p)

    def _predict_log_density(self, X: Any, Fmu: Any, Fvar: Any, Y: Any, epsilon: Any = None) -> Any:
        is_label = self._indicators(Y)
        return tf.minimum(tf.reduce_sum(is_label * self._integrate(Fmu, Fvar, is_label), -1), 0.0)


class Counts(gpflow.likelihoods.Poisson):
    """Negative binomial counts with mean μ = exp f and variance μ + dispersion·μ².

    :param dispersion: near 0, the counts are Poisson.
    """

    def __init__(self, dispersion: float) -> None:
        super().__init__()
        self.dispersion = fixed(dispersion)

    def _scalar_log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        size, odds = 1 / self.dispersion, F + tf.math.log(self.dispersion)
        ways = tf.math.lgamma(Y + size) - tf.math.lgamma(size) - tf.math.lgamma(Y + 1)
        return ways + Y * odds - (Y + size) * tf.nn.softplus(odds)

    def _conditional_variance(self, X: Any, F: Any) -> tf.Tensor:
        return tf.exp(F) * (1 + self.dispersion * tf.exp(F))

    def _predict_mean_and_var(self, X: Any, Fmu: Any, Fvar: Any) -> MeanAndVariance:
        mean = tf.exp(Fmu + Fvar / 2)
        return mean, mean + mean**2 * (tf.math.expm1(Fvar) + self.dispersion * tf.exp(Fvar))

    def _variational_expectations(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        # Skips the closed form that holds for Poisson counts alone.
        return super(gpflow.likelihoods.Poisson, self)._variational_expectations(X, Fmu, Fvar, Y)


class Ordinal(gpflow.likelihoods.Ordinal):
    """GPflow's likelihood for ordered labels, which gives NaN on TensorFlow 2.21, made to work.

    Label k means that f plus noise of sd `sigma` lies in the kth bin. GPflow ends the outer bins at
    infinity, where that TensorFlow's erf is NaN.

    :param bin_edges: the K − 1 rising values of f between the labels 0 to K − 1.
    """

    def __init__(self, bin_edges: Any) -> None:
        super().__init__(np.asarray(bin_edges, float))

    def _scaled_edges(self) -> tf.Tensor:
        return tf.concat([[-FAR], self.bin_edges / self.sigma, [FAR]], 0)

    def _scalar_log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        low, high = (tf.gather(self._scaled_edges(), tf.cast(Y, tf.int32) + k) for k in (0, 1))
        return tf.math.log(
            inv_probit(high - F / self.sigma) - inv_probit(low - F / self.sigma) + 1e-6
        )

    def _make_phi(self, F: Any) -> tf.Tensor:
        below = inv_probit(self._scaled_edges() - tf.reshape(F, [-1, 1]) / self.sigma)
        return below[:, 1:] - below[:, :-1]
