"""Line up the blocks of an X, a Y and any weights that Dask holds, and add up a function of them.

Dask may make the same rows in another order each time. So X and Y always go into one graph, as
they are: optimised apart, or computed apart, each would run its own copy of a loader they share.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np
from dask.optimization import cull

from ...inputs import Array, common_length, num_rows, take_rows

MAX_RESULTS = 32


def aligned_blocks(sides: list[Any], client: Any = None) -> tuple[list[tuple[Any, ...]], Array]:
    """Lazy chunks that have rows, and the row at which each starts, with the total last."""
    blocks, known = zip(*map(_blocks, sides), strict=True)
    for other in blocks[1:]:
        _check_repeatable([blocks[0][0], other[0]], client)
    summaries = [[dask.delayed(_summary)(block) for block in side] for side in blocks]
    if all(known) and sum(hasattr(A, "index") for A in sides) < 2:
        lengths = known
    else:
        summaries = dask.compute(*summaries, scheduler=client)
        lengths = tuple([length for length, _, _ in side] for side in summaries)
        for other in summaries[1:]:
            _check_order(summaries[0], other)
    edges = [np.cumsum([0, *side]) for side in lengths]
    for name, other in zip(("Y", "weights"), edges[1:], strict=False):
        common_length(range(edges[0][-1]), range(other[-1]), side=name)
    cuts = np.unique(np.concatenate(edges))

    def piece(side: int, start: int, stop: int) -> Any:
        number = np.searchsorted(edges[side], start, "right") - 1
        block, (first, last) = blocks[side][number], edges[side][number : number + 2]
        if (first, last) == (start, stop):
            return block
        take = dask.delayed(take_rows) if dask.is_dask_collection(block) else take_rows
        return take(block, slice(int(start - first), int(stop - first)))

    return [
        tuple(piece(side, *rows) for side in range(len(sides))) for rows in pairwise(cuts)
    ], cuts


def partial_sums(
    function: Callable[..., Any],
    add: Callable[..., Any],
    arguments: list[tuple[Any, ...]],
    client: Any,
) -> Iterator:
    """A few sums of function(*each), each added up in a tree, and all from one run of the graph."""

    def tree(tasks: list[Any]) -> Any:
        half = len(tasks) // 2
        if not half:
            return tasks[0]
        return dask.delayed(add)(tree(tasks[:half]), tree(tasks[half:]))

    # Wrapped once, so that the graph holds one copy of the function's nodes.
    shared = dask.delayed(function, traverse=False)
    tasks = [dask.delayed(_call)(shared, *each) for each in arguments]
    if client is None:
        return iter([tree(tasks).compute()] if tasks else [])
    step = 1 + len(tasks) // MAX_RESULTS
    sums = [tree(tasks[i : i + step]) for i in range(0, len(tasks), step)]
    return (future.result() for future in client.compute(sums))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _blocks(A: Any) -> tuple[list[Any], list[int] | None]:
    """Blocks of whole rows, and their lengths if those are known."""
    if not dask.is_dask_collection(A):
        return [A], [num_rows(A)]
    if hasattr(A, "divisions"):  # A table stays one, and so keeps its labels.
        return A.to_delayed(optimize_graph=False), None
    A = dask.array.asarray(A)
    A = A.rechunk(dict.fromkeys(range(1, A.ndim), -1))
    lengths = None if np.isnan(A.shape[0]) else list(A.chunks[0])
    return list(A.to_delayed(optimize_graph=False).flat), lengths


def _summary(block: Any) -> tuple[int, int, int]:
    """The length, the sum of the index's hashes, and that sum weighted by position."""
    if not hasattr(block, "iloc"):
        return num_rows(block), 0, 0
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(block.index).to_numpy()
    return len(block), int(hashes.sum()), int(hashes @ np.arange(len(block), dtype=np.uint64))


def _check_order(*sides: Any) -> None:
    """As `common_length` does for tables in memory."""
    labels, orders = [0, 0], [0, 0]
    for side, summaries in enumerate(sides):
        start = 0
        for length, total, weighted in summaries:
            labels[side] = (labels[side] + total) % 2**64
            orders[side] = (orders[side] + weighted + start * total) % 2**64
            start += length
    if labels[0] == labels[1] and orders[0] != orders[1]:
        raise ValueError(
            "In data, the index of Y or of the weights holds the labels of X's in another order. "
            "Join them into one Dask DataFrame, and take all from that."
        )


def _check_repeatable(blocks: list[Any], client: Any) -> None:
    """Blocks that have no task in common pair up only if each is the same whenever it is made."""
    if not all(map(dask.is_dask_collection, blocks)):
        return
    first, second = (cull(dict(block.dask), block.key)[0] for block in blocks)
    if first.keys() & second.keys():
        return
    digests = [dask.delayed(dask.base.tokenize)(block) for block in blocks]
    if dask.compute(*digests, scheduler=client) != dask.compute(*digests, scheduler=client):
        raise ValueError(
            "X and Y come from separate Dask graphs whose rows change from run to run, so they do "
            "not pair up. Pass columns of one Dask DataFrame as they are, without `.values` or "
            "`.to_dask_array()`, or `.persist()` their source before taking X and Y from it."
        )
