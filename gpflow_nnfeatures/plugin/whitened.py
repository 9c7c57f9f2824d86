"""The mean and variance that an SVGP's training step needs, with their gradient written out.

With L = chol(Kuu), A = L⁻¹Kuf, q(v) = N(m, SSᵀ) and P = SSᵀ − I:

    mean = Aᵀm        variance = k(x, x) + Σ_rows A ∘ PA

Automatic differentiation takes five products of an M×M and an M×N matrix for these. The formulas
here take two and a half, and skip the gradient of the Cholesky factorisation. Both directions are
plain TensorFlow ops, so higher derivatives need nothing more.

Kuu and Kuf lead with an axis of groups: one that all latents share, or one for each. m is
[latents, M]. P and S are [latents, M, M], or [latents, M] for their diagonals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ..batches import even_slices

# Under these sizes, the zeros that a block would skip cost less than its ops.
MIN_BLOCK = {tf.float64: 64, tf.float32: 128}
MAX_FACTORED = {tf.float64: 255, tf.float32: 128}


class Factor:
    """The Cholesky factor L of K [groups, M, M], for solves in the precision `dtype`.

    It is formed in K's own precision, and by halves, since TensorFlow's own factorisation runs at a
    sixth of the speed of a matrix product. Its float32 solves are as slow, so those go by halves
    too, down to products with the inverses of small blocks.
    """

    def __init__(self, K: tf.Tensor, dtype: tf.DType = tf.float64) -> None:
        self.dtype, self.half = dtype, K.shape[-1] // 2
        self.is_block = K.shape[-1] <= MAX_FACTORED[dtype]
        if self.is_block:
            self.L = tf.linalg.cholesky(K)
            if dtype == tf.float32:
                self.W = tf.linalg.triangular_solve(self.L, tf.eye(K.shape[-1], dtype=K.dtype))
            return
        half = self.half
        self.top = Factor(_part(K, 0, half, 0, half), dtype)
        self.beside = self.top.solve(_part(K, 0, half, half))
        self.corner = Factor(_part(K, half, None, half) - _inner(self.beside, self.beside), dtype)
        if dtype == tf.float64:
            self.L = _joined(self.top.L, tf.transpose(self.beside, [0, 2, 1]), self.corner.L)

    def inverse(self) -> tf.Tensor:
        """L⁻¹."""
        if self.dtype == tf.float64:
            return self.solve(tf.eye(self.L.shape[-1], dtype=self.dtype))
        if self.is_block:
            return tf.cast(self.W, self.dtype)
        top, corner = self.top.inverse(), self.corner.inverse()
        return _joined(top, corner @ _inner(-tf.cast(self.beside, self.dtype), top), corner)

    def solve(self, B: tf.Tensor) -> tf.Tensor:
        """L⁻¹B."""
        if self.dtype == tf.float64:
            return tf.linalg.triangular_solve(self.L, B)
        if self.is_block:
            return tf.cast(self.W, B.dtype) @ B
        first = self.top.solve(_part(B, 0, self.half))
        rest = _part(B, self.half, None) - _inner(tf.cast(self.beside, B.dtype), first)
        return tf.concat([first, self.corner.solve(rest)], 1)

    def back_solve(self, B: tf.Tensor) -> tf.Tensor:
        """L⁻ᵀB."""
        if self.dtype == tf.float64:
            return tf.linalg.triangular_solve(self.L, B, adjoint=True)
        if self.is_block:
            return _inner(tf.cast(self.W, B.dtype), B)
        last = self.corner.back_solve(_part(B, self.half, None))
        rest = _part(B, 0, self.half) - tf.cast(self.beside, B.dtype) @ last
        return tf.concat([self.top.back_solve(rest), last], 1)

    def gradient(self, phi: tf.Tensor) -> tf.Tensor:
        """The gradient in K of a function that falls by ⟨phi, E⟩ as L⁻¹ becomes (I − E)L⁻¹.

        E is lower triangular, so that part of `phi` suffices.
        """
        return self.back_solve(tf.linalg.matrix_transpose(self.back_solve(_mirrored(phi)))) / -2


class Pullback(NamedTuple):
    """Gradients of a function of the marginals. That in P is G/2, and `phi` is for `Factor`."""

    of_A: tf.Tensor
    of_m: tf.Tensor
    G: tf.Tensor
    phi: tf.Tensor


class Marginals:
    """The `mean`, and the `change` of the variance from k(x, x), both as [latents, N]."""

    def __init__(self, A: tf.Tensor, m: tf.Tensor, P: tf.Tensor) -> None:
        self.A, self.P, self.mean = A, P, at_rows(m, A)
        if P.shape.rank == 2:
            self.squares = tf.square(A)
            self.change = at_rows(P, self.squares)
        else:
            self.PA = P @ A
            self.change = tf.reduce_sum(A * self.PA, 1)

    def slope(self, of_mean: tf.Tensor) -> tf.Tensor:
        """The gradient in m."""
        return _ungrouped(_outer(_grouped(of_mean, self.A), self.A))

    def curvature(self, of_variance: tf.Tensor) -> tf.Tensor:
        """G = 2·A diag(of_variance) Aᵀ, for each latent."""
        A, weights = self.A, 2 * tf.expand_dims(of_variance, 1)
        lower = _lower(lambda i, j: _outer(_part(A, i, None), _part(A, i, j) * weights), A)
        return _mirrored(lower)

    def pull_back(
        self, of_mean: tf.Tensor, of_variance: tf.Tensor, m: Any, G: Any = None
    ) -> Pullback:
        """At the mean m. G is `curvature(of_variance)`, if that is at hand."""
        A, m, P = self.A, _grouped(m, self.A), self.P
        of_m, of_A = self.slope(of_mean), _inner(m, _grouped(of_mean, A))
        if P.shape.rank == 2:
            weights = _grouped(2 * of_variance, A)
            of_A += A * _inner(_grouped(P, A), weights)
            phi = _lower(lambda i, j: _outer(_part(of_A, i, None), _part(A, i, j)), A)
            return Pullback(of_A, of_m, _ungrouped(_outer(weights, self.squares)), phi)
        G = self.curvature(of_variance) if G is None else G
        of_A += by_group(self.PA * tf.expand_dims(2 * of_variance, 1), A)
        PG = _lower(lambda i, j: by_group(_outer(_part(P, i, None), _part(G, i, j)), A), A)
        return Pullback(of_A, of_m, G, PG + _inner(m, _grouped(of_m, A)))


def at_rows(weights: tf.Tensor, A: tf.Tensor) -> tf.Tensor:
    """[latents, N]: each latent's weighted sum of the rows of its group's A."""
    return _ungrouped(_grouped(weights, A) @ A)


def by_group(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """[latents, ...] summed to the groups of `like`."""
    return values if values.shape[0] == like.shape[0] else tf.reduce_sum(values, 0, keepdims=True)


def marginals(Kuu: tf.Tensor, Kuf: tf.Tensor, m: tf.Tensor, S: tf.Tensor, whiten: bool) -> Any:
    """The mean, and the variance less k(x, x), for TensorFlow to differentiate.

    S is lower triangular. Unless `whiten`, it is no mere diagonal, and m and S are those of q(u).
    """
    return tf.custom_gradient(lambda *tensors: _marginals(whiten, *tensors))(Kuu, Kuf, m, S)


def _marginals(whiten: bool, Kuu: tf.Tensor, Kuf: tf.Tensor, m: tf.Tensor, S: tf.Tensor) -> Any:
    factor = Factor(Kuu)
    if not whiten:
        m, S = _whitened(factor, m, S)
    P = tf.square(S) - 1 if S.shape.rank == 2 else _less_identity(S)
    found = Marginals(factor.solve(Kuf), m, P)

    def gradient(of_mean: tf.Tensor, of_variance: tf.Tensor) -> list[tf.Tensor]:
        of_A, of_m, G, phi = found.pull_back(of_mean, of_variance, m)
        if S.shape.rank == 2:
            return [factor.gradient(phi), factor.back_solve(of_A), of_m, G * S]
        of_S = _lower(lambda i, j: _part(G, i, None, i, None) @ _part(S, i, None, i, j), S)
        if not whiten:
            more, of_m, of_S = _unwhitened(factor, m, S, of_m, of_S)
            phi += more
        return [factor.gradient(phi), factor.back_solve(of_A), of_m, of_S]

    return (found.mean, found.change), gradient


@tf.custom_gradient
def unwhitened_kl(Kuu: tf.Tensor, m: tf.Tensor, S: tf.Tensor) -> Any:
    """KL[N(m, SSᵀ) ‖ N(0, Kuu)], summed over the latents. S is lower triangular."""
    factor = Factor(Kuu)
    m, S = _whitened(factor, m, S)
    diagonal = tf.linalg.diag_part(S)
    log_dets = tf.math.log(tf.square(diagonal))
    kl = (tf.reduce_sum(tf.square(m) - 1 - log_dets) + tf.reduce_sum(tf.square(S))) / 2

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        of_S = tf.linalg.set_diag(S, diagonal - 1 / diagonal)
        phi, of_m, of_S = _unwhitened(factor, m, S, upstream * m, upstream * of_S)
        return [factor.gradient(phi), of_m, of_S]

    return kl, gradient


def _whitened(factor: Factor, m: tf.Tensor, S: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return factor.solve(m[..., None])[..., 0], factor.solve(S)


def _unwhitened(factor: Factor, m: Any, S: Any, of_m: Any, of_S: Any) -> tuple[Any, Any, Any]:
    """Gradients in the results m and S of `_whitened`, as a phi and those in its arguments."""
    of_S = tf.linalg.band_part(of_S, -1, 0)
    phi = _lower(lambda i, j: _outer(_part(of_S, i, None, 0, j), _part(S, i, j, 0, j)), S)
    phi = by_group(phi + of_m[..., None] * m[:, None], factor.L)
    return phi, factor.back_solve(of_m[..., None])[..., 0], factor.back_solve(of_S)


def inner_square(R: tf.Tensor) -> tf.Tensor:
    """RᵀR for a lower triangular R."""
    return _mirrored(_lower(lambda i, j: _inner(_part(R, i, None, i), _part(R, i, None, i, j)), R))


def _less_identity(S: tf.Tensor) -> tf.Tensor:
    P = _mirrored(_lower(lambda i, j: _outer(_part(S, i, None, 0, j), _part(S, i, j, 0, j)), S))
    return tf.linalg.set_diag(P, tf.linalg.diag_part(P) - 1)


def _outer(A: tf.Tensor, B: tf.Tensor) -> tf.Tensor:
    return tf.matmul(A, B, transpose_b=True)


def _inner(A: tf.Tensor, B: tf.Tensor) -> tf.Tensor:
    return tf.matmul(A, B, transpose_a=True)


def _grouped(rows: tf.Tensor, A: tf.Tensor) -> tf.Tensor:
    """[latents, ·] to [groups, latents of a group, ·]."""
    return tf.expand_dims(rows, 0 if A.shape[0] == 1 else 1)


def _ungrouped(values: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(values, 0 if values.shape[0] == 1 else 1)


def _part(A: tf.Tensor, top: int, bottom: Any, left: int = 0, right: Any = None) -> tf.Tensor:
    """A[:, top:bottom, left:right], which takes several times as long to trace."""
    sizes = [-1 if bottom is None else bottom - top, -1 if right is None else right - left]
    if not top and not left and all(n in (-1, m) for n, m in zip(sizes, A.shape[1:], strict=True)):
        return A
    return tf.slice(A, [0, top, left], [-1, *sizes])


def _spans(like: tf.Tensor) -> list[tuple[int, int]]:
    size = like.shape[1]
    return [(span.start, span.stop) for span in even_slices(size, size // MIN_BLOCK[like.dtype])]


def _lower(block: Callable[[int, int], tf.Tensor], like: tf.Tensor) -> tf.Tensor:
    """M×M matrices that are right on and below the diagonal, from `block(i, j)` = [i:, i:j]."""
    spans = _spans(like)
    if len(spans) == 1:
        return block(*spans[0])
    return tf.concat([tf.pad(block(i, j), [[0, 0], [i, 0], [0, 0]]) for i, j in spans], -1)


def _mirrored(lower: tf.Tensor) -> tf.Tensor:
    """The symmetric matrices with this lower triangle."""
    lower = tf.linalg.band_part(lower, -1, 0)
    return tf.linalg.set_diag(lower + tf.transpose(lower, [0, 2, 1]), tf.linalg.diag_part(lower))


def _joined(top: tf.Tensor, below: tf.Tensor, corner: tf.Tensor) -> tf.Tensor:
    top = tf.pad(top, [[0, 0], [0, 0], [0, corner.shape[-1]]])
    return tf.concat([top, tf.concat([below, corner], 2)], 1)
