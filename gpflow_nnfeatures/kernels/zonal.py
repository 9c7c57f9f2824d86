"""Kernels of the angle between two points of a sphere.

Ordinary rows are lifted: x̃ = (x/ℓ, 1), and k(x, x′) = variance·|x̃||x̃′|·τ(cos angle(x̃, x̃′)).
With `on_sphere=True` rows are unit vectors already, and k(x, x′) = variance·τ(x·x′).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.base import TensorData
from gpflow.kernels.base import ActiveDims
from scipy.special import gammaln

from ..checks import require
from ..inputs import check_count
from ..polynomials.bases import MAX_DEGREE
from ..polynomials.profiles import (
    NUM_TAYLOR_TERMS,
    TINY,
    Profile,
    gegenbauer_coefficients,
    safe_sqrt,
    taylor_coefficients,
)
from ..polynomials.series import series
from .base import ScaledKernel, inner, outer, positive_parameter

MAX_HARMONIC_DEGREE = 1024
MAX_COLUMNS = 1_000_000
MIN_CHORDAL_LENGTHSCALE = 1e-30  # Softplus can round to 0.


def lift(X: tf.Tensor, last: Any = 1.0) -> tuple[tf.Tensor, tf.Tensor]:
    """The direction and the length of (x, last)."""
    lifted = tf.concat([X, last * tf.ones_like(X[..., :1])], -1)
    length = tf.sqrt(tf.reduce_sum(tf.square(lifted), -1))
    return lifted / length[..., None], length


@dataclass(frozen=True)
class _Divided:
    tau: Callable[..., tf.Tensor]

    def __call__(self, t: tf.Tensor, peak: tf.Tensor, *parameters: tf.Tensor) -> tf.Tensor:
        return self.tau(t, *parameters) / peak


class ZonalKernel(ScaledKernel):
    """Subclass this and define the static method `tau(t, *shape_parameters)`.

    τ must have a non-negative power series, and is divided by τ(1). It is also called on complex t
    inside the unit disc, with the shape parameters cast to match.

    :param input_dim: the number of columns that the kernel sees.
    :param variance: k(x, x) at the origin, or anywhere on the sphere.
    :param lengthscales: a number, or one per column. Each column starts at 1 if left out.
    :param on_sphere: whether rows are unit vectors, which are not lifted.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: the module's name.
    """

    tau: Callable[..., tf.Tensor]
    max_degree: int | None = None
    is_normalised = False  # Whether τ(1) = 1 already, which saves dividing by it.

    def __init__(
        self,
        input_dim: int,
        *,
        variance: TensorData = 1.0,
        lengthscales: TensorData | None = None,
        on_sphere: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        input_dim = check_count(input_dim, "input_dim", 2 if on_sphere else 1, MAX_COLUMNS)
        if on_sphere and lengthscales is not None:
            raise ValueError(
                "`lengthscales` would move rows off the sphere. Drop it or `on_sphere`; "
                "there, ZonalMatern and ZonalSquaredExponential take a `chordal_lengthscale`."
            )
        if not on_sphere and lengthscales is None:
            lengthscales = np.ones(input_dim)
        super().__init__(input_dim, variance, lengthscales, active_dims, name)
        self.on_sphere = on_sphere
        self.sphere_dim = input_dim if on_sphere else input_dim + 1

    def shape_parameters(self) -> tuple[Any, ...]:
        """What `tau` takes after t."""
        return ()

    def profile(self) -> Profile:
        parameters = [tf.convert_to_tensor(p, tf.float64) for p in self.shape_parameters()]
        if self.is_normalised:
            return Profile(self.tau, tuple(parameters))
        peak = self.tau(tf.ones([], tf.float64), *parameters)
        return Profile(_Divided(self.tau), (peak, *parameters))

    def taylor_coefficients(self) -> tf.Tensor:
        return taylor_coefficients(self.profile())

    def coefficients(self, degree: int) -> tf.Tensor:
        """Lower bounds on c₀..c_degree in τ = Σ cₙPₙ."""
        check_count(degree, "degree", 0, MAX_HARMONIC_DEGREE)
        taylor = self.taylor_coefficients()
        return gegenbauer_coefficients(self.profile(), taylor, self.sphere_dim, degree)

    def embed(self, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Sliced rows as unit vectors e(x), and their amplitudes a(x) = √k(x, x)."""
        if not self.on_sphere:
            direction, length = lift(self.scale(X))
            return direction, self._amplitude() * length
        length = tf.sqrt(tf.reduce_sum(tf.square(X), -1))
        distance = tf.reduce_max(tf.abs(length - 1))
        # The tolerance admits rows that were normalised in float32 or saved with five decimals.
        require(
            ~(distance > 1e-4),
            "on_sphere=True needs unit vectors, but a row's length is off by {}. "
            "Divide each row by its length, or drop on_sphere to have rows lifted.",
            distance,
        )
        return X / length[..., None], self._amplitude() * tf.ones_like(length)

    def _amplitude(self) -> tf.Tensor:
        # A long trial step can round the variance to 0, where its root has no slope.
        return tf.sqrt(self.variance + TINY)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        e, a = self.embed(X)
        e2, a2 = (None, None) if X2 is None else self.embed(X2)
        t = inner(e, e2)
        if X2 is None:
            t = tf.linalg.set_diag(t, tf.ones_like(a))
        return outer(a, a2) * self.profile()(t)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return tf.square(self.embed(X)[1])


