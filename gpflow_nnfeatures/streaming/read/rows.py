"""Clean rows, and the targets that each likelihood allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...duplicates import row_hashes
from ...inputs import Array

Support = Callable[..., tuple[Array, str]]
"""Tells which entries of Y, with or without weights, are allowed, and the fault of the others."""

EXPOSURE = (
    "For counts with an exposure, fit their rates with the exposure as the weight: "
    "(X, counts / exposure, exposure)."
)


def labels(Y: Array, has_weights: bool = False) -> tuple[Array, str]:
    fault = ", and Bernoulli takes only 0 and 1. Pass booleans, such as `y == label`."
    return (Y == 0) | (Y == 1), fault


def counts(Y: Array, has_weights: bool = False) -> tuple[Array, str]:
    if has_weights:
        return Y >= 0, ", and Poisson takes no negative rates."
    fault = f", and Poisson takes only whole numbers from 0. {EXPOSURE}"
    return (Y >= 0) & (np.round(Y) == Y), fault


@dataclass(frozen=True, eq=False)
class Rows:
    X: Array
    Y: Array
    weights: Array
    """[N]. Under Gaussian noise, a row's variance is the model's over its weight."""
    counts: Array
    """[N]: how many rows each stands for. That is under 1 for a duplicate."""
    codings: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What `tables` has found out about X, for the next basis on the same rows."""

    def __len__(self) -> int:
        return len(self.X)

    def __add__(self, other: "Rows") -> "Rows":
        X, Y = np.hstack([self.X.T, other.X.T]).T, np.vstack([self.Y, other.Y])
        return Rows(X, Y, np.r_[self.weights, other.weights], np.r_[self.counts, other.counts])

    def take(self, index: Array) -> "Rows":
        # X stays in Fortran order, since every later step reads a column at a time.
        X = self.X.T.take(index, 1).T
        return Rows(X, self.Y.take(index, 0), self.weights[index], self.counts[index])

    def hashes(self) -> Array:
        return row_hashes(self.X, self.Y, self.weights[:, None])

    @property
    def mean(self) -> Array:
        """Of Y. It is taken about a row, so that a constant y has no spread, even from rounding."""
        return self.Y[0] + np.average(self.Y - self.Y[0], 0, self.weights * self.counts)
