"""Which rows to fit, and with what weights.

Equal rows become one, with the sum of their weights, if they are duplicates. They do so too in a
regression where no x comes with two y, since apart they would drive the noise to zero, which only
a small grid can show. Only the ratios of weights then matter. Otherwise each row is evidence of its
own, and they stay apart.
"""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from ..duplicates import has_duplicates, is_grid, row_hashes
from ..inputs import Array
from .columns import Columns

BATCH_ROWS = 2**16
MAX_COUNTED_ROWS = 100_000


def independent_rows(
    table: pd.DataFrame, columns: Columns, rows: Array, y: Array, weights: Array, is_label: bool
) -> tuple[Array, Array]:
    """Places in `table`, taken from `rows`, and their weights relative to the largest."""
    batches = (columns(table.iloc[rows[batch]]) for batch in gen_batches(len(rows), BATCH_ROWS))
    # A number for each distinct x takes less memory than the rows.
    keys = np.concatenate([row_hashes(np.nan_to_num(X, nan=np.inf)) for X in batches])
    x, weights = pd.factorize(keys)[0], weights[rows]
    pairs = np.c_[x, y[rows]].astype(float)
    group = pd.factorize(row_hashes(pairs))[0]
    first = np.unique(group, return_index=True)[1]
    counts = weights if _are_counts(weights, x) else np.ones(len(rows))
    copies, tallies = np.ones(len(first), int), np.bincount(group, counts)
    shows_noise = len(first) > x.max() + 1 or is_grid(tallies)
    if is_label or (shows_noise and not has_duplicates(pairs[:, :1], pairs[:, 1:], counts)):
        kept = min(max(MAX_COUNTED_ROWS, len(rows)) / counts.sum(), 1)
        copies = np.ceil(kept * tallies).astype(int)
    totals = np.bincount(group, weights) / copies
    return np.repeat(rows[first], copies), np.repeat(totals / totals.max(), copies)


def _are_counts(weights: Array, x: Array) -> bool:
    """Whole numbers from 1 are, and so are any in a table of tallies, where most x recur."""
    if np.any(weights % 1) or np.ptp(weights) == 0:
        return False
    return bool(weights.min() == 1 or np.median(np.bincount(x)[x]) > 1)