class ChordalKernel(ZonalKernel):
    """A stationary kernel of the chord √(2 − 2t), in units of `chordal_lengthscale`.

    :param input_dim: the number of columns that the kernel sees.
    :param chordal_lengthscale: the kernel's width on the sphere.
    :param kwargs: as for `ZonalKernel`. If the lift's `lengthscales` are left out, they start at
        √input_dim and `variance` at ½. Then k(x, x) averages 1 on standardised rows, as a stock
        kernel's does. Natural gradients diverge under a much larger prior.
    """

    is_normalised = True

    def __init__(self, input_dim: int, *, chordal_lengthscale: float = 1.0, **kwargs: Any) -> None:
        if kwargs.get("lengthscales") is None and not kwargs.get("on_sphere"):
            width = check_count(input_dim, "input_dim", 1, MAX_COLUMNS)
            kwargs = {"variance": 0.5, **kwargs, "lengthscales": np.full(width, np.sqrt(width))}
        super().__init__(input_dim, **kwargs)
        self.chordal_lengthscale = positive_parameter(chordal_lengthscale, "chordal_lengthscale")

    def shape_parameters(self) -> tuple[Any, ...]:
        return (self.chordal_lengthscale + MIN_CHORDAL_LENGTHSCALE,)


def _matern12(t: tf.Tensor, lengthscale: tf.Tensor) -> tf.Tensor:
    return tf.exp(-safe_sqrt(2 - 2 * t) / lengthscale)


def _matern32(t: tf.Tensor, lengthscale: tf.Tensor) -> tf.Tensor:
    r = safe_sqrt(2 - 2 * t) * (3**0.5 / lengthscale)
    return (1 + r) * tf.exp(-r)


def _matern52(t: tf.Tensor, lengthscale: tf.Tensor) -> tf.Tensor:
    r = safe_sqrt(2 - 2 * t) * (5**0.5 / lengthscale)
    return (1 + r + r * r / 3) * tf.exp(-r)


MATERN = {0.5: _matern12, 1.5: _matern32, 2.5: _matern52}


class ZonalMatern(ChordalKernel):
    """The Matérn kernel of the chord, for `nu` of 0.5, 1.5 or 2.5."""

    def __init__(self, input_dim: int, nu: float = 1.5, **kwargs: Any) -> None:
        if nu not in MATERN:
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}.")
        super().__init__(input_dim, **kwargs)
        self.nu = nu
        self.tau = MATERN[nu]


class ZonalSquaredExponential(ChordalKernel):
    """τ(t) = exp((t − 1)/l²)."""

    @staticmethod
    def tau(t: tf.Tensor, lengthscale: tf.Tensor) -> tf.Tensor:
        return tf.exp((t - 1) / lengthscale**2)

    def taylor_coefficients(self) -> tf.Tensor:
        # The Poisson weights keep their relative accuracy where Cauchy's formula gives noise.
        j = np.arange(NUM_TAYLOR_TERMS, dtype=float)
        log_rate = -2 * tf.math.log(self.shape_parameters()[0])
        return tf.exp(j * log_rate - tf.exp(log_rate) - gammaln(j + 1))


def _polynomial(dim: int, t: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
    return tf.reshape(series(tf.reshape(t, [1, -1]), dim, coefficients[None]), tf.shape(t))


class ZonalSpectrum(ZonalKernel):
    """τ = Σ cₙPₙ up to `max_degree`, where cₙ is degree n's share of the trainable `masses`."""

    max_degree: int
    is_normalised = True

    def __init__(
        self, input_dim: int, max_degree: int, masses: TensorData | None = None, **kwargs: Any
    ) -> None:
        super().__init__(input_dim, **kwargs)
        self.max_degree = check_count(max_degree, "max_degree", 1, MAX_DEGREE)
        if masses is None:
            masses = 1 / np.arange(1.0, max_degree + 2) ** 2
        if np.shape(masses) != (max_degree + 1,):
            raise ValueError(f"masses needs one entry for each degree from 0 to {max_degree}.")
        self.masses = positive_parameter(masses, "masses")
        self.tau = partial(_polynomial, self.sphere_dim)

    def shape_parameters(self) -> tuple[Any, ...]:
        return (self.coefficients(self.max_degree),)

    def coefficients(self, degree: int) -> tf.Tensor:
        shares = self.masses / tf.reduce_sum(self.masses)
        return tf.pad(shares[: degree + 1], [[0, max(degree - self.max_degree, 0)]])
