"""The mean and variance that an SVGP's training step needs, with their gradient written out.

With L = chol(Kuu), A = L⁻¹Kuf, q(v) = N(m, SSᵀ) and P = SSᵀ − I:

    mean = Aᵀm        variance = k(x, x) + Σ_rows A ∘ PA

Automatic differentiation takes five products of an M×M and an M×N matrix for these. The formulas
here take two and a half, and skip the gradient of the Cholesky factorisation. Both directions are
plain TensorFlow ops, so higher derivatives need nothing more.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .batches import even_slices

MIN_BLOCK = 64


@tf.custom_gradient
def marginals(Kuu: tf.Tensor, Kuf: tf.Tensor, m: tf.Tensor, S: tf.Tensor) -> tuple[Any, Any]:
    """The mean, and the variance less k(x, x), both as [latents, N].

    :param Kuu: [M, M], with its jitter.
    :param Kuf: [M, N].
    :param m: [M, latents].
    :param S: [latents, M, M], lower triangular.
    """
    size = Kuu.shape[0]
    L = _cholesky(Kuu)
    A = tf.linalg.triangular_solve(L, Kuf)
    P = _symmetric(lambda i, j: _outer(S[:, i:, :j], S[:, i:j, :j]), size)
    P = tf.linalg.set_diag(P, tf.linalg.diag_part(P) - 1)
    PA = P @ A

    def back_solve(B: tf.Tensor) -> tf.Tensor:
        return tf.linalg.triangular_solve(L, B, adjoint=True)

    def gradient(of_mean: tf.Tensor, of_variance: tf.Tensor) -> list[tf.Tensor]:
        weights = 2 * tf.expand_dims(of_variance, 1)
        G = _symmetric(lambda i, j: _outer(A[i:], A[i:j] * weights), size)
        of_m = _outer(A, of_mean)
        of_S = _lower(lambda i, j: G[:, i:, i:] @ S[:, i:, i:j], size)
        of_A = tf.reduce_sum(PA * weights, 0) + m @ of_mean
        phi = _symmetric(
            lambda i, j: tf.reduce_sum(_outer(P[:, i:], G[:, i:j]), 0) + _outer(m[i:], of_m[i:j]),
            size,
        )
        return [back_solve(tf.transpose(back_solve(phi))) / -2, back_solve(of_A), of_m, of_S]

    return (tf.matmul(m, A, transpose_a=True), tf.reduce_sum(A * PA, 1)), gradient


def _outer(A: tf.Tensor, B: tf.Tensor) -> tf.Tensor:
    return tf.matmul(A, B, transpose_b=True)


def _lower(block: Callable[[int, int], tf.Tensor], size: int) -> tf.Tensor:
    """A matrix that is right on and below its diagonal, from `block(i, j)` = its [i:, i:j]."""
    columns = []
    for span in even_slices(size, size // MIN_BLOCK):
        part = block(span.start, span.stop)
        columns.append(tf.pad(part, [[0, 0]] * (part.shape.rank - 2) + [[span.start, 0], [0, 0]]))
    return tf.concat(columns, -1)


def _symmetric(block: Callable[[int, int], tf.Tensor], size: int) -> tf.Tensor:
    """The lower triangle of `_lower`, mirrored."""
    lower, index = _lower(block, size), tf.range(size)
    return tf.where(index[:, None] >= index, lower, tf.linalg.matrix_transpose(lower))


def _cholesky(K: tf.Tensor) -> tf.Tensor:
    """By halves, since TensorFlow's own runs at a sixth of the speed of a matrix product."""
    half = K.shape[0] // 2
    if half < 2 * MIN_BLOCK:
        return tf.linalg.cholesky(K)
    top = _cholesky(K[:half, :half])
    below = tf.transpose(tf.linalg.triangular_solve(top, tf.transpose(K[half:, :half])))
    corner = _cholesky(K[half:, half:] - _outer(below, below))
    top = tf.pad(top, [[0, 0], [0, corner.shape[0]]])
    return tf.concat([top, tf.concat([below, corner], 1)], 0)
