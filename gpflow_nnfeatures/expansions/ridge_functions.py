"""Kuf and Kuu of ridge functions, which depend on x through one dot product, as neurons do.

In the symbols of `ridge`:

    z(x)    = a(x)·[γτ(t) + Σ cₙβₙBₙ(t)],    t = w·e(x)
    ⟨z, z′⟩ = γγ′τ(w·w′) + Σ cₙ(βₙβ′ₙ + γβ′ₙ + γ′βₙ)Bₙ(w·w′)

With γ = 1 and β = 0, z is an inducing point; with γ = 0 and βₙ = sₙ/cₙ it is the neuron Σ sₙBₙ.
Nothing is divided by cₙ, and both lines hold the same terms, so a lower bound on cₙ is valid.

Functions come in pools: fields have leading axes [M, K], and a feature is the sum of a pool.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ..polynomials.profiles import TINY, Profile
from ..polynomials.recurrences import each_degree
from ..polynomials.series import series
from ..tensors import with_shape
from .ridge import RidgeExpansion

# The terms of a feature may cancel, and scaling it to unit norm would then magnify their rounding
# errors. Counting this share of their own norms as noise keeps Kuu above those errors. A cusp in τ
# turns rounding of 1e-16 in t into 1e-8.
_NOISE_ON_SPHERE = 1e-7
_NOISE = 1e-10


class Space(NamedTuple):
    dim: int | None
    profile: Profile | None
    c: tf.Tensor


class Ridges(NamedTuple):
    """γ stands for gamma·exp(−shift). A field of None is zero."""

    w: tf.Tensor
    gamma: Any = None
    shift: Any = None
    beta: Any = None


def flatten(pools: Any) -> Any:
    """[M, K, ...] to [M·K, ...] in each field."""
    return tf.nest.map_structure(
        lambda x: None if x is None else tf.reshape(x, [-1, *x.shape[2:]]), pools
    )


def pool_rows(matrix: tf.Tensor, pools: int, size: int) -> tf.Tensor:
    """[M·K, N] to [M, N]."""
    if size == 1:
        return matrix
    members = tf.reshape(matrix, [pools, size, tf.shape(matrix)[1]])
    return with_shape(tf.add_n(tf.unstack(members, axis=1)), [pools, matrix.shape[1]])


def pool_both(matrix: tf.Tensor, rows: tf.TensorShape, columns: tf.TensorShape) -> tf.Tensor:
    """[M·K, M′·K′] to [M, M′], given the shapes of the two sides' weights."""
    return tf.transpose(pool_rows(tf.transpose(pool_rows(matrix, *rows[:2])), *columns[:2]))


def gamma_of(z: Ridges) -> Any:
    """γ, with a last axis of one."""
    if z.gamma is None:
        return 0.0
    return (z.gamma if z.shift is None else z.gamma * tf.exp(-z.shift))[..., None]


def _tau_term(space: Space, t: tf.Tensor, z: Ridges, other: Ridges) -> Any:
    if z.gamma is None or other.gamma is None or space.profile is None:
        return 0.0
    shifts = () if z.shift is None else (z.shift[..., None] + other.shift[..., None, :],)
    return z.gamma[..., None] * other.gamma[..., None, :] * space.profile(t, *shifts)


def ridge_values(space: Space, z: Ridges, t: tf.Tensor, decay: Any = None) -> tf.Tensor:
    """γτ(t) + Σ cₙβₙBₙ(t) for flat ridges, at t [units, N].

    With `decay` [N], the result is multiplied by exp(−decay) before an exponential τ can overflow.
    """
    parts = []
    if z.gamma is not None and space.profile is not None:
        shifts = () if z.shift is None else (z.shift[:, None] + (0.0 if decay is None else decay),)
        parts.append(z.gamma[:, None] * space.profile(t, *shifts))
    if z.beta is not None:
        terms = series(t, space.dim, tf.cast(space.c * z.beta, t.dtype))
        parts.append(terms if decay is None else terms * tf.exp(-decay))
    return tf.add_n(parts)


