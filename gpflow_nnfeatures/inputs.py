"""Turn the data that users have into finite float64 matrices, or say what is wrong with them."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import numpy.typing as npt
from scipy import sparse

Array = npt.NDArray[Any]
Seed = int | np.random.Generator | None
Names = tuple[str, ...] | None
Zones = dict[int, str]
"""For each column of dates, the name of its time zone, or "" if it has none."""

MISSING = ". Drop or fill missing values, whether NaN or masked, and infinite ones."
_DATES, _SPANS = (date, np.datetime64), (timedelta, np.timedelta64)


def as_matrix(
    values: Any,
    name: str = "X",
    *,
    columns: int | None = None,
    names: Names = None,
    first_row: int = 0,
    allow_empty: bool = False,
    allow_missing: bool = False,
) -> Array:
    """`values` as [N, D]. A vector is one column. Clean input is not copied.

    A table's columns are put in the order of `names`. Errors count rows from `first_row`.
    """
    values = select_columns(values, names, name)
    matrix = as_floats(values, name)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise ValueError(f"{name} has shape {matrix.shape}. Reshape it to [rows, columns].")
    if matrix.size == 0 and not allow_empty:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}.")
    if columns is not None:
        check_columns(matrix.shape[1], columns, name)
    if not allow_missing:
        check_entries(np.isfinite(matrix), matrix, name, MISSING, first_row)
    return matrix


def check_entries(is_good: Array, matrix: Array, name: str, fault: str, first_row: int = 0) -> None:
    """Raise a ValueError that names the first entry that is not good, and goes on with `fault`."""
    if not is_good.all():
        row, column = np.argwhere(~is_good)[0]
        place = f"row {first_row + row}, column {column}"
        raise ValueError(f"{name} has {matrix[row, column]:.12g} at {place}{fault}")


def as_floats(values: Any, name: str = "X") -> Array:
    """An array of any shape in float64, with NaN for each missing or masked value."""
    if sparse.issparse(values):
        raise ValueError(f"{name} is a sparse matrix. Pass its `.toarray()`.")
    try:
        # polars and pyarrow would give times as numbers, in a unit of their own.
        if not hasattr(values, "iloc") and any(kind.is_temporal() for kind in _dtypes(values)):
            raise TypeError("it holds dates or time spans")
        array = _with_nan(values) if hasattr(values, "isna") else np.asarray(values)
        if array.dtype.kind in "cmM":  # NumPy would convert these, and missing dates, in silence.
            raise TypeError(f"it holds {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a table of numbers ({error}). "
            "Encode text, convert dates with `as_days`, and drop or fill missing values."
        ) from error
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def as_days(values: Any) -> Any:
    """Dates as days since 1970, and time spans as days: the unit in which we read such columns.

    Use it to give a kernel's period or lengthscale as a time span, and to hand a table with dates
    to a stock GPflow model:

        weekly = Periodic(SquaredExponential(), period=as_days(pandas.Timedelta(weeks=1)))

    :param values: a date or a time span of Python, NumPy or pandas, which gives a float. Or an
        array, list or table of any, which gives an array. Numbers are left as they are, and a
        time with a zone is taken in UTC.
    :return: a float, or a float64 array in the shape of `values`.
    """
    if isinstance(values, _DATES + _SPANS):
        return _day(values)
    return as_floats(dates_as_days(values)[0], "The argument of as_days")


def _frame(values: Any) -> Any:
    """A table or column of pandas, polars, pyarrow and the like as a narwhals frame. Else None."""
    if hasattr(values, "isetitem") and not values.columns.is_unique:  # Only pandas allows that.
        values = values.set_axis(range(values.shape[1]), axis=1)
    if hasattr(values, "to_struct_array"):  # narwhals takes a pyarrow RecordBatch only this way.
        return nw.from_arrow(values, backend="pyarrow")
    found = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(found, nw.Series):
        return found.alias("values").to_frame()
    return found if isinstance(found, nw.DataFrame) else None


def _dtypes(values: Any) -> list[Any]:
    return [] if (frame := _frame(values)) is None else list(frame.schema.values())


def dates_as_days(values: Any) -> tuple[Any, Zones]:
    """`values` with days, in UTC, for its dates and time spans, and the columns that held dates."""
    if (frame := _frame(values)) is not None:
        if all(kind.is_numeric() for kind in frame.schema.values()):
            return values, {}
        columns = [
            (c.to_native(), getattr(c.dtype, "time_zone", None)) for c in frame.iter_columns()
        ]
    else:
        with suppress(ValueError):  # `as_matrix` explains ragged rows.
            values = np.asarray(values) if isinstance(values, list | tuple) else values
        kind = getattr(getattr(values, "dtype", None), "kind", "f")
        if kind not in "mMO" or values.ndim not in (1, 2):
            return values, {}
        columns = [(column, None) for column in ([values] if values.ndim == 1 else values.T)]
    days, zones = zip(*(_days(*column) for column in columns), strict=True)
    table = np.stack(days, -1) if len(getattr(values, "shape", ())) == 2 else days[0]
    return table, {j: zone for j, zone in enumerate(zones) if zone is not None}


def _days(column: Any, zone: Any = None) -> tuple[Array, str | None]:
    """One column, in days if it holds dates or time spans, and its zone if it holds dates."""
    if hasattr(column, "isna"):  # pandas has types that NumPy would turn into slow objects.
        if str(column.dtype).startswith("period"):
            column = column.array.to_timestamp()
        kind, zone = column.dtype.kind, zone or getattr(column.dtype, "tz", None)
        is_time = kind in "mM"
        column = column.to_numpy(f"{kind}8[us]") if is_time else _with_nan(column)
    column = np.asanyarray(column)
    if (kind := column.dtype.kind) in "mM":
        unit = f"{kind}8[us]"
        days = (column.astype(unit) - np.zeros((), unit)) / np.timedelta64(1, "D")
        return np.ma.filled(days, np.nan), str(zone or "") if kind == "M" else None
    entries = column if kind == "O" else ()
    first = next((entry for entry in entries if not isinstance(entry, float | None)), None)
    if not isinstance(first, _DATES + _SPANS):
        return column, None
    zone = str(getattr(first, "tzinfo", None) or "") if isinstance(first, _DATES) else None
    return np.array([_day(entry) for entry in column]), zone


def _with_nan(values: Any) -> Array:
    """A table or column of pandas as an array, with NaN for each of its kinds of missing value."""
    array = np.asarray(values)
    return np.where(values.isna(), np.nan, array) if array.dtype == object else array


def _day(entry: Any) -> Any:
    if isinstance(entry, np.datetime64 | np.timedelta64):
        return float(_days(np.array([entry]))[0][0])
    if isinstance(entry, datetime):
        offset = entry.utcoffset() if entry.tzinfo else timedelta()
        entry = entry.replace(tzinfo=None) - datetime(1970, 1, 1) - (offset or timedelta())
    elif isinstance(entry, date):
        entry = entry - date(1970, 1, 1)
    return entry.total_seconds() / 86_400 if hasattr(entry, "total_seconds") else entry


def column_names(values: Any) -> Names:
    """The labels of a table's columns, or None for an array."""
    labels = getattr(values, "columns", None)
    if labels is not None and not hasattr(values, "iloc"):  # pyarrow's `columns` are the data.
        labels = getattr(_frame(values), "columns", labels)
    return None if labels is None else tuple(map(str, labels))


