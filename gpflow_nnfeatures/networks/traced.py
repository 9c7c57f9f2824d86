"""Networks that we run as they are, because they are more than a chain of dense layers.

Error bars need to know what enters each weighted layer, and how the output depends on what leaves
it. Layers cannot tell that of a whole model, but its TensorFlow graph can: a weighted layer is a
product, a convolution or a look-up of which one operand comes from x and the other does not.
"""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorType

from ..batches import in_batches
from ..inputs import Array, check_columns, subsample
from ..kernels.bodies import Body, WithAddedParameter, as_rows
from ..parameters import fixed
from ..tensors import as_tensor, do_not_convert, traced, with_shape

PRODUCTS = ("MatMul", "BatchMatMul", "Conv2D", "Conv3D", "DepthwiseConv2d", "Einsum")
LOOK_UPS = ("GatherV2", "ResourceGather")
SUBGRAPHS = ("While", "PartitionedCall")
SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
UNCHANGING = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims")
LINKS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid", "Exp": "exp"}
MAX_LAYERS = 12
MAX_WIDTH = 256


class TracedNetwork(WithAddedParameter, gpflow.functions.MeanFunction):
    """A subclass gives `forward`, from rows [N, D] to outputs, and then calls `survey`."""

    ADDED = "readout"

    def __init__(self, width: int, weights: Sequence[tf.Variable]) -> None:
        super().__init__()
        self.width, self.num_weights = width, sum(int(np.prod(w.shape)) for w in weights)
        self._graphs = _Graphs()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "readout" not in state:  # Older pickles kept it with the graphs.
            self.readout = fixed(state["_graphs"].readout)

    @abc.abstractmethod
    def forward(self, X: tf.Tensor) -> tf.Tensor:
        """[N, P], with a graph that shows the layers."""

    def survey(self, X: Array) -> None:
        """Find the layers whose values, for rows such as these, come one row for each."""
        spread = np.std(self(subsample(X, 256, np.random.default_rng(0))), 0)
        # Several outputs count as one, in signs that do not cancel under a softmax.
        signs = np.random.default_rng(0).standard_normal(len(spread))
        self.readout = fixed(signs / np.where(spread > 0, spread, 1))
        rows = as_tensor(np.resize(X[:: 1 + len(X) // 7], (7, X.shape[1])))
        everything = _traced(self._layers, self.width)
        together, apart = everything(rows), everything(rows[:1:-1])
        chosen = [
            (index, [tensor.shape.num_elements() // 7 for tensor in layer])
            for index, (layer, other) in enumerate(zip(together[1], apart[1], strict=True))
            if all(map(_is_by_row, layer, other))
        ]
        # The first of them is the input itself, which only stands in for layers that are hidden.
        chosen = chosen[len(chosen) > 2 :]
        kept = np.unique(np.linspace(0, len(chosen) - 1, MAX_LAYERS).round().astype(int))
        self._graphs.chosen = [chosen[index] for index in kept]

    def hides_inputs(self) -> bool:
        """Whether some weights meet x in a look-up or a loop, where `factors` cannot follow."""
        graph = _traced(self.forward, self.width).graph
        return any(
            _is_look_up(op, varying) or (op.type.endswith(SUBGRAPHS) and op.inputs[len(varying) :])
            for op, varying in _dependent_ops(graph.inputs[0])
        )

    def _layers(self, X: tf.Tensor) -> tuple[tf.Tensor, list[tuple[tf.Tensor, ...]]]:
        """The output, and for each layer its input, its output and the slope in that."""
        output = self.forward(X)
        pairs = [(X, X), *_weighted_layers(X)]
        total = tf.reduce_sum(output * self.readout)
        try:
            slopes = tf.gradients(total, [z for _, z in pairs])
        except LookupError:  # Some operation has no gradient.
            slopes = [None] * len(pairs)
        slopes = [tf.ones_like(X[:, :1]) if g is None else tf.convert_to_tensor(g) for g in slopes]
        return output, [(*pair, g) for pair, g in zip(pairs, slopes, strict=True)]

    def _chosen_layers(self, X: tf.Tensor) -> Any:
        output, layers = self._layers(X)
        return output, [
            tuple(map(_narrowed, layers[index], widths)) for index, widths in self._graphs.chosen
        ]

    def _by_rows(self, name: str, X: TensorType) -> Any:
        """A method's traced result, for X with any leading axes."""
        X = as_tensor(X)
        check_columns(X.shape[-1], self.width)
        if name not in self._graphs.functions:
            with tf.init_scope():
                self._graphs.functions[name] = _traced(getattr(self, name), self.width)
        results = in_batches(self._graphs.functions[name], tf.reshape(X, [-1, self.width]))

        def reshaped(result: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([tf.shape(X)[:-1], tf.shape(result)[-1:]], 0)
            return with_shape(tf.reshape(result, shape), X.shape[:-1] + result.shape[-1:])

        return tf.nest.map_structure(reshaped, results)

    @do_not_convert
    def __call__(self, X: TensorType) -> tf.Tensor:
        return self._by_rows("forward", X)

    def factors(self, X: TensorType) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """For each layer, its input and the slope of the network's output in its own."""
        return [(a, g) for a, _, g in self._by_rows("_chosen_layers", X)[1]]

    def last_sums(self, X: TensorType) -> list[tf.Tensor]:
        """The sums of the last hidden layer, and then the output."""
        output, layers = self._by_rows("_chosen_layers", X)
        return [layers[-2][1] if len(layers) > 1 else layers[-1][0], output]


class _Graphs:
    """What was traced, and of which layers. A copy traces again, since graphs do not pickle."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.chosen: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"functions": {}}


def _traced(function: Callable[..., Any], width: int) -> Any:
    return traced(function, tf.TensorSpec([None, width], tf.float64))


def _dependent_ops(X: tf.Tensor) -> Iterator[tuple[tf.Operation, list[tf.Tensor]]]:
    """Each operation so far that depends on the values of X, with its inputs that do."""
    reached = {X.op}
    for op in X.graph.get_operations():
        varying = [tensor for tensor in op.inputs if tensor.op in reached]
        if varying and op.type not in SHAPES:
            reached.add(op)
            yield op, varying


def _is_look_up(op: tf.Operation, varying: list[tf.Tensor]) -> bool:
    is_by_index = op.type in LOOK_UPS and len(varying) == 1 and varying[0].dtype.is_integer
    return is_by_index and op.outputs[0].dtype.is_floating


def _weighted_layers(X: tf.Tensor) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
    """The input and the output of each weighted operation so far in the graph of X."""
    for op, varying in _dependent_ops(X):
        if _is_look_up(op, varying):
            yield op.outputs[0], op.outputs[0]
        elif op.type.startswith(PRODUCTS) and len(varying) == 1 and op.outputs[0].dtype.is_floating:
            yield varying[0], op.outputs[0]


def _is_by_row(seven: tf.Tensor, last_five: tf.Tensor) -> bool:
    """Whether a tensor holds one block for each row, given it for 7 rows and for 5 in reverse."""
    first, second = np.asarray(seven, float), np.asarray(last_five, float)
    if not first.size or first.size % 7 or first.size * 5 != second.size * 7:
        return False
    first, second = first.reshape(7, -1)[:1:-1], second.reshape(5, -1)
    return np.allclose(first, second, 0, 1e-2 * np.abs(first).max())


def _narrowed(tensor: tf.Tensor, width: int) -> tf.Tensor:
    """[N, at most MAX_WIDTH]. Sums under random signs keep inner products, on average."""
    rows = tf.cast(tf.reshape(tensor, [-1, width]), tf.float64)
    if width <= MAX_WIDTH:
        return rows
    rng, groups = np.random.RandomState(0), -(-width // MAX_WIDTH)  # Its stream never changes.
    order = np.resize(rng.permutation(width), groups * MAX_WIDTH)
    signs = rng.choice([-1.0, 1.0], len(order)) * (np.arange(len(order)) < width)
    mixed = tf.gather(rows, order, axis=1) * signs
    return tf.reduce_sum(tf.reshape(mixed, [-1, groups, MAX_WIDTH]), 1)


def last_activation(output: tf.Tensor) -> tuple[str | None, tf.Tensor]:
    """The softmax, log_softmax, sigmoid or exp that made a traced output, and its argument."""
    tensor = output
    while tensor.op.type in UNCHANGING:
        tensor = tensor.op.inputs[0]
    if tensor.op.type not in LINKS:
        return None, output
    return LINKS[tensor.op.type], tensor.op.inputs[0]


class KerasNetwork(TracedNetwork):
    """A Keras model, up to its logits or log rates if `link` names the function after them."""

    # Its weights are saved, but are not for the SVGP to train.
    _TF_MODULE_IGNORED_PROPERTIES = gpflow.Module._TF_MODULE_IGNORED_PROPERTIES | {"body"}

    def __init__(self, body: Body, width: int, link: str | None, is_linked: bool) -> None:
        super().__init__(width, body.network.weights)
        self.body, self.link, self.is_linked = body, link, is_linked

    def forward(self, X: tf.Tensor) -> tf.Tensor:
        output = as_rows(self.body.run(X))
        if not self.is_linked:
            return output
        name, argument = last_activation(output)
        if name == self.link:
            return as_rows(argument)
        logs = tf.math.log(tf.maximum(output, 1e-30))
        return logs - tf.math.log(tf.maximum(1 - output, 1e-30)) if self.link == "sigmoid" else logs


def keras_activation(body: Body, width: int) -> str | None:
    """The softmax, log_softmax, sigmoid or exp in which a Keras model ends."""
    found = []
    _traced(lambda X: found.append(last_activation(as_rows(body.run(X)))[0]), width)
    return found[-1]
