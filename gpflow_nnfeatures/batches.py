"""Apply a function of rows to any number of them, in memory that does not grow with that number."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import tensorflow as tf

from .inputs import Array, num_rows, take_rows
from .tensors import with_shape

BATCH_ROWS = 1024
MAX_SLICES = 4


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
