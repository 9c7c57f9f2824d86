"""Series in a basis, with a written-out gradient, and the compilation that fuses them.

Under autodiff a recurrence keeps one matrix per degree for the backward pass. Here the backward
pass runs the recurrence again, so memory does not depend on the degree.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import tensorflow as tf

from .bases import basis, derivative

# Compiling takes about a second per shape. A traced step repeats and soon earns that back; an eager
# call may come once.
MIN_FUSED_SIZE_TRACED = 2**12
MIN_FUSED_SIZE_EAGER = 2**20


def _sum(t: tf.Tensor, dim: int | None, rows: tf.Tensor, columns: tf.Tensor | None) -> tf.Tensor:
    total = tf.zeros_like(t)
    for n, term in enumerate(basis(t, dim, rows.shape[-1] - 1)):
        weight = rows[..., :, n, None]
        total += term * (weight if columns is None else weight * columns[..., None, :, n])
    return total


def series(
    t: tf.Tensor, dim: int | None, rows: tf.Tensor, columns: tf.Tensor | None = None
) -> tf.Tensor:
    """Σₙ rows[i, n]·columns[j, n]·Bₙ(t[i, j]), with any leading axes. `columns` defaults to 1."""
    degree = rows.shape[-1] - 1
    slope_dim, factors = derivative(dim, degree)

    @tf.custom_gradient
    def with_gradient(t: tf.Tensor, rows: tf.Tensor, *given: tf.Tensor) -> tuple[tf.Tensor, Any]:
        columns = given[0] if given else None

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            shifted = None if columns is None else columns[..., 1:]
            slope = _sum(t, slope_dim, rows[..., 1:] * factors, shifted)
            # XLA fuses the recurrence into a matrix-vector product, but not into a reduction.
            ones = tf.ones(tf.concat([tf.shape(t)[:-2], tf.shape(t)[-1:]], 0), t.dtype)
            by_row, by_column = [], []
            for n, term in enumerate(basis(t, dim, degree, upstream)):
                by_row.append(tf.linalg.matvec(term, ones if columns is None else columns[..., n]))
                if columns is not None:
                    by_column.append(tf.linalg.matvec(term, rows[..., n], transpose_a=True))
            return [upstream * slope] + [tf.stack(x, -1) for x in (by_row, by_column) if x]

        return _sum(t, dim, rows, columns), gradient

    return with_gradient(t, rows, *([] if columns is None else [columns]))


@lru_cache(256)
def _compile(function: Callable[..., tf.Tensor], template: tuple[Any, ...]) -> tuple[Any, Any]:
    def forward(tensors: list[tf.Tensor]) -> tf.Tensor:
        supply = iter(tensors)
        return function(
            *tf.nest.map_structure(
                lambda leaf: next(supply) if isinstance(leaf, tf.TensorSpec) else leaf, template
            )
        )

    def backward(tensors: list[tf.Tensor], upstream: tf.Tensor) -> list[tf.Tensor]:
        return tf.gradients(forward(tensors), tensors, upstream, unconnected_gradients="zero")

    compiler = tf.function(jit_compile=True, autograph=False)
    return compiler(forward), compiler(backward)


def fused(function: Callable[..., tf.Tensor], *arguments: Any, size: int | None) -> tf.Tensor:
    """`function(*arguments)`, compiled by XLA, keeping nothing but its inputs for the gradient.

    Arguments are nested tuples of tensors and hashable constants, and `function` reads nothing
    else. `size` counts the entries of its largest matrix, and is None where that is not known yet.
    """
    minimum = MIN_FUSED_SIZE_EAGER if tf.executing_eagerly() else MIN_FUSED_SIZE_TRACED
    if size is not None and size < minimum:
        return function(*arguments)
    template = tf.nest.map_structure(
        lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype) if tf.is_tensor(leaf) else leaf,
        arguments,
    )
    forward, backward = _compile(function, template)

    @tf.custom_gradient
    def with_gradient(*tensors: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return forward(list(tensors)), lambda upstream: backward(list(tensors), upstream)

    leaves = tf.nest.flatten(arguments)
    return with_gradient(*[tf.convert_to_tensor(leaf) for leaf in leaves if tf.is_tensor(leaf)])
