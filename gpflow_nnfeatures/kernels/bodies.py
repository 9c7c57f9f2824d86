"""Networks as fixed functions of rows, for a kernel to be built on.

A kernel needs h(x) to depend on x alone, and GPflow's optimizers need to find h's weights. `Body`
gives both for the networks that users have. `Perceptron` is the one that we make ourselves.
"""

import copy
import inspect
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import gpflow
import keras
import numpy as np
import tensorflow as tf

from ..inputs import Array, check_columns
from ..parameters import fixed, standard_normal
from ..quadrature.frequencies import columnwise_frequencies
from ..tensors import do_not_convert, require
from .keras_state import KerasState, is_keras
from .zonal import lift

MAX_SINUSOIDS = 192  # In all, unless that leaves a column with fewer than two.


class WithAddedParameter(gpflow.Module):
    """A module whose fixed Parameter `ADDED` is missing from older checkpoints.

    Checkpoints hold it as the module's own value and not as a child's, so that older ones still
    match in full. Those leave it as it was built.
    """

    ADDED: str

    def _trackable_children(self, save_type: Any = "checkpoint", **options: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **options)
        return {k: v for k, v in children.items() if k != self.ADDED or save_type != "checkpoint"}

    @do_not_convert
    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        added = getattr(self, self.ADDED)
        is_frozen = not isinstance(added, gpflow.Parameter)  # A SavedModel could not capture that.
        return {self.ADDED: tf.convert_to_tensor(added.numpy() if is_frozen else added)}

    @do_not_convert
    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> None:
        if isinstance(added := getattr(self, self.ADDED), gpflow.Parameter):
            added.unconstrained_variable.assign(tensors[self.ADDED])

    def _export_to_saved_model_graph(self, object_map: Any, **_: Any) -> list[Any]:
        object_map[self] = tf.Module()  # A SavedModel holds the child, and so needs no own value.
        return []


