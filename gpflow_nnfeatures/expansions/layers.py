"""Turn the weights and activation of `NeuronFeatures` into functions with a known Kuu and Kuf.

Weights have leading axes [M, K], for M pools of K neurons. A layer has `gram()` for Kuu,
`evaluate(X)` for Kuf, and the `scales()` that give each pool unit norm.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..activations import Activation, ClosedForm, Exp, Polynomial
from ..inputs import Array
from ..polynomials.profiles import TINY, safe_sqrt
from ..polynomials.recurrences import from_values
from .ridge import RidgeExpansion
from .ridge_functions import RidgeLayer, Ridges, Space, flatten, pool_both, pool_rows

# A neuron's degree fades out where the kernel's cₙ falls below this.
TAPER = 1e-12

_REMEDY = "Leave `activation` out, or use a zonal kernel such as NTK, which takes any."


class _Neurons(NamedTuple):
    w: tf.Tensor
    b: tf.Tensor
    shift: tf.Tensor
    mixing: tf.Tensor


@dataclass(frozen=True)
class ClosedFormLayer:
    """Exact neurons a(x)·σ(w·e(x) + b) of an exponential kernel on R^d."""

    expansion: RidgeExpansion
    activation: ClosedForm
    neurons: _Neurons

    def _products(self, z: _Neurons) -> tf.Tensor:
        t = tf.matmul(z.w, z.w, transpose_b=True)
        shift = z.shift[..., None] + z.shift[..., None, :]
        rho = self.activation.rho(t, shift, z.b[..., None], z.b[..., None, :])
        return z.mixing[..., None] * z.mixing[..., None, :] * rho

    def _shifted_scales(self) -> tf.Tensor:
        products = self._products(self.neurons)
        noise = 1e-10 * tf.linalg.trace(products) if products.shape[1] > 1 else 0.0
        return tf.math.rsqrt(tf.reduce_sum(products, [1, 2]) + noise + TINY)

    def scales(self) -> tf.Tensor:
        """[M]: what each pool's first neuron is multiplied by, besides its mixing weight."""
        return self._shifted_scales() * tf.exp(-self.neurons.shift[:, 0])

    def gram(self) -> tf.Tensor:
        scales, shape = self._shifted_scales(), self.neurons.w.shape
        gram = pool_both(self._products(flatten(self.neurons)), shape, shape)
        return tf.linalg.set_diag(gram * (scales[:, None] * scales), tf.ones_like(scales))

    def activations(self, t: tf.Tensor) -> tf.Tensor:
        """Each neuron at t = w·e(x), both as [M·K, N], apart from its scale."""
        return self.activation(t + flatten(self.neurons.b)[:, None])

    def evaluate(self, X: tf.Tensor) -> tf.Tensor:
        z, rows = flatten(self.neurons), self.expansion.embed(X)
        values = self.activations(tf.matmul(z.w, rows.e, transpose_b=True))
        values = pool_rows(
            (z.mixing * tf.exp(-z.shift))[:, None] * values, *self.neurons.w.shape[:2]
        )
        return self._shifted_scales()[:, None] * values * (rows.amplitude * tf.exp(-rows.shift))


ExpandedLayer = RidgeLayer | ClosedFormLayer