def select_columns(values: Any, names: Names, name: str = "X") -> Any:
    """The columns `names` of a table, in that order. Without labels, columns count by position."""
    found = column_names(values)
    if names is None or found is None or found == names:
        return values
    if all(found.count(label) == names.count(label) == 1 for label in names):
        return _frame(values)[:, [found.index(label) for label in names]].to_native()
    # 0, 1, 2… is what pandas calls the columns of a bare array.
    if tuple(map(str, range(len(names)))) in (found, names):
        return values
    raise ValueError(
        f"{name} has the columns {list(found)}, where {list(names)} are expected, each once. "
        "Rename them, or pass `.to_numpy()` to have them count by position."
    )


def as_data(data: Any, name: str = "data") -> tuple[Array, Array]:
    """A pair (X, Y) as two matrices with the same rows."""
    X, Y = as_pair(data, name)
    matrices = as_matrix(X, f"X of {name}"), as_matrix(Y, f"Y of {name}")
    common_length(X, Y, name)
    return matrices


def as_pair(data: Any, name: str = "data") -> tuple[Any, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"{name} must be a pair (X, Y).")
    return data[0], data[1]


def common_length(X: Any, Y: Any, name: str = "data", side: str = "Y") -> int:
    """The number of rows, without reading any, once X and Y are known to pair up."""
    if not all(hasattr(A, "__len__") and getattr(A, "ndim", 1) for A in (X, Y)):
        raise ValueError(
            f"{name} must be a pair (X, Y) of arrays or DataFrames, as must any weights."
        )
    count, other = num_rows(X), num_rows(Y)
    if count != other:
        raise ValueError(f"In {name}, X has {count} rows and {side} has {other}. They must match.")
    first, second = (getattr(A, "index", None) for A in (X, Y))
    is_labelled = hasattr(first, "equals") and hasattr(second, "equals")
    # Either reading may be meant: a Series made from an array also has the labels 0, 1, 2…
    if is_labelled and _is_reordered(first, second):
        raise ValueError(
            f"In {name}, the index of {side} holds the labels of X's in another order. Pass "
            f"`{side}.loc[X.index]` to pair rows by label, or `{side}.to_numpy()` to pair them by "
            "position."
        )
    return count


def _is_reordered(first: Any, second: Any) -> bool:
    return not first.equals(second) and first.isin(second).all() and second.isin(first).all()


def shape_of(values: Any) -> tuple[int, ...]:
    """Without converting a table. Ragged lists have no axes, and `as_matrix` explains them."""
    with suppress(ValueError):
        return np.shape(values)
    return ()


def num_rows(values: Any) -> int:
    return values.shape[0] if sparse.issparse(values) else len(values)


def take_rows(values: Any, rows: slice | Array) -> Any:
    """Rows by position, in the form that the user has them."""
    return (values.tocsr() if sparse.issparse(values) else getattr(values, "iloc", values))[rows]


def check_columns(found: int | None, expected: int | None, name: str = "X") -> None:
    if found is not None and expected is not None and found != expected:
        raise ValueError(
            f"{name} has {found} columns where {expected} are expected. "
            "Pass the same columns throughout; `input_dim` counts those left by `active_dims`."
        )


def check_count(value: Any, name: str, minimum: int = 1, maximum: float = np.inf) -> int:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    if value > maximum:
        raise ValueError(f"{name} is at most {maximum:,}, not {value:,}.")
    return int(value)


def subsample(X: Array, size: int, rng: np.random.Generator) -> Array:
    """At most `size` rows, drawn without replacement."""
    return X if len(X) <= size else X[rng.choice(len(X), size, replace=False)]


def stratified(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` places, each about as often as its weight asks."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges[:-1], (np.arange(count) + rng.random()) * edges[-1] / count)
