"""Frequencies for one column at a time, for the sinusoids that can start a network."""

import numpy as np

from ..inputs import Array

ROWS_PER_VALUE = 20
ROWS_PER_BIN, MIN_BINS = 500, 32
MAX_FREQUENCY = 300.0


def columnwise_frequencies(X: Array, count: int) -> Array:
    """[count, D] frequencies in geometric steps, in radians per standard deviation.

    They run from one radian to a quarter turn in the column's typical gap. Where values repeat, as
    days do, that is the gap between neighbours. Elsewhere it is the width of a bin of 500 rows,
    since a faster wave could only fit noise.

    :param X: [N, D], with no constant column.
    :param count: how many each column gets.
    """
    tops = []
    for column in X.T:
        marks = np.unique(column)
        if len(marks) > max(len(column) / ROWS_PER_VALUE, MIN_BINS):
            shares = np.linspace(0, 1, max(len(column) // ROWS_PER_BIN, MIN_BINS))
            marks = np.unique(np.quantile(column, shares, method="nearest"))
        tops.append(np.pi / 2 * column.std() / np.median(np.diff(marks)))
    return np.geomspace(1, np.clip(tops, 2, MAX_FREQUENCY), count)
