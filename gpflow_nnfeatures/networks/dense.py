"""A float64 copy of a trained stack of dense layers, as a GPflow mean function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorType

from ..activations import BY_NAME, Activation, Standard
from ..inputs import Array, check_columns
from ..parameters import fixed
from ..tensors import as_tensor, do_not_convert, require_float64, with_shape

ACTIVATIONS = [name for name in BY_NAME if name not in ("learned", "polynomial")]
ALIASES = {"linear": "identity", "logistic": "sigmoid", "swish": "silu", "exponential": "exp"}


def activation_of(name: str, negative_slope: float) -> Activation:
    return Standard(name, negative_slope) if name == "leaky_relu" else BY_NAME[name]()


class DenseLayer(NamedTuple):
    """activation(x·weights + bias), with weights as [inputs, units]."""

    weights: Array
    bias: Array
    activation: str = "identity"
    negative_slope: float = 0.0


def fold(first: DenseLayer, second: DenseLayer) -> DenseLayer:
    """One layer for two. `first` is linear, and a vector of weights stands for a diagonal."""
    A, B = first.weights, second.weights
    if B.ndim == 1:
        return second._replace(weights=A * B, bias=first.bias * B + second.bias)
    weights = A[:, None] * B if A.ndim == 1 else A @ B
    return second._replace(weights=weights, bias=first.bias @ B + second.bias)


def as_array(value: Any) -> Array:
    return np.array(value.numpy() if hasattr(value, "numpy") else value, np.float64)


def dense_layer(
    weights: Any, bias: Any, activation: str = "identity", slope: float = 0.0
) -> DenseLayer:
    name = ALIASES.get(activation, activation)
    slope = float(slope) if name == "leaky_relu" else 0.0
    return DenseLayer(as_array(weights), as_array(bias), name, slope)


def check_layers(layers: Sequence[DenseLayer], width: int) -> None:
    for index, layer in enumerate(layers):
        if layer.activation not in ACTIVATIONS:
            raise ValueError(
                f"The activation {layer.activation!r} of layer {index} is not supported. "
                f"Use one of {', '.join(ACTIVATIONS)}."
            )
        if layer.weights.ndim != 2:
            raise ValueError(
                f"Layer {index} has weights {layer.weights.shape}, and arrays can only stand for "
                "dense layers. Pass a Keras model itself. For any other network, pass its last "
                "dense layers, and their inputs as X."
            )
        if layer.bias.shape != layer.weights.shape[1:]:
            raise ValueError(
                f"Layer {index} has weights {layer.weights.shape} and biases {layer.bias.shape}. "
                "They must be [inputs, units] and [units]: transpose torch's weights."
            )
        if not (np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()):
            raise ValueError(f"Layer {index} has NaN or infinite weights. Train the network again.")
        if len(layer.weights) != width:
            raise ValueError(
                f"Layer {index} takes {len(layer.weights)} columns and gets {width}. Pass the "
                "columns that the network was trained on, and weights as [inputs, units]."
            )
        width = len(layer.bias)


class DenseNetwork(gpflow.functions.MeanFunction):
    """The layers applied to x − shift. The last layer is linear.

    The shift stays out of the first bias, where a large offset would cost digits.
    """

    def __init__(self, layers: Sequence[DenseLayer], shift: Array) -> None:
        require_float64()
        super().__init__()
        self.shift = fixed(shift)
        self.weights = [fixed(layer.weights) for layer in layers]
        self.biases = [fixed(layer.bias) for layer in layers]
        self.activations = [layer.activation for layer in layers]
        self.negative_slopes = [layer.negative_slope for layer in layers]

    @property
    def num_weights(self) -> int:
        return sum(array.shape.num_elements() for array in (*self.weights, *self.biases))

    @do_not_convert
    def trace(self, X: TensorType) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The input and the pre-activation of each layer."""
        X = as_tensor(X)
        check_columns(X.shape[-1], self.shift.shape[0])
        inputs, sums = [X - self.shift], []
        for index, name in enumerate(self.activations):
            sums.append(inputs[-1] @ self.weights[index] + self.biases[index])
            inputs.append(activation_of(name, self.negative_slopes[index])(sums[-1]))
        return inputs[:-1], sums

    def __call__(self, X: TensorType) -> tf.Tensor:
        return self.trace(X)[1][-1]

    def last_sums(self, X: TensorType) -> list[tf.Tensor]:
        """The sums of the last hidden layer, if there is one, and then the output."""
        return self.trace(X)[1][-2:]


class WarpedNetwork(DenseNetwork):
    """A dense network whose outputs go through `warp`, a NumPy function of [N, P]."""

    def __init__(
        self, layers: Sequence[DenseLayer], shift: Array, warp: Callable[..., Array]
    ) -> None:
        super().__init__(layers, shift)
        self.warp = warp

    def __call__(self, X: TensorType) -> tf.Tensor:
        output = super().__call__(X)
        rows = tf.reshape(output, [-1, output.shape[-1]])
        warped = tf.numpy_function(self.warp, [rows], tf.float64, stateful=False)
        return with_shape(tf.reshape(warped, tf.shape(output)), output.shape)


def without_link(layers: list[DenseLayer], link: str | None) -> list[DenseLayer]:
    """The layers up to their logits or log rates, or else with a linear one at their end."""
    if layers[-1].activation in (link, "identity"):
        return [*layers[:-1], layers[-1]._replace(activation="identity")]
    width = len(layers[-1].bias)
    return [*layers, DenseLayer(np.eye(width), np.zeros(width))]
