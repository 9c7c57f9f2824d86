"""Turn the data that users have into finite float64 matrices, or say what is wrong with them."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import sparse

Array = npt.NDArray[Any]
Seed = int | np.random.Generator | None
Names = tuple[str, ...] | None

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
        array = np.asarray(values)
        if array.dtype.kind in "cmM":  # NumPy would convert these, and missing dates, in silence.
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype == object and hasattr(values, "isna"):
            array = np.where(values.isna(), np.nan, array)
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


def dates_as_days(values: Any) -> tuple[Any, tuple[int, ...]]:
    """`values` with days for its dates and time spans, and the columns that held dates."""
    if hasattr(values, "isetitem"):  # A DataFrame, whose columns each have a type.
        kinds = [dtype.kind for dtype in values.dtypes]
        found = {j: _days(values.iloc[:, j]) for j, kind in enumerate(kinds) if kind in "mMO"}
        values = values.copy(deep=False) if found else values
        for j, (days, _) in found.items():
            values.isetitem(j, days)
        return values, tuple(j for j, (_, is_date) in found.items() if is_date)
    table = values
    if isinstance(values, list | tuple):
        with suppress(ValueError):  # `as_matrix` explains ragged rows.
            table = np.asarray(values)
    if getattr(getattr(table, "dtype", None), "kind", "f") not in "mMO" or table.ndim not in (1, 2):
        return table, ()
    days, is_date = zip(*map(_days, [table] if table.ndim == 1 else table.T), strict=True)
    return np.stack(days, -1).reshape(table.shape), tuple(np.flatnonzero(is_date).tolist())


def _days(column: Any) -> tuple[Any, bool]:
    """One column, in days if it holds dates or time spans, and whether it holds dates."""
    if str(column.dtype).startswith("period"):
        column = column.array.to_timestamp()
    if (kind := column.dtype.kind) != "O":
        unit = f"{kind}8[us]"
        times = column.to_numpy(unit) if hasattr(column, "to_numpy") else column.astype(unit)
        days = (times - np.zeros((), unit)) / np.timedelta64(1, "D")
        return np.ma.filled(days, np.nan), kind == "M"
    first = next((entry for entry in column if entry is not None and entry is not np.nan), None)
    if not isinstance(first, _DATES + _SPANS):
        return column, False
    return np.array([_day(entry) for entry in column]), isinstance(first, _DATES)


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
    return None if labels is None else tuple(map(str, labels))


def select_columns(values: Any, names: Names, name: str = "X") -> Any:
    """The columns `names` of a table, in that order. Without labels, columns count by position."""
    found = column_names(values)
    if names is None or found is None or found == names:
        return values
    if all(found.count(label) == names.count(label) == 1 for label in names):
        labels = list(values.columns)
        return values[[labels[found.index(label)] for label in names]]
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


def num_rows(values: Any) -> int:
    return values.shape[0] if sparse.issparse(values) else len(values)


def take_rows(values: Any, rows: slice) -> Any:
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


def row_keys(X: Array) -> Array:
    """[N] keys that are equal where rows are. `np.unique` sorts them much faster than rows."""
    rows = np.ascontiguousarray(X + 0.0)  # Adding zero turns −0 into 0.
    return rows.view(f"V{rows[0].nbytes}").ravel()
