"""The cheap first pass: how many rows there are, their range, and a subsample of them.

Every row has a random key that depends only on the seed and its position, and the subsample is the
rows of least key. It is therefore the same however the data are cut into chunks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..inputs import (
    Array,
    Seed,
    as_matrix,
    check_columns,
    check_count,
    dates_as_days,
    select_columns,
)
from ..tensors import require_float64
from .chunks import Chunk, Schema, Source
from .copies import Tally, sample_size
from .rows import Rows, check_dates

MAX_STREAMED = 8192


@dataclass(frozen=True, eq=False)
class Survey:
    count: int
    lower: Array
    upper: Array
    size: int
    """The most rows to keep."""
    keys: Array
    rows: Rows
    last_chunk: int
    columns: Schema

    @classmethod
    def of_chunk(cls, size: int, seed: int, chunk: Chunk) -> "Survey | None":
        rows, places, columns = chunk.clean()
        if not len(rows):
            return None
        generator = np.random.Generator(np.random.PCG64(seed).advance(chunk.start))
        keys = generator.random(places[-1] + 1)[places]
        kept, box = _least(keys, size), (rows.X.min(0), rows.X.max(0))
        return cls(len(rows), *box, size, keys[kept], rows.take(kept), chunk.number, columns)

    def __add__(self, other: "Survey") -> "Survey":
        where = f"of chunk {other.last_chunk}"
        check_columns(other.rows.X.shape[1], self.rows.X.shape[1], f"X {where}")
        check_columns(other.rows.Y.shape[1], self.rows.Y.shape[1], f"Y {where}")
        check_dates(other.columns.dates or (), self.columns.dates or (), f"X {where}")
        keys = np.concatenate([self.keys, other.keys])
        kept = np.argsort(keys, kind="stable")[: self.size]  # That sort merges ordered runs.
        return Survey(
            self.count + other.count,
            np.minimum(self.lower, other.lower),
            np.maximum(self.upper, other.upper),
            self.size,
            keys[kept],
            (self.rows + other.rows).take(kept),
            other.last_chunk,
            other.columns._replace(dates=self.columns.dates),
        )

    def without_copies(self, is_discrete: bool = False) -> "Survey":
        tally = Tally.of(self.rows, self.size)
        common, extra = tally.recount(is_discrete)
        if common == 1:
            return self
        counts = np.rint(common * tally.counts + extra).astype(int)
        rows = tally.rows.take(np.repeat(np.arange(len(counts)), counts))
        return replace(self, count=self.count * len(rows) // len(self.rows), rows=rows)

    def same_rows(self, result: Any) -> Any:
        """The result of a later pass, once it is known to have counted as many rows."""
        if (count := getattr(result, "count", 0)) != self.count:
            raise ValueError(
                f"data gave {self.count:,} rows and then {count:,}. It must not be readable only "
                "once: each iteration has to yield the same rows."
            )
        return result

    @property
    def is_whole(self) -> bool:
        """Whether the subsample holds every row."""
        return self.count == len(self.rows)

    @property
    def extent(self) -> Array:
        return self.upper - self.lower

    @cached_property
    def grid_steps(self) -> Array:
        """[D]: the least step in each column of few distinct values, such as months. Else 0."""
        steps, most = [np.diff(np.unique(column)) for column in self.rows.X.T], len(self.rows) / 10
        return np.array([step.min() if 0 < len(step) < most else 0 for step in steps])


def take_survey(
    source: Source,
    num_features: int,
    bounds: Any,
    seed: Seed,
    observations: Any = None,
    least: int = 0,
) -> Survey:
    """Its subsample suits the features and has `least` rows, and its box covers `bounds`."""
    require_float64()
    if isinstance(source.data, Iterator):
        raise ValueError(
            "data is an iterator, which can be read only once, and several passes are needed. "
            "Pass an object whose __iter__ starts afresh, or a list with a copy of each chunk."
        )
    if check_count(num_features, "num_features") > MAX_STREAMED:
        raise ValueError(
            f"num_features is {num_features:,}, and the limit is {MAX_STREAMED:,}: every step of "
            "the fit factorises a matrix of that size."
        )
    key = int(np.random.default_rng(seed).integers(2**63))
    of_chunk = partial(Survey.of_chunk, max(sample_size(num_features), least), key)
    survey = source.reduce(
        of_chunk, Schema(support=observations and observations.support), "Surveying"
    )
    if survey is None:
        raise ValueError("data has no rows, or none with a weight above zero.")
    if observations and (width := survey.rows.Y.shape[1]) > 1:
        raise ValueError(
            f"Y has {width} columns, and this likelihood takes one. Fit each on its own."
        )
    if bounds is None:
        return survey
    box = np.vstack(
        [survey.lower, survey.upper, _corners(bounds, len(survey.lower), survey.columns)]
    )
    return replace(survey, lower=box.min(0), upper=box.max(0))


def _corners(bounds: Any, width: int, columns: Schema) -> Array:
    def read(table: Any) -> Array:
        table, dates = dates_as_days(select_columns(table, columns.X, "bounds"))
        check_dates(dates, columns.dates or (), "bounds")
        return as_matrix(table, "bounds")

    tables = [bounds]
    if isinstance(bounds, tuple | list):
        # A Series, such as `X.min()`, is labelled by column.
        tables = [end.to_frame().T if hasattr(end, "to_frame") else [end] for end in bounds]
    corners = [row for table in tables for row in read(table)]
    if len(corners) != 2 or any(len(corner) not in (1, width) for corner in corners):
        raise ValueError(f"bounds must be (lower, upper), each with 1 or {width} numbers.")
    return np.array([np.broadcast_to(corner, width) for corner in corners])


def _least(keys: Array, size: int) -> Array:
    # The keys are uniform, so this many standard deviations never leave too few.
    candidates = np.flatnonzero(keys < (size + 10 * np.sqrt(size)) / len(keys))
    return candidates[np.argsort(keys[candidates])[:size]]
