"""Write a kernel as a function of a dot product, which is all that a neuron σ(w·x) can see.

    k(x, x′) = a(x)·a(x′)·τ(e(x)·e(x′)),    τ(t) = Σ cₙBₙ(t),    cₙ ≥ 0

Here e(x) is the scaled or lifted row, and a(x) an envelope. On R^d, Bₙ(t) = tⁿ. On a sphere, Bₙ is
a Gegenbauer polynomial. Fixed activations and harmonics serve every kernel that has this form.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, singledispatch
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from scipy.special import factorial

from ..inputs import check_columns
from ..kernels.dot_product import (
    CoshDotProduct,
    ExpDotProduct,
    PowerSeries,
)
from ..kernels.zonal import ZonalKernel, lift
from ..polynomials.profiles import (
    TINY,
    Profile,
    arc_cosines,
    gegenbauer_coefficients,
    taylor_coefficients,
)
from ..polynomials.recurrences import MAX_DEGREE
from .overrides import changes, require_unchanged
from .remedies import remedy_for


class Embedding(NamedTuple):
    """Rows as e(x) and a(x) = amplitude·exp(−shift). `shift` is None unless τ is exponential."""

    e: tf.Tensor
    amplitude: tf.Tensor
    shift: Any = None


@dataclass(frozen=True)
class RidgeExpansion:
    scale: Callable[[tf.Tensor], tf.Tensor]
    """Takes rows to the kernel's units, before any lift."""
    embed: Callable[[tf.Tensor], Embedding]
    coefficients: Callable[[int], tf.Tensor]
    """c₀..cₙ for a given n, or lower bounds on them."""
    profile: Profile | None = None
    """τ(t) on a sphere, τ(t)·exp(−shift) on R^d, and None where the series is finite."""
    degrees: tuple[int, ...] | None = None
    """The degrees of a finite series."""
    sphere_dim: int | None = None
    lift_height: Any = None
    """The coordinate that the lift appends, or None without a lift."""
    is_even: bool = False
    is_stationary: bool = False

    @property
    def is_lifted(self) -> bool:
        return self.lift_height is not None


def ridge_expansion(kernel: Kernel, input_dim: int) -> RidgeExpansion:
    """The expansion of `kernel` on `input_dim` sliced columns, or a TypeError if it has none."""
    expansion = _expansion(kernel, input_dim)
    require_unchanged(kernel, ["tau", "shape_parameters"] * _takes_any_tau(kernel))
    return expansion


def has_expansion(kernel: Kernel) -> bool:
    """Whether the kernel is of a type that has one, and no user's code can have changed that."""
    is_known = _expansion.dispatch(type(kernel)) is not _expansion.dispatch(object)
    return is_known and changes(kernel) in ([], ["tau"] * _takes_any_tau(kernel))


def _takes_any_tau(kernel: Kernel) -> bool:
    return isinstance(kernel, ZonalKernel) and not kernel.is_normalised


@singledispatch
def _expansion(kernel: Kernel, input_dim: int) -> RidgeExpansion:
    raise TypeError(
        f"{type(kernel).__name__} is not a function of a dot product, so it has no fixed "
        f"activations, corrections or harmonics. {remedy_for(kernel)} Or change to a zonal kernel "
        "from gpflow_nnfeatures.kernels, where ZonalMatern stands in for Matérn."
    )


def check_width(per_column: Any, input_dim: int) -> None:
    if per_column.shape.rank and per_column.shape[0] != 1:
        check_columns(per_column.shape[0], input_dim, "The kernel")


@_expansion.register
def _zonal(kernel: ZonalKernel, input_dim: int) -> RidgeExpansion:
    check_columns(kernel.input_dim, input_dim, "The kernel")
    top = kernel.max_degree
    return RidgeExpansion(
        kernel.scale,
        lambda X: Embedding(*kernel.embed(X)),
        kernel.coefficients,
        profile=kernel.profile() if top is None else None,
        degrees=None if top is None else tuple(range(top + 1)),
        sphere_dim=kernel.sphere_dim,
        lift_height=None if kernel.on_sphere else 1.0,
    )


@dataclass(frozen=True)
class _ArcCosineProfile:
    order: int

    def __call__(self, t: tf.Tensor) -> tf.Tensor:
        lower = arc_cosines(t)
        return lower[self.order] if self.order < 2 else t * lower[1] + (1 - t * t) * lower[0] / 3