class Sinusoids(gpflow.Module):
    """A first layer that puts g·cos(ω·xⱼ + b) beside each column xⱼ of more than two values.

    Outside the range of X they stay at their last value, since nothing says that a cycle goes on.

    :param X: standardised rows, whose gaps set the frequencies ω.
    :param rng: draws the phases b.
    """

    def __init__(self, X: Array, rng: np.random.Generator) -> None:
        super().__init__()
        low, high = X.min(0), X.max(0)
        columns = np.flatnonzero(np.any((low < X) & (high > X), 0))
        count = int(np.clip(MAX_SINUSOIDS // max(len(columns), 1), 2, 16))
        self.columns = np.tile(columns, count)
        self.range = fixed([low, high])
        self.frequencies = gpflow.Parameter(columnwise_frequencies(X[:, columns], count).ravel())
        self.phases = gpflow.Parameter(rng.uniform(0, 2 * np.pi, len(self.columns)))
        self.gains = standard_normal(np.ones(len(self.columns)))

    def __call__(self, X: tf.Tensor, column_scales: Any) -> tf.Tensor:
        gains = self.gains * tf.gather(column_scales, self.columns)
        g, w, b, ends = (
            tf.cast(part, X.dtype) for part in (gains, self.frequencies, self.phases, self.range)
        )
        inside = tf.transpose(tf.clip_by_value(X, ends[0], ends[1]))  # Rows gather faster.
        return g * tf.cos(w * tf.transpose(tf.gather(inside, self.columns)) + b)


class Perceptron(WithAddedParameter):
    """Standardises x, applies SiLU layers and a linear one, and lifts the result to a sphere.

    :param X: the rows whose means and spreads it takes out.
    :param widths: the units of each layer. With none, it only standardises.
    :param gain: the prior's sd of a unit's input, given inputs of unit size.
    :param rng: draws the first weights.
    :param sinusoids: whether `Sinusoids` come before the layers.
    :param column_scales: whether each column gets a trained factor, which can switch it off.
    """

    ADDED = "gain"
    precision = "float64"
    """Of the layers, when they are traced. "float32" halves the cost of training them."""
    sinusoids: Sinusoids | None = None
    column_scales: gpflow.Parameter | None = None

    def __init__(
        self,
        X: Array,
        widths: list[int],
        gain: float,
        rng: np.random.Generator,
        sinusoids: bool = False,
        column_scales: bool = False,
    ) -> None:
        super().__init__()
        centre, scales, inputs = X.mean(0), inverse_spreads(X), X.shape[1]
        self.centre, self.scales, self.gain = fixed(centre), fixed(scales), fixed(gain)
        if sinusoids:
            self.sinusoids = Sinusoids((X - centre) * scales, rng)
            inputs += len(self.sinusoids.columns)
        self.shapes = np.array(list(pairwise([inputs, *widths])), int).reshape(-1, 2)
        if widths:
            # One vector, since an optimizer's cost for each variable would outweigh a small layer.
            spreads = np.repeat(np.tile([1 / gain, 0.3], len(widths)), self._sizes())
            self.weights = standard_normal(rng.normal(0, spreads))
            if column_scales:
                self.column_scales = standard_normal(np.ones(X.shape[1]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(self.gain, int | float):  # As in older pickles.
            self.gain = fixed(self.gain)

    @property
    def is_trainable(self) -> bool:
        """Whether it has layers, and their weights are neither fixed nor frozen."""
        return len(self.shapes) > 0 and getattr(self.weights, "trainable", False)

    def _sizes(self) -> list[int]:
        return [size for inputs, units in self.shapes.tolist() for size in (inputs * units, units)]

    def layers(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The weights [inputs, units] and the biases of each layer."""
        if not len(self.shapes):
            return []
        parts = tf.split(tf.cast(self.weights, self.precision), self._sizes())
        return [
            (tf.reshape(W, shape) * tf.cast(self.gain / shape[0] ** 0.5, W.dtype), b)
            for shape, W, b in zip(self.shapes.tolist(), parts[::2], parts[1::2], strict=True)
        ]

    @do_not_convert
    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        h = x = tf.cast((X - self.centre) * self.scales, self.precision)
        factors = np.ones(self.centre.shape[0])
        if self.column_scales is not None:
            factors, h = self.column_scales, x * tf.cast(self.column_scales, x.dtype)
        if self.sinusoids is not None:
            h = tf.concat([h, self.sinusoids(x, factors)], -1)
        for layer, (W, b) in enumerate(self.layers()):
            h = tf.nn.bias_add((h * tf.sigmoid(h) if layer else h) @ W, b)
        return lift(tf.cast(h, tf.float64))[0] if len(self.shapes) else h


def inverse_spreads(X: Array) -> Array:
    """One over the sd of each column, and 0 for a column that is constant up to rounding."""
    spreads = X.std(0)
    return 1 / np.where(spreads > 1e-13 * np.abs(X).max(0), spreads, np.inf)


def check_one_input_and_output(network: Any) -> None:
    if not is_keras(network):
        return
    if (count := len(getattr(network, "inputs", None) or [])) > 1:
        raise ValueError(
            f"This model has {count} inputs, and several inputs are not supported. Wrap it in a "
            "model that takes one table and passes a slice of its columns to each."
        )
    if (count := len(getattr(network, "outputs", None) or [])) > 1:
        raise ValueError(
            f"This model has {count} outputs, and several outputs are not supported. Pass one at "
            "a time, as `Model(model.input, model.outputs[0])`."
        )


class Body(gpflow.Module):
    """Runs a Keras 3 model, a tf_keras model or a tf.Module on float64 rows, in inference mode.

    :param network: is held, not copied.
    :param row_shape: what each row is reshaped to. A Keras model's own input shape by default.
    """

    def __init__(self, network: Any, row_shape: tuple[int, ...] | None = None) -> None:
        super().__init__()
        if not (is_keras(network) or (isinstance(network, tf.Module) and callable(network))):
            raise TypeError(
                f"The body must be a Keras model or a callable tf.Module, not a "
                f"{type(network).__name__}. Make it the `__call__` of a tf.Module."
            )
        check_one_input_and_output(network)
        self._held = _HELD.setdefault(id(network), _Held(network))
        self.row_shape = row_shape
        self.checked_width: int | None = None
        self.module = None if is_keras(network) else network
        self._find_weights()

    @property
    def network(self) -> Any:
        return self._held.network

    def _find_weights(self) -> None:
        for index, weight in enumerate(_variables(self._held.layers(), "weights")):
            setattr(self, f"weight_{index}", weight)

    @property
    def _TF_MODULE_IGNORED_PROPERTIES(self) -> frozenset[str]:
        """tf.Module reads this as it collects variables, so a layer may be frozen at any time."""
        layers = self._held.layers()
        if not all(layer.built for layer in layers) and self.checked_width is None:
            raise ValueError(
                "The body has no weights yet, so an optimizer would miss them. Start it with "
                "keras.Input, or call the kernel on some rows first."
            )
        free = set(map(id, _variables(layers, "trainable_weights")))
        variables = {k: v for k, v in vars(self).items() if k.startswith("weight_")}
        frozen = {k for k, v in variables.items() if v.trainable and id(v) not in free}
        return gpflow.Module._TF_MODULE_IGNORED_PROPERTIES | frozen

    def __getstate__(self) -> tuple[Any, ...]:
        flags = {k: v.trainable for k, v in vars(self).items() if k.startswith("weight_")}
        return self._held, self.row_shape and tuple(self.row_shape), self.checked_width, flags

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        held, row_shape, checked_width, flags = state
        Body.__init__(self, held.network, row_shape)
        self.checked_width = checked_width
        for name, is_trainable in flags.items():
            getattr(self, name)._trainable = is_trainable  # As `gpflow.set_trainable` does.

    @do_not_convert
    def run(self, X: tf.Tensor) -> tf.Tensor:
        """The network's own output for rows [N, D], unchecked."""
        # Keras normalises by a copy of the adapted weights, which restoring them leaves as it was.
        adapted = self._held.adapted_layers()
        try:
            for layer in adapted:
                layer.finalize_state()
            return self._run(X)
        finally:
            with tf.init_scope():  # The layer must not keep a tensor of a graph.
                for layer in adapted:
                    layer.finalize_state()

    def _run(self, X: tf.Tensor) -> tf.Tensor:
        network, shape = self.network, self.row_shape
        declared = ((is_keras(network) and getattr(network, "inputs", None)) or [None])[0]
        if shape is None and declared is not None and None not in tuple(declared.shape)[1:]:
            shape = tuple(declared.shape)[1:]
        if shape is not None:
            check_columns(X.shape[-1], int(np.prod(shape)), "X, for this body,")
            X = tf.reshape(X, [-1, *shape])
        if not is_keras(network):
            floats = (v.dtype for v in network.variables if v.dtype.is_floating)
            takes_mode = "training" in inspect.signature(network.__call__).parameters
            X = tf.cast(X, next(floats, tf.float64))
            return network(X, **({"training": False} if takes_mode else {}))
        if declared is not None:
            structure = getattr(network, "input", declared)  # It may be a list or a dict of one.
            X = tf.nest.pack_sequence_as(structure, [tf.cast(X, declared.dtype)])
        return network(X, training=False)

    @do_not_convert
    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        """[N, D] to [N, H], in float64."""
        if X.shape[-1] not in (self.checked_width, None):
            with tf.init_scope():
                self._check(X.shape[-1])
        h = as_rows(self.run(X))
        require(
            tf.reduce_all(tf.math.is_finite(h)),
            "The body's output is not finite. Check X and the body's weights for NaN, and lower "
            "the learning rate if training diverged.",
        )
        return h

    def _check(self, width: int) -> None:
        """Run a few rows, which also builds any layer that has no weights yet."""
        X = tf.constant(np.random.default_rng(0).uniform(0.1, 1.9, (7, width)))
        try:
            outputs = [self.run(rows) for rows in (X, X[:1:-1])]
        except (ValueError, tf.errors.OpError) as error:
            raise ValueError(
                f"The body cannot take rows of {width} columns. Pass it the input width that it "
                f"was made for. It said: {error}"
            ) from error
        for output, count in zip(outputs, (7, 5), strict=True):
            shapes = [tuple(part.shape) for part in tf.nest.flatten(output)]
            if len(shapes) != 1 or shapes[0][:1] != (count,):
                raise ValueError(
                    f"The body must give one row of outputs for each input row, in one tensor. "
                    f"For {count} rows it gave {shapes}."
                )
        together, apart = as_rows(outputs[0])[:1:-1].numpy(), as_rows(outputs[1]).numpy()
        size = np.abs(np.nan_to_num(together, posinf=0, neginf=0)).max()
        if not np.allclose(together, apart, 0, 1e-2 * size, equal_nan=True):
            raise ValueError(
                "The body's output is random or depends on the batch, so it defines no kernel. "
                "Have dropout and batch normalisation obey a `training` argument."
            )
        self.checked_width = width
        self._find_weights()


class _Held:
    """Keeps a Keras model out of TensorFlow's tracking, which would store each weight twice."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def layers(self) -> list[Any]:
        """The Keras objects whose weights, or whose `trainable`, GPflow cannot see."""
        if is_keras(self.network):
            return [self.network]
        return list(self.network._flatten(predicate=keras.layers.Layer.__instancecheck__))

    def adapted_layers(self) -> list[Any]:
        network = self.network
        models = [network] if is_keras(network) else network._flatten(predicate=is_keras)
        return [x for model in models for x in model._flatten_layers() if hasattr(x, "adapt_mean")]

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Held":
        for layer in self.layers():
            memo.setdefault(id(layer), KerasState.of(layer).rebuilt())
        return _Held(copy.deepcopy(self.network, memo))

    def __getstate__(self) -> list[Any]:
        return [KerasState.of(self.network) if is_keras(self.network) else self.network]

    def __setstate__(self, state: list[Any]) -> None:
        self.network = state[0].rebuilt() if isinstance(state[0], KerasState) else state[0]


# One for each network, so that kernels that share a body still do once they are unpickled.
_HELD = WeakValueDictionary[int, _Held]()


def _variables(layers: list[Any], kind: str) -> list[tf.Variable]:
    """Keras 3 wraps its variables, and tf_keras lists look-up tables among them."""
    weights = (weight for layer in layers for weight in getattr(layer, kind))
    unwrapped = (w.value if isinstance(w, keras.Variable) else w for w in weights)
    return [weight for weight in unwrapped if isinstance(weight, tf.Variable)]


def as_rows(output: Any) -> tf.Tensor:
    """A network's one output, of any shape and type, as float64 [N, H]."""
    (output,) = tf.nest.flatten(output)
    output = tf.cast(output, tf.float64)
    if output.shape.rank == 2:
        return output
    width = output.shape[1:].num_elements()
    return tf.reshape(output, [tf.shape(output)[0], -1] if width is None else [-1, width])
