"""Small TensorFlow helpers that give the same result eagerly and inside a `tf.function`."""

import gc
import itertools
from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from scipy import sparse

from .inputs import as_floats

# Our code never branches on a tensor in Python, and AutoGraph's rewriting would cost seconds.
do_not_convert = tf.autograph.experimental.do_not_convert


def require_float64() -> None:
    if gpflow.default_float() != np.float64:
        raise TypeError(
            "gpflow_nnfeatures needs float64: in float32, rounding in Kuu exceeds the jitter and "
            "the bound fails. Call gpflow.config.set_default_float(np.float64) first."
        )


def as_tensor(X: Any) -> tf.Tensor:
    """Any dense array or table in float64, with NaN for each missing or masked value."""
    if isinstance(X, tf.SparseTensor):
        raise ValueError("X is a sparse tensor. Pass `tf.sparse.to_dense(X)`.")
    if not _is_tensorflows(X):
        X = as_floats(X)
    return tf.cast(tf.convert_to_tensor(X, dtype_hint=tf.float64), tf.float64)


def _is_tensorflows(X: Any) -> bool:
    """Tensors, lists that hold any, and whatever only TensorFlow converts, as GPflux's draws."""
    if isinstance(X, list | tuple):
        return any(map(tf.is_tensor, tf.nest.flatten(X)))
    return not (isinstance(X, np.ndarray) or hasattr(X, "to_numpy") or sparse.issparse(X))


def inner(A: tf.Tensor, B: tf.Tensor | None) -> tf.Tensor:
    """Inner products of rows, in the shape that GPflow expects of `K`."""
    return tf.matmul(A, A, transpose_b=True) if B is None else tf.tensordot(A, B, [[-1], [-1]])


def outer(a: tf.Tensor, b: tf.Tensor | None) -> tf.Tensor:
    """Products of one number per row, in the shape that GPflow expects of `K`."""
    return inner(a[..., None], None if b is None else b[..., None])


def with_shape(x: tf.Tensor, shape: Any) -> tf.Tensor:
    """`x`, known to have this shape. `tf.ensure_shape` fails in traced forward-mode derivatives."""
    x.set_shape(shape)
    return x


def traced(function: Callable[..., Any], *signature: Any) -> Any:
    """The graph of `function` for arguments of these specifications."""
    # Tracing makes so many objects that Python would search all of TensorFlow's for garbage, which
    # takes as long as the trace.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return tf.function(function, autograph=False).get_concrete_function(*signature)
    finally:
        if was_collecting:
            gc.enable()


def require(condition: tf.Tensor, message: str, *values: Any) -> None:
    """Raise a ValueError, or in a traced function an InvalidArgumentError, unless `condition`.

    Each `{}` in the message stands for one scalar in `values`.
    """
    if not tf.executing_eagerly():
        parts = itertools.chain(*itertools.zip_longest(message.split("{}"), values))
        # `tf.debugging.Assert` would wrap this op in a conditional, which is slow to trace.
        tf.raw_ops.Assert(condition=condition, data=[part for part in parts if part is not None])
    elif not condition:
        raise ValueError(message.format(*[f"{float(value):.3g}" for value in values]))
