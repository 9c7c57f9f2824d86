"""Read a trained network from any source, and check the result against it on every given row.

A chain of dense layers is copied in float64. Anything else runs as it is.
"""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from scipy.special import expit, softmax

from ..batches import in_batches
from ..inputs import Array, as_floats, as_matrix, column_names, num_rows, select_columns, take_rows
from ..kernels.bodies import Body, as_rows, check_one_input_and_output
from ..kernels.keras_state import is_keras
from ..tensors import as_tensor
from .dense import (
    DenseLayer,
    DenseNetwork,
    WarpedNetwork,
    as_array,
    check_layers,
    dense_layer,
    without_link,
)
from .from_keras import dense_chain, loss_link
from .from_sklearn import own_copy, sklearn_parts
from .reader import NetworkReader, densified
from .sparse_gp import SparseGPNetwork
from .traced import KerasNetwork, TracedNetwork, keras_activation

TASKS = (None, "regression", "classification")
CLASS_LINKS = ("softmax", "sigmoid")
LINKS: dict[str | None, Callable[[Array], Array]] = {
    None: np.asarray,
    "softmax": lambda logits: softmax(logits, -1),
    "sigmoid": expit,
    "exp": np.exp,
}

Tables = dict[str, Any]


class Imported(NamedTuple):
    network: DenseNetwork | TracedNetwork
    """It stops short of `reader.link`, and so gives a classifier's logits."""
    reader: NetworkReader


def import_network(
    source: Any,
    X: Any,
    activation: str | Sequence[str] | None = None,
    negative_slope: float = 0.01,
    task: str | None = None,
    *,
    Y: Any = None,
    X_more: Any = None,
) -> Imported:
    """X and `X_more` are as the user has them. Y settles the task where `source` leaves it open."""
    if task not in TASKS:
        raise ValueError(f'task must be "regression" or "classification", not {task!r}.')
    tables = {"X of data": X} | ({} if X_more is None else {"X of validation": X_more})
    if isinstance(source, list | tuple):
        network, reader = _arrays(source, X, activation, negative_slope, task, Y)
    elif activation is not None:
        raise ValueError("`activation` is for plain arrays. This network names its own.")
    elif isinstance(source, gpflow.models.GPModel):
        network, reader = _sparse_gp(source, X)
    elif hasattr(source, "get_params"):
        network, reader = _sklearn(source, tables, task)
    elif is_keras(source):
        network, reader = _keras(source, tables, task, Y)
    else:
        raise TypeError(
            f"Cannot import a {type(source).__name__}. Pass an MLPRegressor, an MLPClassifier, a "
            "Pipeline, a Keras model, an SVGP with a DeepKernel, or a list of arrays [W1, b1, W2, "
            "b2, ...]. For a torch model, that is "
            "[p.cpu().numpy().T for p in model.state_dict().values()]."
        )
    outputs = network(reader.inputs(take_rows(X, slice(1)))).shape[-1]
    classes = reader.classes
    if reader.link == "softmax" or (reader.link == "sigmoid" and outputs == 1):
        classes = np.arange(max(outputs, 2)) if classes is None else classes
    else:
        classes = None
    return Imported(network, replace(reader, classes=classes, target_names=column_names(Y)))


def _link(last: str | None, loss: str | None, task: str | None, outputs: int, Y: Any) -> str | None:
    """What joins the network's last sums to Y, by its `last` activation and its loss's link."""
    if task == "regression":
        return None
    Y = np.asarray(densified(Y))
    is_numeric = Y.dtype.kind in "biuf"
    if loss == "exp" and task is None:
        return "exp"
    if last in ("softmax", "log_softmax", "sigmoid"):
        is_share = loss == "identity" and task is None and is_numeric and np.any(Y % 1)
        return None if is_share else last.removeprefix("log_")
    if loss in CLASS_LINKS or task == "classification":
        is_multilabel = is_numeric and Y.shape[1:] == (outputs,) and not np.allclose(Y.sum(1), 1)
        is_binary = outputs == 1 or loss == "sigmoid" or (is_multilabel and loss != "softmax")
        return "sigmoid" if is_binary else "softmax"
    return None


def _dense(
    layers: list[DenseLayer], link: str | None, shift: Array, warp: Any = None
) -> DenseNetwork:
    layers = without_link(layers, link)
    check_layers(layers, len(shift))
    return DenseNetwork(layers, shift) if warp is None else WarpedNetwork(layers, shift, warp)


def _arrays(source: Any, X: Any, activation: Any, slope: float, task: Any, Y: Any) -> Imported:
    layers = _array_layers(source, activation, slope)
    link = _link(layers[-1].activation, None, task, len(layers[-1].bias), Y)
    check_layers(without_link(layers, link), len(layers[0].weights))  # Before X can be blamed.
    width = as_matrix(densified(X)).shape[1]
    reader = NetworkReader(width, column_names(X), link=link)
    return Imported(_dense(layers, link, np.zeros(width)), reader)


def _sparse_gp(source: Any, X: Any) -> Imported:
    rows = as_matrix(densified(X))
    network = SparseGPNetwork(source, rows)
    is_softmax = isinstance(source.likelihood, gpflow.likelihoods.Softmax)
    is_binary = isinstance(source.likelihood, gpflow.likelihoods.Bernoulli)
    link = "softmax" if is_softmax else "sigmoid" if is_binary else None
    return Imported(network, NetworkReader(rows.shape[1], column_names(X), link=link))


