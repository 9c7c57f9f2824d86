"""Weighted sums of a kernel of the distance, at about half the cost of calling it.

Each of these kernels, stock or zonal, is a(x)·a(x′)·f(t) with t a multiple of |e(x) − e(x′)|². One
matrix product gives every t, and f′(t) reuses the exponential in f, so the gradient is written out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf
from gpflow import kernels as stock
from gpflow.kernels import Kernel

from ..kernels.zonal import MATERN, ChordalKernel, ZonalSquaredExponential
from ..polynomials.profiles import TINY
from .overrides import changes
from .ridge import check_width

# Beyond this the graph, which has ops for each member of a pool, would grow too long.
LARGEST_FAST_POOL = 8

Values = tuple[tf.Tensor, tf.Tensor]


class Shape(NamedTuple):
    """`function` takes t = stretch·r², and returns f(t) and f′(t)/slope.

    The slope is None for an f with a parameter of its own, whose gradient is left to TensorFlow.
    """

    function: Callable[[tf.Tensor], Values]
    stretch: float
    slope: float | None


def _gaussian(t: tf.Tensor) -> Values:
    decay = tf.exp(t)
    return decay, decay


def _root_and_decay(t: tf.Tensor) -> Values:
    root = tf.sqrt(tf.maximum(t, 1e-36))
    return root, tf.exp(-root)


def _matern12(t: tf.Tensor) -> Values:
    root, decay = _root_and_decay(t)
    return decay, tf.where(t > 1e-36, decay / root, tf.zeros([], t.dtype))


def _matern32(t: tf.Tensor) -> Values:
    root, decay = _root_and_decay(t)
    return (root + 1) * decay, decay


def _matern52(t: tf.Tensor) -> Values:
    root, decay = _root_and_decay(t)
    smoother = (root + 1) * decay
    return smoother + t * (1 / 3) * decay, smoother


def _rational(kernel: stock.RationalQuadratic, t: tf.Tensor) -> Values:
    # Unlike tf.pow, these run on many entries at a time.
    alpha = tf.cast(kernel.alpha, t.dtype)
    return tf.exp(-alpha * tf.math.log1p(tf.nn.relu(t) * (1 / alpha))), None


_STOCK = {
    stock.SquaredExponential: Shape(_gaussian, -1 / 2, 1.0),
    stock.Exponential: Shape(_matern12, 1 / 4, -1 / 2),
    stock.Matern12: Shape(_matern12, 1.0, -1 / 2),
    stock.Matern32: Shape(_matern32, 3.0, -1 / 2),
    stock.Matern52: Shape(_matern52, 5.0, -1 / 6),
}
_ZONAL = {
    ZonalSquaredExponential.tau: _STOCK[stock.SquaredExponential],
    MATERN[0.5]: _STOCK[stock.Matern12],
    MATERN[1.5]: _STOCK[stock.Matern32],
    MATERN[2.5]: _STOCK[stock.Matern52],
}


def shape_of(kernel: Kernel) -> Shape | None:
    """The kernel's f, or None if it has none here or a user has changed it."""
    if changes(kernel):
        return None
    if isinstance(kernel, ChordalKernel):
        return _ZONAL.get(kernel.tau)
    if isinstance(kernel, stock.RationalQuadratic):
        return Shape(partial(_rational, kernel), 1 / 2, None)
    return next((shape for cls, shape in _STOCK.items() if isinstance(kernel, cls)), None)


