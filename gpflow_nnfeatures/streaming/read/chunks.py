"""Read any source of rows a chunk at a time, here or on Dask workers, and add up the results."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ...inputs import (
    MISSING,
    Array,
    Names,
    as_matrix,
    check_entries,
    common_length,
    num_rows,
    shape_of,
    take_rows,
)
from .columns import Schema
from .rows import Rows

CHUNK_ROWS, CHUNK_ENTRIES = 2**16, 2**23
PROGRESS_DELAY = 2  # Seconds.
WEIGHTS = ". Weights must be finite and not negative. Give a row 0 to leave it out."


class Chunk(NamedTuple):
    """X, Y and any weights as the user has them, and their place in the data."""

    number: int
    start: int
    columns: Schema
    X: Any
    Y: Any
    weights: Any = None

    def clean(self) -> tuple[Rows, Array, Schema]:
        """The rows that have weight, their places in the chunk, and the columns as now known."""
        X, columns = self.columns.read(self.X, f"X of chunk {self.number}", allow_missing=True)
        Y = self._matrix(self.Y, "Y", columns.widths[1], columns.Y)
        self.check(np.isfinite(X), X, "X", MISSING)
        self.check(np.isfinite(Y), Y, "Y", MISSING)
        if columns.support:
            is_allowed, fault = columns.support(Y, self.weights is not None)
            self.check(is_allowed, Y, "Y", fault)
        rows, places = Rows(np.asfortranarray(X), Y, *np.ones((2, len(X)))), np.arange(len(X))
        if self.weights is not None:
            weights = self._matrix(self.weights, "weights", 1)
            self.check((weights >= 0) & np.isfinite(weights), weights, "weights", WEIGHTS)
            places = np.flatnonzero(weights)
            rows = replace(rows, weights=weights[:, 0]).take(places)
        if columns.duplicates:
            (known, repeats), hashes = columns.duplicates, rows.hashes()
            found = np.searchsorted(known[:-1], hashes)
            rows = replace(rows, counts=np.where(known[found] == hashes, 1 / repeats[found], 1))
        return rows, places, columns

    def _matrix(self, values: Any, name: str, width: int | None, names: Names = None) -> Array:
        name = f"{name} of chunk {self.number}"
        return as_matrix(values, name, columns=width, names=names, allow_missing=True)

    def check(
        self, is_good: Array, matrix: Array, name: str, fault: str, places: Any = None
    ) -> None:
        """`places` are those of the matrix's rows, unless it has all of the chunk's."""
        if not is_good.all():
            row = int(np.argmin(is_good.all(1)))
            place, name = row if places is None else places[row], f"{name} of chunk {self.number}"
            fault = f"{fault} That is row {self.start + place} of all the data."
            check_entries(is_good[[row]], matrix[[row]], name, fault, place)


class Source(NamedTuple):
    """The user's data, and how to pass over them."""

    data: Any
    client: Any
    progress: bool

    def reduce(self, function: Callable[[Chunk], Any], columns: Schema, label: str) -> Any:
        """The sum of function(chunk), or None without rows. It has a `count` of rows, or is None.

        The order of addition is fixed, so it does not depend on which worker finishes first.
        """
        data, client, size = self.data, self.client, None
        if _is_one_chunk(data) and any(map(_is_dask, data)):
            size, results = _dask_results(function, _given(data), columns, client)
        else:
            if _is_one_chunk(data):
                size, data = _length(_given(data), "data"), _slices(_given(data))
            chunks = _numbered(data, columns)
            results = (
                map(function, chunks) if client is None else _submitted(function, chunks, client)
            )
        total = None
        with tqdm(
            desc=label,
            total=size,
            unit=" rows",
            unit_scale=True,
            delay=PROGRESS_DELAY,
            disable=not self.progress,
        ) as bar:
            for result in results:
                total = _add(total, result)
                bar.update(getattr(result, "count", 0))
        return total


def _add(first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else first + second


def _is_one_chunk(data: Any) -> bool:
    """Whether this is (X, Y) or (X, Y, weights), and not a list of two or three chunks."""

    def is_chunk(part: Any) -> bool:
        # A list of three rows is more likely than a chunk made of three flat lists.
        is_table = _has_sides(part) and len(part) == 3 and isinstance(part[0], list)
        return _has_sides(part) and len(shape_of(part[0])) > is_table

    return _has_sides(data) and not all(map(is_chunk, data))


def _has_sides(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) in (2, 3)


def _given(sides: Any) -> list[Any]:
    return list(sides[:2] if sides[-1] is None else sides)


def _length(sides: Any, name: str) -> int:
    for weights in sides[2:]:
        common_length(sides[0], weights, name, "weights")
    return common_length(sides[0], sides[1], name)


def _is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__")


def _slices(sides: list[Any]) -> Iterator[list[Any]]:
    width = np.prod(shape_of(take_rows(sides[0], slice(1))))
    length = min(CHUNK_ROWS, 1 + CHUNK_ENTRIES // (1 + int(width)))
    for start in range(0, num_rows(sides[0]), length):
        yield [take_rows(side, slice(start, start + length)) for side in sides]


def _numbered(chunks: Any, columns: Schema) -> Iterator[Chunk]:
    start = 0
    for number, given in enumerate(chunks if np.iterable(chunks) else [()]):
        if not _has_sides(given):
            raise ValueError(
                "data must be a pair (X, Y) or a triple (X, Y, weights), or yield those, and chunk "
                f"{number} is neither."
            )
        for sides in _computed(_given(given)) if any(map(_is_dask, given)) else [_given(given)]:
            if rows := _length(sides, f"chunk {number}"):
                columns = columns.meeting(*sides)
                yield Chunk(number, start, columns, *sides)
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


def _computed(sides: list[Any]) -> Iterable[Any]:
    import dask

    from .dask_blocks import aligned_blocks

    return dask.compute(*aligned_blocks(sides)[0])


def _dask_results(
    function: Callable[[Chunk], Any], sides: list[Any], columns: Schema, client: Any
) -> tuple[int, Iterator]:
    """The number of rows, and partial sums."""
    from .dask_blocks import aligned_blocks, partial_sums

    blocks, starts = aligned_blocks(sides, client)
    arguments = [(number, int(starts[number]), *block) for number, block in enumerate(blocks)]
    of_block = partial(_of_block, function, columns.meeting(*sides))
    return int(starts[-1]), partial_sums(of_block, _add, arguments, client)


def _of_block(
    function: Callable[[Chunk], Any], columns: Schema, number: int, start: int, *sides: Any
) -> Any:
    _length(sides, f"chunk {number}")
    return function(Chunk(number, start, columns, *sides))
