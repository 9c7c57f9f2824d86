"""Kernels of infinitely wide networks whose inputs lie on the sphere.

Each layer maps the covariance k of its pre-activations, whose variance is q, to
weight_variance·E[σσ′] + bias_variance. The result is scaled to τ(1) = 1.

Lifted, these equal the infinite network's kernel on R^d only for ReLU with `bias_variance=0`; the
lift's own coordinate is then the first layer's bias.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from gpflow.base import TensorData
from gpflow.kernels.base import ActiveDims

from ..inputs import check_count
from ..parameters import positive_parameter
from ..polynomials.profiles import arc_cosines, taylor_coefficients
from .zonal import ZonalKernel

MAX_DEPTH = 100

Moments = tuple[Any, Any]


def _relu_moments(k: tf.Tensor, q: tf.Tensor) -> tuple[Moments, Moments]:
    """E[σ(u)σ(u′)] and E[σ′(u)σ′(u′)], for covariance k and then for u = u′."""
    of_step, of_relu = arc_cosines(k / q)
    return (q / 2 * of_relu, of_step / 2), (q / 2, 0.5)


def _erf_moments(k: tf.Tensor, q: tf.Tensor) -> tuple[Moments, Moments]:
    def moments(k: tf.Tensor) -> Moments:
        u = k / (q + 0.5)
        root = tf.sqrt((1 - u) * (1 + u))
        arcsine = (
            -1j * tf.math.log1p(1j * u - u * u / (1 + root)) if u.dtype.is_complex else tf.asin(u)
        )
        return 2 / np.pi * arcsine, 2 / np.pi / ((q + 0.5) * root)

    return moments(k), moments(q)


_MOMENTS = {"relu": _relu_moments, "erf": _erf_moments}


@dataclass(frozen=True)
class _NetworkProfile:
    activation: str
    depth: int
    is_tangent: bool

    def __call__(self, t: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        k = tangent = weight * t + bias
        q = tangent_diag = weight + bias
        for layer in range(self.depth):
            if layer and self.activation == "relu":
                # ReLU is homogeneous, so this changes nothing but keeps q from overflowing.
                k, tangent, tangent_diag, bias, q = (
                    x / q for x in (k, tangent, tangent_diag, bias, q)
                )
            (value, slope), (value_diag, slope_diag) = _MOMENTS[self.activation](k, q)
            k, q = weight * value + bias, weight * value_diag + bias
            tangent = k + weight * slope * tangent
            tangent_diag = q + weight * slope_diag * tangent_diag
        return tangent / tangent_diag if self.is_tangent else k / q


class NeuralKernel(ZonalKernel):
    """What `NNGP` and `NTK` share."""

    is_tangent: ClassVar[bool]
    is_normalised = True

    def __init__(
        self,
        input_dim: int,
        activation: str = "relu",
        depth: int = 1,
        *,
        weight_variance: float = 1.0,
        bias_variance: float = 0.0,
        variance: TensorData = 1.0,
        lengthscales: TensorData | None = None,
        on_sphere: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        if activation not in _MOMENTS:
            raise ValueError(f"The kernel's activation is 'relu' or 'erf', not {activation!r}.")
        super().__init__(
            input_dim,
            variance=variance,
            lengthscales=lengthscales,
            on_sphere=on_sphere,
            active_dims=active_dims,
            name=name,
        )
        self.activation = activation
        self.depth = check_count(depth, "depth", 1, MAX_DEPTH)
        self.tau = _NetworkProfile(activation, self.depth, self.is_tangent)
        # Without biases ReLU is homogeneous, and the weights' scale cancels.
        shapes_tau = activation != "relu" or bias_variance != 0
        self.weight_variance = positive_parameter(weight_variance, "weight_variance", shapes_tau)
        self.bias_variance = (
            0.0 if bias_variance == 0 else positive_parameter(bias_variance, "bias_variance")
        )

    def shape_parameters(self) -> tuple[Any, ...]:
        return self.weight_variance, self.bias_variance

    def taylor_coefficients(self) -> tf.Tensor:
        if self.activation == "relu":
            return super().taylor_coefficients()
        # erf's series converges beyond t = 1, until some layer's arcsine reaches its branch point.
        # Sampling out there keeps the relative accuracy of tiny coefficients.
        weight, bias = self.profile().parameters
        variances = [weight + bias]
        for _ in range(self.depth - 1):
            variances.append(weight * _erf_moments(variances[-1], variances[-1])[1][0] + bias)
        limit = variances.pop() + 0.5
        for q in reversed(variances):
            limit = (q + 0.5) * tf.sin(np.pi / 2 * tf.minimum((limit - bias) / weight, 1.0))
        return taylor_coefficients(self.profile(), (limit - bias) / weight)


class NNGP(NeuralKernel):
    """The covariance of a very wide, fully connected network with random weights.

    It is the prior over functions that such a network has before any training:

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′. Each hidden layer turns the covariance of its
    inputs u and u′ into weight_variance·E[σ(u)σ(u′)] + bias_variance, and τ is the last such
    covariance, scaled to τ(1) = 1. One ReLU layer gives GPflow's `ArcCosine` of order 1.

    :param input_dim: the number of columns that the kernel sees.
    :param activation: "relu" or "erf".
    :param depth: the number of hidden layers, up to 100.
    :param weight_variance: of the weights, times a layer's width. It trains, except under ReLU
        without biases, where it has no effect.
    :param bias_variance: of the biases in every layer. A 0 stays 0, and any other value trains.
    :param variance: k(x, x) at the origin, or anywhere on the sphere.
    :param lengthscales: a number, or one per column. Each column starts at 1 if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    is_tangent = False


class NTK(NeuralKernel):
    """The neural tangent kernel, which says what gradient descent does to a very wide network.

    It is the inner product of the network's gradients at two rows, and is rougher than `NNGP`:

        k(x, x′) = variance · |x̃| |x̃′| · τ(cos θ),    x̃ = (x / lengthscales, 1)

    where θ is the angle between x̃ and x̃′. Each hidden layer multiplies the tangent kernel so
    far by weight_variance·E[σ′(u)σ′(u′)] and adds its own `NNGP` covariance. τ is the result,
    scaled to τ(1) = 1.

    :param input_dim: the number of columns that the kernel sees.
    :param activation: "relu" or "erf".
    :param depth: the number of hidden layers, up to 100.
    :param weight_variance: of the weights, times a layer's width. It trains, except under ReLU
        without biases, where it has no effect.
    :param bias_variance: of the biases in every layer. A 0 stays 0, and any other value trains.
    :param variance: k(x, x) at the origin, or anywhere on the sphere.
    :param lengthscales: a number, or one per column. Each column starts at 1 if left out.
    :param on_sphere: whether rows are unit vectors already. Then x̃ = x, and there are no
        lengthscales.
    :param active_dims: the columns that the kernel sees, as in GPflow.
    :param name: as for any GPflow module.
    """

    is_tangent = True