class RadialUnits:
    """The units k(w, ·) at W [M, K, D], with the methods of `pools.Units`."""

    def __init__(self, kernel: Any, shape: Shape, W: tf.Tensor) -> None:
        self.kernel, self.shape = kernel, shape
        if not isinstance(kernel, ChordalKernel):
            check_width(kernel.lengthscales, W.shape[-1])
        e, self.amplitudes = self._embed(W)
        # Far from the origin, squared distances from a product would be mostly rounding.
        self.origin = tf.stop_gradient(tf.reduce_mean(e, [0, 1]))
        self.right = self._augmented(e)
        centred, ones, squares = tf.split(self.right, [e.shape[-1], 1, 1], -1)
        self.left = shape.stretch * tf.concat([-2 * centred, squares, ones], -1)

    def _embed(self, X: tf.Tensor) -> Values:
        if isinstance(self.kernel, ChordalKernel):
            e, amplitudes = self.kernel.embed(X)
            return e / self.kernel.shape_parameters()[0], amplitudes
        amplitude = tf.sqrt(tf.reshape(self.kernel.variance, []) + TINY)
        return self.kernel.scale(X), tf.fill(tf.shape(X)[:-1], amplitude)

    def _augmented(self, e: tf.Tensor) -> tf.Tensor:
        e -= self.origin
        squares = tf.reduce_sum(tf.square(e), -1, keepdims=True)
        return tf.concat([e, tf.ones_like(squares), squares], -1)

    def within_pools(self) -> tf.Tensor:
        values, _ = self.shape.function(tf.matmul(self.left, self.right, transpose_b=True))
        return values * (self.amplitudes[:, :, None] * self.amplitudes[:, None])

    def at_rows(
        self, weights: tf.Tensor, X: tf.Tensor, dtype: tf.DType, factors: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """Each member's values may be multiplied by one of `factors`, as [M, N]."""
        e, amplitudes = self._embed(X)
        return self._sums(weights, self._augmented(e), amplitudes, dtype, *factors)

    def at_members(self, weights: tf.Tensor, members: slice) -> tf.Tensor:
        right = tf.reshape(self.right[:, members], [-1, self.right.shape[-1]])
        return self._sums(weights, right, tf.reshape(self.amplitudes[:, members], [-1]), tf.float64)

    def _sums(
        self,
        weights: tf.Tensor,
        right: tf.Tensor,
        amplitudes: tf.Tensor,
        dtype: tf.DType,
        *factors: tf.Tensor,
    ) -> tf.Tensor:
        count = weights.shape[1]
        left, weights = self.left[:, :count], weights * self.amplitudes[:, :count]
        is_stationary = not isinstance(self.kernel, ChordalKernel)
        if is_stationary:
            weights *= self.amplitudes[0, 0]
        sums = _pooled(self.shape, *(tf.cast(A, dtype) for A in (left, weights, right)), *factors)
        return sums if is_stationary else sums * tf.cast(amplitudes, dtype)


def _pooled(shape: Shape, *arguments: tf.Tensor) -> tf.Tensor:
    """Σₖ weights[m, k]·f(left[m, k]·right[n]), one k at a time, so that matrices stay small.

    After left, weights and right may come an [M, N] factor for each k.
    """

    def pooled(left: Any, weights: Any, right: Any, *factors: tf.Tensor) -> tuple[tf.Tensor, Any]:
        members, scales = tf.unstack(left, axis=1), tf.unstack(weights[..., None], axis=1)
        values, slopes = zip(
            *(shape.function(tf.matmul(u, right, transpose_b=True)) for u in members), strict=True
        )
        terms = [scale * value for scale, value in zip(scales, values, strict=True)]

        def gradient(of_sum: tf.Tensor) -> list[tf.Tensor]:
            of_left, of_weights, of_right = [], [], []
            for k, u in enumerate(members):
                upstream = of_sum * factors[k] if factors else of_sum
                of_t, scale = upstream * slopes[k], shape.slope * scales[k]
                of_left.append(of_t @ right * scale)
                of_weights.append(tf.reduce_sum(upstream * values[k], 1))
                of_right.append(tf.matmul(of_t, u * scale, transpose_a=True))
            of_factors = [of_sum * term for term in terms[: len(factors)]]
            return [tf.stack(of_left, 1), tf.stack(of_weights, 1), tf.add_n(of_right), *of_factors]

        return tf.add_n(list(map(tf.multiply, terms, factors)) or terms), gradient

    return pooled(*arguments)[0] if shape.slope is None else tf.custom_gradient(pooled)(*arguments)
