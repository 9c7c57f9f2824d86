"""Turn the data that users have into finite float64 matrices, or say what is wrong with them."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Seed = int | np.random.Generator | None


def as_matrix(
    values: Any, name: str = "X", *, columns: int | None = None, allow_empty: bool = False
) -> Array:
    """`values` as [N, D]. A vector is one column. Clean input is not copied."""
    try:
        matrix = np.asarray(values)
        if matrix.dtype.kind in "cmM":  # NumPy would convert these, and missing dates, in silence.
            raise TypeError(f"it holds {matrix.dtype}")
        matrix = matrix.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a table of numbers ({error}). "
            "Encode text and dates, and drop or fill missing values."
        ) from error
    if np.ma.is_masked(values):
        matrix = np.where(values.mask, np.nan, matrix)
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
            f"{name} has {matrix[row, column]} at row {row}, column {column}. "
            "Drop or fill NaN and infinite values."
        )
    return matrix


def as_data(data: Any, name: str = "data") -> tuple[Array, Array]:
    """A pair (X, Y) as two matrices with the same rows."""
    X, Y = as_pair(data, name)
    X, Y = as_matrix(X, f"X of {name}"), as_matrix(Y, f"Y of {name}")
    common_length(X, Y, name)
    return X, Y


def as_pair(data: Any, name: str = "data") -> tuple[Any, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"{name} must be a pair (X, Y).")
    return data[0], data[1]


def common_length(X: Any, Y: Any, name: str = "data") -> int:
    """The number of rows, without reading any."""
    if not all(hasattr(A, "__len__") and getattr(A, "ndim", 1) for A in (X, Y)):
        raise ValueError(f"{name} must be a pair (X, Y) of arrays or DataFrames.")
    if len(X) != len(Y):
        raise ValueError(f"In {name}, X has {len(X)} rows and Y has {len(Y)}. They must match.")
    return len(X)


def check_columns(found: int | None, expected: int | None, name: str = "X") -> None:
    if found is not None and expected is not None and found != expected:
        raise ValueError(
            f"{name} has {found} columns where {expected} are expected. "
            "Pass the same columns throughout; `input_dim` counts those left by `active_dims`."
        )


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def subsample(X: Array, size: int, rng: np.random.Generator) -> Array:
    """At most `size` rows, drawn without replacement."""
    return X if len(X) <= size else X[rng.choice(len(X), size, replace=False)]


def row_keys(X: Array) -> Array:
    """[N] keys that are equal where rows are. `np.unique` sorts them much faster than rows."""
    rows = np.ascontiguousarray(X + 0.0)  # Adding zero turns −0 into 0.
    return rows.view(f"V{rows[0].nbytes}").ravel()
