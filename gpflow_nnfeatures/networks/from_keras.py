"""What a Keras model is for, by its loss, and its layers if they form a plain dense chain."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras

from ..inputs import Array
from .dense import ACTIVATIONS, DenseLayer, as_array, dense_layer, fold

INACTIVE_LAYERS = ("InputLayer", "Flatten", "Identity", "GaussianNoise", "ActivityRegularization")
LIBRARIES = ("keras.", "tf_keras.", "tensorflow.")
# For each link, the losses that take its result, unless `from_logits`, and those that apply it.
LOSSES = {
    "identity": (
        "mean_squared_error mean_absolute_error mean_absolute_percentage_error "
        "mean_squared_logarithmic_error huber log_cosh",
        "",
    ),
    "sigmoid": (
        "binary_crossentropy binary_focal_crossentropy",
        "sigmoid_cross_entropy_with_logits weighted_cross_entropy_with_logits",
    ),
    "softmax": (
        "categorical_crossentropy sparse_categorical_crossentropy categorical_focal_crossentropy "
        "kl_divergence",
        "softmax_cross_entropy_with_logits sparse_softmax_cross_entropy_with_logits",
    ),
    "exp": ("poisson", "log_poisson_loss"),
}


def loss_link(model: Any, must_know: bool) -> tuple[str | None, bool]:
    """The link that the compiled loss implies, and whether the model's output has been through it.

    No loss gives None, and so does an unknown one, unless we `must_know`.
    """
    loss = next(iter(tf.nest.flatten(getattr(model, "loss", None))), None)
    if isinstance(loss, str):
        loss = (keras if isinstance(model, keras.layers.Layer) else tf_keras).losses.get(loss)
    function, settings = getattr(loss, "fn", loss), getattr(loss, "_fn_kwargs", {})
    if isinstance(function, partial):
        settings = {**settings, **function.keywords}
        function = function.func
    name = _name_of(function)
    for link, (after, before) in LOSSES.items():
        if name in (*after.split(), *before.split()) and function.__module__.startswith(LIBRARIES):
            return link, name in after.split() and not settings.get("from_logits")
    if loss is not None and must_know:
        raise ValueError(
            f"The loss {name} does not tell what this model's output means. Pass "
            'task="regression" if it is y itself, or task="classification" if it holds logits or '
            'probabilities. For counts, compile the model again, with loss="poisson" if it gives '
            "the rate, or loss=tf.nn.log_poisson_loss if it gives the log rate."
        )
    return None, False


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__).removesuffix("_v2")


def dense_chain(model: Any, width: int) -> list[DenseLayer] | None:
    """The model's layers, if each has a dense form. The caller checks how they are joined."""
    layers: list[DenseLayer] = []
    for source in _operations(model):
        if type(source).__name__ in INACTIVE_LAYERS or type(source).__name__.endswith("Dropout"):
            continue
        layer = _dense_form(source, width)
        if layer is None or layer.activation not in (*ACTIVATIONS, "softmax"):
            return None
        width = len(layer.bias)
        linear = layers and layers[-1].activation == "identity"
        if linear and 1 in (layers[-1].weights.ndim, layer.weights.ndim):
            layer = fold(layers.pop(), layer)
        layers.append(layer)
    return [x._replace(weights=np.diag(x.weights)) if x.weights.ndim == 1 else x for x in layers]


def _operations(model: Any) -> Iterator[Any]:
    """Keras 3 leaves calls of `keras.ops` out of `layers`."""
    for layer in getattr(model, "operations", model.layers):
        yield from _operations(layer) if hasattr(layer, "layers") else [layer]


def _dense_form(layer: Any, width: int) -> DenseLayer | None:
    """One layer, if it has such a form. All but Dense have diagonal weights, kept as a vector."""
    kind, ones = type(layer).__name__, np.ones(width)
    if "keras." not in type(layer).__module__ or not hasattr(layer, "weights"):
        return None
    # A layer of another width lies on another branch, and one that is not built lies on none.
    vectors = (
        getattr(layer, key, 1) for key in ("moving_mean", "mean", "variance", "scale", "offset")
    )
    if not layer.built or any(as_array(vector).size not in (1, width) for vector in vectors):
        return None
    name = _name_of(getattr(layer, "activation", keras.activations.linear))
    slope = getattr(layer, "negative_slope", getattr(layer, "alpha", 0.2))

    def vector(value: Any, default: float = 0.0) -> Array:
        return default * ones if value is None else as_array(value).ravel() * ones

    if kind == "Dense" and layer.kernel.shape[0] == width:
        bias = layer.bias if layer.use_bias else np.zeros(layer.units)
        return dense_layer(layer.kernel, bias, name, slope)
    if kind == "BatchNormalization":
        scale = vector(layer.gamma, 1) / np.sqrt(vector(layer.moving_variance) + layer.epsilon)
        return DenseLayer(scale, vector(layer.beta) - scale * vector(layer.moving_mean))
    if kind == "Normalization":
        mean, std = vector(layer.mean), np.maximum(np.sqrt(vector(layer.variance)), 1e-7)
        return DenseLayer(std, mean) if layer.invert else DenseLayer(1 / std, -mean / std)
    if kind == "Rescaling":
        return DenseLayer(vector(layer.scale), vector(layer.offset))
    if kind == "LeakyReLU" or (kind == "ReLU" and layer.max_value is None and not layer.threshold):
        name = "leaky_relu"
    elif kind == "Softmax" or (kind == "ELU" and slope == 1):
        name = kind.lower()
    elif kind != "Activation":
        return None
    return dense_layer(ones, 0 * ones, name, slope)
