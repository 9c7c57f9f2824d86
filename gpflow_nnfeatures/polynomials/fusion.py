"""Compile a function of rows with XLA, and differentiate it one cache-sized block at a time.

The gradient keeps nothing but the inputs and recomputes the rest, so no large matrix is stored or
sent through main memory. Only this elementwise work is compiled: XLA slows the linear algebra
around it on a CPU.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import tensorflow as tf

# Compiling takes about a second per shape. A traced step repeats and soon earns that back; an eager
# call may come once.
MIN_SIZE_TRACED = 2**13
MIN_SIZE_EAGER = 2**21
BLOCK_SIZE = 2**15
_ASSUMED_ROW_SIZE = 2**10

Tensors = list[tf.Tensor]


def fused(
    function: Callable[[Any, Any], tf.Tensor],
    rows: Any,
    shared: Any,
    row_size: int | None,
    max_block: int | None = None,
) -> tf.Tensor:
    """`function(rows, shared)`, whose row i depends only on `shared` and on row i of `rows`.

    Both are nested tuples of tensors and hashable constants, and `function` reads nothing else.
    `row_size` counts the entries that one row works on, and is None where that is not known yet.
    The gradient takes at most `max_block` rows at a time.
    """
    row_tensors, shared_tensors = _tensors(rows), _tensors(shared)
    count = row_tensors[0].shape[0]
    minimum = MIN_SIZE_EAGER if tf.executing_eagerly() else MIN_SIZE_TRACED
    if row_size is not None and count * row_size < minimum:
        return function(rows, shared)
    template = tf.nest.map_structure(
        lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype) if tf.is_tensor(leaf) else leaf,
        (rows, shared),
    )
    block = min(max(BLOCK_SIZE // (row_size or _ASSUMED_ROW_SIZE), 2), max_block or count, count)
    forward, backward = compile_both_ways(function, template, block)

    @tf.custom_gradient
    def with_gradient(*tensors: tf.Tensor) -> tuple[tf.Tensor, Any]:
        own, common = list(tensors[: len(row_tensors)]), list(tensors[len(row_tensors) :])
        return forward(own, common), lambda upstream: backward(own, common, upstream)

    return with_gradient(*row_tensors, *shared_tensors)


def _tensors(structure: Any) -> Tensors:
    return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(structure) if tf.is_tensor(leaf)]


@lru_cache(256)
def compile_both_ways(function: Callable[..., tf.Tensor], template: Any, block: int) -> Any:
    def forward(own: Tensors, common: Tensors) -> tf.Tensor:
        supply = iter(own + common)
        return function(
            *tf.nest.map_structure(
                lambda leaf: next(supply) if isinstance(leaf, tf.TensorSpec) else leaf, template
            )
        )

    def backward(own: Tensors, common: Tensors, upstream: tf.Tensor) -> Tensors:
        count = own[0].shape[0]
        num_blocks = -(-count // block)
        # The last block is filled with copies of a real row, which get no upstream gradient.
        padding = num_blocks * block - count
        upstream = tf.pad(upstream, [[0, padding]] + [[0, 0]] * (upstream.shape.rank - 1))
        padded = [tf.concat([x] + [x[-1:]] * padding, 0) for x in own]

        def step(i: tf.Tensor, by_row: Any, totals: Tensors) -> Any:
            *part, weights = (
                tf.ensure_shape(
                    tf.slice(
                        x,
                        [i * block] + [0] * (x.shape.rank - 1),
                        [block] + [-1] * (x.shape.rank - 1),
                    ),
                    [block, *x.shape[1:]],
                )
                for x in (*padded, upstream)
            )
            with tf.GradientTape() as tape:
                tape.watch([part, common])
                values = forward(part, common)
            mine, ours = tape.gradient(values, [part, common], weights, "zero")
            by_row = [array.write(i, g) for array, g in zip(by_row, mine, strict=True)]
            return i + 1, by_row, [total + g for total, g in zip(totals, ours, strict=True)]

        arrays = [
            tf.TensorArray(x.dtype, num_blocks, element_shape=[block, *x.shape[1:]]) for x in own
        ]
        _, arrays, totals = tf.while_loop(
            lambda i, *_: i < num_blocks, step, (0, arrays, [tf.zeros_like(x) for x in common])
        )
        return [
            tf.reshape(a.stack(), x.shape)[:count] for a, x in zip(arrays, padded, strict=True)
        ] + totals

    compiler = tf.function(jit_compile=True, autograph=False)
    return compiler(forward), compiler(backward)
