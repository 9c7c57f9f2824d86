"""Copy and pickle Keras models by their configuration and weights.

Keras's own way needs custom layers to be registered, and in recent versions needs NumPy 2, which
GPflow excludes.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras

BUILT_IN = ("keras.", "tf_keras.", "tensorflow.")


def is_keras(network: Any) -> bool:
    return isinstance(network, tf.keras.layers.Layer | tf_keras.layers.Layer)


class KerasState(NamedTuple):
    is_keras_3: bool
    config: dict[str, Any]
    custom_objects: dict[str, Any]
    weights: list[dict[str, Any]]
    """Each layer's own."""
    vocabularies: dict[int, list[Any]]

    @classmethod
    def of(cls, network: Any) -> "KerasState":
        is_keras_3 = isinstance(network, tf.keras.layers.Layer)
        config = (tf.keras if is_keras_3 else tf_keras).utils.serialize_keras_object(network)
        config.pop("compile_config", None)
        layers = list(network._flatten_layers())
        code: list[Any] = [type(layer) for layer in layers]
        code += [
            getattr(layer, key, None) for layer in layers for key in ("activation", "function")
        ]
        custom_objects = {item.__name__: item for item in code if _is_custom(item)}
        weights = list(map(_own_weights, layers))
        vocabularies = {
            index: layer.get_vocabulary()
            for index, layer in enumerate(layers)
            if hasattr(layer, "get_vocabulary")
        }
        return cls(is_keras_3, config, custom_objects, weights, vocabularies)

    def rebuilt(self) -> Any:
        try:
            return self._rebuilt()
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError(
                "This Keras model cannot be copied or unpickled, since its configuration does not "
                "rebuild it. Give each custom layer and model a `get_config` that returns the "
                f"arguments of its constructor. Keras said: {error}"
            ) from error

    def _rebuilt(self) -> Any:
        utils = (tf.keras if self.is_keras_3 else tf_keras).utils
        # Lambda layers are allowed, since a pickle can run any code already.
        network = utils.deserialize_keras_object(self.config, self.custom_objects, safe_mode=False)
        layers = list(network._flatten_layers())
        for index, vocabulary in self.vocabularies.items():
            layers[index].set_vocabulary(vocabulary)
        for layer, own in zip(layers, self.weights, strict=True):
            layer.load_own_variables(own)
        return network


def _is_custom(code: Any) -> bool:
    """Whether this is a user's class or function that a configuration refers to by name."""
    is_named = getattr(code, "__name__", "<lambda>") != "<lambda>"
    return is_named and not str(getattr(code, "__module__", None)).startswith(BUILT_IN)


def _own_weights(layer: Any) -> dict[str, Any]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return {key: np.array(v.numpy() if hasattr(v, "numpy") else v) for key, v in store.items()}
