"""Read a table of any types as floats: numbers as they are, dates in parts, and levels as codes.

A column's values decide what it is, since dtypes change as a table is sliced, joined or stored.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse
from sklearn.utils import check_array

from ..inputs import Array
from .cells import MAX_NAMES, MISSING, ORDERS, Cells, epoch_seconds, folded, spelling

DAY = 86_400
CYCLES = {"year": 366 * DAY, "month": 31 * DAY, "week": 7 * DAY, "day": DAY}


def as_table(X: Any) -> pd.DataFrame:
    """X as a DataFrame, without a copy, or scikit-learn's error for its shape."""
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.nan, X.data.astype(object))
    elif not (hasattr(X, "__array__") or sparse.issparse(X)):
        X = np.array(X, object)  # NumPy would make text of the numbers beside a string.
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False), copy=False)


@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read. Any words among its numbers, times or dates are levels."""

    kind: str
    allows_text: bool = True
    levels: pd.Index | None = None
    is_code: bool = False
    """Whether the numbers are levels too, as postcodes are."""
    date_format: str = ""
    cycles: tuple[str, ...] = ()
    zone: Any = None
    offsets: tuple[float, float] = (np.inf, -np.inf)
    """For dates without a zone, the range of the offsets from UTC that they came with."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "kind" not in state and state["date_format"]:  # As in older pickles.
            state |= {"kind": "dates", "cycles": tuple(CYCLES), "zone": state["zone"] or "UTC"}
        elif "kind" not in state:
            state |= {"kind": "numbers or times" if state["is_number"] else "words"}
        vars(self).update(state)

    @classmethod
    def of(cls, column: pd.Series) -> "Column":
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {column.name!r} in two.")
        cells = Cells(column.infer_objects() if infer_dtype(column) == "datetime" else column)
        reading = cls(cells.typed, allows_text=False) if cells.typed else cls._of_text(cells)
        if reading.kind != "dates" or column.isna().all():
            return reading
        clock, offsets, order = cells.dates("")
        # Within one turn, a cycle is collinear with time: it would fit the trend, and wrap.
        cycles = tuple(
            name for name in CYCLES if np.nanmax(clock) - np.nanmin(clock) > CYCLES[name]
        )
        zone = pd.DatetimeIndex(cells.column).tz if cells.typed else None
        ends = np.nanmin([*offsets, np.inf]), np.nanmax([*offsets, -np.inf])
        return replace(reading, date_format=order, cycles=cycles, zone=zone, offsets=ends)

    @classmethod
    def _of_text(cls, cells: Cells) -> "Column":
        counts, dtype = Counter(cells.kinds[cells.kinds != MISSING]), cells.column.dtype
        words = counts.pop("words", 0)
        kind = counts.most_common(1)[0][0] if counts.total() > words else "words"
        if dtype == "category" and not (dtype.ordered and set(counts) == {"numbers"}):
            kind = "words"
        if kind != "words":
            cells.check(cells.kinds, {kind, "words"} - {"amounts"}, f"holds mostly {kind}")
        own = np.flatnonzero((cells.kinds == kind) & (kind != "words"))
        are_digits = (isinstance(cells.values[i], str) and cells.texts[i].isdigit() for i in own)
        is_code, names = kind == "numbers" and all(are_digits), cells.texts.copy()
        names[own] = names[own] if is_code else MISSING
        levels = pd.Index(pd.unique(names[cells.places]), object).sort_values()
        count = len(levels) - (MISSING in levels)
        if not count or MAX_NAMES < count == np.sum(names[cells.places] != MISSING):
            return cls(kind if kind != "words" else "identifiers" if count else "missing values")
        return cls(kind, levels=levels, is_code=is_code)

    @property
    def width(self) -> int:
        """How many numbers it gives."""
        return 1 + len(self.cycles) if self.kind.startswith(("numbers", "times", "dates")) else 0

    def __str__(self) -> str:
        details = {
            f"as {self.date_format}": self.date_format in ORDERS,
            f"in {self.zone}": self.zone,
            f"cycles of {'/'.join(self.cycles)}": self.cycles,
            f"{len(self._exact)} levels": self._exact,
        }
        return ", ".join([self.kind, *filter(details.get, details)])

    def read(self, column: pd.Series) -> tuple[list[Array], list[Array]]:
        """Its numbers, and each row's place in `levels`, which is −1 for a new level."""
        cells, kinds = Cells(column), self.kind.split()
        if self.levels is None and (cells.typed in kinds or not self.width):
            return self._numbers(cells), []
        codes = np.array([self._code(spelling(value)) for value in cells.values])
        if self.width:
            # Where the fit saw no words, "?" is a missing value, but "12 kg" is not.
            words = "".join(cells.texts[cells.kinds == "words"] if self.levels is None else [])
            allowed = {
                *kinds,
                "words" if self.allows_text and not re.search(r"\d", words) else MISSING,
            }
            cells.check(
                np.where(codes < 0, cells.kinds, MISSING), allowed, f"held {self.kind} in fit"
            )
            codes[np.isin(cells.kinds, kinds) & (not self.is_code)] = self._code(MISSING)
        elif cells.typed and np.all(codes[:-1] < 0):
            cells.check(cells.kinds, set(Cells(pd.Series(self.levels)).kinds), "held words in fit")
        return self._numbers(cells), [] if self.levels is None else [codes[cells.places]]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: i for i, level in enumerate([] if self.levels is None else self.levels)}

    @cached_property
    def _folded(self) -> dict[str, int]:
        """Levels that differ only in spelling stay apart, and then no third spelling matches."""
        counts = Counter(map(folded, self._exact))
        return {key: i for level, i in self._exact.items() if counts[key := folded(level)] == 1}

    def _code(self, text: str) -> int:
        code = self._exact.get(text, self._exact.get(text.strip(), -1))
        return self._folded.get(folded(text), -1) if code < 0 and self._exact else code

    def _numbers(self, cells: Cells) -> list[Array]:
        """For dates, the time and its place in each cycle, on the clock that the fit had."""
        if self.kind != "dates":
            return [cells.numbers()] if self.width else []
        clock, offsets, _ = cells.dates(self.date_format)
        if self.zone is not None and (is_zoned := ~np.isnan(offsets)).any():
            instants = pd.DatetimeIndex((clock - offsets)[is_zoned].astype("M8[s]"), tz="UTC")
            shifts = epoch_seconds(instants.tz_convert(self.zone).tz_localize(None))
            clock[is_zoned] += shifts - epoch_seconds(instants) - offsets[is_zoned]
        elif np.any((offsets < self.offsets[0]) | (offsets > self.offsets[1])):
            raise cells.refusal(
                "has an offset from UTC that it did not have in fit, so its clock is unknown",
                "Pass `pd.to_datetime({}, utc=True).dt.tz_convert(zone).dt.tz_localize(None)`, "
                "with the zone of the times given to fit",
            )
        days, seconds = np.divmod(np.nan_to_num(clock), DAY)
        dates = days.astype("M8[D]")
        year, month = ((dates - dates.astype(f"M8[{unit}]")).astype(int) + 1 for unit in "YM")
        turns = {"year": year, "month": month, "week": (days + 3) % 7, "day": seconds // 60 / 60}
        return [clock, *(np.where(np.isnan(clock), np.nan, turns[name]) for name in self.cycles)]


class Columns:
    """Reads tables like `table` as matrices: numbers, then codes."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.readings = [Column.of(column) for _, column in table.items()]
        self.num_codes = sum(reading.levels is not None for reading in self.readings)

    @property
    def sources(self) -> Array:
        """For each column of the matrix, the place in the table of the one that it comes from."""
        widths = [(reading.width, reading.levels is not None) for reading in self.readings]
        return np.repeat(np.tile(np.arange(len(widths)), 2), np.ravel(widths, "F"))

    def __call__(self, table: pd.DataFrame) -> Array:
        pairs = zip(self.readings, table.items(), strict=True)
        numbers, codes = zip(*(reading.read(column) for reading, (_, column) in pairs), strict=True)
        parts = [part for some in numbers + codes for part in some]
        matrix = np.array(parts, float).reshape(len(parts), len(table)).T
        matrix[np.isinf(matrix)] = np.nan
        return matrix
