"""The cheap first pass: how many rows there are, their range, and a subsample of them.

Every row has a random key that depends only on the seed and its position, and the subsample is the
rows of least key. It is therefore the same however the data are cut into chunks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..inputs import Array, check_columns
from .chunks import Chunk, Columns
from .copies import Tally


@dataclass(frozen=True, eq=False)
class Survey:
    count: int
    lower: Array
    upper: Array
    size: int
    """The most rows to keep."""
    keys: Array
    X: Array
    Y: Array
    last_chunk: int
    columns: Columns

    @classmethod
    def of_chunk(cls, size: int, seed: int, chunk: Chunk) -> "Survey":
        X, Y = chunk.clean(None, None)
        keys = np.random.Generator(np.random.PCG64(seed).advance(chunk.start)).random(len(X))
        kept = _least(keys, size)
        sample = keys[kept], X.T.take(kept, 1).T, Y.take(kept, 0)
        return cls(len(X), X.min(0), X.max(0), size, *sample, chunk.number, chunk.columns)

    def __add__(self, other: "Survey") -> "Survey":
        check_columns(other.X.shape[1], self.X.shape[1], f"X of chunk {other.last_chunk}")
        check_columns(other.Y.shape[1], self.Y.shape[1], f"Y of chunk {other.last_chunk}")
        keys = np.concatenate([self.keys, other.keys])
        kept = np.argsort(keys, kind="stable")[: self.size]  # That sort merges ordered runs.
        return Survey(
            self.count + other.count,
            np.minimum(self.lower, other.lower),
            np.maximum(self.upper, other.upper),
            self.size,
            keys[kept],
            np.hstack([self.X.T, other.X.T]).take(kept, 1).T,
            np.vstack([self.Y, other.Y]).take(kept, 0),
            other.last_chunk,
            other.columns,
        )

    def without_copies(self) -> "Survey":
        tally = Tally.of(self.X, self.Y, self.size)
        common, extra = tally.weights()
        if common == 1:
            return self
        counts = np.rint(common * tally.counts + extra).astype(int)
        X, Y = (np.repeat(rows, counts, 0) for rows in (tally.X, tally.Y))
        return replace(self, count=self.count * len(X) // len(self.X), X=X, Y=Y)

    @property
    def extent(self) -> Array:
        return self.upper - self.lower

    @cached_property
    def grid_steps(self) -> Array:
        """[D]: the least step in each column of few distinct values, such as months. Else 0."""
        steps = [np.diff(np.unique(column)) for column in self.X.T]
        return np.array([step.min() if 0 < len(step) < len(self.X) / 10 else 0 for step in steps])


def _least(keys: Array, size: int) -> Array:
    # The keys are uniform, so this many standard deviations never leave too few.
    candidates = np.flatnonzero(keys < (size + 10 * np.sqrt(size)) / len(keys))
    return candidates[np.argsort(keys[candidates])[:size]]
