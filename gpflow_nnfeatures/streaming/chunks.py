"""Read any source of rows a chunk at a time, here or on Dask workers, and add up the results."""

import copy
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..inputs import Array, Names, as_matrix, column_names, common_length, num_rows, take_rows

CHUNK_ROWS, CHUNK_ENTRIES = 2**16, 2**23
PROGRESS_DELAY = 2  # Seconds.


class Columns(NamedTuple):
    """The names by which the columns of X and of Y are read. The first table to come sets them."""

    X: Names = None
    Y: Names = None

    def meeting(self, X: Any, Y: Any) -> "Columns":
        return Columns(self.X or column_names(X), self.Y or column_names(Y))


class Chunk(NamedTuple):
    """Rows as the user has them, and their place in the data."""

    number: int
    start: int
    columns: Columns
    X: Any
    Y: Any

    def clean(self, num_inputs: int | None, num_outputs: int | None) -> tuple[Array, Array]:
        where = f"of chunk {self.number}"
        try:
            X = as_matrix(self.X, f"X {where}", columns=num_inputs, names=self.columns.X)
            Y = as_matrix(self.Y, f"Y {where}", columns=num_outputs, names=self.columns.Y)
        except ValueError as error:
            row = re.search(r"at row (\d+)", str(error))
            place = f" That is row {self.start + int(row[1])} of all the data." if row else ""
            raise ValueError(f"{error}{place}") from None
        return np.asfortranarray(X), Y  # Every later step reads a column at a time.


def reduce_chunks(
    function: Callable[[Chunk], Any],
    data: Any,
    columns: Columns,
    client: Any,
    label: str,
    progress: bool,
) -> Any:
    """The sum of function(chunk) over the chunks that have rows, or None. It has a `count` of rows.

    The order of addition is fixed, so the result does not depend on which worker finishes first.
    """
    size: int | None
    if _is_pair(data) and any(map(_is_dask, data)):
        size, results = _dask_results(function, data[0], data[1], columns, client)
    else:
        size = common_length(*data) if _is_pair(data) else None
        chunks = _numbered(data if size is None else _slices(*data), columns)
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


def _slices(X: Any, Y: Any) -> Iterator[tuple[Any, Any]]:
    length = min(CHUNK_ROWS, 1 + CHUNK_ENTRIES // (1 + np.size(take_rows(X, slice(1)))))
    for start in range(0, num_rows(X), length):
        rows = slice(start, start + length)
        yield take_rows(X, rows), take_rows(Y, rows)


def _numbered(pairs: Any, columns: Columns) -> Iterator[Chunk]:
    start = 0
    for number, pair in enumerate(pairs if np.iterable(pairs) else [None]):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"data must be a pair (X, Y) or yield such pairs, and chunk {number} is not one."
            )
        for X, Y in _computed(*pair) if any(map(_is_dask, pair)) else [pair]:
            if rows := common_length(X, Y, f"chunk {number}"):
                columns = columns.meeting(X, Y)
                yield Chunk(number, start, columns, X, Y)
            start += rows


def _submitted(function: Callable[[Chunk], Any], chunks: Iterable[Chunk], client: Any) -> Iterator:
    """Send local chunks to the workers, only as fast as those can use them."""
    pending, limit = deque[Any](), 2 * sum(client.nthreads().values())
    for chunk in chunks:
        # The client sends it later, by when the reader may have refilled its buffer.
        pending.append(client.submit(function, copy.deepcopy(chunk), pure=False))
        if len(pending) > limit:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _computed(X: Any, Y: Any) -> Iterable[tuple[Any, Any]]:
    import dask

    from .dask_blocks import paired_blocks

    return dask.compute(*paired_blocks(X, Y)[0])


def _dask_results(
    function: Callable[[Chunk], Any], X: Any, Y: Any, columns: Columns, client: Any
) -> tuple[int, Iterator]:
    """The number of rows, and partial sums."""
    from .dask_blocks import paired_blocks, partial_sums

    pairs, starts = paired_blocks(X, Y, client)
    arguments = [(number, int(starts[number]), *pair) for number, pair in enumerate(pairs)]
    of_block = partial(_of_block, function, columns.meeting(X, Y))
    return int(starts[-1]), partial_sums(of_block, arguments, client)


def _of_block(
    function: Callable[[Chunk], Any], columns: Columns, number: int, start: int, X: Any, Y: Any
) -> Any:
    common_length(X, Y, f"chunk {number}")
    return function(Chunk(number, start, columns, X, Y))
