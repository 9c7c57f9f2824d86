"""Zonal kernels, which depend on the angle between two rows, as a network's neurons do.

Any activation gives valid neurons under them, and spherical harmonics are their Fourier series.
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

from ..inputs import check_count
from ..parameters import positive_parameter
from ..polynomials.profiles import (
    NUM_TAYLOR_TERMS,
    TINY,
    Profile,
    gegenbauer_coefficients,
    safe_sqrt,
    taylor_coefficients,
)
from ..polynomials.recurrences import MAX_DEGREE
from ..polynomials.series import series
from ..tensors import inner, outer, require
from .base import ScaledKernel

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
    """A kernel of the angle between two rows. Subclass it to make your own.

    Each row is lifted to a sphere by a constant last coordinate, which acts as a neuron's bias:

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′. A subclass defines the static method
    `tau(t, *shape_parameters)`. τ must have a non-negative power series, and is divided by τ(1). It
    is also called on complex t inside the unit disc, with the shape parameters cast to match.

    :param input_dim: the number of columns that the kernel sees.
    :param variance: k(x, x) at the origin, or anywhere on the sphere.
    :param lengthscales: a number, or one per column. Each column starts at 1 if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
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
        """τ at the present hyperparameters, as a function of a tensor, with τ(1) = 1."""
        parameters = [tf.convert_to_tensor(p, tf.float64) for p in self.shape_parameters()]
        if self.is_normalised:
            return Profile(self.tau, tuple(parameters))
        peak = self.tau(tf.ones([], tf.float64), *parameters)
        return Profile(_Divided(self.tau), (peak, *parameters))

    def taylor_coefficients(self) -> tf.Tensor:
        """Lower bounds on the first 512 coefficients of τ's power series."""
        return taylor_coefficients(self.profile())

    def coefficients(self, degree: int) -> tf.Tensor:
        """The share of the kernel's variance at each degree.

        That is cₙ in τ = Σ cₙPₙ, where Pₙ is the Gegenbauer polynomial with Pₙ(1) = 1.

        :param degree: the last degree to give.
        :return: lower bounds on c₀ to c_degree. All cₙ together sum to 1.
        """
        check_count(degree, "degree", 0, MAX_HARMONIC_DEGREE)
        taylor = self.taylor_coefficients()
        return gegenbauer_coefficients(self.profile(), taylor, self.sphere_dim, degree)

    def embed(self, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows as points of the sphere, and their amplitudes.

        :param X: [..., N, D], after `active_dims`.
        :return: the unit vectors x̃/|x̃| as [..., N, sphere_dim], and √k(x, x) as [..., N].
        """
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


def unit_start(input_dim: int) -> dict[str, Any]:
    """A variance and lengthscales at which k(x, x) averages 1 on standardised rows."""
    width = check_count(input_dim, "input_dim", 1, MAX_COLUMNS)
    return {"variance": 0.5, "lengthscales": np.full(width, np.sqrt(width))}


class ChordalKernel(ZonalKernel):
    """A stationary kernel of the chord √(2 − 2t), in units of `chordal_lengthscale`.

    It starts at `unit_start`, since natural gradients diverge under a much larger prior.
    """

    is_normalised = True

    def __init__(
        self,
        input_dim: int,
        *,
        chordal_lengthscale: float = 1.0,
        variance: TensorData | None = None,
        lengthscales: TensorData | None = None,
        on_sphere: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        start = {"variance": 1.0, "lengthscales": lengthscales}
        if lengthscales is None and not on_sphere:
            start = unit_start(input_dim)
        if variance is not None:
            start["variance"] = variance
        super().__init__(
            input_dim, **start, on_sphere=on_sphere, active_dims=active_dims, name=name
        )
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
    """A Matérn kernel on the sphere: the first choice for fixed activations and harmonics.

    It has every degree, so neurons of any shape can learn under it:

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′. τ is GPflow's Matérn kernel of the straight distance
    between the two points of the sphere, √(2 − 2 cos θ), over `chordal_lengthscale`.

    :param input_dim: the number of columns that the kernel sees.
    :param nu: the smoothness: 0.5, 1.5 or 2.5, as in Matern12, Matern32 and Matern52.
    :param chordal_lengthscale: the kernel's width on the sphere.
    :param variance: k(x, x) at the origin, or anywhere on the sphere. If left out it is 1, or ½
        beside the default lengthscales, so that k(x, x) averages 1 on standardised rows.
    :param lengthscales: a number, or one per column. Each starts at √input_dim if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    def __init__(
        self,
        input_dim: int,
        nu: float = 1.5,
        *,
        chordal_lengthscale: float = 1.0,
        variance: TensorData | None = None,
        lengthscales: TensorData | None = None,
        on_sphere: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        if nu not in MATERN:
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}.")
        super().__init__(
            input_dim,
            chordal_lengthscale=chordal_lengthscale,
            variance=variance,
            lengthscales=lengthscales,
            on_sphere=on_sphere,
            active_dims=active_dims,
            name=name,
        )
        self.nu = nu
        self.tau = MATERN[nu]


class ZonalSquaredExponential(ChordalKernel):
    """The squared exponential on the sphere, for very smooth functions.

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′, and τ(t) = exp((t − 1) / chordal_lengthscale²).

    :param input_dim: the number of columns that the kernel sees.
    :param chordal_lengthscale: the kernel's width on the sphere.
    :param variance: k(x, x) at the origin, or anywhere on the sphere. If left out it is 1, or ½
        beside the default lengthscales, so that k(x, x) averages 1 on standardised rows.
    :param lengthscales: a number, or one per column. Each starts at √input_dim if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    @staticmethod
    def tau(t: tf.Tensor, lengthscale: tf.Tensor) -> tf.Tensor:
        """The kernel's profile.

        :param t: cosines, in any shape.
        :param lengthscale: the chordal lengthscale.
        :return: τ(t), in the same shape.
        """
        return tf.exp((t - 1) / lengthscale**2)

    def taylor_coefficients(self) -> tf.Tensor:
        # The Poisson weights keep their relative accuracy where Cauchy's formula gives noise.
        j = np.arange(NUM_TAYLOR_TERMS, dtype=float)
        log_rate = -2 * tf.math.log(self.shape_parameters()[0])
        return tf.exp(j * log_rate - tf.exp(log_rate) - gammaln(j + 1))


def _polynomial(dim: int, t: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
    return tf.reshape(series(tf.reshape(t, [1, -1]), dim, coefficients[None]), tf.shape(t))


class ZonalSpectrum(ZonalKernel):
    """A zonal kernel that learns how much variance each degree has, up to a last degree.

    Harmonics up to that degree span it exactly, so their bound is tight:

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′, and τ = Σ cₙPₙ. Pₙ is the Gegenbauer polynomial
    of degree n with Pₙ(1) = 1, and cₙ is that degree's share of the `masses`.

    :param input_dim: the number of columns that the kernel sees.
    :param max_degree: the last degree, from 1 to 64.
    :param masses: [max_degree + 1] positive weights, which train. They start at 1/(n + 1)².
    :param variance: k(x, x) at the origin, or anywhere on the sphere.
    :param lengthscales: a number, or one per column. Each column starts at 1 if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    max_degree: int
    is_normalised = True

    def __init__(
        self,
        input_dim: int,
        max_degree: int,
        masses: TensorData | None = None,
        *,
        variance: TensorData = 1.0,
        lengthscales: TensorData | None = None,
        on_sphere: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            input_dim,
            variance=variance,
            lengthscales=lengthscales,
            on_sphere=on_sphere,
            active_dims=active_dims,
            name=name,
        )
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
