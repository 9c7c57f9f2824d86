"""Read a trained network from scikit-learn, Keras or arrays, and check the copy against it.

Every source becomes a list of dense layers. Scalers and normalisation layers are affine, so they
fold into a neighbouring layer. Frameworks are recognised by their attributes and never imported.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..inputs import Array, as_matrix, check_columns
from .dense import ACTIVATIONS, DenseNetwork, Layer

CHECKED_ROWS = 256
ALIASES = {"linear": "identity", "logistic": "sigmoid", "swish": "silu", "exponential": "exp"}
INACTIVE_LAYERS = ("InputLayer", "Flatten", "Identity", "GaussianNoise", "ActivityRegularization")


class Imported(NamedTuple):
    """`link` turns a classifier's logits into probabilities: "softmax" or "sigmoid"."""

    network: DenseNetwork
    link: str | None
    classes: Array | None


def import_network(
    source: Any,
    X: Any,
    activation: str | Sequence[str] | None = None,
    negative_slope: float = 0.01,
    task: str | None = None,
) -> Imported:
    """Copy `source`, and compare the two on rows of X, which is as the user has it."""
    if task not in (None, "regression", "classification"):
        raise ValueError(f'task must be "regression" or "classification", not {task!r}.')
    matrix = as_matrix(X)
    rows = np.linspace(0, len(matrix) - 1, min(len(matrix), CHECKED_ROWS)).astype(int)
    probe, shift, classes = matrix[rows], np.zeros(matrix.shape[1]), None
    if isinstance(source, list | tuple):
        layers, own = _array_layers(source, activation, negative_slope), None
    elif activation is not None:
        raise ValueError("`activation` is for plain arrays. This network names its own.")
    elif hasattr(source, "get_params"):
        layers, shift = _sklearn_layers(source, matrix)
        classes = getattr(source, "classes_", None)
        predict = source.predict if classes is None else source.predict_proba
        # A DataFrame goes in as it is, so that scikit-learn checks the order of its columns.
        with warnings.catch_warnings(record=True):
            own = predict(X.iloc[rows] if getattr(X, "columns", None) is not None else probe)
        task = task or ("regression" if classes is None else "classification")
    elif hasattr(source, "layers"):
        layers = _keras_layers(source, matrix.shape[1])
        probe = probe.astype(source.compute_dtype)
        own = np.asarray(source(probe, training=False))
        if getattr(getattr(source, "loss", None), "from_logits", False):
            task = task or "classification"
    else:
        raise TypeError(
            f"Cannot import a {type(source).__name__}. Pass an MLPRegressor, an MLPClassifier, a "
            "Pipeline, a Keras model, or a list of arrays [W1, b1, W2, b2, ...]. For a torch "
            "model, that is [p.cpu().numpy().T for p in model.state_dict().values()]."
        )

    last = layers[-1].activation
    link = None
    if last in ("softmax", "sigmoid") and task != "regression":
        layers[-1], link = layers[-1]._replace(activation="identity"), last
    elif last != "identity":
        width = len(layers[-1].bias)
        layers.append(Layer(np.eye(width), np.zeros(width)))
    _check_layers(layers, matrix.shape[1])
    network = DenseNetwork(layers, shift)
    if own is not None:
        _check_predictions(network(probe).numpy(), link, own)
    if task == "classification" and link is None:
        link = "softmax" if len(layers[-1].bias) > 1 else "sigmoid"
    return Imported(network, link, classes)


def _check_layers(layers: Sequence[Layer], width: int) -> None:
    for index, layer in enumerate(layers):
        if layer.activation not in ACTIVATIONS:
            raise ValueError(
                f"The activation {layer.activation!r} of layer {index} is not supported. "
                f"Use one of {', '.join(ACTIVATIONS)}."
            )
        if layer.weights.ndim != 2 or layer.bias.shape != layer.weights.shape[1:]:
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


def _check_predictions(ours: Array, link: str | None, own: Array) -> None:
    if link is not None:
        ours = softmax(ours, -1) if link == "softmax" else expit(ours)
    own = own.reshape(len(ours), -1)
    if link == "sigmoid" and own.shape[1] == 2 * ours.shape[1]:
        own = own[:, 1:]  # scikit-learn lists both classes.
    # The source may compute in float32.
    tolerance = 1e-3 * np.ptp(own, 0) + 1e-5 * np.abs(own).max()
    if own.shape != ours.shape or not np.all(np.abs(ours - own) <= tolerance):
        raise ValueError(
            "A copy of the layers does not reproduce the network's own predictions. It must be a "
            "plain chain, with no skipped, reused or customised layers, in float32 or float64."
        )


def _fold(first: Layer, second: Layer) -> Layer:
    """One layer for two. `first` is linear, and a vector of weights stands for a diagonal."""
    A, B = first.weights, second.weights
    if B.ndim == 1:
        return second._replace(weights=A * B, bias=first.bias * B + second.bias)
    weights = A[:, None] * B if A.ndim == 1 else A @ B
    return second._replace(weights=weights, bias=first.bias @ B + second.bias)


def _copy(value: Any) -> Array:
    return np.array(value.numpy() if hasattr(value, "numpy") else value, np.float64)


def _layer(weights: Any, bias: Any, activation: str = "identity", slope: float = 0.0) -> Layer:
    name = ALIASES.get(activation, activation)
    slope = float(slope) if name == "leaky_relu" else 0.0
    return Layer(_copy(weights), _copy(bias), name, slope)


