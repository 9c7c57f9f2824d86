"""Copy and pickle Keras models by their configuration and weights.

Keras's own way needs custom layers to be registered, and in recent versions needs NumPy 2, which
GPflow excludes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras  # Not `tf.keras`, which TF_USE_LEGACY_KERAS turns into tf_keras.
import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras


def is_keras(network: Any) -> bool:
    return isinstance(network, keras.layers.Layer | tf_keras.layers.Layer)


class KerasState(NamedTuple):
    is_keras_3: bool
    config: dict[str, Any]
    custom_objects: dict[str, Any]
    weights: list[dict[str, Any]]
    """Each layer's own."""
    vocabularies: dict[int, list[Any]]

    @classmethod
    def of(cls, network: Any) -> "KerasState":
        is_keras_3 = isinstance(network, keras.layers.Layer)
        library, layers = keras if is_keras_3 else tf_keras, list(network._flatten_layers())
        with _without_unnamed_regularizers(layers):
            config = library.utils.serialize_keras_object(network)
        config.pop("compile_config", None)
        custom_objects = _custom_objects(layers, config, library)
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
        utils = (keras if self.is_keras_3 else tf_keras).utils
        # Lambda layers are allowed, since a pickle can run any code already.
        network = utils.deserialize_keras_object(self.config, self.custom_objects, safe_mode=False)
        layers = list(network._flatten_layers())
        for index, vocabulary in self.vocabularies.items():
            layers[index].set_vocabulary(vocabulary)
        for layer, own in zip(layers, self.weights, strict=True):
            layer.load_own_variables(own)
        return network


@contextmanager
def _without_unnamed_regularizers(layers: list[Any]) -> Iterator[None]:
    """Keras cannot describe a lambda or an object without `get_config`, and GPflow uses neither."""
    unnamed = [
        (vars(layer), key, value)
        for layer in layers
        for key, value in vars(layer).items()
        if key.endswith("_regularizer") and not _is_describable(value)
    ]
    try:
        for attributes, key, _ in unnamed:
            attributes[key] = None
        yield
    finally:
        for attributes, key, value in unnamed:
            attributes[key] = value


def _is_describable(regularizer: Any) -> bool:
    unwritten = (library.regularizers.Regularizer.get_config for library in (keras, tf_keras))
    has_config = getattr(type(regularizer), "get_config", None) not in (None, *unwritten)
    return has_config or getattr(regularizer, "__name__", "<lambda>") != "<lambda>"


def _custom_objects(layers: list[Any], config: dict[str, Any], library: Any) -> dict[str, Any]:
    """The classes and functions from outside `library` that the configuration refers to by name."""
    names = {entry for entry in tf.nest.flatten(config) if isinstance(entry, str)}
    # tf_keras finds the function of an op's layer by its symbol, and some do not pickle.
    parts = [x for k in layers if not hasattr(k, "symbol") for x in (k, *vars(k).values())]
    code = [type(part) if hasattr(part, "get_config") else part for part in parts if callable(part)]
    return {
        item.__name__: item
        for item in code
        if getattr(item, "__name__", None) in names
        and not str(item.__module__).startswith(f"{library.__name__}.")
    }


def _own_weights(layer: Any) -> dict[str, Any]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return {key: np.array(v.numpy() if hasattr(v, "numpy") else v) for key, v in store.items()}
