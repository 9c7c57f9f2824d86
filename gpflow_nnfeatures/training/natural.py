"""The whitened q(v) = N(m, Λ⁻¹), and its natural-gradient step.

Let g be the gradient in m of the expected log likelihood, and G twice that in the covariance:

    Λ ← (1 − γ) Λ + γ (I − G)        m ← m + γ Λ⁻¹ (g − m)

In this form Λ only preconditions the step in m, so rounding in Λ cannot move the fixed point.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..plugin.posteriors import lower_root
from ..plugin.whitened import Factor, inner_square


class Sites(NamedTuple):
    """What some rows say of q: g [latents, M], and G [latents, M, M]."""

    slope: tf.Tensor
    curvature: tf.Tensor
    convex: tf.Tensor | None = None
    """The part of G from rows at which the log likelihood is convex, if there may be any."""


class Q(NamedTuple):
    """m [latents, M] in float64. Λ and the inverse of its Cholesky factor, in working precision."""

    mean: tf.Tensor
    precision: tf.Tensor
    root: tf.Tensor

    @classmethod
    def of(cls, mean: tf.Tensor, precision: tf.Tensor) -> "Q":
        return cls(mean, precision, Factor(precision, precision.dtype).inverse())

    @classmethod
    def prior(cls, count: int, size: int) -> "Q":
        identity = tf.eye(size, batch_shape=[count], dtype=tf.float64)
        return cls(tf.zeros([count, size], tf.float64), identity, identity)

    def cast(self, dtype: tf.DType) -> "Q":
        return Q(self.mean, tf.cast(self.precision, dtype), tf.cast(self.root, dtype))

    def stepped(self, sites: Sites, gamma: Any) -> "Q":
        dtype = self.precision.dtype
        size = tf.cast(tf.convert_to_tensor(gamma, tf.float64), dtype)
        curvature = sites.curvature
        if sites.convex is not None:
            # Convex rows take precision away. Count only as much of them as leaves half of it.
            relative = self.root @ tf.matmul(sites.convex, self.root, transpose_b=True)
            taken = size * tf.sqrt(tf.reduce_sum(tf.square(relative), [1, 2], keepdims=True))
            curvature -= sites.convex * (1 - tf.minimum((1 - size) / 2 / (taken + 1e-30), 1))
        precision = (1 - size) * self.precision - size * curvature
        new = Q.of(self.mean, tf.linalg.set_diag(precision, tf.linalg.diag_part(precision) + size))
        slope = tf.cast(tf.cast(sites.slope, tf.float64) - self.mean, dtype)
        step = tf.linalg.matvec(new.root, tf.linalg.matvec(new.root, slope), transpose_a=True)
        return new._replace(mean=self.mean + gamma * tf.cast(step, tf.float64))


class Form(NamedTuple):
    """How a model holds q(u). Under `q_diag`, the best variances are 1/diag(Λ) in its own basis."""

    whiten: bool
    is_diagonal: bool

    @property
    def depends_on_prior(self) -> bool:
        """Whether the whitened covariance changes with Kuu."""
        return self.is_diagonal and not self.whiten

    def spread(self, q: Q, factor: Factor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """P = covariance − I, and the KL divergence from the prior."""
        root = self._root(q, factor)
        is_lower = not self.depends_on_prior
        covariance = inner_square(root) if is_lower else tf.matmul(root, root, transpose_a=True)
        excess = tf.linalg.diag_part(covariance) - 1
        log_dets = tf.math.log(tf.square(tf.linalg.diag_part(root)))
        kl = tf.reduce_sum(tf.square(q.mean) + tf.cast(excess - log_dets, tf.float64)) / 2
        return tf.linalg.set_diag(covariance, excess), kl

    def _root(self, q: Q, factor: Factor | None) -> tf.Tensor:
        """A triangular R, such that RᵀR is the whitened covariance."""
        if not self.is_diagonal:
            return q.root
        if self.whiten or factor is None:
            return tf.linalg.diag(tf.math.rsqrt(tf.linalg.diag_part(q.precision)))
        W = factor.inverse()
        scales = tf.math.rsqrt(tf.reduce_sum(W * (q.precision @ W), 1, keepdims=True))
        return tf.linalg.matrix_transpose(W * scales)

    def read(self, model: Any, factor: Factor | None) -> Q:
        mean, S = tf.transpose(model.q_mu), lower_root(model.q_sqrt)
        if not self.whiten and factor:
            mean, S = factor.solve(mean[..., None])[..., 0], factor.solve(S)
        inverse = tf.linalg.triangular_solve(S, tf.eye(S.shape[-1], dtype=tf.float64))
        return Q.of(mean, tf.matmul(inverse, inverse, transpose_a=True))

    def write(self, q: Q, model: Any, factor: Factor | None) -> None:
        q = q.cast(tf.float64)
        mean, root = q.mean, self._root(q, factor)
        if not self.whiten and factor:
            mean = tf.linalg.matvec(factor.L, mean)
            root = tf.matmul(root, factor.L, transpose_b=True)
        if self.is_diagonal:
            q_sqrt = np.sqrt(np.sum(np.square(root), 1)).T
        else:  # A Cholesky factorisation of RᵀR would square the condition number.
            upper = np.linalg.qr(root, "r")
            q_sqrt = np.swapaxes(upper, 1, 2) * np.sign(np.diagonal(upper, 0, 1, 2))[:, None]
        model.q_sqrt.assign(q_sqrt)
        model.q_mu.assign(tf.transpose(mean))
