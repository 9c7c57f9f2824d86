"""Read any source of rows a chunk at a time, here or on Dask workers, and add up the results."""

import operator
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..inputs import Array, as_matrix, common_length

CHUNK_ROWS, CHUNK_ENTRIES = 2**16, 2**23
MAX_DASK_RESULTS = 32
PROGRESS_DELAY = 2  # Seconds.


class Chunk(NamedTuple):
    """Rows as the user has them, and their place in the data."""

    number: int
    start: int
    X: Any
    Y: Any

    def clean(self, num_inputs: int | None, num_outputs: int | None) -> tuple[Array, Array]:
        try:
            X = as_matrix(self.X, f"X of chunk {self.number}", columns=num_inputs)
            Y = as_matrix(self.Y, f"Y of chunk {self.number}", columns=num_outputs)
        except ValueError as error:
            row = re.search(r"at row (\d+)", str(error))
            place = f" That is row {self.start + int(row[1])} of all the data." if row else ""
            raise ValueError(f"{error}{place}") from None
        return np.asfortranarray(X), Y  # Every later step reads a column at a time.


def reduce_chunks(
    function: Callable[[Chunk], Any], data: Any, client: Any, label: str, progress: bool
) -> Any:
    """The sum of function(chunk) over the chunks that have rows, or None. It has a `count` of rows.

    The order of addition is fixed, so the result does not depend on which worker finishes first.
    """
    size = None
    if _is_pair(data):
        data = _aligned(*data)
        size = len(data[0])
    if size is not None and _is_dask(data[0]):
        results = _dask_results(function, data[0], data[1], client)
    else:
        chunks = _numbered(data if size is None else _slices(*data))
        results = map(function, chunks) if client is None else _submitted(function, chunks, client)
    total = None
    with tqdm(
        desc=label,
        total=size,
        unit=" rows",
        unit_scale=True,
        delay=PROGRESS_DELAY,
        disable=not progress,
    ) as bar:
        for result in results:
            total = result if total is None else total + result
            bar.update(result.count)
    return total


def _is_pair(data: Any) -> bool:
    """Whether this is (X, Y), and not a list of two chunks."""

    def has_two(value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) == 2

    return has_two(data) and not all(has_two(part) and np.ndim(part[0]) for part in data)


def _is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def _aligned(X: Any, Y: Any) -> tuple[Any, Any]:
    """X and Y of one length. If either is a Dask array both are, in the same chunks of rows."""
    if not (_is_dask(X) or _is_dask(Y)):
        common_length(X, Y)
        return X, Y
    import dask.array

    X, Y = (dask.array.asarray(A.values if hasattr(A, "iloc") else A) for A in (X, Y))
    X, Y = (A.copy().compute_chunk_sizes() if np.isnan(A.shape[0]) else A for A in (X, Y))
    common_length(X, Y)
    rows = X.chunks[0]
    return X.rechunk((rows, *X.shape[1:])), Y.rechunk((rows, *Y.shape[1:]))


def _slices(X: Any, Y: Any) -> Iterator[tuple[Any, Any]]:
    count, X, Y = len(X), getattr(X, "iloc", X), getattr(Y, "iloc", Y)
    length = min(CHUNK_ROWS, 1 + CHUNK_ENTRIES // (1 + np.size(X[:1])))
    for start in range(0, count, length):
        yield X[start : start + length], Y[start : start + length]


def _numbered(pairs: Any) -> Iterator[Chunk]:
    start = 0
    for number, pair in enumerate(pairs if np.iterable(pairs) else [None]):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"data must be a pair (X, Y) or yield such pairs, and chunk {number} is not one."
            )
        if rows := common_length(pair[0], pair[1], f"chunk {number}"):
            yield Chunk(number, start, *pair)
        start += rows


def _submitted(function: Callable[[Chunk], Any], chunks: Iterable[Chunk], client: Any) -> Iterator:
    """Send local chunks to the workers, only as fast as those can use them."""
    pending, limit = deque[Any](), 2 * sum(client.nthreads().values())
    for chunk in chunks:
        pending.append(client.submit(function, chunk, pure=False))
        if len(pending) > limit:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _dask_results(function: Callable[[Chunk], Any], X: Any, Y: Any, client: Any) -> Iterator:
    """A few partial sums, each added up in a tree on the workers."""
    from dask import delayed

    def tree(tasks: list[Any]) -> Any:
        half = len(tasks) // 2
        return delayed(operator.add)(tree(tasks[:half]), tree(tasks[half:])) if half else tasks[0]

    # Wrapped once, so that the graph holds one copy of the function's nodes.
    shared, starts = delayed(function, traverse=False), np.cumsum([0, *X.chunks[0]])
    tasks = [
        delayed(_apply)(shared, number, int(starts[number]), *pair)
        for number, pair in enumerate(zip(X.to_delayed().flat, Y.to_delayed().flat, strict=True))
        if X.chunks[0][number]
    ]
    step = 1 + len(tasks) // MAX_DASK_RESULTS
    sums = [tree(tasks[i : i + step]) for i in range(0, len(tasks), step)]
    if client is None:
        return (partial_sum.compute() for partial_sum in sums)
    return (future.result() for future in client.compute(sums))


def _apply(function: Callable[[Chunk], Any], *fields: Any) -> Any:
    return function(Chunk(*fields))
