"""Compile a matrix-valued function with XLA, and differentiate it one cache-sized block at a time.

The gradient keeps nothing but the inputs and recomputes the rest, so no large matrix is stored or
sent through main memory. Only this elementwise work is compiled: XLA slows the linear algebra
around it on a CPU.

XLA compiles anew for every shape and never frees the result, so data pass through it in chunks of
one size. It cannot differentiate its own loop, so higher derivatives use the plain function.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.forwardprop_util import pack_tangents
from tensorflow.python.eager.record import stop_recording

from ..checks import with_shape

# Compiling takes about a second. A traced step repeats and soon earns that back; an eager call may
# come once.
MIN_SIZE_TRACED = 2**13
MIN_SIZE_EAGER = 2**21
BLOCK_SIZE = 2**15
CHUNK = 128

Tensors = list[tf.Tensor]
_IS_ON = ContextVar("is_fusing", default=True)


@contextmanager
def unfused() -> Iterator[None]:
    """For `tf.vectorized_map`, which undoes the compilation and would only inherit the loops."""
    token = _IS_ON.set(False)
    try:
        yield
    finally:
        _IS_ON.reset(token)


def fused(
    function: Callable[..., tf.Tensor],
    rows: Any,
    shared: Any,
    row_size: int,
    max_block: int | None = None,
) -> tf.Tensor:
    """`function(rows, shared)`, whose row i depends only on `shared` and on row i of `rows`.

    :param function: it reads nothing but its arguments.
    :param rows: nested tuples of tensors and hashable constants, of known shapes.
    :param shared: likewise.
    :param row_size: the number of entries that one row works on.
    :param max_block: the most rows that the gradient takes at a time.
    """
    if _is_small(rows, row_size) or not _IS_ON.get():
        return function(rows, shared)
    template = _template((rows, shared))
    forward, backward = compile_both_ways(function, template, _block(rows, row_size, max_block))
    return _with_derivatives(function, template, _tensors((rows, shared)), forward, backward)


def fused_over_data(
    function: Callable[..., tf.Tensor], rows: Any, shared: Any, data: Any, entry_size: int
) -> tf.Tensor:
    """`function(rows, shared, data)`, whose column j depends on no row of `data` but j.

    :param function: as for `fused`.
    :param rows: as for `fused`.
    :param shared: as for `fused`.
    :param data: tensors with any number of rows, which need not be known yet.
    :param entry_size: the number of entries that one entry of the result works on.
    """
    count = _length(data)
    is_small = count is not None and (count < CHUNK // 2 or _is_small(rows, count * entry_size))
    if is_small or not _IS_ON.get():
        return function(rows, shared, data)
    template = (*_template((rows, shared)), _template(data, [None]))
    forward, backward = _in_chunks(function, template, _block(rows, CHUNK * entry_size))
    values = _with_derivatives(
        function, template, _tensors((rows, shared, data)), forward, backward
    )
    return with_shape(values, [_length(rows), count])


@lru_cache(256)
def compile_both_ways(function: Callable[..., tf.Tensor], template: Any, block: int) -> Any:
    """forward(*tensors) and backward(upstream, *tensors), for the tensors of `template`."""
    forward, num_own = _of_tensors(function, template), len(_specs(template[0]))

    def backward(upstream: tf.Tensor, *tensors: tf.Tensor) -> Tensors:
        own, common = tensors[:num_own], tensors[num_own:]

        def step(weights: tf.Tensor, *part: tf.Tensor) -> tuple[Tensors, Tensors]:
            gradients = _pull_back(forward, weights, *part, *common)
            return gradients[:num_own], gradients[num_own:]

        padded = tf.pad(upstream, [[0, -upstream.shape[0] % block], [0, 0]])
        weights = tf.reshape(padded, [-1, block, upstream.shape[1]])
        by_row, totals = _gradient_by_blocks(step, weights, own, common, block)
        return by_row + totals

    compiler = tf.function(jit_compile=True, autograph=False)
    return compiler(forward), compiler(backward)


@lru_cache(256)
def _in_chunks(function: Callable[..., tf.Tensor], template: Any, block: int) -> Any:
    """The same pair for a template that ends in any number of data."""
    forward, backward = compile_both_ways(function, template, block)
    specs, split = _specs(template), len(_specs(template[:2]))
    height, dtype = specs[0].shape[0], specs[0].dtype

    def values(*tensors: tf.Tensor) -> tf.Tensor:
        (chunks,), _ = _loop(
            lambda *chunk: ([forward(*tensors[:split], *chunk)], []),
            [_in_blocks(x, CHUNK) for x in tensors[split:]],
            [tf.TensorSpec([height, CHUNK], dtype)],
        )
        return tf.reshape(tf.transpose(chunks, [1, 0, 2]), [height, -1])[
            :, : tf.shape(tensors[-1])[0]
        ]

    def gradients(upstream: tf.Tensor, *tensors: tf.Tensor) -> Tensors:
        def step(weights: tf.Tensor, *chunk: tf.Tensor) -> tuple[Tensors, Tensors]:
            found = backward(weights, *tensors[:split], *chunk)
            return found[split:], found[:split]

        padded = tf.pad(upstream, [[0, 0], [0, -tf.shape(upstream)[1] % CHUNK]])
        weights = tf.transpose(tf.reshape(padded, [height, -1, CHUNK]), [1, 0, 2])
        by_datum, totals = _gradient_by_blocks(
            step, weights, tensors[split:], tensors[:split], CHUNK
        )
        return totals + by_datum

    return (
        tf.function(values, specs, autograph=False),
        tf.function(gradients, [tf.TensorSpec([height, None], dtype), *specs], autograph=False),
    )


@lru_cache(256)
def _curvature(function: Callable[..., tf.Tensor], template: Any) -> Any:
    """The gradient of `backward`, from a weight for each of its results and then its arguments."""
    plain, specs = _of_tensors(function, template), _specs(template)

    def curvature(*tensors: tf.Tensor) -> Tensors:
        weights, arguments = list(tensors[: len(specs)]), tensors[len(specs) :]
        return _pull_back(lambda *x: _pull_back(plain, *x), weights, *arguments)

    upstream = tf.TensorSpec([specs[0].shape[0], None], specs[0].dtype)
    return tf.function(curvature, [*specs, upstream, *specs], autograph=False)


def _with_derivatives(
    function: Callable[..., tf.Tensor], template: Any, inputs: Tensors, forward: Any, backward: Any
) -> tf.Tensor:
    """The value by `forward`, its gradient by `backward`, and all beyond that by `function`."""
    plain, curvature = _of_tensors(function, template), _curvature(function, template)

    # Tapes would differentiate the compiled calls too. `tf.stop_gradient` would keep them out, but
    # gives silent zeros under `tf.vectorized_map`, which drops custom gradients.
    @tf.custom_gradient
    def gradient(*tensors: tf.Tensor) -> tuple[Tensors, Any]:
        with stop_recording():
            found = backward(*tensors)
        return _shaped(found, tensors[1:]), lambda *up: _shaped(curvature(*up, *tensors), tensors)

    def gradient_at(upstream: tf.Tensor) -> Tensors:
        # The copies belong to the backward graph, which is all that `curvature` can reach.
        tensors = [tf.identity(x) for x in (upstream, *inputs)]
        return _pull_back(plain, *tensors) if _is_forward_mode(tensors) else gradient(*tensors)

    @tf.custom_gradient
    def value(*tensors: tf.Tensor) -> tuple[tf.Tensor, Any]:
        with stop_recording():
            return forward(*tensors), gradient_at

    return plain(*inputs) if _is_forward_mode(inputs) else value(*inputs)


def _is_forward_mode(tensors: Tensors) -> bool:
    """Whether a traced `ForwardAccumulator`, which ignores custom gradients, watches one."""
    return not tf.executing_eagerly() and bool(pack_tangents(tensors).tangents)


def _shaped(gradients: Tensors, tensors: Sequence[tf.Tensor]) -> Tensors:
    return [with_shape(g, x.shape) for g, x in zip(gradients, tensors, strict=True)]


def _pull_back(function: Callable[..., Any], upstream: Any, *tensors: tf.Tensor) -> Tensors:
    """The gradient of Σ upstream·function(*tensors). A tape records nothing in forward mode."""
    copies = [tf.identity(x) for x in tensors]  # The gradient stops at these.
    found = tf.gradients(function(*copies), copies, upstream, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]


def _gradient_by_blocks(
    step: Callable[..., tuple[Tensors, Tensors]],
    weights: tf.Tensor,
    divided: Sequence[tf.Tensor],
    whole: Sequence[tf.Tensor],
    size: int,
) -> tuple[Tensors, Tensors]:
    """The gradients in `divided` and in `whole`, from `step(weights, *divided)` on each block."""
    blocks = [_in_blocks(x, size) for x in divided]
    specs = [tf.TensorSpec(x.shape[1:], x.dtype) for x in blocks]
    stacks, totals = _loop(step, [weights, *blocks], specs, whole)
    joined = [
        tf.reshape(stack, [-1, *x.shape[1:]])[: tf.shape(x)[0]]
        for stack, x in zip(stacks, divided, strict=True)
    ]
    return joined, totals


def _loop(
    step: Callable[..., tuple[Tensors, Tensors]],
    blocks: Tensors,
    stacked: Sequence[tf.TensorSpec],
    summed: Sequence[tf.Tensor] = (),
) -> tuple[Tensors, Tensors]:
    """Stack the first results of `step` and add up the second, which are shaped like `summed`."""
    count = tf.shape(blocks[-1])[0]

    def body(i: tf.Tensor, arrays: Any, totals: Tensors) -> Any:
        parts, terms = step(*(x[i] for x in blocks))
        arrays = [array.write(i, part) for array, part in zip(arrays, parts, strict=True)]
        return i + 1, arrays, [total + term for total, term in zip(totals, terms, strict=True)]

    arrays = [tf.TensorArray(spec.dtype, count, element_shape=spec.shape) for spec in stacked]
    start = (0, arrays, [tf.zeros_like(x) for x in summed])
    _, arrays, totals = tf.while_loop(
        lambda i, *_: i < count, body, start, maximum_iterations=count
    )
    return [array.stack() for array in arrays], totals


def _in_blocks(x: tf.Tensor, size: int) -> tf.Tensor:
    """[blocks, size, ...]. The last is filled with copies of a real row, which get no gradient."""
    count = tf.shape(x)[0] if x.shape[0] is None else x.shape[0]
    if x.shape[0] is None or count % size:
        x = tf.gather(x, tf.minimum(tf.range(count + -count % size), count - 1))
    return tf.reshape(x, [-1, size, *x.shape[1:]])


def _is_small(rows: Any, row_size: int) -> bool:
    minimum = MIN_SIZE_EAGER if tf.executing_eagerly() else MIN_SIZE_TRACED
    return _length(rows) * row_size < minimum


def _block(rows: Any, row_size: int, max_block: int | None = None) -> int:
    count = _length(rows)
    return min(max(BLOCK_SIZE // row_size, 2), max_block or count, count)


def _length(structure: Any) -> Any:
    return next(leaf for leaf in tf.nest.flatten(structure) if tf.is_tensor(leaf)).shape[0]


def _tensors(structure: Any) -> Tensors:
    return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(structure) if tf.is_tensor(leaf)]


def _specs(template: Any) -> list[tf.TensorSpec]:
    return [leaf for leaf in tf.nest.flatten(template) if isinstance(leaf, tf.TensorSpec)]


def _template(structure: Any, leading: Sequence[None] = ()) -> Any:
    """`structure` with specs for its tensors, in which `leading` replaces the first axes."""

    def spec(x: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([*leading, *x.shape[len(leading) :]], x.dtype)

    return tf.nest.map_structure(lambda leaf: spec(leaf) if tf.is_tensor(leaf) else leaf, structure)


def _of_tensors(function: Callable[..., tf.Tensor], template: Any) -> Callable[..., tf.Tensor]:
    def call(*tensors: tf.Tensor) -> tf.Tensor:
        supply = iter(tensors)
        return function(
            *tf.nest.map_structure(
                lambda leaf: next(supply) if isinstance(leaf, tf.TensorSpec) else leaf, template
            )
        )

    return call
