"""Decide whether the equal rows of a regression are duplicates, as a join or a resample leaves.

A duplicate agrees with its original exactly, which a fit would take for proof that there is no
noise. But equal rows are also ordinary wherever y takes few values, or often takes one. So the
decision is made for a table as a whole, and in doubt every row counts. Labels and counts always do.
"""

import numpy as np

from .inputs import Array

MIXER = np.uint64(0x9E3779B97F4A7C15)


def has_duplicates(X: Array, Y: Array, counts: Array | None = None) -> bool:
    """Whether more rows show that they were copied than show that they were measured again.

    A repeated row was copied if its x comes with no other y, and its y with no other x. An x that
    comes with several y was measured again. So may a table of several rows have been, without
    noise, each time that its typical row recurs. Each row stands for `counts` equal ones.
    """
    _, first, row = np.unique(row_hashes(X, Y), return_index=True, return_inverse=True)
    is_repeated = (counts := np.bincount(row, counts)) > 1
    if not is_repeated.any():
        return False
    ys_of_x, xs_of_y = (_occurrences(row_hashes(side[first])) for side in (X, Y))
    copied = np.sum(is_repeated & (ys_of_x == 1) & (xs_of_y == 1))
    tables = max(np.median(counts) - 1, 0) if len(counts) > 1 else 0
    return bool(copied > np.sum(1 / ys_of_x[ys_of_x > 1]).round() + tables)


def _occurrences(keys: Array) -> Array:
    _, place, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[place]


def row_hashes(*tables: Array) -> Array:
    """[N] integers that are evenly spread, and equal where the rows of these float64 tables are."""
    keys = np.full(len(tables[0]), MIXER)
    for column in (column for table in tables for column in table.T):
        keys ^= (column + 0.0).view(np.uint64)  # Adding zero turns −0 into 0.
        keys *= MIXER
        keys ^= keys >> np.uint64(32)
    return keys * MIXER
