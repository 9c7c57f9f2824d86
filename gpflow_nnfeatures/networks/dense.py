"""A float64 copy of a trained stack of dense layers, as a GPflow mean function."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorType

from ..activations import GELU
from ..inputs import Array, check_columns
from ..kernels.base import as_tensor, do_not_convert, fixed, require_float64

BATCH_ROWS = 1024

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "identity": tf.identity,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "leaky_relu": tf.nn.relu,  # `activate` adds the slope.
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "softplus": tf.nn.softplus,
    "softsign": tf.nn.softsign,
    "elu": tf.nn.elu,
    "selu": tf.nn.selu,
    "gelu": GELU(),
    "silu": lambda z: z * tf.sigmoid(z),
    "mish": lambda z: z * tf.tanh(tf.nn.softplus(z)),
    "erf": tf.math.erf,
    "exp": tf.exp,
    "sin": tf.sin,
    "cos": tf.cos,
}


def activate(z: tf.Tensor, name: str, negative_slope: float) -> tf.Tensor:
    values = ACTIVATIONS[name](z)
    return values - negative_slope * tf.nn.relu(-z) if negative_slope else values


def in_batches(function: Callable[[tf.Tensor], tf.Tensor], X: Array) -> Array:
    """`function` of every row, without holding its intermediate values for all of them."""
    starts = range(0, len(X), BATCH_ROWS)
    return np.concatenate([function(as_tensor(X[i : i + BATCH_ROWS])) for i in starts])


class Layer(NamedTuple):
    """activation(x·weights + bias), with weights as [inputs, units]."""

    weights: Array
    bias: Array
    activation: str = "identity"
    negative_slope: float = 0.0


class DenseNetwork(gpflow.functions.MeanFunction):
    """The layers applied to x − shift. The last layer is linear.

    The shift stays out of the first bias, where a large offset would cost digits.
    """

    def __init__(self, layers: Sequence[Layer], shift: Array) -> None:
        require_float64()
        super().__init__()
        self.shift = fixed(shift)
        self.weights = [fixed(layer.weights) for layer in layers]
        self.biases = [fixed(layer.bias) for layer in layers]
        self.activations = [layer.activation for layer in layers]
        self.negative_slopes = [layer.negative_slope for layer in layers]

    @do_not_convert
    def trace(self, X: TensorType) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The input and the pre-activation of each layer."""
        X = as_tensor(X)
        check_columns(X.shape[-1], self.shift.shape[0])
        inputs, sums = [X - self.shift], []
        for index, name in enumerate(self.activations):
            sums.append(inputs[-1] @ self.weights[index] + self.biases[index])
            inputs.append(activate(sums[-1], name, self.negative_slopes[index]))
        return inputs[:-1], sums

    def __call__(self, X: TensorType) -> tf.Tensor:
        return self.trace(X)[1][-1]
