"""GPflow's exact GP for a small table, with a smooth and a rough Matérn kernel.

The hyperparameters are `logs` [2, 1 + D]: each kernel's log variance and log lengthscales. Their
gradient is written out in NumPy, since tracing it would take longer than most of these fits.
"""

from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
import scipy.linalg
import scipy.optimize
import tensorflow as tf
from scipy.special import softmax

from ..inputs import Array
from ..networks.calibration import misfit
from ..parameters import fixed

ROUNDING = 1e-3  # of the rough kernel's peak, in lengthscales
# A prior ties the lengthscales to their mean. Without it, wide tables overfit.
SD_OF_LOG_LENGTHSCALES, SD_OF_LOG_VARIANCE = 0.6, 3.0
MIN_NOISE = 1e-6
MIN_ROWS_TO_CALIBRATE = 10
SHARES = np.geomspace(0.2, 50, 113)
STEPS = 24

Tick = Callable[[float], Any]


class RoundedMatern12(gpflow.kernels.Matern12):
    """Without the cusp, which would magnify the rounding in r² to its square root."""

    def K_r2(self, r2: tf.Tensor) -> tf.Tensor:
        return self.K_r(tf.sqrt(tf.maximum(r2, 0) + ROUNDING**2) - ROUNDING)


class RowNoise(gpflow.functions.Function):
    """`noise` for each row of the whole training matrix X, and `variance` for any other rows."""

    def __init__(self, X: Array, noise: Array, variance: float) -> None:
        super().__init__()
        self.X, self.noise, self.variance = fixed(X), fixed(noise[:, None]), fixed(variance)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        if tuple(X.shape) != tuple(self.X.shape):
            return self.variance * tf.ones_like(X[..., :1])
        return tf.where(tf.reduce_all(tf.equal(X, self.X)), self.noise, self.variance)


def _model(X: Array, Y: Array, logs: Array, noise: RowNoise, mean: Any = None) -> gpflow.models.GPR:
    smooth, rough = np.exp(logs)
    kernel = gpflow.kernels.Matern52(smooth[0], smooth[1:])
    kernel += RoundedMatern12(rough[0], lengthscales=rough[1:])
    likelihood = gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0)
    return gpflow.models.GPR((X, Y), kernel, mean, likelihood=likelihood)


def posterior_mean(model: gpflow.models.GPR) -> Callable[[Array], tf.Tensor]:
    """The mean of a regression as a function of rows, at O(N) each."""
    X, Y = model.data
    K = model.kernel(X) + tf.linalg.diag(model.likelihood.variance_at(X)[:, 0])
    alpha = tf.linalg.cholesky_solve(tf.linalg.cholesky(K), Y)
    return lambda rows: model.kernel(rows, X) @ alpha


class ExactEvidence:
    """The exact GP on (X, Y) with a variance of `noise` [N] for each row.

    `loss` is −log p(Y, logs) for one column, up to a constant. Several columns count the
    determinant once, because at any one row only about two classes compete.
    """

    def __init__(self, X: Array, Y: Array, logs: Array, noise: Array) -> None:
        self.Y, self.logs, self.scaled = Y, logs, [X / np.exp(row[1:]) for row in logs]
        r = np.sqrt(5 * _squared_distances(self.scaled[0]))
        s = np.sqrt(_squared_distances(self.scaled[1]) + ROUNDING**2)
        decay, rough = np.exp(logs[0, 0] - r), np.exp(logs[1, 0] + ROUNDING - s)
        linear = (1 + r) * decay  # The first two terms of Matern52.
        self.kernels = linear + r * r * decay / 3, rough
        self.slopes = linear * (5 / 3), rough / s  # −2·dk/dr²
        K = self.kernels[0] + rough
        K.flat[:: len(X) + 1] += noise
        L = scipy.linalg.cholesky(K.T, lower=True, overwrite_a=True, check_finite=False)
        self.log_determinant = 2 * np.log(np.diag(L)).sum()
        lower = scipy.linalg.lapack.dpotri(L, lower=True, overwrite_c=True)[0]
        self.inverse = lower + np.tril(lower, -1).T
        self.alpha = self.inverse @ Y

    def loss(self) -> tuple[float, Array, Array]:
        """The loss, and its gradients in `logs` and in `noise`."""
        G = (self.inverse - self.alpha @ self.alpha.T) / 2
        offsets = np.c_[self.logs[:, 0], self.logs[:, 1:] - self.logs[:, 1:].mean(1, keepdims=True)]
        gradient = offsets / SD_OF_LOG_LENGTHSCALES**2
        gradient[:, 0] = offsets[:, 0] / SD_OF_LOG_VARIANCE**2
        loss = np.sum(self.alpha * self.Y) + self.log_determinant + np.sum(offsets * gradient)
        for row, A, K, slope in zip(gradient, self.scaled, self.kernels, self.slopes, strict=True):
            H = G * slope
            row += np.r_[np.vdot(G, K), 2 * (H.sum(1) @ A**2 - np.sum(A * (H @ A), 0))]
        return loss / 2, gradient, np.diag(G)

    def left_out(self) -> tuple[Array, Array]:
        """Each row's error [N, P] and variance with noise [N, 1], given all the other rows."""
        variance = 1 / np.diag(self.inverse)[:, None]
        return self.alpha * variance, variance


def _squared_distances(A: Array) -> Array:
    norms, ones = np.sum(A**2, 1), np.ones(len(A))
    return np.maximum(np.c_[A, norms, ones] @ np.c_[-2 * A, ones, norms].T, 0)


def _start(X: Array, log_variances: tuple[float, float]) -> Array:
    reach = np.log(max(X.var(0).sum(), 1)) / 2
    return np.c_[log_variances, np.outer([reach + 0.75, reach], np.ones(X.shape[1]))]


