"""Pools of default neurons, or units, k(w, ·), which lie in the RKHS of every kernel.

    z(x) = Σₖ aₖ k(wₖ, x)        ⟨z, z′⟩ = Σₖₗ aₖ a′ₗ k(wₖ, w′ₗ)

They need nothing but the kernel's values. Arrays have leading axes [M, K], for M pools of K units.
"""

import functools
import math
from typing import Any, Protocol

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..batches import even_slices
from ..kernels.base import SlicingKernel
from ..polynomials.profiles import TINY, safe_sqrt
from ..tensors import with_shape
from . import radial
from .layers import polar
from .overrides import changes
from .remedies import remedy_for

# The units of a pool may cancel, and scaling it to unit norm would then magnify their rounding
# errors. So what cancels counts as noise, in the share that GPflow's jitter is of a point's norm.
_NOISE = 1e-6


class Units(Protocol):
    """A kernel's values at fixed centres. Weights may cover just the first members of each pool."""

    def within_pools(self) -> tf.Tensor:
        """[M, K, K]: k between the members of each pool."""

    def at_rows(self, weights: tf.Tensor, X: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """[M, N]: each pool's weighted sum, at the rows X, in the precision `dtype`."""

    def at_members(self, weights: tf.Tensor, members: slice) -> tf.Tensor:
        """The same at these members of every pool, pool by pool."""


def slices_first(kernel: Kernel) -> bool:
    """Whether a call is `slice` and then `K`. A Product, for one, leaves slicing to its factors."""
    return type(kernel).__call__ in (Kernel.__call__, SlicingKernel.__call__)


def sliced(kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
    """Rows in the space in which the centres of units lie."""
    return kernel.slice(X, None)[0] if slices_first(kernel) else X


def seen_columns(kernel: Kernel, width: int) -> list[int]:
    """Which of `width` columns `sliced` keeps, in its order."""
    return np.arange(width)[kernel.active_dims if slices_first(kernel) else slice(None)].tolist()


def call_sliced(kernel: Kernel, X: tf.Tensor, X2: tf.Tensor) -> tf.Tensor:
    """k between sliced rows. With two arguments, a kernel leaves out its white noise."""
    return kernel(X, X2, presliced=True) if slices_first(kernel) else kernel(X, X2)


def units_of(kernel: Kernel, W: tf.Tensor) -> Units:
    """The quickest way to evaluate `kernel` at the sliced centres W [M, K, D]."""
    if isinstance(kernel, gpflow.kernels.MultioutputKernel):
        raise TypeError(f"{type(kernel).__name__} has several outputs. {remedy_for(kernel)}")
    is_small = W.shape[1] <= radial.LARGEST_FAST_POOL
    if (shape := radial.shape_of(kernel)) and is_small:
        return radial.RadialUnits(kernel, shape, W)
    if isinstance(kernel, gpflow.kernels.Sum) and not changes(kernel):
        return _SummedUnits(kernel, W)
    is_product = isinstance(kernel, gpflow.kernels.Product) and not changes(kernel)
    if (
        is_product
        and is_small
        and len(kernel.kernels) > 1
        and any(map(radial.shape_of, kernel.kernels))
    ):
        return _MultipliedUnits(kernel, W)
    return _CalledUnits(kernel, W)


class _CalledUnits:
    """Any kernel, called on plain matrices: a user's own may not take batch dimensions."""

    def __init__(self, kernel: Kernel, W: tf.Tensor) -> None:
        self.kernel, self.W = kernel, W

    def within_pools(self) -> tf.Tensor:
        count, size = self.W.shape[:2]
        blocks = []
        for part in even_slices(count, count * size // 128):
            W = _rows(self.W[part])
            values = tf.reshape(call_sliced(self.kernel, W, W), [part.stop - part.start, size] * 2)
            blocks.append(tf.linalg.diag_part(tf.transpose(values, [1, 3, 0, 2])))
        # Coregion and Constant have no gradient in W, but GPflow's Scipy wants one.
        return tf.transpose(tf.concat(blocks, 2)) + 0 * self.W[..., :1]

    def at_rows(self, weights: tf.Tensor, X: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        count, size = weights.shape
        values = call_sliced(self.kernel, _rows(self.W[:, :size]), X)
        values = tf.reshape(values, [count, size, tf.shape(values)[1]])
        sums = tf.matmul(weights[:, None], values)[:, 0]
        return with_shape(tf.cast(sums, dtype), [count, X.shape[0]])

    def at_members(self, weights: tf.Tensor, members: slice) -> tf.Tensor:
        return self.at_rows(weights, _rows(self.W[:, members]), tf.float64)


def _rows(W: tf.Tensor) -> tf.Tensor:
    return tf.reshape(W, [-1, W.shape[-1]])


def on_its_sphere(kernel: Kernel, W: tf.Tensor) -> tf.Tensor:
    """Centres move freely, so a kernel of unit vectors gets their directions."""
    return polar(W)[0] if getattr(kernel, "on_sphere", False) else W


def _sliced_pools(kernel: Kernel, W: tf.Tensor) -> tf.Tensor:
    rows = sliced(kernel, _rows(W))
    return on_its_sphere(kernel, tf.reshape(rows, [*W.shape[:2], rows.shape[-1]]))


class _SummedUnits:
    """Each summand in its own quickest way."""

    def __init__(self, kernel: gpflow.kernels.Sum, W: tf.Tensor) -> None:
        self.parts = [(k, units_of(k, _sliced_pools(k, W))) for k in kernel.kernels]

    def within_pools(self) -> tf.Tensor:
        return tf.add_n([units.within_pools() for _, units in self.parts])

    def at_rows(self, weights: tf.Tensor, X: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.add_n([units.at_rows(weights, sliced(k, X), dtype) for k, units in self.parts])

    def at_members(self, weights: tf.Tensor, members: slice) -> tf.Tensor:
        return tf.add_n([units.at_members(weights, members) for _, units in self.parts])


class _MultipliedUnits:
    """A kernel of the distance in its quickest way, times the calls of the other factors."""

    def __init__(self, kernel: gpflow.kernels.Product, W: tf.Tensor) -> None:
        self.kernel, *self.others = sorted(kernel.kernels, key=lambda k: not radial.shape_of(k))
        self.W = W
        self.units: Any = units_of(self.kernel, _sliced_pools(self.kernel, W))

    def within_pools(self) -> tf.Tensor:
        others = (units_of(k, _sliced_pools(k, self.W)).within_pools() for k in self.others)
        return math.prod(others, start=self.units.within_pools())

    def at_rows(self, weights: tf.Tensor, X: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        members = tf.unstack(self.W, axis=1)[: weights.shape[1]]
        factors = [
            functools.reduce(tf.multiply, (_factor(k, W, X, dtype) for k in self.others))
            for W in members
        ]
        return self.units.at_rows(weights, sliced(self.kernel, X), dtype, factors)

    def at_members(self, weights: tf.Tensor, members: slice) -> tf.Tensor:
        return self.at_rows(weights, _rows(self.W[:, members]), tf.float64)


def _factor(kernel: Kernel, W: tf.Tensor, X: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`kernel(W, X)`."""
    if type(kernel) is not gpflow.kernels.Coregion or changes(kernel):
        return tf.cast(kernel(W, X), dtype)
    # Its own `K` gathers, and the gradient of that scatters every entry.
    B, identity = kernel.output_covariance(), tf.eye(kernel.output_dim, dtype=dtype)
    left, right = (tf.cast(sliced(kernel, A)[:, 0], tf.int32) for A in (W, X))
    rows = tf.gather(identity, left) @ tf.cast(B, dtype)
    return tf.matmul(rows, tf.gather(identity, right), transpose_b=True)


class PoolLayer:
    """M pools, each divided by its norm.

    :param kernel: any single-output kernel.
    :param W: the sliced centres, [M, K, D].
    :param mixing: [M, K], the weight of each unit once that has norm one.
    """

    def __init__(self, kernel: Kernel, W: tf.Tensor, mixing: tf.Tensor) -> None:
        W = on_its_sphere(kernel, W)
        self.centres, self.units = _rows(W), units_of(kernel, W)
        products = self.units.within_pools()
        self.unit_norms = safe_sqrt(tf.linalg.diag_part(products), TINY)
        self.weights = tf.math.divide_no_nan(mixing, self.unit_norms)
        squared_norms = tf.reduce_sum(self.weights * tf.linalg.matvec(products, self.weights), 1)
        cancelled = tf.nn.relu(tf.reduce_sum(tf.square(mixing), 1) - squared_norms)
        self.scales = tf.math.rsqrt(squared_norms + _NOISE * cancelled + TINY)
        self.weights *= self.scales[:, None]

    def gram(self) -> tf.Tensor:
        """[M, M]. The unit diagonal includes the noise that the scales count."""
        count, size = self.weights.shape
        halves = []  # Each pair of members is met once, and the transpose adds the other order.
        for members in even_slices(size, size):
            own = self.weights[:, members]
            weights = tf.concat([self.weights[:, : members.start], own / 2], 1)
            halves.append(_pool_columns(self.units.at_members(weights, members), own))
        half = tf.add_n(halves)
        return tf.linalg.set_diag(half + tf.transpose(half), tf.ones(count, half.dtype))

    def evaluate(self, X: tf.Tensor, dtype: tf.DType = tf.float64) -> tf.Tensor:
        """[M, N] for sliced rows."""
        return self.units.at_rows(self.weights, X, dtype)

    def products_with(self, values: tf.Tensor) -> tf.Tensor:
        """[M, M′]: ⟨z, g⟩ for functions g with these values [M′, M·K] at the centres."""
        return tf.transpose(_pool_columns(values, self.weights))  # As ⟨k(w, ·), g⟩ = g(w).


def _pool_columns(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[rows, M·K] to [rows, M], by `weights` [M, K]."""
    values *= tf.reshape(weights, [-1])
    if weights.shape[1] == 1:
        return values
    return tf.reduce_sum(tf.reshape(values, [-1, *weights.shape]), 2)
