"""What a Keras model is for, by its loss, and its layers if they form a plain dense chain."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..inputs import Array
from .dense import ACTIVATIONS, DenseLayer, as_array, dense_layer, fold

INACTIVE_LAYERS = ("InputLayer", "Flatten", "Identity", "GaussianNoise", "ActivityRegularization")
LOSS_LINKS = {"binary": "sigmoid", "categorical": "softmax", "poisson": "exp"}


def loss_link(model: Any) -> tuple[str | None, bool]:
    """The link that the compiled loss implies, and whether the model's output has been through it.

    A loss for regression gives "identity", and no loss or an unknown one gives None.
    """
    for loss in tf.nest.flatten(getattr(model, "loss", None)):
        function = getattr(loss, "func", loss)  # Of a functools.partial.
        name = getattr(function, "__name__", type(function).__name__)
        name = (loss if isinstance(loss, str) else name).lower()
        name = {"bce": "binary", "cce": "categorical"}.get(name, name)
        settings = getattr(loss, "keywords", None) or getattr(loss, "_fn_kwargs", {})
        takes_logits = getattr(loss, "from_logits", False) or settings.get("from_logits", False)
        for word, link in LOSS_LINKS.items():
            if word in name and "hinge" not in name:
                return link, not takes_logits
        if takes_logits:
            return "softmax", False
        if any(word in name for word in ("error", "mse", "mae", "huber", "cosh")):
            return "identity", False
    return None, False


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
    config = layer.get_config()
    name = config.get("activation", "identity")
    if not isinstance(name, str):
        name = getattr(layer.activation, "__name__", type(layer.activation).__name__)
    slope = config.get("negative_slope", config.get("alpha", 0.2))

    def vector(value: Any, default: float = 0.0) -> Array:
        return default * ones if value is None else as_array(value).ravel() * ones

    if kind == "Dense" and layer.kernel.shape[0] == width:
        bias = layer.bias if config["use_bias"] else np.zeros(config["units"])
        return dense_layer(layer.kernel, bias, name, slope)
    if kind == "BatchNormalization":
        scale = vector(layer.gamma, 1) / np.sqrt(vector(layer.moving_variance) + layer.epsilon)
        return DenseLayer(scale, vector(layer.beta) - scale * vector(layer.moving_mean))
    if kind == "Normalization":
        mean, std = vector(layer.mean), np.maximum(np.sqrt(vector(layer.variance)), 1e-7)
        return DenseLayer(std, mean) if config["invert"] else DenseLayer(1 / std, -mean / std)
    if kind == "Rescaling":
        return DenseLayer(vector(layer.scale), vector(layer.offset))
    if kind == "LeakyReLU" or (
        kind == "ReLU" and config["max_value"] is None and not config["threshold"]
    ):
        name = "leaky_relu"
    elif kind == "Softmax" or (kind == "ELU" and slope == 1):
        name = kind.lower()
    elif kind != "Activation":
        return None
    return dense_layer(ones, 0 * ones, name, slope)
