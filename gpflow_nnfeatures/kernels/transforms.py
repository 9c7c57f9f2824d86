"""The transform of lengthscales, for kernels whose variance grows as 1/ℓ²."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

_KNEE = -4.0
_AT_KNEE = np.logaddexp(0, _KNEE)
_RATE = 1 / (1 + np.exp(-_KNEE)) / _AT_KNEE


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