def _half_product(space: Space, z: Ridges, other: Ridges) -> tf.Tensor:
    """H such that ⟨z, z′⟩ = H(z, z′) + H(z′, z), which takes one series where three would do."""
    t = tf.matmul(z.w, other.w, transpose_b=True)
    half = _tau_term(space, t, z, other) / 2
    if z.beta is None:
        return half
    return half + series(t, space.dim, space.c * z.beta, other.beta / 2 + gamma_of(other))


def _scales(z: Ridges, space: Space) -> tf.Tensor:
    """One over the norm of each pool."""
    pool_size = z.w.shape[1]
    own = 0.0 if z.gamma is None else tf.square(z.gamma)
    if z.beta is not None:
        terms = space.c * tf.square(z.beta)
        if space.dim is None:
            squared_norm = tf.reduce_sum(tf.square(z.w), -1)
            terms *= tf.stack(
                list(each_degree(squared_norm, None, z.beta.shape[-1] - 1, 1 + 0 * squared_norm)),
                -1,
            )
        own += tf.reduce_sum(terms, -1)
    own = tf.reduce_sum(own, 1)
    if pool_size == 1 and (z.gamma is None or z.beta is None):
        return tf.math.rsqrt(own + TINY)
    noise = _NOISE if space.dim is None else _NOISE_ON_SPHERE
    return tf.math.rsqrt(2 * tf.reduce_sum(_half_product(space, z, z), [1, 2]) + noise * own + TINY)


def _pooled_half(space: Space, z: Ridges, other: Ridges) -> tf.Tensor:
    """H(z, z′) as [M, M′]."""
    return pool_both(_half_product(space, flatten(z), flatten(other)), z.w.shape, other.w.shape)


@dataclass(frozen=True)
class RidgeLayer:
    """M pools of ridge functions, each divided by its norm."""

    expansion: RidgeExpansion
    space: Space
    ridges: Ridges
    known_scales: Any = None

    def scales(self) -> tf.Tensor:
        """[M]: what each pool is multiplied by."""
        return _scales(self.ridges, self.space) if self.known_scales is None else self.known_scales

    def unit_ridges(self) -> Ridges:
        z, scales = self.ridges, self.scales()[:, None]
        return z._replace(
            gamma=None if z.gamma is None else z.gamma * scales,
            beta=None if z.beta is None else z.beta * scales[..., None],
        )

    def gram(self) -> tf.Tensor:
        """[M, M]. The unit diagonal includes the noise that `_scales` counts."""
        z = self.unit_ridges()
        half = _pooled_half(self.space, z, z)
        gram = half + tf.transpose(half)
        return tf.linalg.set_diag(gram, tf.ones(gram.shape[0], gram.dtype))

    def activations(self, t: tf.Tensor, decay: Any = None) -> tf.Tensor:
        """Each neuron at t = w·e(x), both as [M·K, N]."""
        return ridge_values(self.space, flatten(self.unit_ridges()), t, decay)

    def evaluate(self, X: tf.Tensor, dtype: tf.DType = tf.float64) -> tf.Tensor:
        """[M, N] for sliced rows. Only polynomials on a sphere take a lower precision."""
        w, (e, amplitude, shift) = self.ridges.w, self.expansion.embed(X)
        if self.ridges.gamma is None and self.space.dim is not None:
            w, e, amplitude = (tf.cast(A, dtype) for A in (w, e, amplitude))
        values = self.activations(tf.matmul(flatten(w), e, transpose_b=True), shift)
        return pool_rows(values, *w.shape[:2]) * amplitude

    def cross(self, other: "RidgeLayer") -> tf.Tensor:
        """[M, M′]: inner products with another layer of the same kernel."""
        space = max(self.space, other.space, key=lambda space: space.c.shape[0])
        z, z2 = (layer.padded_ridges(space.c.shape[0]) for layer in (self, other))
        return _pooled_half(space, z, z2) + tf.transpose(_pooled_half(space, z2, z))

    def padded_ridges(self, num_terms: int) -> Ridges:
        """Unit-norm functions with β cut or filled with zeros to this length."""
        z = self.unit_ridges()
        if not num_terms:
            return z
        beta = z.w[..., :0] if z.beta is None else z.beta[..., :num_terms]
        return z._replace(beta=tf.pad(beta, [[0, 0], [0, 0], [0, num_terms - beta.shape[-1]]]))