def _maximise(X: Array, Y: Array, weights: Array, start: Array, steps: int) -> Array:
    """The log noise and then `logs`, in one vector like `start`."""

    def loss(values: Array) -> tuple[float, Array]:
        noise = np.exp(values[0]) / weights
        value, gradient, in_noise = ExactEvidence(X, Y, values[1:].reshape(2, -1), noise).loss()
        return value / len(X), np.r_[in_noise @ noise, gradient.ravel()] / len(X)

    # These keep the matrix positive definite in float64.
    floor = np.log(MIN_NOISE * max(weights.max() / 100, 1))
    bounds = [(floor, 2), *2 * [(-14, 7), *X.shape[1] * [(-3.5, 12)]]]
    options = {"maxfun": steps, "ftol": 1e-4}
    return scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x


def _left_out(X: Array, Y: Array, weights: Array, values: Array) -> tuple[Array, Array, float]:
    """Each row's error and variance given the others, and the noise in that, at a weight of 1."""
    noise = np.exp(values[0])
    errors, variances = ExactEvidence(X, Y, values[1:].reshape(2, -1), noise / weights).left_out()
    doubts = np.maximum(variances - noise / weights[:, None], 0)
    # The rough kernel can pass for noise, except to a new row that repeats an old x.
    noise = max(noise, np.median(doubts) / 3)
    return errors, doubts + noise, noise


def fit_regression(
    X: Array, Y: Array, weights: Array, effort: float, tick: Tick
) -> gpflow.models.GPR:
    """For rows in random order, and a standardised column Y."""
    steps, start = int(np.ceil(STEPS * effort)), np.r_[-2, _start(X, (0, -2)).ravel()]
    values, share = start, 1.0
    if len(X) >= MIN_ROWS_TO_CALIBRATE:
        # Leaving a row out is not enough, if it helped to choose the lengthscales.
        folds, scored = int(np.clip(2000 // len(X), 3, 8)), np.zeros((2, *Y.shape))
        for fold in range(folds):
            is_out = np.arange(len(X)) % folds == fold
            values = _maximise(X[~is_out], Y[~is_out], weights[~is_out], start, steps)
            scored[:, is_out] = np.array(_left_out(X, Y, weights, values)[:2])[:, is_out]
            tick(0.7 / folds)
        errors, variances = scored
        share = min(SHARES, key=lambda share: misfit(errors, share * variances, weights)[0])
        steps = (steps + 1) // 2
    values = _maximise(X, Y, weights, values, steps)
    logs, noise = values[1:].reshape(2, -1).copy(), _left_out(X, Y, weights, values)[2]
    logs[:, 0] += np.log(share)  # A factor on both the kernel and the noise leaves the mean alone.
    return _model(X, Y, logs, RowNoise(X, share * np.exp(values[0]) / weights, share * noise))


def probabilities(mean: Array, variance: Array) -> Array:
    """MacKay's approximation to the mean softmax. One column of logits stands for two classes."""
    logits = mean / np.sqrt(1 + np.pi * variance / 8)
    return softmax(np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, 1)


def fit_classes(
    X: Array, indicators: Array, weights: Array, effort: float, tick: Tick
) -> gpflow.models.GPR:
    """A GP of the logits, in which a Gaussian observation stands in for each label.

    Each step moves those observations by a natural gradient (Khan and Lin, *Conjugate-Computation
    Variational Inference*), and `logs` by Adam. Classes share a row's noise, and so one Cholesky.
    """
    used = slice(int(indicators.shape[1] == 2), None)
    centre = np.log(weights @ indicators + 0.5)
    centre = centre[1:] - centre[0] if used.start else centre - centre.mean()
    logs, steps = _start(X, (4, -1)), int(np.ceil(STEPS * effort))
    precision = weights[:, None] / 4
    pulls = weights[:, None] * (indicators - probabilities(centre[None], np.zeros(1)))[:, used]
    momentum, power = np.zeros((2, *logs.shape))
    for step in range(1, steps + 1):
        Y, noise = pulls / precision, 1 / precision
        gp = ExactEvidence(X, Y, logs, noise[:, 0])
        errors, variance = gp.left_out()
        unseen = np.maximum(variance - noise, 0)
        if step == steps:
            break
        f, v = Y - gp.alpha * noise, unseen * noise / variance
        p = probabilities(centre + f, v)[:, used]
        curvature = np.max(p * (1 - p), 1, keepdims=True) / np.sqrt(1 + np.pi * v / 8)
        curvature = weights[:, None] * np.maximum(curvature, 1e-5)
        pulls = (pulls + weights[:, None] * (indicators[:, used] - p) + curvature * f) / 2
        precision = (precision + curvature) / 2
        gradient = gp.loss()[1]
        momentum, power = (momentum + gradient) / 2, 0.9 * power + 0.1 * gradient**2
        rate = 0.2 * min(1, 2 - 2 * step / steps)
        logs = logs - rate * momentum / (np.sqrt(power / (1 - 0.9**step)) + 0.01)
        tick(1 / steps)

    def loss(factor: float) -> float:
        p = np.sum(indicators * probabilities(centre + factor * (Y - errors), unseen), 1)
        return 2 * np.log(factor) ** 2 - weights @ np.log(p + 1e-100)

    # The shared noise leaves many classes underconfident, so rows left out set a temperature.
    factor = 1 if used.start else min(np.geomspace(0.5, 5, 41), key=loss)
    mean = gpflow.functions.Constant(centre)
    return _model(X, centre + factor * Y, logs, RowNoise(X, noise[:, 0], 4.0), mean)
