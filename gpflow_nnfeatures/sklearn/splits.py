"""Which rows to fit, with what weights, and which of them belong on one side of any split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..duplicates import has_duplicates, row_hashes
from ..inputs import Array

MIN_HELD_OUT, MAX_HELD_OUT = 400, 8192


class Rows(NamedTuple):
    """A row of weight 2 counts as two equal rows. No split may part the rows of a group."""

    X: Array
    y: Array
    weights: Array
    groups: Array

    def take(self, places: Array) -> "Rows":
        return Rows(*(A[places] for A in self))


def grouped_rows(
    X: Array, y: Array, weights: Array, is_label: bool, merges: bool, rng: np.random.Generator
) -> Rows:
    """The rows in random order, whatever order they came in, with groups numbered from 0.

    Duplicates become one row, and only the ratios of weights then matter. With `merges`, any equal
    rows become one, which counts for all of them.
    """
    x = np.unique(row_hashes(np.where(np.isnan(X), np.inf, X)), return_inverse=True)[1]
    level = np.unique(y, return_inverse=True)[1]
    _, places, pair = np.unique(level * len(y) + x, return_index=True, return_inverse=True)
    # Labels agree by chance, so it takes a continuous column to show that a row was copied.
    continuous = [column for column in X.T if is_label and np.any(column % 1 > 0)]
    finest = sorted(continuous, key=lambda column: len(pd.unique(column)))[-1:]
    sides = x[:, None] + 0.0, np.column_stack([y, *finest])
    # However heavy a row is, its weight shows no more than that it recurs.
    if (finest or not is_label) and has_duplicates(*sides, np.minimum(weights, 2)):
        merges, weights = True, weights / max(np.median(np.bincount(pair, weights)), 1)
    if merges:
        weights = np.bincount(pair, weights)
    else:
        places = np.argsort(pair, kind="stable")
        weights = weights[places]
    order = rng.permutation(len(places))
    places, weights = places[order], weights[order]
    X, level = X[places], level[places]
    keys = _group_keys(x[places], level, weights, _is_continuous(X, level) & (not is_label))
    return Rows(X, y[places], weights, pd.factorize(keys)[0])


def _group_keys(x: Array, y: Array, weights: Array, is_continuous: Array) -> Array:
    """Rows that could give each other's y away get one key. x and y number their distinct values.

    A join copies a continuous y, even beside a running number. Under any other y, a duplicate
    repeats its x. But an x that comes with several y was measured again, and its rows are each
    their own, unless they are tallies.
    """
    by_x = pd.DataFrame({"y": y, "weight": weights, "is_continuous": is_continuous}).groupby(x)
    varies = by_x.transform("min") != by_x.transform("max")
    is_tally = varies.y & varies.weight & ~by_x.is_continuous.transform("min")
    shares_x = _is_rare(x) & (is_tally | ~(varies.y | is_continuous))
    return np.select([shares_x, is_continuous], [3 * x, 3 * y + 1], 3 * np.arange(len(x)) + 2)


def _is_rare(values: Array) -> Array:
    """A commoner value is a level, which new rows share. Held out whole, it would skew a split."""
    counts = np.bincount(values)
    return counts[values] ** 2 <= len(counts)


def _is_continuous(X: Array, y: Array) -> Array:
    """Whether each row's y is rare, or its rows agree in a column with about as many values."""
    counts, first = np.bincount(y), np.unique(y, return_index=True)[1][y]
    fine = (column for column in X.T if 2 * len(pd.unique(column)) > len(counts))
    is_joined = sum(np.bincount(y, column != column[first]) == 0 for column in fine)
    return _is_rare(y) | ((is_joined > 0) & (counts <= len(y) / 20))[y]


def held_out_split(rows: Rows, is_label: bool) -> tuple[Rows, Rows]:
    """The training rows, and about a tenth of all rows in other groups."""
    # Groups are numbered as they first come, so the large ones would come first.
    sizes = np.bincount(rows.groups)
    order = np.argsort(row_hashes(np.arange(len(sizes), dtype=float)[:, None]))
    count = np.clip(len(rows.y) / 10, MIN_HELD_OUT, MAX_HELD_OUT)
    held = order[: 1 + np.searchsorted(np.cumsum(sizes[order]), count)]
    if is_label:  # However rare a class is, it needs a row to train on.
        held = np.setdiff1d(held, rows.groups[np.unique(rows.y, return_index=True)[1]])
    is_held = np.isin(rows.groups, held)
    return rows.take(~is_held), rows.take(is_held)
