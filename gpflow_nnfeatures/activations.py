"""Activations σ for `NeuronFeatures`.

On the sphere a neuron is a polynomial fitted to σ, so a new activation needs only `__call__`. On
R^d the neuron is σ itself, which must lie in the kernel's RKHS: a `Polynomial`, `Exp`, or a
`ClosedForm` that knows its inner product there.
"""

import abc
import math
from collections.abc import Sequence

import gpflow
import numpy as np
import tensorflow as tf

from .inputs import check_count
from .polynomials.bases import MAX_DEGREE


class Activation(gpflow.Module, abc.ABC):
    """A fixed σ. Subclass it and define `__call__`; set `is_smooth` to False if it has a kink."""

    is_smooth = True

    @abc.abstractmethod
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """σ(x), elementwise."""


class Learned(gpflow.Module):
    """The kernel's own shape, k(w, ·), which suits every kernel.

    Given a `max_degree`, each neuron also trains a polynomial correction to that shape.
    """


class ReLU(Activation):
    is_smooth = False

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(x)


class Softplus(Activation):
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus(x)


class Tanh(Activation):
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tanh(x)


class Exp(Activation):
    """With the stock SquaredExponential, these neurons are inducing points at ℓ·w."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        # Only the sphere calls this, where the cap keeps squared norms finite.
        return tf.exp(tf.minimum(x, 250.0))


class Polynomial(Activation):
    """Σ coefficients[j]·xʲ. The default is the square."""

    def __init__(self, coefficients: Sequence[float] = (0.0, 0.0, 1.0)) -> None:
        super().__init__()
        self.coefficients = np.trim_zeros(np.asarray(coefficients, float), "b")
        if not len(self.coefficients) or not np.isfinite(self.coefficients).all():
            raise ValueError("A polynomial needs finite coefficients that are not all zero.")
        check_count(len(self.coefficients) - 1, "A polynomial's degree", 0, MAX_DEGREE)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.math.polyval(list(self.coefficients[::-1]), x) + tf.zeros_like(x)

    def taylor(self, b: tf.Tensor) -> tf.Tensor:
        """Coefficients of σ(t + b) in t, along a new last axis."""
        sigma = np.polynomial.Polynomial(self.coefficients)
        terms = [sigma.deriv(n).coef / math.factorial(n) for n in range(len(self.coefficients))]
        return tf.stack([tf.math.polyval(list(c[::-1]), b) + 0 * b for c in terms], -1)


class ClosedForm(Activation):
    """An activation with a known inner product ρ in the RKHS of exp(x·x′)."""

    is_even = False
    takes_bias = False
    max_norm = math.inf

    def log_scale(self, squared_norm: tf.Tensor) -> tf.Tensor:
        """The logarithm of a factor to take out of each neuron, so that ρ cannot overflow."""
        return tf.zeros_like(squared_norm)

    @abc.abstractmethod
    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        """⟨σ(w·x + b), σ(w′·x + b2)⟩·exp(−shift), where t = w·w′."""


class _Sinusoid(ClosedForm):
    takes_bias = True

    def log_scale(self, squared_norm: tf.Tensor) -> tf.Tensor:
        return squared_norm / 2

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        # σ(b)σ(b2)·cosh t + σ′(b)σ′(b2)·sinh t. Near 0 a difference of exponentials loses sinh.
        rising, falling = tf.exp(t - shift) / 2, tf.exp(-t - shift) / 2
        near = tf.sinh(tf.clip_by_value(t, -1.0, 1.0)) * tf.exp(-shift)
        sinh = tf.where(tf.abs(t) < 1, near, rising - falling)
        return self(b) * self(b2) * (rising + falling) + self.slope(b) * self.slope(b2) * sinh

    @abc.abstractmethod
    def slope(self, x: tf.Tensor) -> tf.Tensor:
        """σ′(x)."""


class Cos(_Sinusoid):
    is_even = True

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cos(x)

    def slope(self, x: tf.Tensor) -> tf.Tensor:
        return -tf.sin(x)


class Sin(_Sinusoid):
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sin(x)

    def slope(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cos(x)


class Erf(ClosedForm):
    max_norm = math.sqrt(0.5)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.math.erf(x)

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        return 2 / np.pi * tf.asin(2 * t)


class GELU(ClosedForm):
    max_norm = 1.0

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x * tf.math.erfc(-x / math.sqrt(2)) / 2

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        return t / 4 + (t * tf.asin(t) + t**2 * tf.math.rsqrt(1 - t**2)) / (2 * np.pi)


ActivationLike = str | Activation | Learned

BY_NAME: dict[str, type] = {
    cls.__name__.lower(): cls
    for cls in (Learned, ReLU, Softplus, GELU, Erf, Tanh, Cos, Sin, Exp, Polynomial)
}


def get(activation: ActivationLike) -> Activation | Learned:
    if isinstance(activation, Activation | Learned):
        return activation
    if not isinstance(activation, str) or activation.lower() not in BY_NAME:
        raise ValueError(
            f"Unknown activation {activation!r}. Choose from {', '.join(BY_NAME)}, "
            "or pass an instance of a subclass of gpflow_nnfeatures.activations.Activation."
        )
    return BY_NAME[activation.lower()]()
