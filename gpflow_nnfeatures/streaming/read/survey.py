"""The cheap first pass: how many rows there are, their range, and a sample of them.

Every row has a random key that depends only on the seed and its position, and the sample is the
rows of least key. It is therefore the same however the data are cut into chunks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...duplicates import has_duplicates
from ...inputs import Array, Seed, check_columns, check_count
from ...tensors import require_float64
from .chunks import Chunk, Source
from .clocks import clock_of, on_clocks
from .columns import Schema
from .rows import Rows, Support

MAX_STREAMED = 8192
RARE = 1 / 8  # Zeros, and other labels or counts, each make up at least this share of the sample.


@dataclass(frozen=True, eq=False)
class Survey:
    count: float
    """Of all the rows."""
    events: int
    """How many of those have a label or a count above zero."""
    lower: Array
    upper: Array
    size: int
    keys: Array
    """Of the sample: below 1, or from 1 to 2 for events. Each kind keeps its `size` least."""
    rows: Rows
    last_chunk: int
    columns: Schema
    share: float = 1.0
    """The part of the data for which the sample stands."""

    @classmethod
    def of_chunk(cls, size: int, seed: int, chunk: Chunk) -> "Survey | None":
        rows, places, columns = chunk.clean()
        if not len(rows):
            return None
        if columns.duplicates:  # Equal rows then get equal keys, and are kept once.
            keys, index = np.unique(rows.hashes() / 2**65, return_index=True)
        else:
            generator = np.random.Generator(np.random.PCG64(seed).advance(chunk.start))
            keys, index = generator.random(places[-1] + 1)[places], np.arange(len(rows))
        keys += bool(columns.support) & (rows.Y[index, 0] > 0)
        kept, totals = _least(keys, size), (rows.counts.sum(), int(np.sum(keys >= 1)))
        box, sample = (rows.X.min(0), rows.X.max(0)), rows.take(index[kept])
        return cls(*totals, *box, size, keys[kept], sample, chunk.number, columns)

    def __add__(self, other: "Survey") -> "Survey":
        where = f"of chunk {other.last_chunk}"
        check_columns(other.rows.X.shape[1], self.rows.X.shape[1], f"X {where}")
        check_columns(other.rows.Y.shape[1], self.rows.Y.shape[1], f"Y {where}")
        self.columns.check(other.columns.clocks, f"X {where}")
        keys, index = np.unique(np.r_[self.keys, other.keys], return_index=True)
        kept = _least(keys, self.size)
        return Survey(
            self.count + other.count,
            self.events + other.events,
            np.minimum(self.lower, other.lower),
            np.maximum(self.upper, other.upper),
            self.size,
            keys[kept],
            (self.rows + other.rows).take(index[kept]),
            other.last_chunk,
            other.columns._replace(dates=self.columns.dates, zones=self.columns.zones),
        )

    def trimmed(self) -> "Survey":
        """With `size` rows. A rare kind gets more than its share, so the rest stand for more."""
        count = round(self.count)
        totals, size = np.array([count - self.events, self.events]), min(self.size, count)
        events = np.clip(size * self.events // count, int(RARE * size), int((1 - RARE) * size))
        events = np.clip(events, size - totals[0], totals[1])
        first = np.searchsorted(self.keys, 1)
        kept = np.r_[: size - events, first : first + events]
        kept = kept[np.argsort(self.keys[kept] % 1)]  # Back in random order.
        rates = ([size - events, events] / np.maximum(totals, 1))[1 * (kept >= first)]
        rows = replace(self.rows.take(kept), counts=rates.max() / rates)
        return replace(self, count=count, rows=rows, share=rates.max())

    def on_clocks(self, is_seasonal: bool) -> "Survey":
        """Seasons follow the wall clock. Without any, UTC keeps all instants apart."""
        zones = (clock_of(zone) if is_seasonal else zone and "UTC" for zone in self.columns.zones)
        columns = self.columns._replace(zones=tuple(zones))
        X = np.vstack([self.lower, self.upper, self.rows.X])
        local = on_clocks(X, columns.clocks)
        # The clock may go back between the first row and the next, so the box takes every offset.
        lower, upper = self.lower + (local - X).min(0), self.upper + (local - X).max(0)
        rows = replace(self.rows, X=np.asfortranarray(local[2:]))
        return replace(self, lower=lower, upper=upper, rows=rows, columns=columns)

    def same_rows(self, result: Any) -> Any:
        """The result of a later pass, once it is known to have counted as many rows."""
        if round(count := getattr(result, "count", 0)) != self.count:
            raise ValueError(
                f"data gave {self.count:,} rows and then {count:,.0f}. It must not be readable "
                "only once: each iteration has to yield the same rows."
            )
        return result

    @property
    def is_whole(self) -> bool:
        """Whether the sample holds every row."""
        return self.count == len(self.rows)

    @property
    def extent(self) -> Array:
        return self.upper - self.lower


def take_survey(
    source: Source,
    num_features: int,
    seed: Seed,
    support: Support | None,
    *,
    bounds: Any = None,
    is_seasonal: bool = False,
    least: int = 8192,
) -> Survey:
    """Its sample has `least` rows, and eight to a feature, so that no fit follows the noise far."""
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
    of_chunk = partial(Survey.of_chunk, max(8 * num_features, least), key)
    survey = source.reduce(of_chunk, Schema(support=support), "Surveying")
    if survey is None:
        raise ValueError("data has no rows, or none with a weight above zero.")
    survey = survey.trimmed().on_clocks(is_seasonal)
    rows, widths = survey.rows, (len(survey.lower), survey.rows.Y.shape[1])
    survey = replace(survey, columns=(columns := survey.columns._replace(widths=widths)))
    if not support and has_duplicates(rows.X, np.c_[rows.Y, rows.weights]):
        found = survey.same_rows(source.reduce(_Hashes.of_chunk, columns, "Finding duplicates"))
        hashes, repeats = np.unique(np.concatenate(found.parts), return_counts=True)
        columns = columns._replace(duplicates=(hashes[repeats > 1], repeats[repeats > 1]))
        survey = source.reduce(of_chunk, columns, "Surveying").trimmed()
    if bounds is None:
        return survey
    box = np.vstack([survey.lower, survey.upper, _corners(bounds, columns)])
    return replace(survey, lower=box.min(0), upper=box.max(0))


@dataclass(frozen=True)
class _Hashes:
    """Those of all rows, a chunk at a time."""

    parts: list[Array]
    count: int

    @classmethod
    def of_chunk(cls, chunk: Chunk) -> "_Hashes":
        rows = chunk.clean()[0]
        return cls([rows.hashes()], len(rows))

    def __add__(self, other: "_Hashes") -> "_Hashes":
        return _Hashes(self.parts + other.parts, self.count + other.count)


def _corners(bounds: Any, columns: Schema) -> Array:
    tables, width = [bounds], columns.widths[0] or 1
    if isinstance(bounds, tuple | list):
        # A Series, such as `X.min()`, is labelled by column.
        tables = [end.to_frame().T if hasattr(end, "to_frame") else [end] for end in bounds]
    any_width = columns._replace(widths=(None, None))
    corners = [row for table in tables for row in any_width.read(table, "bounds")[0]]
    if len(corners) != 2 or any(len(corner) not in (1, width) for corner in corners):
        raise ValueError(f"bounds must be (lower, upper), each with 1 or {width} numbers.")
    return np.array([np.broadcast_to(corner, width) for corner in corners])


def _least(keys: Array, size: int) -> Array:
    """The places of the `size` least keys of each kind, by rising key."""
    kinds = (np.flatnonzero(keys < 1), np.flatnonzero(keys >= 1))
    kept = np.concatenate(
        [own[np.argpartition(keys[own], size)[:size]] if len(own) > size else own for own in kinds]
    )
    return kept[np.argsort(keys[kept], kind="stable")]
