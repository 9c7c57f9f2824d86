"""The form in which `fit_streaming` fits a Linear kernel."""

from typing import Any

import gpflow
import tensorflow as tf

from .base import SlicingKernel, fixed, inner, positive_parameter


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
