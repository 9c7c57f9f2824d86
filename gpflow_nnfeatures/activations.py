"""The activations σ of neurons σ(w·x + b): pass one, or its name, to `NeuronFeatures`.

Under a zonal kernel a neuron is a polynomial fitted to σ, so any σ will do. Under a dot-product
kernel or the squared exponential the neuron is σ itself, which must lie in the kernel's RKHS: a
`Polynomial`, `Exp`, or a `ClosedForm` that knows its inner product there. A `NeuronKernel` takes
any σ, exactly.
"""

import abc
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from .inputs import check_count
from .polynomials.recurrences import MAX_DEGREE

__all__ = [
    "GELU",
    "Activation",
    "ClosedForm",
    "Cos",
    "Erf",
    "Exp",
    "Learned",
    "Polynomial",
    "ReLU",
    "Sin",
    "Softplus",
    "Standard",
    "Tanh",
]


class Activation(gpflow.Module, abc.ABC):
    """A fixed σ. Subclass it and define `__call__`; set `is_smooth` to False if it has a kink."""

    is_smooth = True

    @abc.abstractmethod
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Apply the activation to each entry.

        :param x: a float64 tensor of any shape.
        :return: σ(x), in the same shape.
        """


class Learned(gpflow.Module):
    """The default: each neuron has the kernel's own shape, k(w, ·), which suits every kernel.

    Given a `max_degree`, each neuron also trains a polynomial correction to that shape.
    """


class ReLU(Activation):
    """σ(x) = max(x, 0). It needs a zonal kernel."""

    is_smooth = False

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(x)


class Softplus(Activation):
    """σ(x) = log(1 + eˣ), a smooth ReLU. It needs a zonal kernel."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus(x)


class Tanh(Activation):
    """σ(x) = tanh x. It needs a zonal kernel."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tanh(x)


class Exp(Activation):
    """σ(x) = eˣ. With the stock SquaredExponential, these neurons are inducing points at ℓ·w."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        # The cap keeps squared norms finite.
        return tf.exp(tf.minimum(x, 250.0))


_STANDARD: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "identity": tf.identity,
    "relu6": tf.nn.relu6,
    "leaky_relu": tf.nn.relu,
    "sigmoid": tf.sigmoid,
    "softsign": tf.nn.softsign,
    "elu": tf.nn.elu,
    "selu": tf.nn.selu,
    "silu": lambda x: x * tf.sigmoid(x),
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
}


class Standard(Activation):
    """One of the other activations that networks use, as Keras defines it. It needs a zonal kernel.

    :param kind: "identity", "relu6", "leaky_relu", "sigmoid", "softsign", "elu", "selu", "silu" or
        "mish". The name alone will do wherever an activation is asked for.
    :param negative_slope: of "leaky_relu", below 0. The others ignore it.
    """

    def __init__(self, kind: str, negative_slope: float = 0.01) -> None:
        super().__init__()
        if kind not in _STANDARD:
            raise ValueError(f"kind must be one of {', '.join(_STANDARD)}, not {kind!r}.")
        self.kind, self.negative_slope = kind, negative_slope if kind == "leaky_relu" else 0.0
        self.is_smooth = kind in ("identity", "sigmoid", "silu", "mish")

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        values = _STANDARD[self.kind](x)
        return values - self.negative_slope * tf.nn.relu(-x) if self.negative_slope else values


class Polynomial(Activation):
    """σ(x) = Σⱼ coefficientsⱼ·xʲ, for any kernel whose series has those degrees.

    :param coefficients: from degree 0 up to at most 64. The default is the square.
    """

    def __init__(self, coefficients: Sequence[float] = (0.0, 0.0, 1.0)) -> None:
        super().__init__()
        self.coefficients = np.trim_zeros(np.asarray(coefficients, float), "b")
        if not len(self.coefficients) or not np.isfinite(self.coefficients).all():
            raise ValueError("A polynomial needs finite coefficients that are not all zero.")
        check_count(len(self.coefficients) - 1, "A polynomial's degree", 0, MAX_DEGREE)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return (
            tf.math.polyval([tf.constant(c, x.dtype) for c in self.coefficients[::-1]], x) + 0 * x
        )

    def taylor(self, b: tf.Tensor) -> tf.Tensor:
        """The same polynomial about other points.

        :param b: biases, in any shape.
        :return: the coefficients of σ(t + b) in t, along a new last axis.
        """
        sigma = np.polynomial.Polynomial(self.coefficients)
        terms = [sigma.deriv(n).coef / math.factorial(n) for n in range(len(self.coefficients))]
        return tf.stack([tf.math.polyval(list(c[::-1]), b) + 0 * b for c in terms], -1)


