"""Read a table of any types as floats: numbers as they are, dates in parts, and levels as codes.

A column's values decide what it is, since dtypes change as a table is sliced, joined or stored.
"""

import datetime
import warnings
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format
from scipy import sparse
from sklearn.utils import check_array

from ..inputs import Array

MAX_NAMES = 24  # More levels than this, of which none repeats, are identifiers.
MISSING = ""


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
    """How one column is read. One that mixes numbers with words is read as both."""

    is_number: bool = False
    allows_text: bool = True
    date_format: str | None = None
    zone: Any = None
    levels: pd.Index | None = None
    is_code: bool = False
    """Whether the numbers are levels too, as postcodes are."""

    @classmethod
    def of(cls, column: pd.Series) -> "Column":
        if _is_numeric(column):
            return cls(is_number=True, allows_text=False)
        values = _distinct(column)[1].dropna()
        if values.empty:
            return cls()
        is_number = ~np.isnan(numbers := _numbers(values))
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
            reading = cls()
        elif is_number.mean() > 0.5:
            is_text = values[is_number].map(lambda value: isinstance(value, str)).all()
            is_whole = np.array_equal(numbers[is_number], numbers[is_number].round())
            reading = cls(is_number=True, is_code=bool(is_text and is_whole))
        elif date_format := _date_format(values):
            return cls(date_format=date_format, zone=getattr(values.iloc[0], "tzinfo", None))
        else:
            reading = cls()
        codes, keys = reading._keys(column)
        levels = pd.Index(keys[np.bincount(codes, minlength=len(keys)) > 0]).unique().sort_values()
        words = len(levels) - (MISSING in levels)
        if not words or MAX_NAMES < words == np.sum((keys != MISSING)[codes]):
            return reading
        return replace(reading, levels=levels)

    def _keys(self, column: pd.Series) -> tuple[Array, Array]:
        """The name of each distinct value, and for each row the place of its name."""
        codes, values = _distinct(column)
        keys = np.array(list(map(_key, values)), object)
        if self.is_number and not self.is_code:
            keys[~np.isnan(_numbers(values))] = MISSING
        return codes, keys

    def numbers(self, column: pd.Series) -> list[Array]:
        if self.date_format:
            return self._calendar(column)
        if not self.is_number:
            return []
        if _is_numeric(column):
            return [_numbers(column)]
        codes, values = _distinct(column)
        numbers = _numbers(values)
        if not self.allows_text and len(text := values[np.isnan(numbers)].dropna()):
            raise ValueError(
                f"Column {column.name!r} held numbers in fit, and now has {text.iloc[0]!r}. "
                "Pass the same columns in the same order, with NaN for what is missing."
            )
        return [numbers[codes]]

    def _calendar(self, column: pd.Series) -> list[Array]:
        codes, values = _distinct(column)
        dates = _dates(values, self.date_format)
        is_zoned = values.map(lambda value: getattr(value, "tzinfo", None) is not None)
        clock = dates.dt.tz_localize(None)
        if self.zone is not None:  # Hours and weekdays are those of the clock on the wall.
            clock = clock.mask(is_zoned, dates.dt.tz_convert(self.zone).dt.tz_localize(None))
        seconds, day = (clock - np.datetime64(0, "s")).dt.total_seconds(), clock.dt
        parts = seconds, day.dayofyear, day.day, day.weekday, day.hour + day.minute / 60
        return [part.to_numpy(float, na_value=np.nan)[codes] for part in parts]

    def codes(self, column: pd.Series) -> list[Array]:
        """Each row's place in `levels`, or −1."""
        if self.levels is None:
            return []
        codes, keys = self._keys(column)
        return [self.levels.get_indexer(keys)[codes]]


class Columns:
    """Reads tables like `table`, of which only `rows` count, as matrices: numbers, then codes."""

    def __init__(self, table: pd.DataFrame, rows: Array) -> None:
        self.readings = [Column.of(column.iloc[rows]) for _, column in table.items()]
        self.num_codes = sum(reading.levels is not None for reading in self.readings)

    def __call__(self, table: pd.DataFrame) -> Array:
        pairs = list(zip(self.readings, table.items(), strict=True))
        parts = [part for reading, (_, column) in pairs for part in reading.numbers(column)]
        parts += [part for reading, (_, column) in pairs for part in reading.codes(column)]
        matrix = np.array(parts, float).reshape(len(parts), len(table)).T
        matrix[np.isinf(matrix)] = np.nan
        return matrix


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biufm"


def _distinct(column: pd.Series) -> tuple[Array, pd.Series]:
    """Each row's place among the distinct values, and those, which end with None for a hole."""
    try:
        codes, found = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts have no hash.
        codes, found = pd.factorize(column.map(str, na_action="ignore"))
    values = [None if isinstance(v, str) and not v.strip() else v for v in found.tolist()]
    codes = np.where(codes < 0, len(values), codes)
    return codes, pd.Series([*values, None], dtype=object, name=column.name)


def _key(value: Any) -> str:
    """The same name for 1, 1.0 and "1"."""
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value) if float(value).is_integer() else float(value))
    return MISSING if value is None else str(value)


def _numbers(values: pd.Series) -> Array:
    """NaN for whatever is no number."""
    if types.infer_dtype(values) in ("timedelta", "timedelta64"):
        values = pd.to_timedelta(values).dt.total_seconds()
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split column {values.name!r} in two.")
    return numbers.to_numpy(float, na_value=np.nan)


def _dates(values: pd.Series, date_format: str | None) -> pd.Series:
    """In UTC, with NaT for whatever is no date."""
    if types.infer_dtype(values) == "period":
        values = values.map(lambda period: period.start_time, na_action="ignore")
    return pd.to_datetime(values, errors="coerce", utc=True, format=date_format)


def _date_format(values: pd.Series) -> str | None:
    """A format that reads nearly all of these as dates."""
    sample = values.iloc[:: 1 + len(values) // 1000]
    middle = sample.iloc[len(sample) // 2]
    if isinstance(middle, datetime.date | np.datetime64 | pd.Period):
        return "ISO8601"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a day and a month that cannot be in the given order.
        guesses = [guess_datetime_format(str(middle), first) for first in (False, True)]
    formats = [guess for guess in guesses if guess and "%Y" in guess and guess != "%Y"]
    shares = {f: _dates(sample, f).notna().mean() for f in ["ISO8601", *formats] if formats}
    return max(shares, key=shares.__getitem__) if max(shares.values(), default=0) > 0.9 else None
