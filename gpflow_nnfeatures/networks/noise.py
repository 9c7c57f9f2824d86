"""Split a regression network's held-out error into heteroscedastic noise and epistemic variance.

Those are h(x) and c·u(x), where u is the posterior variance under the tangent kernel. log h is
linear in two functions of each last hidden unit, a ramp and a soft step, and in the same of the
prediction itself. It is fitted to the errors that c·u leaves unexplained.

Rows like the training rows say little about c, and the best fit is often 0, which would leave the
model sure of itself far away. So c is the largest value that costs those rows almost nothing.
"""

from typing import NamedTuple

import gpflow
import numpy as np
import scipy.linalg
import tensorflow as tf
from gpflow.base import TensorType

from ..batches import array_in_batches
from ..inputs import Array
from ..parameters import fixed
from .dense import DenseNetwork
from .traced import TracedNetwork

MAX_UNITS = 256
EPISTEMIC_SHARES = np.array([0.6, 0.4, 0.2, 0.1, 0.03, 0.01, 0.001])
TOLERANCE = 0.03  # nats a row, given up for a larger share

Network = DenseNetwork | TracedNetwork


class HeldOutErrors(NamedTuple):
    """Inputs [N, D], with the errors [N, P] and u [N] of a network that had not seen them."""

    X: Array
    errors: Array
    epistemic: Array


def first_within_tolerance(losses: Array, tolerance: float | Array) -> Array:
    return np.argmax(losses <= losses.min(0) + tolerance, 0)


class NoiseHead(gpflow.functions.Function):
    """h(x) for each output. What goes in and what comes out stay within their range on X."""

    def __init__(self, network: Network, X: Array) -> None:
        super().__init__()
        self.network = network
        outputs = array_in_batches(lambda rows: network.last_sums(rows)[-1], X)
        count = np.clip(64 // outputs.shape[1], 1, 8)
        self.knots = fixed(np.quantile(outputs, np.arange(0.5, count) / count, 0))
        units = array_in_batches(self._units, X)
        varies = units.std(0) > 1e-9 * np.abs(units).max(0) + 1e-150
        self.unit_scales = fixed(1 / np.where(varies, units.std(0), np.inf))
        self.unit_range = fixed([units.min(0), units.max(0)])
        self.weights = fixed(np.zeros((2 * units.shape[1], outputs.shape[1])))
        self.bias = fixed(np.zeros(outputs.shape[1]))
        self.log_range = fixed(np.zeros((2, outputs.shape[1])))

    def _units(self, X: TensorType) -> tf.Tensor:
        *hidden, output = self.network.last_sums(X)
        units = [z[..., :MAX_UNITS] for z in hidden]
        return tf.concat(units + [output - knot for knot in tf.unstack(self.knots)], -1)

    def features(self, X: TensorType) -> tf.Tensor:
        z = tf.clip_by_value(self._units(X), *tf.unstack(self.unit_range)) * self.unit_scales
        return tf.concat([tf.nn.relu(z), tf.tanh(4 * z)], -1)

    def __call__(self, X: TensorType) -> tf.Tensor:
        log_noise = self.features(X) @ self.weights + self.bias
        return tf.exp(tf.clip_by_value(log_noise, *tf.unstack(self.log_range)))


def fit_noise(
    network: Network, trained: HeldOutErrors, held_out: HeldOutErrors
) -> tuple[NoiseHead, Array]:
    """h and c. `trained` helps to shape h; only `held_out` sets the size of either."""
    X, errors, epistemic = (np.concatenate(pair) for pair in zip(trained, held_out, strict=True))
    held = np.arange(len(trained.X), len(X))
    head = NoiseHead(network, X)
    H = array_in_batches(head.features, X)
    centre, spread = H.mean(0), H.std(0) + 0.05  # The floor keeps idle units from being magnified.
    H = np.column_stack([(H - centre) / spread, np.ones(len(H))])

    # Work in units of each group's typical error, and try every share of every output at once.
    sizes = np.abs(errors) + 1e-100
    unit = sizes[held].mean(0)
    sizes[: len(trained.X)] /= sizes[: max(len(trained.X), 1)].mean(0)
    sizes[held] /= unit
    rates = EPISTEMIC_SHARES / np.mean(np.sqrt(epistemic[held])) ** 2
    shape = (len(X), len(rates), len(unit))
    all_sizes = np.broadcast_to(sizes[:, None], shape).reshape(len(X), -1)
    all_epistemic = np.broadcast_to(np.outer(epistemic, rates)[..., None], shape).reshape(
        len(X), -1
    )

    # Score each held-out row with a head that did not see it.
    variance = all_epistemic.copy()
    for fold in (held[start::3] for start in range(3)):
        rest = np.delete(np.arange(len(X)), fold)
        weights, log_range = _fit_log_noise(H[rest], all_sizes[rest], all_epistemic[rest])
        variance[fold] += np.exp(np.clip(H[fold] @ weights, *log_range))
    variance = variance.reshape(shape)[held]
    scales = np.mean(sizes[held, None] ** 2 / variance, 0)
    choice = first_within_tolerance(0.5 * np.mean(np.log(scales * variance), 0), TOLERANCE)
    scale = unit**2 * scales[choice, np.arange(len(unit))]

    weights, log_range = _fit_log_noise(H, sizes, np.outer(epistemic, rates[choice]))
    head.weights.assign(weights[:-1] / spread[:, None])
    head.bias.assign(weights[-1] - centre / spread @ weights[:-1] + np.log(scale))
    head.log_range.assign(log_range + np.log(scale))
    return head, scale * rates[choice]


def _fit_log_noise(H: Array, sizes: Array, epistemic: Array) -> tuple[Array, Array]:
    """Weights with E[size] = √(exp(H·weights) + epistemic) by column, and limits for H·weights.

    This is Fisher scoring for a Laplace likelihood, which outliers sway less than a Gaussian one.
    The lower limit is the cautious one: too little noise costs far more than too much.
    """
    ridge = np.append(np.full(H.shape[1] - 1, 1.5 * H.shape[1]), 1.0)
    curvature = scipy.linalg.cho_factor(H.T @ H + np.diag(ridge))
    weights = np.zeros((H.shape[1], sizes.shape[1]))
    for _ in range(12):
        noise = np.exp(H @ weights)
        excess = np.minimum(sizes / np.sqrt(noise + epistemic), 10) - 1
        ascent = 2 * H.T @ (excess * noise / (noise + epistemic)) - ridge[:, None] * weights
        weights += scipy.linalg.cho_solve(curvature, ascent)
    log_noise = H @ weights
    return weights, np.quantile(log_noise, [0.05, 1], 0)
