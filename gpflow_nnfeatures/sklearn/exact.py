"""GPflow's exact GP for a small table, with a smooth and a rough Matérn kernel.

The hyperparameters are `logs` [2, 1 + D]: each kernel's log variance and log lengthscales. The
graphs here take them as an argument, so that all fits and folds share one trace. Rows with the same
x become one cell, which has their mean target and their total weight.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import gpflow
import numpy as np
import scipy.linalg
import scipy.optimize
import tensorflow as tf
from scipy.special import softmax

from ..duplicates import row_hashes
from ..inputs import Array
from ..networks.calibration import misfit
from ..parameters import fixed
from ..tensors import traced
from .splits import Rows

ROUNDING = 1e-3  # of the rough kernel's peak, in lengthscales
# A prior ties the lengthscales to their mean. Without it, wide tables overfit.
SD_OF_LOG_LENGTHSCALES, SD_OF_LOG_VARIANCE = 0.6, 3.0
MIN_NOISE, LOG_NOISE = 1e-6, -2.0  # The second is the start, above which a weak prior sets in.
MIN_ROWS_TO_CALIBRATE = 10
FAILED_LOSS = 100.0  # In nats for each row. It is finite, so that the line search can step back.
SHARES = np.geomspace(0.2, 50, 113)
STEPS, ROUNDS, NATURAL_STEP = 24, 3, 0.8
MATRIX, VECTOR = tf.TensorSpec([None, None], tf.float64), tf.TensorSpec([None], tf.float64)

Progress = Callable[[range], Iterable[int]]
_POSTERIORS = WeakKeyDictionary[gpflow.models.GPR, "Posterior"]()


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


class WeightedGaussian(gpflow.likelihoods.Gaussian):
    """GPR conditions on `variance_at`, where each row has its own noise. Predictions share one."""

    def __init__(self, noise: RowNoise) -> None:
        super().__init__(1.0, variance_lower_bound=0.0)
        self.variance, self.noise = noise.variance, noise

    def variance_at(self, X: tf.Tensor) -> tf.Tensor:
        return self.noise(X)


def _kernel(logs: Array) -> gpflow.kernels.Sum:
    smooth, rough = np.exp(logs)
    kernel = gpflow.kernels.Matern52(smooth[0], smooth[1:])
    return kernel + RoundedMatern12(rough[0], lengthscales=rough[1:])


def _covariance(kernel: Any, logs: tf.Tensor, A: tf.Tensor, B: Any = None) -> tf.Tensor:
    for row, part in enumerate(kernel.kernels):
        vars(part).update(variance=tf.exp(logs[row, 0]), lengthscales=tf.exp(logs[row, 1:]))
    return kernel(A, B)


def _inverted(K: Array) -> tuple[Array, float]:
    """K⁻¹ and log |K|, by LAPACK. TensorFlow's gradient of a Cholesky takes eight times as long."""
    L = scipy.linalg.cholesky(K.T, lower=True, check_finite=False)
    log_determinant = 2 * np.log(np.diag(L)).sum()
    lower = scipy.linalg.lapack.dpotri(L, lower=True, overwrite_c=True)[0]
    return lower.T + np.tril(lower, -1), log_determinant


def _loss(kernel: Any, logs: tf.Tensor, noise: tf.Tensor, X: tf.Tensor, Y: tf.Tensor) -> Any:
    """−log p(Y, logs) up to a constant, and its gradients in `logs` and `noise`.

    Several columns count the determinant once, because at any one row only two classes compete.
    """
    K = _covariance(kernel, logs, X)
    K = tf.linalg.set_diag(K, tf.linalg.diag_part(K) + noise)
    inverse, log_determinant = tf.numpy_function(_inverted, [K], [tf.float64] * 2)
    alpha, spreads = inverse @ Y, logs[:, 1:] - tf.reduce_mean(logs[:, 1:], 1, keepdims=True)
    offsets = tf.concat([logs[:, :1] / SD_OF_LOG_VARIANCE, spreads / SD_OF_LOG_LENGTHSCALES], 1)
    penalty = tf.reduce_sum(offsets**2) / 2
    of_K = (inverse - tf.matmul(alpha, alpha, transpose_b=True)) / 2
    loss = penalty + (tf.reduce_sum(alpha * Y) + log_determinant) / 2
    return [loss, *tf.gradients([K, penalty], [logs, noise], [of_K, None])]


