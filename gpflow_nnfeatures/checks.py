"""Checks on values that may be known only when a traced function runs."""

import itertools
from typing import Any

import tensorflow as tf


def with_shape(x: tf.Tensor, shape: Any) -> tf.Tensor:
    """`x`, known to have this shape. `tf.ensure_shape` fails in traced forward-mode derivatives."""
    x.set_shape(shape)
    return x


def require(condition: tf.Tensor, message: str, *values: Any) -> None:
    """Raise a ValueError, or in a traced function an InvalidArgumentError, unless `condition`.

    Each `{}` in the message stands for one scalar in `values`.
    """
    if not tf.executing_eagerly():
        parts = itertools.chain(*itertools.zip_longest(message.split("{}"), values))
        tf.debugging.Assert(condition, [part for part in parts if part is not None])
    elif not condition:
        raise ValueError(message.format(*[f"{float(value):.3g}" for value in values]))
