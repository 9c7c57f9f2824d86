"""One expansion for every kernel that neurons accept.

    k(x, x′) = a(x)·a(x′)·τ(e(x)·e(x′)),    τ(t) = Σ cₙBₙ(t),    cₙ ≥ 0

On R^d, Bₙ(t) = tⁿ. On a sphere, Bₙ is a Gegenbauer polynomial.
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
from ..kernels.dot_product import CoshDotProduct, ExpDotProduct, PowerSeries
from ..kernels.zonal import ZonalKernel, lift
from ..polynomials.profiles import (
    Profile,
    gegenbauer_coefficients,
    sine_and_angle,
    taylor_coefficients,
)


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

    @property
    def is_lifted(self) -> bool:
        return self.lift_height is not None


@singledispatch
def ridge_expansion(kernel: Kernel, input_dim: int) -> RidgeExpansion:
    """The expansion of `kernel` on `input_dim` sliced columns."""
    raise TypeError(
        f"{type(kernel).__name__} is not a function of a dot product, so it has no neurons or "
        "harmonics. Use a zonal or dot-product kernel from gpflow_nnfeatures.kernels (ZonalMatern "
        "stands in for Matérn), or the stock SquaredExponential, ArcCosine, Polynomial or Linear; "
        "or keep this kernel and use InducingPoints or kernels.QuadratureKernel."
    )


def _check_unchanged(kernel: Kernel, *known: type) -> None:
    """A subclass that redefines the covariance has another RKHS."""
    base = next(cls for cls in known if isinstance(kernel, cls))
    for method in ("K", "K_diag", "K_r2", "tau"):
        if getattr(type(kernel), method, None) is not getattr(base, method, None):
            raise TypeError(
                f"{type(kernel).__name__} redefines {method}, so the neurons of {base.__name__} "
                "give no bound with it. Subclass kernels.ZonalKernel, or use InducingPoints."
            )


def _check_width(per_column: Any, input_dim: int) -> None:
    if per_column.shape.rank and per_column.shape[0] != 1:
        check_columns(per_column.shape[0], input_dim, "The kernel")


@ridge_expansion.register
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
        sine, angle = sine_and_angle(t)
        rest = np.pi - angle
        if self.order == 0:
            return rest / np.pi
        if self.order == 1:
            return (sine + rest * t) / np.pi
        return (3 * sine * t + rest * (1 + 2 * t * t)) / (3 * np.pi)


@ridge_expansion.register
def _arc_cosine(kernel: gpflow.kernels.ArcCosine, input_dim: int) -> RidgeExpansion:
    _check_unchanged(kernel, gpflow.kernels.ArcCosine)
    _check_width(kernel.weight_variances, input_dim)
    profile = Profile(_ArcCosineProfile(kernel.order))
    height = tf.sqrt(kernel.bias_variance)
    # Order 2 has k(x, x) = 3·variance·|x̃|⁴; the 3 moves to a(x), so that τ(1) = 1.
    amplitude = tf.sqrt(kernel.variance * (3.0 if kernel.order == 2 else 1.0))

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


@ridge_expansion.register(gpflow.kernels.SquaredExponential)
@ridge_expansion.register(ExpDotProduct)
@ridge_expansion.register(CoshDotProduct)
def _exponential(kernel: Any, input_dim: int) -> RidgeExpansion:
    _check_unchanged(kernel, gpflow.kernels.SquaredExponential, ExpDotProduct, CoshDotProduct)
    _check_width(kernel.lengthscales, input_dim)
    is_even = isinstance(kernel, CoshDotProduct)
    decay = 0.5 if isinstance(kernel, gpflow.kernels.SquaredExponential) else 0.0

    def embed(X: tf.Tensor) -> Embedding:
        e = kernel.scale(X)
        shift = decay * tf.reduce_sum(tf.square(e), -1)
        return Embedding(e, tf.sqrt(kernel.variance) * tf.ones_like(shift), shift)

    def coefficients(degree: int) -> tf.Tensor:
        n = np.arange(degree + 1)
        return tf.constant((n % 2 == 0 if is_even else 1) / factorial(n))

    return RidgeExpansion(
        lambda X: X / kernel.lengthscales,
        embed,
        coefficients,
        Profile(_cosh if is_even else _exp),
        is_even=is_even,
    )


def _finite_series(
    scale: Callable[[tf.Tensor], tf.Tensor], amplitude: Any, series: Any, degrees: Any
) -> RidgeExpansion:
    def coefficients(degree: int) -> tf.Tensor:
        return tf.pad(series[: degree + 1], [[0, max(degree - int(max(degrees)), 0)]])

    return RidgeExpansion(
        scale,
        lambda X: Embedding(scale(X), amplitude * tf.ones_like(X[..., 0])),
        coefficients,
        degrees=tuple(int(n) for n in degrees),
    )


@ridge_expansion.register
def _power_series(kernel: PowerSeries, input_dim: int) -> RidgeExpansion:
    _check_width(kernel.lengthscales, input_dim)
    amplitude = tf.sqrt(kernel.variance)
    return _finite_series(kernel.scale, amplitude, kernel.coefficients, kernel.degrees)


@ridge_expansion.register
def _linear_or_polynomial(kernel: gpflow.kernels.Linear, input_dim: int) -> RidgeExpansion:
    _check_unchanged(kernel, gpflow.kernels.Polynomial, gpflow.kernels.Linear)
    _check_width(kernel.variance, input_dim)
    scale = partial(tf.multiply, y=tf.sqrt(kernel.variance))
    if not isinstance(kernel, gpflow.kernels.Polynomial):
        return _finite_series(scale, 1.0, tf.constant([0.0, 1.0], tf.float64), [1])
    top = float(kernel.degree)
    if top < 1 or not top.is_integer():
        raise ValueError(f"Polynomial is a kernel only for whole degrees from 1, not {top}.")
    degrees = range(int(top) + 1)
    series = tf.stack([math.comb(int(top), n) * kernel.offset ** (top - n) for n in degrees])
    return _finite_series(scale, 1.0, series, degrees)
