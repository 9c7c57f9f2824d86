"""Find the rows that were given more than once, in memory that does not grow with the data.

A copy of a row agrees with it exactly, which a fit would take for proof that there is no noise.
So copies must count once. Rows with equal x and another y are no copies, and nor are the equal
rows that a table of discrete values holds by chance.

Each row gets a key from its values. A tally keeps the distinct rows of least key, which are a
random sample with exact counts however the data are cut or ordered, and the most repeated rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..inputs import Array
from .rows import Rows

MIXER = np.uint64(0x9E3779B97F4A7C15)


def sample_size(num_features: int) -> int:
    """With this many rows to a feature, no fit can follow the noise far."""
    return max(8192, 8 * num_features)


def hashes(*tables: Array) -> Array:
    """[N] integers that are evenly spread, and equal where rows are. Stored files hold them."""
    keys = np.full(len(tables[0]), MIXER)
    for column in [column for table in tables for column in table.T]:
        keys ^= column.view(np.uint64)
        keys *= MIXER
        keys ^= keys >> np.uint64(32)
    return keys * MIXER


class Recount(NamedTuple):
    """How to count each distinct row once."""

    common: float
    """For every row given."""
    extra: Array
    """[K]: to add for each row of the tally."""


@dataclass(frozen=True, eq=False)
class Tally:
    """K distinct rows by rising key, and how often each came among `total` rows.

    The first `size` are the sample. The counts of the others may be too low.
    """

    size: int
    total: int
    keys: Array
    counts: Array
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, size: int) -> "Tally":
        keys = hashes(rows.X, rows.Y)
        if rows.is_weighted:
            keys = np.where(rows.weights == 1, keys, hashes(rows.X, rows.Y, rows.weights[:, None]))
        ordered = np.sort(keys)
        # Only the least keys and repeated ones can be kept, and this spares a slower sort of all.
        # Low bits stand for a repeated key, so a few other rows come along.
        is_new = np.r_[True, ordered[1:] != ordered[:-1]]
        is_kept, repeated = keys <= ordered[is_new][:size][-1], ordered[~is_new]
        if len(repeated):
            is_kept |= np.isin(keys.astype(np.uint16), repeated.astype(np.uint16), kind="table")
        kept = np.flatnonzero(is_kept)
        first, counts = _merged(keys[kept], np.ones(len(kept), int), size)
        return cls(size, len(rows), keys[kept[first]], counts, rows.take(kept[first]))

    @classmethod
    def empty(cls, num_inputs: int, num_outputs: int) -> "Tally":
        rows = Rows(np.zeros((0, num_inputs)), np.zeros((0, num_outputs)), np.zeros(0))
        return cls(0, 0, np.zeros(0, np.uint64), np.zeros(0, int), rows)

    def __add__(self, other: "Tally") -> "Tally":
        size, keys = min(self.size, other.size), np.r_[self.keys, other.keys]
        # A stable sort merges ordered runs.
        first, counts = _merged(keys, np.r_[self.counts, other.counts], size, "stable")
        rows = (self.rows + other.rows).take(first)
        return Tally(size, self.total + other.total, keys[first], counts, rows)

    def once(self, total: Any, of_rows: Callable[[Rows], Any], is_discrete: bool = False) -> Any:
        """A sum over all rows, with each counted once. It has a `count`, `scaled` and `+`."""
        common, extra = self.recount(is_discrete)
        if not common and self.total < total.count:  # Sums from an old file have no tally.
            common, extra = 1, extra - self.counts
        total = total.scaled(common) if common else None
        for factor in np.unique(extra[np.abs(extra) > 1e-12])[::-1]:
            part = of_rows(self.rows.take(np.flatnonzero(extra == factor))).scaled(factor)
            total = part if total is None else total + part
        return total

    def recount(self, is_discrete: bool = False) -> Recount:
        """For labels or counts, `is_discrete`, rows at an x that has replicates are all real."""
        X, Y, weights = self.rows.X, self.rows.Y, self.rows.weights
        sample, none = self.counts[: self.size], np.zeros(len(self.counts))
        if is_discrete and len(np.unique(hashes(X))) < len(X):
            return Recount(1.0, none)
        # Chance would not give a dozen counts a common factor.
        factor = np.gcd.reduce(sample) if len(sample) >= 12 else 1
        if self.counts.max() == factor:
            return Recount(1 / factor, none)
        unseen = self.total - self.counts.sum()
        sampled = float(self.keys[len(sample) - 1]) / 2**64 if unseen else 1.0
        repeated = max(np.sum(sample > factor), sampled * np.sum(self.counts > factor))
        expected, is_usual = _chance_repeats(
            X, np.c_[Y, weights] if self.rows.is_weighted else Y, sampled
        )
        if repeated <= expected + 3 * np.sqrt(expected) or _is_drawn(sample / factor, X):
            return Recount(1 / factor, none)

        # Rows that would repeat anyway keep their share of the data.
        others = sample[~is_usual[: self.size]]
        share = len(others) / others.sum() if len(others) else 1 / factor
        wanted = np.where(is_usual, np.maximum(share * self.counts, 1), 1)
        if not unseen:
            return Recount(0.0, wanted)
        # Unseen rows repeat like the sample's, short of the high counts that the tally has caught.
        mean = unseen / max(len(sample) / sampled - len(self.keys), 1)
        cap = min(np.unique(sample), key=lambda cap: abs(sample.clip(0, cap).mean() - mean))
        # Kish's effective size: with this weight, a mean over them has its true variance.
        common = sample.clip(0, cap).sum() / np.sum(sample.clip(0, cap) ** 2.0)
        return Recount(common, wanted - common * self.counts)


def _merged(keys: Array, counts: Array, size: int, sort: Any = None) -> tuple[Array, Array]:
    """A place and the total count of the `size` least keys, and of as many repeated ones."""
    order = np.argsort(keys, kind=sort)
    starts = np.flatnonzero(np.r_[True, np.diff(keys[order]) > 0])
    counts = np.add.reduceat(counts[order], starts)
    repeated = size + np.flatnonzero(counts[size:] > 1)
    most = np.sort(repeated[np.argsort(-counts[repeated], kind="stable")[:size]])
    kept = np.r_[: min(size, len(starts)), most]
    return order[starts[kept]], counts[kept]


def _chance_repeats(X: Array, Y: Array, sampled: float) -> tuple[float, Array]:
    """Generously, how many of these distinct rows chance would repeat, and which it likely would.

    Chance needs rows that share an x, and a y that can come twice. Both show among the distinct
    rows, which copying leaves as they are. `sampled` is the share of all that is at hand.
    """
    _, x, x_counts = np.unique(hashes(X), return_inverse=True, return_counts=True)
    if len(x_counts) == len(X):
        return 0.0, np.zeros(len(X), bool)
    levels, y, y_counts = np.unique(Y, axis=0, return_inverse=True, return_counts=True)
    # A value that is common elsewhere, such as 0, would also come twice at one x.
    replicates = np.mean(x_counts[x] - 1) / sampled
    odds = (y_counts[y] - 1) / (len(Y) - y_counts[y] + 1)
    chances = np.minimum(replicates * odds, 1)

    # A rounded y that often misses by one step would hit too, the more so if it misses by no more.
    order = np.lexsort((y, x))
    is_replicate = np.diff(x[order]) == 0
    lower, upper = y[order][:-1][is_replicate], y[order][1:][is_replicate]
    steps = np.abs(np.diff(levels, axis=0)).sum(1)
    is_least = steps <= 1.01 * steps.min()
    is_rounded = (is_least & (is_least.sum() > 1)) | (y_counts[:-1] + y_counts[1:] > 2)
    near = np.sum((upper == lower + 1) & is_rounded[lower])
    near_misses = near / sampled * min(len(lower) / (len(lower) - near + 1), 10)
    return max(chances.sum(), near_misses), chances > 0.5


def _is_drawn(counts: Array, X: Array) -> bool:
    """Whether these are many random draws from a few values of x, with little or no noise in y."""
    if np.median(counts) < 3 or counts.var() < counts.mean() / 4:
        return False
    columns = (np.diff(np.unique(column)) for column in X.T)
    return all(2 * len(steps) < len(X) or steps.mean() < 3 * steps.min() for steps in columns)
