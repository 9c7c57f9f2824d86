"""Kernels with an explicit feature map: k(x, x′) = φ(x)·φ(x′).

The weights of φ are independent standard normals under the prior. As inducing variables they have
Kuu = I and Kuf = φ(x), exactly.
"""

import abc

import tensorflow as tf

from .base import SlicingKernel, inner


class FiniteRankKernel(SlicingKernel):
    """A subclass may add a positive semi-definite remainder to `_K` and `_K_diag`."""

    @property
    @abc.abstractmethod
    def rank(self) -> int:
        """The length R of φ(x)."""

    @abc.abstractmethod
    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        """φ, as [batch..., N, R].

        :param X: the columns that `active_dims` leaves, as [batch..., N, D].
        """

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return inner(self.feature_map(X), None if X2 is None else self.feature_map(X2))

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(self.feature_map(X)), -1)