def _sklearn(source: Any, tables: Tables, task: str | None) -> Imported:
    fitted_names = getattr(source, "feature_names_in_", None)
    names = column_names(tables["X of data"]) if fitted_names is None else tuple(fitted_names)
    tables = {name: select_columns(X, names, name) for name, X in tables.items()}
    layers, shift, steps, warp = sklearn_parts(source, tables["X of data"])
    classes, last = getattr(source, "classes_", None), layers[-1].activation
    link = _link(last, None if warp else last, task, len(layers[-1].bias), None)
    reader = NetworkReader(len(shift), names, steps=steps, classes=classes, link=link)
    network = _dense(layers, link, shift, warp)

    def predict(X: Any) -> Array:
        X = own_copy(X)
        with warnings.catch_warnings(record=True):
            own = source.predict(X) if classes is None else source.predict_proba(X)
        # For two classes, scikit-learn lists both.
        return np.reshape(own, (num_rows(X), -1))[:, -len(layers[-1].bias) :].astype(float)

    if not _reproduces(network, link if last == link else None, reader, predict, tables):
        raise ValueError(
            f"A copy of this {type(source).__name__} does not reproduce its predictions, so some "
            "part of it is random or redefines `predict`. Transform X yourself, and pass the "
            "MLP's `coefs_` and `intercepts_` as pairs of arrays."
        )
    return Imported(network, reader)


def _keras(source: Any, tables: Tables, task: str | None, Y: Any) -> Imported:
    if not source.built or not source.weights:
        raise ValueError("This Keras model has no weights yet. Build and fit it first.")
    check_one_input_and_output(source)
    if any(tensor.dtype == tf.string for tensor in getattr(source, "inputs", None) or []):
        raise ValueError(
            "This model takes text, and only numbers are supported. Apply its first layers "
            "yourself, and pass the rest of it as a model, with their output as X."
        )
    row_shape = as_floats(densified(X := tables["X of data"])).shape[1:] or (1,)
    body, width = Body(source, row_shape), int(np.prod(row_shape))
    reader = NetworkReader(width, column_names(X), row_shape=row_shape if row_shape[1:] else None)
    tables = {name: np.asarray(reader.inputs(X, name)) for name, X in tables.items()}
    rows = tables["X of data"]
    try:
        outputs = as_rows(body.run(as_tensor(rows[:2]))).shape[1]
    except ValueError as error:
        raise ValueError(
            f"The model cannot take X, whose rows have shape {row_shape}, or {width} columns. Pass "
            f"X in the shape that you gave to its `fit`. It said: {error}"
        ) from error
    last = keras_activation(body, width)
    loss, is_linked = loss_link(source, must_know=task is None and Y is not None)
    link = _link(last, loss, task, outputs, Y)
    if link != "exp":  # Keras finds the logits of a last softmax or sigmoid, whatever it is told.
        is_linked = link is not None and (last == link or (is_linked and loss in CLASS_LINKS))
    reader = replace(reader, link=link)

    def predict(X: Array) -> Any:
        return as_rows(body.run(as_tensor(X)))

    def agrees(network: Any, tables: Tables) -> bool:
        return _reproduces(network, link if is_linked else None, reader, predict, tables, rounding)

    is_half = any("16" in str(layer.compute_dtype) for layer in source._flatten_layers())
    rounding = 0.05 if is_half else 1e-5
    layers = None if is_half or reader.row_shape else dense_chain(source, width)
    is_chain = layers and all(x.activation != "softmax" for x in without_link(layers, link))
    if layers and is_chain and agrees(dense := _dense(layers, link, np.zeros(width)), tables):
        spread = np.ptp(rows, 0) + 1e-3 * np.abs(rows).max(0)
        far = rows.mean(0) + spread * np.random.default_rng(0).normal(0, 3, (32, width))
        if agrees(dense, {"X": far}):
            return Imported(dense, reader)

    network = KerasNetwork(_copy_if_possible(body, as_tensor(rows[:256])), width, link, is_linked)
    if not agrees(network, tables):
        raise ValueError(
            "This model's predictions are random, not finite, or depend on the batch. Have dropout "
            "and batch normalisation obey `training=False`, and check the weights for NaN."
        )
    network.survey(rows)
    return Imported(network, reader)


def _copy_if_possible(body: Body, X: Any) -> Body:
    try:
        twin = copy.deepcopy(body)
        np.testing.assert_array_equal(as_rows(twin.run(X)), as_rows(body.run(X)))
    except Exception as error:  # Keras has many ways to say that a model cannot be serialised.
        warnings.warn(
            "This model cannot be copied, so the result holds it: training it further would change "
            "the predictions. Give each custom layer and model a `get_config` that returns the "
            "arguments of its constructor, and name each function with `def`. "
            f"The copy failed with: {error}",
            stacklevel=5,
        )
        return body
    return twin


def _reproduces(
    network: Any,
    link: str | None,
    reader: NetworkReader,
    own: Callable[..., Any],
    tables: Tables,
    rounding: float = 1e-5,
) -> bool:
    """Whether `own` and the import agree. The default `rounding` allows for float32."""
    for name, X in tables.items():
        with np.errstate(over="ignore"):
            ours = LINKS[link](in_batches(network, reader.inputs(X, name)))
        theirs = np.asarray(in_batches(own, X))
        tolerance = 1e-3 * np.ptp(theirs, 0) + rounding * np.abs(theirs).max()
        if theirs.shape != ours.shape or not np.all(np.abs(ours - theirs) <= tolerance):
            return False
    return True


def _array_layers(
    source: Sequence[Any], activation: str | Sequence[str] | None, slope: float
) -> list[DenseLayer]:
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
    return [dense_layer(W, np.atleast_1d(as_array(b)), name, slope) for W, b, name in layers]