def _array_layers(
    source: Sequence[Any], activation: str | Sequence[str] | None, slope: float
) -> list[Layer]:
    in_pairs = all(isinstance(item, tuple | list) and np.ndim(item[0]) == 2 for item in source)
    arrays = [a for pair in source for a in pair] if in_pairs else source
    if not arrays or len(arrays) % 2:
        raise ValueError("Pass weights and biases in turn, [W1, b1, W2, b2, ...], with no gaps.")
    hidden = len(arrays) // 2 - 1
    names = [activation] * max(hidden, 1) if isinstance(activation, str) else list(activation or [])
    if len(names) not in (hidden, hidden + 1):
        raise ValueError(
            f"Arrays do not name their activations. Pass `activation` as one name, such as "
            f'"relu", or as a list with a name for each of the {hidden} hidden layers.'
        )
    layers = zip(arrays[::2], arrays[1::2], [*names, "identity"], strict=False)
    return [_layer(W, np.atleast_1d(_copy(b)), name, slope) for W, b, name in layers]


def _sklearn_layers(source: Any, X: Array) -> tuple[list[Layer], Array]:
    *steps, mlp = [step for _, step in getattr(source, "steps", [(None, source)])]
    if not hasattr(mlp, "hidden_layer_sizes"):
        raise TypeError(
            f"Cannot import a {type(mlp).__name__}. Pass the MLPRegressor or MLPClassifier "
            "itself, or a Pipeline that ends in one."
        )
    if not hasattr(mlp, "coefs_"):
        raise ValueError(f"This {type(mlp).__name__} is not fitted. Call its `fit` first.")
    names = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    layers = [_layer(*layer) for layer in zip(mlp.coefs_, mlp.intercepts_, names, strict=True)]
    steps = [step for step in steps if step not in (None, "passthrough")]
    check_columns(X.shape[1], getattr([*steps, mlp][0], "n_features_in_", None))
    if not steps:
        return layers, np.zeros(X.shape[1])

    # Measure the steps' affine map: at the centre, a step along each column, and far outside.
    centre = X.mean(0)
    moved = centre + np.where(np.ptp(X, 0) > 0, np.ptp(X, 0), 1 + np.abs(centre))
    outside = (moved - centre) * np.random.default_rng(0).normal(0, 10, (8, len(centre)))
    values = np.vstack([centre, centre + np.diag(moved - centre), centre + outside])
    for step in steps:
        try:
            with warnings.catch_warnings(record=True):
                values = np.asarray(step.transform(values), np.float64)
            slopes = (values[1:-8] - values[0]) / (moved - centre)[:, None]
            if np.abs(values[0] + outside @ slopes - values[-8:]).max() > 1e-6 * np.ptp(values):
                raise ValueError("it is not an affine map")
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"Cannot import the step {type(step).__name__}: {error}. Transform X yourself "
                "and pass the network alone."
            ) from error
    return [_fold(Layer(slopes, values[0]), layers[0]), *layers[1:]], centre


def _flatten(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        yield from _flatten(layer) if hasattr(layer, "layers") else [layer]


def _keras_layer(layer: Any, width: int) -> Layer:
    """One layer on its own. All but Dense have diagonal weights, kept as a vector."""
    kind, config, ones = type(layer).__name__, layer.get_config(), np.ones(width)
    name = config.get("activation", "identity")
    if not isinstance(name, str):
        name = getattr(layer.activation, "__name__", type(layer.activation).__name__)
    slope = config.get("negative_slope", config.get("alpha", 0.2))

    def vector(value: Any, default: float = 0.0) -> Array:
        return default * ones if value is None else _copy(value).ravel() * ones

    if kind == "Dense":
        bias = layer.bias if config["use_bias"] else np.zeros(config["units"])
        return _layer(layer.kernel, bias, name, slope)
    if kind == "BatchNormalization":
        scale = vector(layer.gamma, 1) / np.sqrt(vector(layer.moving_variance) + layer.epsilon)
        return Layer(scale, vector(layer.beta) - scale * vector(layer.moving_mean))
    if kind == "Normalization":
        mean, std = vector(layer.mean), np.maximum(np.sqrt(vector(layer.variance)), 1e-7)
        return Layer(std, mean) if config["invert"] else Layer(1 / std, -mean / std)
    if kind == "Rescaling":
        return Layer(vector(layer.scale), vector(layer.offset))
    if kind == "LeakyReLU" or (
        kind == "ReLU" and config["max_value"] is None and not config["threshold"]
    ):
        name = "leaky_relu"
    elif kind == "Softmax" or (kind == "ELU" and slope == 1):
        name = kind.lower()
    elif kind != "Activation":
        raise ValueError(
            f"The layer {layer.name!r}, a {kind}, is not supported with these settings. Compute "
            "its output yourself, and import the Dense layers that follow it."
        )
    return _layer(ones, 0 * ones, name, slope)


def _keras_layers(model: Any, width: int) -> list[Layer]:
    if not model.built or not model.weights:
        raise ValueError("This Keras model has no weights yet. Build and fit it first.")
    if len(shape := getattr(model, "input_shape", (None, width))) != 2 or shape[1] != width:
        raise ValueError(
            f"X has {width} columns, but the model's input is {shape}. It must take one table "
            "with those columns: pass `model.get_weights()` for a model that flattens images."
        )
    layers: list[Layer] = []
    for source in _flatten(model):
        if type(source).__name__ in INACTIVE_LAYERS or type(source).__name__.endswith("Dropout"):
            continue
        layer = _keras_layer(source, width)
        width = len(layer.bias)
        linear = layers and layers[-1].activation == "identity"
        if linear and 1 in (layers[-1].weights.ndim, layer.weights.ndim):
            layer = _fold(layers.pop(), layer)
        layers.append(layer)
    return [x._replace(weights=np.diag(x.weights)) if x.weights.ndim == 1 else x for x in layers]
