"""Which rows to fit, and with what weights.

A copy of a row is no new evidence, and among held-out rows it would pass for a perfect prediction.
So copies become one row with the sum of their weights, and only the ratios of weights matter.

In a table of a few discrete columns, however, rows are equal by chance and each is evidence. There
they stay apart, and a whole-number weight stands for that many rows.
"""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from ..inputs import Array
from ..networks.calibration import repeat_by_chance
from .columns import Columns

BATCH_ROWS = 2**16
MAX_COUNTED_ROWS = 100_000


def independent_rows(
    table: pd.DataFrame, columns: Columns, rows: Array, y: Array, weights: Array, is_label: bool
) -> tuple[Array, Array]:
    """Places in `table`, taken from `rows`, and their weights relative to the largest."""
    batches = gen_batches(len(rows), BATCH_ROWS)
    x = np.concatenate([_hashes(columns(table.iloc[rows[batch]])) for batch in batches])
    y, weights = y[rows], weights[rows]
    group = pd.factorize(_hashes(np.c_[x, y]))[0]
    first = np.unique(group, return_index=True)[1]
    counts = np.ones(len(rows)) if np.any(weights % 1) or np.ptp(weights) == 0 else weights
    copies = np.ones(len(first), int)
    # A few rows that each recur very often are a small grid, even if x settles y.
    is_grid = len(rows) > len(first) ** 2
    if is_grid or repeat_by_chance(x[:, None], y[:, None], first, counts, is_label):
        kept = min(max(MAX_COUNTED_ROWS, len(rows)) / counts.sum(), 1)
        copies = np.ceil(kept * np.bincount(group, counts)).astype(int)
    totals = np.bincount(group, weights) / copies
    return np.repeat(rows[first], copies), np.repeat(totals / totals.max(), copies)


def _hashes(matrix: Array) -> Array:
    """[N] floats that are equal where rows are. They take less memory than the rows."""
    rows = pd.DataFrame(np.c_[np.zeros(len(matrix)), np.nan_to_num(matrix + 0.0, nan=np.inf)])
    return (pd.util.hash_pandas_object(rows, index=False).to_numpy() >> 11).astype(float)