@_expansion.register
def _arc_cosine(kernel: gpflow.kernels.ArcCosine, input_dim: int) -> RidgeExpansion:
    check_width(kernel.weight_variances, input_dim)
    profile = Profile(_ArcCosineProfile(kernel.order))
    height = tf.sqrt(kernel.bias_variance)
    # Order 2 has k(x, x) = 3·variance·|x̃|⁴; the 3 moves to a(x), so that τ(1) = 1.
    amplitude = tf.sqrt(kernel.variance * (3.0 if kernel.order == 2 else 1.0) + TINY)

    def scale(X: tf.Tensor) -> tf.Tensor:
        return X * tf.sqrt(kernel.weight_variances)

    def embed(X: tf.Tensor) -> Embedding:
        direction, length = lift(scale(X), height)
        return Embedding(direction, amplitude * length**kernel.order)

    def coefficients(degree: int) -> tf.Tensor:
        return gegenbauer_coefficients(profile, taylor_coefficients(profile), input_dim + 1, degree)

    return RidgeExpansion(
        scale, embed, coefficients, profile, sphere_dim=input_dim + 1, lift_height=height
    )


def _exp(t: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    return tf.exp(t - shift)


def _cosh(t: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    return (tf.exp(t - shift) + tf.exp(-t - shift)) / 2


@_expansion.register(gpflow.kernels.SquaredExponential)
@_expansion.register(ExpDotProduct)
@_expansion.register(CoshDotProduct)
def _exponential(kernel: Any, input_dim: int) -> RidgeExpansion:
    check_width(kernel.lengthscales, input_dim)
    is_even = isinstance(kernel, CoshDotProduct)
    decay = 0.5 if isinstance(kernel, gpflow.kernels.SquaredExponential) else 0.0

    def embed(X: tf.Tensor) -> Embedding:
        e = kernel.scale(X)
        shift = decay * tf.reduce_sum(tf.square(e), -1)
        return Embedding(e, tf.sqrt(kernel.variance + TINY) * tf.ones_like(shift), shift)

    def coefficients(degree: int) -> tf.Tensor:
        n = np.arange(degree + 1)
        return tf.constant((n % 2 == 0 if is_even else 1) / factorial(n))

    return RidgeExpansion(
        lambda X: X / kernel.lengthscales,
        embed,
        coefficients,
        Profile(_cosh if is_even else _exp),
        is_even=is_even,
        is_stationary=decay > 0,
    )


def _check_degree(degree: float) -> None:
    if degree > MAX_DEGREE:
        raise ValueError(
            f"Neurons serve a polynomial kernel whose degree is at most {MAX_DEGREE}, not "
            f"{degree:,.0f}. Lower the degree, or use InducingPoints."
        )


def _finite_series(
    scale: Callable[[tf.Tensor], tf.Tensor], amplitude: Any, c: Any, degrees: Any
) -> RidgeExpansion:
    def coefficients(degree: int) -> tf.Tensor:
        return tf.pad(c[: degree + 1], [[0, max(degree - int(max(degrees)), 0)]])

    return RidgeExpansion(
        scale,
        lambda X: Embedding(scale(X), amplitude * tf.ones_like(X[..., 0])),
        coefficients,
        degrees=tuple(int(n) for n in degrees),
    )


@_expansion.register
def _power_series(kernel: PowerSeries, input_dim: int) -> RidgeExpansion:
    check_width(kernel.lengthscales, input_dim)
    _check_degree(kernel.degrees[-1])
    amplitude = tf.sqrt(kernel.variance + TINY)
    return _finite_series(kernel.scale, amplitude, kernel.coefficients, kernel.degrees)


@_expansion.register
def _linear_or_polynomial(kernel: gpflow.kernels.Linear, input_dim: int) -> RidgeExpansion:
    check_width(kernel.variance, input_dim)
    scale = partial(tf.multiply, y=tf.sqrt(kernel.variance))
    if not isinstance(kernel, gpflow.kernels.Polynomial):
        return _finite_series(scale, 1.0, tf.constant([0.0, 1.0], tf.float64), [1])
    top = float(kernel.degree)
    if top < 1 or not top.is_integer():
        raise ValueError(f"Polynomial is a kernel only for whole degrees from 1, not {top}.")
    _check_degree(top)
    degrees = range(int(top) + 1)
    c = tf.stack([math.comb(int(top), n) * kernel.offset ** (top - n) for n in degrees])
    return _finite_series(scale, 1.0, c, degrees)
