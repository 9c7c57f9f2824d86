"""Kernels variance·τ(x·x′/ℓ²) on R^d, where τ is a power series with non-negative coefficients."""

import abc
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gpflow.base import TensorData
from gpflow.kernels.base import ActiveDims

from ..checks import require
from .base import ScaledKernel, inner, positive_parameter


class DotProductKernel(ScaledKernel):
    def __init__(
        self,
        variance: TensorData = 1.0,
        lengthscales: TensorData = 1.0,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(None, variance, lengthscales, active_dims, name)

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
    """k(x, x) grows as exp|x/ℓ|², so long rows are refused."""

    def scale(self, X: tf.Tensor, max_exponent: float = 340.0) -> tf.Tensor:
        """x/ℓ. Past the default exponent, the square of k(x, x) overflows."""
        scaled = X / self.lengthscales
        exponent = tf.reduce_max(tf.reduce_sum(tf.square(scaled), -1))
        require(
            ~(exponent > max_exponent),
            "These inputs make k(x, x) about exp({}), which overflows or swamps float64. "
            "Standardise X, or use lengthscales={} or more.",
            exponent,
            tf.reduce_max(self.lengthscales) * tf.sqrt(exponent) / 2,
        )
        return scaled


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
        self.positive_coefficients = positive_parameter(values[self.degrees], "coefficients", False)

    @property
    def coefficients(self) -> tf.Tensor:
        shape = [int(self.degrees[-1]) + 1]
        return tf.scatter_nd(self.degrees[:, None], self.positive_coefficients, shape)

    def tau(self, t: tf.Tensor) -> tf.Tensor:
        return tf.math.polyval(tf.unstack(self.coefficients)[::-1], t) + tf.zeros_like(t)
