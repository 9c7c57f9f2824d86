"""Apply a function of rows to any number of them: many in flat memory, and few without delay."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import is_
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from .inputs import Array, num_rows, take_rows
from .tensors import traced, with_shape

BATCH_ROWS = 1024
MAX_SLICES = 4
BOOKKEEPING = ("_self_", "_name_scope")  # Attributes that tf.Module keeps for itself.


def in_batches(function: Callable[..., Any], *tables: Any, size: int = BATCH_ROWS) -> Any:
    """`function(*tables)`, a tensor or a tuple of them, computed `size` rows at a time."""
    if not tf.executing_eagerly() and tf.is_tensor(tables[0]):
        return _in_a_graph(function, tables, size)
    starts = range(0, num_rows(tables[0]), size)
    if len(starts) <= 1:
        return function(*tables)
    results = [function(*(take_rows(A, slice(i, i + size)) for A in tables)) for i in starts]
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *results)


def array_in_batches(function: Callable[[tf.Tensor], tf.Tensor], X: Array) -> Array:
    """The same from a float64 array to an array."""
    return in_batches(lambda rows: function(tf.constant(rows)), X).numpy()


def _in_a_graph(function: Callable[..., Any], tables: tuple[Any, ...], size: int) -> Any:
    if tables[0].shape[0] is not None and tables[0].shape[0] <= size:
        return function(*tables)
    # XLA wants batches of one length, so the last is filled with copies of a row.
    count = tf.shape(tables[0])[0]
    num_batches = tf.maximum((count + size - 1) // size, 1)
    length = (count + num_batches - 1) // num_batches
    rows = tf.minimum(tf.range(num_batches)[:, None] * length + tf.range(length), count - 1)
    traced = tf.function(
        lambda batch: function(*(tf.gather(A, batch) for A in tables)), autograph=False
    ).get_concrete_function(tf.TensorSpec([None], tf.int32))
    signature = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    results = tf.map_fn(traced, rows, fn_output_signature=signature, parallel_iterations=1)

    def joined(result: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(result, tf.concat([[num_batches * length], tf.shape(result)[2:]], 0))
        return with_shape(flat[:count], tables[0].shape[:1] + result.shape[2:])

    return tf.nest.map_structure(joined, results)


def even_slices(size: int, count: int) -> list[slice]:
    """`range(size)` in about `count` even parts, but few, since each adds its ops to a graph."""
    count = max(min(count, size, MAX_SLICES), 1)
    return [slice(i, j) for i, j in pairwise(size * n // count for n in range(count + 1))]


def with_gradient_of(function: Callable[[], Any], values: Any, sources: list[Any]) -> Any:
    """The `values` of `function()`, which runs only if a tape asks for a gradient in `sources`."""
    sources, was_asked = list({id(A): A for A in sources}.values()), False  # Each counts once.

    def gradient(*upstream: tf.Tensor) -> Any:
        nonlocal was_asked
        was_asked = True
        with tf.GradientTape() as tape:
            tape.watch(sources)
            again = tf.nest.flatten(function())
        return tape.gradient(again, sources, list(upstream), unconnected_gradients="zero")

    found = tf.custom_gradient(lambda *_: (values, gradient))(*sources)
    # A ForwardAccumulator asks at once, and no tape records while it does.
    return function() if was_asked else found


class Layout:
    """Every attribute of some modules and of their parts: all that a trace takes for constant.

    Modules with equal `settings` differ at most in their `tensors`, which include Parameters.
    """

    def __init__(self, *modules: Any) -> None:
        self.settings: list[Any] = []
        self.tensors: list[Any] = []
        self._parts = parts = list(modules)  # Held, so that no id passes to another object.
        places: dict[int, int] = {}
        for part in parts:
            mark: Any = id(part)
            if isinstance(part, str | int | float | np.generic | slice | None):
                mark = part
            elif isinstance(part, np.ndarray):
                mark = part.shape, part.tobytes()
            elif isinstance(part, list | tuple):
                mark = len(part)
                parts.extend(part)
            elif mark in places:
                mark = places[mark]
            elif isinstance(part, gpflow.Parameter | tf.Variable | tf.Tensor):
                places[mark], mark = len(places), None
                self.tensors.append(part)
            elif isinstance(part, tf.Module | Mapping):
                places[mark] = len(places)
                entries = vars(part) if isinstance(part, tf.Module) else part
                mark = [key for key in entries if not str(key).startswith(BOOKKEEPING)]
                parts.extend(entries[key] for key in mark)
            self.settings += type(part), mark

    def is_same(self, other: "Layout") -> bool:
        return self.settings == other.settings and all(map(is_, self.tensors, other.tensors))


class Graphs:
    """Traced functions, since the hundreds of small ops for one row take ten times as long eagerly.

    A graph reads its variables at each call, and is traced again after any other change to its
    modules. Copies and pickles start empty.
    """

    def __init__(self) -> None:
        self._graphs: dict[Any, tuple[Layout, Any]] = {}
        self._last: tuple[Any, Any, Any] = None, None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, ()

    def of(self, name: Any, function: Callable[..., Any], modules: Any, *shapes: Any) -> Any:
        """The graph of `function`, which depends on `modules` and takes tensors of these shapes.

        It has no gradient, since TensorFlow's higher derivatives of a graph fail in its loops.
        """

        def values(*arguments: tf.Tensor) -> Any:
            return tf.nest.map_structure(tf.stop_gradient, function(*arguments))

        key, jitter = (name, *map(tuple, shapes)), gpflow.default_jitter()
        layout, graph = self._graphs.get(key, (None, None))
        if layout is None or not layout.is_same(Layout(modules, jitter)):
            graph = traced(values, *(tf.TensorSpec(shape, tf.float64) for shape in shapes))
            self._graphs[key] = Layout(modules, jitter), graph
        return graph

    def value(self, parameter: Any) -> tf.Tensor:
        """A Parameter as a tensor. Its transform runs again only if its variable has changed."""
        if not isinstance(parameter, gpflow.Parameter):
            return tf.convert_to_tensor(parameter)
        stored = tf.convert_to_tensor(parameter.unconstrained_variable)
        last, last_stored, value = self._last
        if last is not parameter or not tf.reduce_all(stored == last_stored):
            value = tf.convert_to_tensor(parameter)
            self._last = parameter, stored, value
        return value