@cache
def _graph(function: Callable[..., Any], *signature: tf.TensorSpec) -> Callable[..., Any]:
    graph = traced(partial(function, _kernel(np.zeros((2, 2)))), *signature)
    return lambda *arrays: tf.nest.map_structure(np.asarray, graph(*map(tf.constant, arrays)))


def covariance(logs: Array, A: Array, B: Array) -> Array:
    return _graph(_covariance, MATRIX, MATRIX, MATRIX)(logs, A, B)


def loss(logs: Array, noise: Array, X: Array, Y: Array) -> list[Array]:
    return _graph(_loss, MATRIX, VECTOR, MATRIX, MATRIX)(logs, noise, X, Y)


def left_out(logs: Array, noise: Array, X: Array, Y: Array, groups: Array) -> tuple[Array, Array]:
    """The mean [N, P] and variance [N, 1] of f at each row, given the rows of all other groups."""
    inverse = _inverted(covariance(logs, X, X) + np.diag(noise))[0]
    alpha, variance = inverse @ Y, 1 / np.diag(inverse)
    errors = alpha * variance[:, None]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        rows = np.flatnonzero(groups == group)
        block = np.linalg.inv(inverse[np.ix_(rows, rows)])
        errors[rows], variance[rows] = block @ alpha[rows], np.diag(block)
    return Y - errors, np.maximum(variance - noise, 1e-12)[:, None]


def _maximise(X: Array, Y: Array, weights: Array, start: Array, steps: int, noise: Any) -> Array:
    """A log noise and then `logs`, in one vector like `start`.

    `noise` gives the first one's own loss and slope. Without it, that entry stays at 0.
    """

    def objective(values: Array) -> tuple[Any, Array]:
        variances = np.exp(values[0]) / weights
        try:
            value, of_logs, of_variances = loss(values[1:].reshape(2, -1), variances, X, Y)
        except tf.errors.InvalidArgumentError:  # At a corner of the bounds, a Cholesky can fail.
            return FAILED_LOSS, 0 * values
        penalty, slope = noise(values[0]) if noise else (0, 0)
        gradient = np.r_[slope + of_variances @ variances, of_logs.ravel()]
        return (value + penalty) / len(X), gradient / len(X)

    limits = np.log([MIN_NOISE * max(weights.max() / 100, 1), 8 * weights.mean()])
    bounds = [limits if noise else (0, 0), *2 * [(-14, 7), *X.shape[1] * [(-3.5, 12)]]]
    options = {"maxfun": steps, "ftol": 1e-4}
    return scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x


def _start(X: Array, log_noise: float, log_variances: tuple[float, float]) -> Array:
    """The rough kernel starts short, since from a long start fine detail looks like noise."""
    reach = np.log(max(X.var(0).sum(), 1)) / 2
    logs = np.c_[log_variances, np.outer([reach + 0.75, reach - 1], np.ones(X.shape[1]))]
    return np.r_[log_noise, logs.ravel()]


def _cells(X: Array) -> tuple[Array, Array]:
    """The first row with each distinct x, and each row's place among those."""
    return np.unique(row_hashes(X), return_index=True, return_inverse=True)[1:]


def _model(X: Array, Y: Array, logs: Array, noise: RowNoise, mean: Any = None) -> gpflow.models.GPR:
    return gpflow.models.GPR((X, Y), _kernel(logs), mean, likelihood=WeightedGaussian(noise))


