"""How much of a zonal kernel's variance lies at each degree: cₙ in its profile τ = Σ cₙPₙ.

Few kernels have cₙ in closed form. A lower bound keeps the ELBO valid, and an upper one not.
Two lower bounds are taken, and the larger wins:

- Projection by quadrature, less its rounding error. It is sharp in low dimensions.
- τ's first Taylor coefficients, which are non-negative, times the non-negative matrix from tʲ to
  Pₙ. It is sharp in high dimensions, and for analytic τ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..tensors import require
from .recurrences import from_monomials, projection

TINY = 1e-100
NUM_TAYLOR_TERMS = 512
_NUM_SAMPLES = 8 * NUM_TAYLOR_TERMS
_ROUNDING = 2e-15
# On this circle the terms that alias into the first 512 have shrunk below rounding.
_SHRINK = 1e-16 ** (1 / _NUM_SAMPLES)
_MIN_VECTORISED = 2**12
# θ/sin θ for acute θ, as a polynomial in 2·cos θ − 1, with the highest power first.
_ANGLE_OVER_SINE = np.polynomial.chebyshev.cheb2poly(
    np.polynomial.chebyshev.chebinterpolate(
        lambda v: 1 / np.sinc(np.arccos((v + 1) / 2) / np.pi), 19
    )
)[::-1]


class Profile(NamedTuple):
    """τ as a pure function and its parameters, which are cast to match a complex argument."""

    function: Callable[..., tf.Tensor]
    parameters: tuple[tf.Tensor, ...] = ()

    def __call__(self, t: tf.Tensor, *extra: tf.Tensor) -> tf.Tensor:
        parameters = map(_as_complex, self.parameters) if t.dtype.is_complex else self.parameters
        return self.function(t, *extra, *parameters)


def _as_complex(x: tf.Tensor) -> tf.Tensor:
    return tf.complex(x, tf.zeros_like(x))  # The gradient of tf.cast logs a warning.


def safe_sqrt(x: tf.Tensor, zero_below: float = 2 * _ROUNDING) -> tf.Tensor:
    """√x, taken as 0 with slope 0 where x is within rounding of 0 or below it."""
    if x.dtype.is_complex:
        return tf.sqrt(x)
    is_zero = x <= zero_below
    return tf.where(is_zero, tf.zeros_like(x), tf.sqrt(tf.where(is_zero, tf.ones_like(x), x)))


def arc_cosines(t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The arc-cosine profiles of orders 0 and 1, which are 1 at t = 1.

    They are 2·E[σ(u)σ(u′)] for a step and for ReLU, where standard normal u, u′ have correlation t.
    """
    sine, angle = sine_and_angle(t)
    of_step = 1 - angle / np.pi
    return of_step, sine / np.pi + t * of_step


def sine_and_angle(t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """sin θ and θ for t = cos θ, with finite gradients at t = ±1 and beyond."""
    sine = safe_sqrt((1 - t) * (1 + t))
    if t.dtype.is_complex:
        return sine, -1j * tf.math.log(t + 1j * sine)
    if (t.shape.num_elements() or _MIN_VECTORISED) < _MIN_VECTORISED:
        return sine, tf.atan2(sine, t)
    return sine, _vectorised_angle(t, sine)


@tf.custom_gradient
def _vectorised_angle(t: tf.Tensor, sine: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """θ to rounding, by a polynomial: atan2 runs one entry at a time and would dominate a step."""
    acute = sine * tf.math.polyval(list(_ANGLE_OVER_SINE), 2 * tf.abs(t) - 1)
    angle = tf.where(t < 0, np.pi - acute, acute)
    return angle, lambda upstream: (-tf.math.divide_no_nan(upstream, sine), tf.zeros_like(sine))


def taylor_coefficients(profile: Profile, radius: Any = 1.0) -> tf.Tensor:
    """Lower bounds on τ's Taylor coefficients, by Cauchy's formula. τ converges within `radius`."""
    radius = _SHRINK * tf.stop_gradient(tf.convert_to_tensor(radius, tf.float64))
    circle = np.exp(-2j * np.pi * np.arange(_NUM_SAMPLES // 2 + 1) / _NUM_SAMPLES)
    values = profile(_as_complex(radius) * circle)
    scaled = tf.signal.irfft(values, [_NUM_SAMPLES])[:NUM_TAYLOR_TERMS]
    largest = tf.stop_gradient(tf.abs(values[0]))
    require(
        ~tf.reduce_any(scaled < -1e-9 * largest),
        "This τ has a negative Taylor coefficient, so it is not a kernel on every sphere. "
        "Choose a τ with a non-negative power series, or use ZonalSpectrum.",
    )
    powers = np.arange(NUM_TAYLOR_TERMS, dtype=float)
    return tf.nn.relu(scaled - _ROUNDING * largest) * tf.exp(-powers * tf.math.log(radius))


def gegenbauer_coefficients(
    profile: Profile, taylor: tf.Tensor, dim: int, degree: int
) -> tf.Tensor:
    """Lower bounds on c₀..c_degree, for |τ| ≤ τ(1) of order one."""
    nodes, weights, error = projection(dim, degree)
    values = profile(tf.constant(np.append(nodes, 1.0)))
    projected = tf.linalg.matvec(weights, values[:-1]) - error * tf.stop_gradient(values[-1])
    summed = tf.linalg.matvec(from_monomials(dim, degree, taylor.shape[0]), taylor)
    return tf.maximum(summed, projected)
