"""Turn the data that users have into finite float64 matrices, or say what is wrong with them."""

from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import sparse

Array = npt.NDArray[Any]
Seed = int | np.random.Generator | None
Names = tuple[str, ...] | None


def as_matrix(
    values: Any,
    name: str = "X",
    *,
    columns: int | None = None,
    names: Names = None,
    first_row: int = 0,
    allow_empty: bool = False,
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
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(
            f"{name} has {matrix[row, column]} at row {first_row + row}, column {column}. "
            "Drop or fill missing values, whether NaN or masked, and infinite ones."
        )
    return matrix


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
            "Encode text and dates, and drop or fill missing values."
        ) from error
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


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


def common_length(X: Any, Y: Any, name: str = "data") -> int:
    """The number of rows, without reading any, once X and Y are known to pair up."""
    if not all(hasattr(A, "__len__") and getattr(A, "ndim", 1) for A in (X, Y)):
        raise ValueError(f"{name} must be a pair (X, Y) of arrays or DataFrames.")
    count, other = num_rows(X), num_rows(Y)
    if count != other:
        raise ValueError(f"In {name}, X has {count} rows and Y has {other}. They must match.")
    first, second = (getattr(A, "index", None) for A in (X, Y))
    is_labelled = hasattr(first, "equals") and hasattr(second, "equals")
    # Either reading may be meant: a Series made from an array also has the labels 0, 1, 2…
    if is_labelled and _is_reordered(first, second):
        raise ValueError(
            f"In {name}, the index of Y holds the labels of X's in another order. Pass "
            "`Y.loc[X.index]` to pair rows by label, or `Y.to_numpy()` to pair them by position."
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
