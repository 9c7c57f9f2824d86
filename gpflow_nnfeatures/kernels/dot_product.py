"""Kernels of the dot product x·x′, for which neurons such as cos(w·x) are exact features.

Each is variance·τ(x·x′/ℓ²), where τ is a power series with non-negative coefficients. `Trend` is
the linear one that `fit_streaming` uses.
"""

import abc
from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorData
from gpflow.kernels.base import ActiveDims

from ..inputs import check_count
from ..parameters import fixed, positive_parameter
from ..tensors import inner, require
from .base import ScaledKernel, SlicingKernel

MAX_EXPONENT = 340.0  # Past this, the square of k(x, x) overflows.
LEVEL_EXPONENT = 40.0
MAX_SERIES_DEGREE = 1024


class DotProductKernel(ScaledKernel):
    _given_lengthscales: Any = np.nan  # For pickles that lack it.

    def __init__(
        self,
        variance: TensorData = 1.0,
        lengthscales: TensorData = 1.0,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(None, variance, lengthscales, active_dims, name)
        self._given_lengthscales = np.array(lengthscales, float)

    @abc.abstractmethod
    def tau(self, t: tf.Tensor) -> tf.Tensor:
        """The kernel's profile.

        :param t: dot products x·x′/ℓ², in any shape.
        :return: τ(t), in the same shape.
        """

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return self.variance * self.tau(
            inner(self.scale(X), None if X2 is None else self.scale(X2))
        )

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return self.variance * self.tau(tf.reduce_sum(tf.square(self.scale(X)), -1))


class ExponentialGrowthKernel(DotProductKernel):
    """k(x, x) grows as exp|x/ℓ|², up to about e⁴⁰. Longer rows are shortened to that length.

    At a line search's trial point, a larger k(x, x) would swamp float64, and an error would end the
    search. Now the loss is merely huge, and the search steps back. So rows are refused only under
    the user's own lengthscales, where an overflow means that those are in the wrong units.
    """

    def scale(self, X: tf.Tensor) -> tf.Tensor:
        lengthscales = tf.convert_to_tensor(self.lengthscales)
        scaled = X / lengthscales
        exponents = tf.reduce_sum(tf.square(scaled), -1, keepdims=True)
        is_given = tf.reduce_all(tf.abs(lengthscales / self._given_lengthscales - 1) < 1e-12)
        self.check_exponents(exponents, MAX_EXPONENT, is_given)
        limit = LEVEL_EXPONENT - tf.math.log(tf.clip_by_value(self.variance, 1e-100, 1.0))
        return scaled * tf.sqrt(limit / tf.maximum(exponents, limit))

    def check_exponents(self, exponents: Any, limit: float, applies: Any = True) -> None:
        """Refuse rows that are too long, and name a lengthscale that would serve.

        :param exponents: |x/ℓ|² of each row.
        :param limit: the most to allow.
        :param applies: a boolean tensor. Where it is False, nothing is refused.
        """
        exponent = tf.reduce_max(exponents)
        require(
            ~((exponent > limit) & applies),
            "These inputs make k(x, x) about exp({}), which overflows or swamps float64. "
            "To shorten them, use lengthscales={} or more.",
            exponent,
            tf.reduce_max(self.lengthscales) * tf.sqrt(exponent) / 2,
        )


class ExpDotProduct(ExponentialGrowthKernel):
    """The exponential of a dot product, whose RKHS holds neurons such as cos, erf and GELU exactly.

        k(x, x′) = variance · exp(x·x′/ℓ²)

    It is the squared exponential without its decay, so the prior variance grows fast with |x|. Keep
    |x/ℓ| below about 3. A row whose k(x, x) would pass e⁴⁰ is shortened to about that value.

    :param variance: the kernel's overall size.
    :param lengthscales: ℓ: a number, or one per column.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.exp(t)


class CoshDotProduct(ExponentialGrowthKernel):
    """The even part of `ExpDotProduct`, for functions with f(−x) = f(x).

        k(x, x′) = variance · cosh(x·x′/ℓ²)

    Neurons cos(w·x) lie in its RKHS. As for `ExpDotProduct`, keep |x/ℓ| below about 3.

    :param variance: the kernel's overall size.
    :param lengthscales: ℓ: a number, or one per column.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.cosh(t)


class PowerSeries(DotProductKernel):
    """A polynomial kernel in which you choose the weight of each degree.

        k(x, x′) = variance · Σⱼ coefficientsⱼ · (x·x′/ℓ²)ʲ

    Its functions are the polynomials in x of the degrees whose coefficients are not 0.

    :param coefficients: from degree 0 up, none negative. They are fixed until
        `gpflow.set_trainable` frees `.positive_coefficients`, and a 0 stays 0.
    :param variance: the kernel's overall size.
    :param lengthscales: ℓ: a number, or one per column.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    def __init__(
        self,
        coefficients: Sequence[float],
        variance: TensorData = 1.0,
        lengthscales: TensorData = 1.0,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(variance, lengthscales, active_dims, name)
        values = np.asarray(coefficients, float)
        if values.ndim != 1 or not np.all(values >= 0) or not values.any():
            raise ValueError(
                "A power series is a kernel only if its coefficients are non-negative, "
                f"and one must be positive. Got {coefficients}."
            )
        self.degrees = np.flatnonzero(values)
        check_count(self.degrees[-1], "The degree of a PowerSeries", 0, MAX_SERIES_DEGREE)
        self.positive_coefficients = positive_parameter(values[self.degrees], "coefficients", False)

    @property
    def coefficients(self) -> tf.Tensor:
        """The present coefficient of each degree, from 0 up."""
        shape = [int(self.degrees[-1]) + 1]
        return tf.scatter_nd(self.degrees[:, None], self.positive_coefficients, shape)

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.math.polyval(tf.unstack(self.coefficients)[::-1], t) + tf.zeros_like(t)


class Trend(SlicingKernel):
    """A straight line or plane with its own level, measured from the middle of the data.

    GPflow's `Linear` passes through zero at x = 0, which for years or dates lies far from any row.
    This kernel fits the same in any units, and from any offset:

        k(x, x′) = level + Σⱼ varianceⱼ (xⱼ − centreⱼ)(x′ⱼ − centreⱼ)

    :param linear: the kernel whose `variance` and `active_dims` it takes over.
    :param centre: a number for each of those columns.
    """

    def __init__(self, linear: gpflow.kernels.Linear, centre: Any) -> None:
        super().__init__(active_dims=linear.active_dims)
        self.variance, self.centre = linear.variance, fixed(centre)
        self.level = positive_parameter(1.0, "level")

    def _scaled(self, X: tf.Tensor) -> tf.Tensor:
        return (X - self.centre) * tf.sqrt(self.variance)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return self.level + inner(self._scaled(X), None if X2 is None else self._scaled(X2))

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return self.level + tf.reduce_sum(self._scaled(X) ** 2, -1)