def fit_regression(rows: Rows, effort: float, progress: Progress) -> gpflow.models.GPR:
    """For a standardised y. A cell of weight w has the noise ν/w.

    The spread within cells is only a floor for ν, since equal rows may be duplicates. In a design
    of a few cells, it is all that there is to go by.
    """
    (first, cell), y, w = _cells(rows.X), rows.y, rows.weights
    X, groups, weights = rows.X[first], rows.groups[first], np.bincount(cell, w)
    Y, is_mixed = (np.bincount(cell, w * y) / weights)[:, None], np.bincount(cell)[cell] > 1
    repeats = max(w.sum(), len(y)) - len(X)
    spread = np.sum(is_mixed * w * (y - Y[cell, 0]) ** 2) / max(repeats, 1) + 1e-100
    is_design = len(X) < MIN_ROWS_TO_CALIBRATE <= repeats

    def noise_loss(log_noise: float) -> tuple[float, float]:
        nu = np.exp(log_noise) if is_design else min(np.exp(log_noise), spread)
        offset = max(log_noise - LOG_NOISE, 0) / SD_OF_LOG_VARIANCE
        value = repeats * (spread / nu + np.log(nu / (1 if is_design else spread)) - 1) + offset**2
        return value / 2, repeats * (1 - spread / nu) / 2 + offset / SD_OF_LOG_VARIANCE

    def scored(values: Array) -> tuple[Array, Array, float]:
        """Each row's error and variance given the others, and the noise in that variance."""
        nu, logs = np.exp(values[0]), values[1:].reshape(2, -1)
        mean, epistemic = (A[cell, 0] for A in left_out(logs, nu / weights, X, Y, groups))
        own = np.where(is_mixed, np.minimum(w, 1), w)  # The rest of its cell stays in.
        rest = weights[cell] - own
        gain = epistemic / (nu + epistemic * rest)
        mean += gain * (weights[cell] * Y[cell, 0] - own * y - rest * mean)
        # The rough kernel can pass for noise, except to a new row that repeats an old x.
        within, most = min(nu, spread), nu if is_design else max(nu, np.median(gain * nu) / 3)
        noise = within + (most - within) / weights.mean()
        return y - mean, gain * nu + noise, noise

    start = _start(X, LOG_NOISE + np.log(weights.mean()), (0, -2))
    values, steps, share = start, int(np.ceil(STEPS * effort)), 1.0
    if len(np.unique(groups)) >= MIN_ROWS_TO_CALIBRATE:
        # Leaving a row out is not enough, if it helped to choose the lengthscales.
        folds, results = int(np.clip(2400 // len(X), 2, 8)), np.zeros((2, len(y), 1))
        fold_of = np.unique(groups, return_inverse=True)[1] % folds
        for fold in progress(range(folds)):
            is_in = fold_of != fold
            values = _maximise(X[is_in], Y[is_in], weights[is_in], start, steps, noise_loss)
            results[:, ~is_in[cell], 0] = np.array(scored(values)[:2])[:, ~is_in[cell]]
        share = min(SHARES, key=lambda share: misfit(results[0], share * results[1], w)[0])
        steps = (steps + 1) // 2
    values = _maximise(X, Y, weights, values, steps, noise_loss)
    logs, noise = values[1:].reshape(2, -1).copy(), scored(values)[2]
    logs[:, 0] += np.log(share)  # A factor on both the kernel and the noise leaves the mean alone.
    return _model(X, Y, logs, RowNoise(X, share * np.exp(values[0]) / weights, share * noise))


def probabilities(mean: Array, variance: Array) -> Array:
    """MacKay's approximation to the mean softmax. One column of logits stands for two classes."""
    logits = mean / np.sqrt(1 + np.pi * variance / 8)
    return softmax(np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, 1)


def _logits(counts: Array) -> Array:
    logs = np.log(counts)
    return np.diff(logs) if len(logs) == 2 else logs - logs.mean()


def fit_classes(rows: Rows, effort: float, progress: Progress) -> gpflow.models.GPR:
    """A GP regression of the logits, on Gaussian observations that stand in for the labels.

    Natural gradients move those (Khan and Lin, *Conjugate-Computation Variational Inference*).
    Classes share a cell's noise, and so one Cholesky.
    """
    (first, cell), labels, classes = _cells(rows.X), rows.y.astype(int), int(rows.y.max()) + 1
    # A class of heavy rows is commoner everywhere, and not just at those rows. So its usual weight
    # shifts the logits, as in a case-control study, and the fit sees only the rest.
    usual = np.array([np.median(rows.weights[labels == label]) for label in range(classes)])
    rest = rows.weights * np.median(rows.weights) / usual[labels]
    if np.any(rows.weights % 1):  # These count no rows, so take Kish's effective sample size.
        rest *= rest.sum() / np.sum(rest**2)
    X, counts = rows.X[first], np.zeros((len(first), classes))
    np.add.at(counts, (cell, labels), rest)
    weights, centre = counts.sum(1, keepdims=True), _logits(counts.sum(0) + 0.5)
    values, precision, used = _start(X, 0, (4, -1)), weights / 4, slice(-len(centre), None)
    pulls = (counts - weights * probabilities(centre[None], np.zeros(1)))[:, used]
    for step in progress(range(2 * ROUNDS + 3)):
        Y, noise = pulls / precision, 1 / precision[:, 0]
        if step % 2 and step < 2 * ROUNDS:
            values = _maximise(X, Y, precision[:, 0], values, int(STEPS * effort / 8), None)
        mean, unseen = left_out(logs := values[1:].reshape(2, -1), noise, X, Y, np.arange(len(X)))
        v = 1 / (1 / unseen + precision)
        f = v * (mean / unseen + pulls)
        p = probabilities(centre + f, v)[:, used]
        curvature = np.max(p * (1 - p), 1, keepdims=True) / np.sqrt(1 + np.pi * v / 8)
        curvature = weights * np.maximum(curvature, 1e-5)
        pulls += NATURAL_STEP * (counts[:, used] - weights * p + curvature * f - pulls)
        precision = precision + NATURAL_STEP * (curvature - precision)

    def log_loss(factor: float) -> float:
        p = probabilities(centre + factor * mean, unseen)
        return 2 * np.log(factor) ** 2 - np.sum(counts / weights * np.log(p + 1e-100))

    # The shared noise leaves many classes underconfident, so cells left out set a temperature.
    factor = 1 if classes == 2 else min(np.geomspace(1, 5, 29), key=log_loss)
    level = gpflow.functions.Constant(centre := centre + _logits(usual))
    return _model(X, centre + factor * Y, logs, RowNoise(X, noise, 4.0), level)


class Posterior:
    """The predictions of one of these models, with its Cholesky factor kept between calls."""

    def __init__(self, model: gpflow.models.GPR) -> None:
        self.variables, self.X = model.trainable_variables, np.asarray(model.data[0])
        self.state, origin = self._state(), np.full_like(self.X[:1], np.nan)
        self.logs = np.log([np.r_[k.variance, k.lengthscales] for k in model.kernel.kernels])
        K = covariance(self.logs, self.X, self.X)
        K = K + np.diagflat(model.likelihood.variance_at(model.data[0]))
        self.L, self.centre = scipy.linalg.cholesky(K, True), model.mean_function(origin).numpy()
        self.alpha = scipy.linalg.cho_solve((self.L, True), model.data[1].numpy() - self.centre)
        self.noise = model.likelihood.variance_at(tf.constant(origin)).numpy()

    @classmethod
    def of(cls, model: gpflow.models.GPR) -> "Posterior":
        """The same one until the model is trained further. Pickles do without it."""
        kept = _POSTERIORS.get(model)
        if kept is None or kept.state != kept._state():
            kept = _POSTERIORS[model] = cls(model)
        return kept

    def _state(self) -> list[bytes]:
        return [variable.numpy().tobytes() for variable in self.variables]

    def mean(self, Z: Array) -> Array:
        return self.centre + covariance(self.logs, Z, self.X) @ self.alpha

    def predict_f(self, Z: Array, full_cov: bool = False) -> tuple[Array, Array]:
        """As GPflow's, with one variance for all outputs."""
        K = covariance(self.logs, Z, self.X)
        A = scipy.linalg.solve_triangular(self.L, K.T, lower=True, check_finite=False)
        if full_cov:
            return self.centre + K @ self.alpha, (covariance(self.logs, Z, Z) - A.T @ A)[None]
        variance = np.exp(self.logs[:, 0]).sum() - np.einsum("ij,ij->j", A, A)
        return self.centre + K @ self.alpha, variance[:, None]

    def predict_y(self, Z: Array) -> tuple[Array, Array]:
        mean, variance = self.predict_f(Z)
        return mean, variance + self.noise
