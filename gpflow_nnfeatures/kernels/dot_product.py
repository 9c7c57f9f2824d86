"""Kernels variance·τ(x·x′/ℓ²) on R^d, where τ is a power series with non-negative coefficients."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.base import TensorData
from gpflow.kernels.base import ActiveDims
from tensorflow.python.eager.record import should_record_backprop

from ..checks import require
from ..inputs import check_count
from .base import ScaledKernel, inner, positive_parameter

MAX_EXPONENT = 340.0  # Past this, the square of k(x, x) overflows.
TRIAL_EXPONENT = 40.0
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
        """τ(t), elementwise."""

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return self.variance * self.tau(
            inner(self.scale(X), None if X2 is None else self.scale(X2))
        )

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return self.variance * self.tau(tf.reduce_sum(tf.square(self.scale(X)), -1))


class ExponentialGrowthKernel(DotProductKernel):
    """k(x, x) grows as exp|x/ℓ|², so long rows are refused.

    An error would abort a line search at its trial point, and a k(x, x) that swamps float64 would
    end it in NaN. So wherever an optimizer may have chosen the lengthscales, rows are shortened
    until k(x, x) is about e⁴⁰. The loss is then merely huge, and the search steps back.
    """

    def scale(self, X: tf.Tensor) -> tf.Tensor:
        lengthscales = tf.convert_to_tensor(self.lengthscales)
        scaled = X / lengthscales
        exponents = tf.reduce_sum(tf.square(scaled), -1, keepdims=True)
        if tf.executing_eagerly() and not should_record_backprop([lengthscales]):
            self.check_exponents(exponents, MAX_EXPONENT)
            return scaled
        is_given = tf.reduce_all(tf.abs(lengthscales / self._given_lengthscales - 1) < 1e-12)
        self.check_exponents(exponents, MAX_EXPONENT, is_given)
        limit = TRIAL_EXPONENT - tf.math.log(tf.clip_by_value(self.variance, 1e-100, 1.0))
        limit = tf.where(is_given, np.float64(MAX_EXPONENT), limit)
        return scaled * tf.sqrt(limit / tf.maximum(exponents, limit))

    def check_exponents(self, exponents: Any, limit: float, applies: Any = True) -> None:
        """Refuse values of |x/ℓ|² above `limit`, if the check `applies`."""
        exponent = tf.reduce_max(exponents)
        require(
            ~((exponent > limit) & applies),
            "These inputs make k(x, x) about exp({}), which overflows or swamps float64. "
            "To shorten them, use lengthscales={} or more.",
            exponent,
            tf.reduce_max(self.lengthscales) * tf.sqrt(exponent) / 2,
        )


class ExpDotProduct(ExponentialGrowthKernel):
    """τ(t) = exp t."""

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.exp(t)


class CoshDotProduct(ExponentialGrowthKernel):
    """τ(t) = cosh t. Its functions are even: f(−x) = f(x)."""

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.cosh(t)


class PowerSeries(DotProductKernel):
    """τ(t) = Σ coefficients[j]·tʲ. `gpflow.set_trainable` frees the coefficients that are not 0."""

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
        shape = [int(self.degrees[-1]) + 1]
        return tf.scatter_nd(self.degrees[:, None], self.positive_coefficients, shape)

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.math.polyval(tf.unstack(self.coefficients)[::-1], t) + tf.zeros_like(t)
