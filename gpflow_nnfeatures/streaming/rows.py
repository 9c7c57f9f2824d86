"""Clean rows, and the reading of a user's columns by which a fit and its model get them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from ..inputs import Array, check_entries, dates_as_days, select_columns
from ..models import Reader

Support = Callable[[Array], tuple[Array, str]]
"""Tells which entries of Y a likelihood allows, and the fault of the others."""


def labels(Y: Array) -> tuple[Array, str]:
    fault = ", and Bernoulli takes only 0 and 1. Pass booleans, such as `y == label`."
    return (Y == 0) | (Y == 1), fault


def counts(Y: Array) -> tuple[Array, str]:
    fault = ", and Poisson takes only whole numbers from 0. Pass the counts themselves."
    return (Y >= 0) & (np.round(Y) == Y), fault


@dataclass(frozen=True, eq=False)
class Rows:
    X: Array
    Y: Array
    weights: Array
    """[N]. Under Gaussian noise, a row's variance is the model's over its weight."""
    codings: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What `tables` has found out about X, for the next basis on the same rows."""

    def __len__(self) -> int:
        return len(self.X)

    def __add__(self, other: "Rows") -> "Rows":
        X = np.hstack([self.X.T, other.X.T]).T
        return Rows(X, np.vstack([self.Y, other.Y]), np.r_[self.weights, other.weights])

    def take(self, index: Array) -> "Rows":
        # X stays in Fortran order, since every later step reads a column at a time.
        return Rows(self.X.T.take(index, 1).T, self.Y.take(index, 0), self.weights.take(index))

    @property
    def is_weighted(self) -> bool:
        return bool(np.any(self.weights != 1))

    @property
    def mean(self) -> Array:
        """Of Y. It is taken about a row, so that a constant y has no spread, even from rounding."""
        return self.Y[0] + np.average(self.Y - self.Y[0], 0, self.weights)


@dataclass(frozen=True)
class StreamReader(Reader):
    """Reads dates and time spans as days, and refuses targets that the likelihood cannot have."""

    dates: tuple[int, ...] = ()
    support: Support | None = None

    def inputs(self, X: Any, name: str = "X", first_row: int = 0) -> Any:
        if not tf.is_tensor(X):
            X, dates = dates_as_days(select_columns(X, self.names, name))
            check_dates(dates, self.dates, name)
        return super().inputs(X, name, first_row)

    def targets(self, Y: Any, name: str = "Y") -> Any:
        Y = super().targets(Y, name)
        if self.support and isinstance(Y, np.ndarray) and Y.ndim == 2:
            is_allowed, fault = self.support(Y)
            check_entries(is_allowed, Y, name, fault)
        return Y


def check_dates(found: tuple[int, ...], expected: tuple[int, ...], name: str) -> None:
    """Numbers in a column of dates are days. Dates in a column of numbers have no known unit."""
    if extra := sorted(set(found) - set(expected)):
        raise ValueError(
            f"{name} has dates in column {extra[0]}, where the first rows had numbers. Pass the "
            "same kind throughout: `as_days` gives days since 1970."
        )