def polar(w: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Direction and length. Zero gets the last axis, since the formulas need a unit vector."""
    length = safe_sqrt(tf.reduce_sum(tf.square(w), -1, keepdims=True), TINY)
    last_axis = tf.one_hot(w.shape[-1] - 1, w.shape[-1], dtype=w.dtype)
    return tf.where(length > 0, tf.math.divide_no_nan(w, length), last_axis), length[..., 0]


def _space(expansion: RidgeExpansion, degree: int) -> Space:
    return Space(expansion.sphere_dim, expansion.profile, expansion.coefficients(degree))


def sphere_series(activation: Activation, r: Any, b: Any, dim: int, degree: int) -> tf.Tensor:
    """The sₙ of σ(rt + b), along a new last axis."""
    nodes, matrix = from_values(dim, degree)
    return tf.tensordot(activation(r[..., None] * nodes + b[..., None]), matrix, 1)


def fixed_layer(
    expansion: RidgeExpansion,
    activation: Activation,
    w: tf.Tensor,
    b: tf.Tensor | None,
    mixing: tf.Tensor,
    degree: int,
    gains: Any = None,
) -> ExpandedLayer:
    """Neurons a(x)·σ(w·e(x) + b), where w has the width of e(x).

    Only spheres use `degree`, and `gains`, which are factors on the terms of each degree.
    """
    has_bias = b is not None
    b = tf.zeros_like(mixing) if b is None else b
    if expansion.sphere_dim is not None:
        direction, length = polar(w)
        space = _space(expansion, degree)._replace(profile=None)
        s = sphere_series(activation, length, b, expansion.sphere_dim, degree)
        if tf.executing_eagerly() and max(expansion.degrees or [2]) > 1:
            _warn_if_linear(activation, np.abs(s), space.c.numpy())
        beta = mixing[..., None] * (s if gains is None else gains * s) / (space.c + TAPER)
        return RidgeLayer(expansion, space, Ridges(direction, beta=beta))

    _check_in_rkhs(expansion, activation, has_bias)
    squared_norm = tf.reduce_sum(tf.square(w), -1)
    if isinstance(activation, Polynomial):
        space = _space(expansion, len(activation.coefficients) - 1)
        beta = mixing[..., None] * tf.math.divide_no_nan(activation.taylor(b), space.c)
        return RidgeLayer(expansion, space, Ridges(w, beta=beta))
    if isinstance(activation, ClosedForm):
        w = _inside_ball(w, activation.max_norm)
        neurons = _Neurons(w, b, activation.log_scale(squared_norm), mixing)
        return ClosedFormLayer(expansion, activation, neurons)
    # exp is the kernel's own τ, and its bias only weighs the neurons of a pool.
    gamma = mixing * tf.exp(b - tf.reduce_max(b, 1, keepdims=True))
    return RidgeLayer(expansion, _space(expansion, 0), Ridges(w, gamma, squared_norm / 2))


def learned_layer(
    expansion: RidgeExpansion, w: tf.Tensor, mixing: tf.Tensor, corrections: tf.Tensor
) -> RidgeLayer:
    """Neurons mixing·τ(t) + Σ cₙβₙBₙ(t), where β is `corrections` in units of the norm of τ."""
    degree = corrections.shape[-1] - 1  # It is −1 without any.
    beta, shift = corrections, None
    if expansion.sphere_dim is not None:
        w = polar(w)[0]
    else:
        squared_norm = tf.reduce_sum(tf.square(w), -1)
        beta *= (1 + squared_norm[..., None]) ** (-np.arange(degree + 1) / 2)
        shift = squared_norm / 2
    if expansion.degrees is None and degree < 0:
        if expansion.is_even:  # The shift must take out the whole norm, √cosh|w|².
            shift += tf.math.log((1 + tf.exp(-2 * squared_norm)) / 2) / 2
        space = Space(expansion.sphere_dim, expansion.profile, tf.zeros(0, tf.float64))
        return RidgeLayer(expansion, space, Ridges(w, mixing, shift))
    if expansion.degrees is None:
        return RidgeLayer(expansion, _space(expansion, degree), Ridges(w, mixing, shift, beta))
    # A finite τ is part of the series.
    top = max(expansion.degrees)
    beta = mixing[..., None] + tf.pad(
        beta[..., : top + 1], [[0, 0], [0, 0], [0, max(top - degree, 0)]]
    )
    return RidgeLayer(expansion, _space(expansion, top), Ridges(w, beta=beta))


def _warn_if_linear(activation: Activation, sizes: Array, c: Array) -> None:
    curved, rounding = sizes[..., 2:], 1e-10 * sizes.max()
    if np.any(curved > rounding) and not np.any(curved[..., c[2:] > TAPER] > rounding):
        remedy = (
            "a bias inside σ (`offset`)"
            if np.any(c[2:] > TAPER)
            else "an `offset` and a higher `max_degree`"
        )
        warnings.warn(
            f"{type(activation).__name__} neurons share only degrees 0 and 1 with this kernel, so "
            f"they act as linear functions. Leave `activation` out, or give them {remedy}.",
            stacklevel=2,
        )


def _inside_ball(w: tf.Tensor, radius: float) -> tf.Tensor:
    """The identity up to 99% of the radius; beyond that, lengths level off at 99.9%."""
    if np.isinf(radius):
        return w
    start, room = 0.99 * radius, 0.009 * radius
    length = tf.sqrt(tf.maximum(tf.reduce_sum(tf.square(w), -1, keepdims=True), start**2))
    return w * ((start + room * tf.tanh((length - start) / room)) / length)


def takes_bias(expansion: RidgeExpansion, activation: Activation) -> bool:
    """Whether σ(w·x + b) stays in the RKHS for every b."""
    if expansion.sphere_dim is not None:
        return True
    if isinstance(activation, Polynomial) and expansion.degrees is not None:
        return set(range(len(activation.coefficients))) <= set(expansion.degrees)
    return not expansion.is_even and getattr(activation, "takes_bias", True)


def _check_in_rkhs(expansion: RidgeExpansion, activation: Activation, has_bias: bool) -> None:
    if isinstance(activation, Polynomial):
        used = np.flatnonzero(activation.coefficients)
        is_even = not np.any(used % 2)
        is_inside = expansion.degrees is None or set(used) <= set(expansion.degrees)
    else:
        is_even = getattr(activation, "is_even", False)
        is_inside = expansion.degrees is None and isinstance(activation, ClosedForm | Exp)
    outside = f"A {type(activation).__name__} neuron is outside this kernel's RKHS"
    if not is_inside and expansion.degrees is not None:
        raise ValueError(
            f"{outside}, which holds only polynomials of degrees {expansion.degrees}. {_REMEDY}"
        )
    if not is_inside:
        raise ValueError(f"{outside}: the series for its norm diverges. {_REMEDY}")
    if expansion.is_even and not is_even:
        raise ValueError(f"{outside}, which holds only even functions, such as cos. {_REMEDY}")
    if has_bias and not takes_bias(expansion, activation):
        raise ValueError(
            f"{outside}, or has no known norm there, once it has a bias. "
            "Pass b=None and offset=None."
        )


def column_distances(A: Any, B: Any) -> Array:
    """How far each neuron's values in B are from those in A, apart from their scale.

    That is the sine of the angle between matching columns, and 1 where just one of them is zero.
    """
    a, b = (tf.math.divide_no_nan(x, tf.norm(x, axis=0)).numpy() for x in (A, B))
    cosine = np.sum(a * b, 0)
    return np.linalg.norm([a - cosine * b, b - cosine * a], axis=1).max(0)
