"""The kinds of `gpflow.Parameter` that our kernels and features hold."""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.base import TensorData

_KNEE = -4.0
_AT_KNEE = np.logaddexp(0, _KNEE)
_RATE = 1 / (1 + np.exp(-_KNEE)) / _AT_KNEE


def fixed(value: Any) -> gpflow.Parameter:
    """State that checkpoints save and optimisers leave alone."""
    return gpflow.Parameter(np.array(value, np.float64), trainable=False)


def standard_normal(value: Any) -> gpflow.Parameter:
    """Weights with a N(0, 1) prior."""
    return gpflow.Parameter(value, prior=tfp.distributions.Normal(np.float64(0), np.float64(1)))


def positive_parameter(
    value: TensorData, name: str, trainable: bool = True, transform: Any = None
) -> gpflow.Parameter:
    """With GPflow's positive transform, unless another is given. `name` is for the error."""
    array = np.asarray(value, float)
    if not np.all((array > 0) & np.isfinite(array)):
        raise ValueError(f"{name} must be positive and finite, not {value}.")
    transform = transform or gpflow.utilities.positive()
    return gpflow.Parameter(array, transform=transform, trainable=trainable)


def parameter_like(parameter: gpflow.Parameter, value: Any) -> gpflow.Parameter:
    """A Parameter of any shape, with the transform, prior and trainability of another."""
    return gpflow.Parameter(
        value,
        transform=parameter.transform,
        prior=parameter.prior,
        prior_on=parameter.prior_on,
        trainable=parameter.trainable,
    )


class SlowSoftplus(tfp.bijectors.Bijector):
    """Softplus down to 0.018, and a hyperbola of the same slope below that.

    Softplus falls exponentially. One long trial step of L-BFGS can then make ℓ = 1e-10 and the
    prior variance 1e20, where a Cholesky fails and the run ends in NaN.
    """

    def __init__(self, validate_args: bool = False, name: str = "slow_softplus") -> None:
        parameters = {"validate_args": validate_args, "name": name}
        super().__init__(forward_min_event_ndims=0, parameters=parameters, **parameters)

    @classmethod
    def _is_increasing(cls) -> bool:
        return True

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(
            x < _KNEE, _AT_KNEE / (1 + _RATE * tf.nn.relu(_KNEE - x)), tf.nn.softplus(x)
        )

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        is_tail = (y > 0) & (y < _AT_KNEE)
        return tf.where(is_tail, _KNEE - (_AT_KNEE / y - 1) / _RATE, tfp.math.softplus_inverse(y))

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        tail = 2 * tf.math.log1p(_RATE * tf.nn.relu(_KNEE - x))
        return -tf.nn.softplus(-tf.maximum(x, _KNEE)) - tail