class ClosedForm(Activation):
    """An activation whose neurons are exact under `ExpDotProduct` and `SquaredExponential`.

    Subclass it if you know the inner product `rho` of two neurons in the RKHS of exp(x·x′). Set
    `max_norm` if that is finite only below some |w|, `takes_bias` if it holds for any b, and
    `is_even` if σ(−x) = σ(x).
    """

    is_even = False
    takes_bias = False
    max_norm = math.inf

    def log_scale(self, squared_norm: tf.Tensor) -> tf.Tensor:
        """A factor to take out of each neuron, so that `rho` cannot overflow.

        :param squared_norm: |w|² of each neuron.
        :return: its logarithm, in the same shape. It is 0 unless a subclass says otherwise.
        """
        return tf.zeros_like(squared_norm)

    @abc.abstractmethod
    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        """The inner product of two neurons, ⟨σ(w·x + b), σ(w′·x + b2)⟩·exp(−shift).

        :param t: w·w′ for each pair.
        :param shift: the sum of the pair's `log_scale`.
        :param b: the first neuron's bias.
        :param b2: the second's.
        :return: one value for each entry of t.
        """


class _Sinusoid(ClosedForm):
    takes_bias = True

    def log_scale(self, squared_norm: tf.Tensor) -> tf.Tensor:
        return squared_norm / 2

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        # σ(b)σ(b2)·cosh t + σ′(b)σ′(b2)·sinh t. Near 0 a difference of exponentials loses sinh.
        rising, falling = tf.exp(t - shift) / 2, tf.exp(-t - shift) / 2
        near = tf.sinh(tf.clip_by_value(t, -1.0, 1.0)) * tf.exp(-shift)
        sinh = tf.where(tf.abs(t) < 1, near, rising - falling)
        return self(b) * self(b2) * (rising + falling) + self._slope(b) * self._slope(b2) * sinh

    @abc.abstractmethod
    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        """σ′(x)."""


class Cos(_Sinusoid):
    """σ(x) = cos x. It is exact under the exponential kernels, with any weights and bias."""

    is_even = True

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cos(x)

    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        return -tf.sin(x)


class Sin(_Sinusoid):
    """σ(x) = sin x. It is exact under `ExpDotProduct` and `SquaredExponential`."""

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.sin(x)

    def _slope(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cos(x)


class Erf(ClosedForm):
    """σ(x) = erf x. It is exact under `ExpDotProduct` and `SquaredExponential` while |w|² < ½."""

    max_norm = math.sqrt(0.5)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.math.erf(x)

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        return 2 / np.pi * tf.asin(2 * t)


class GELU(ClosedForm):
    """σ(x) = x·Φ(x), where Φ is the standard normal distribution function.

    It is exact under `ExpDotProduct` and `SquaredExponential` while |w| < 1.
    """

    max_norm = 1.0

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x * tf.math.erfc(-x / math.sqrt(2)) / 2

    def rho(self, t: tf.Tensor, shift: tf.Tensor, b: tf.Tensor, b2: tf.Tensor) -> tf.Tensor:
        return t / 4 + (t * tf.asin(t) + t**2 * tf.math.rsqrt(1 - t**2)) / (2 * np.pi)


ActivationLike = str | Activation | Learned

BY_NAME: dict[str, Callable[[], Any]] = {
    cls.__name__.lower(): cls
    for cls in (Learned, ReLU, Softplus, GELU, Erf, Tanh, Cos, Sin, Exp, Polynomial)
} | {kind: partial(Standard, kind) for kind in _STANDARD}


def get(activation: ActivationLike) -> Activation | Learned:
    if isinstance(activation, Activation | Learned):
        return activation
    if not isinstance(activation, str) or activation.lower() not in BY_NAME:
        raise ValueError(
            f"Unknown activation {activation!r}. Choose from {', '.join(BY_NAME)}, "
            "or pass an instance of a subclass of gpflow_nnfeatures.activations.Activation."
        )
    return BY_NAME[activation.lower()]()
