"""Turn the numbers and codes of a table into columns of about unit size, for a kernel.

What the training rows never showed, such as a new level or a first missing value, is unknown.
`Encoder.completions` fills it from several training rows, so that a prediction can average over it.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import gen_batches

from ..duplicates import row_hashes
from ..inputs import Array
from .cells import MAX_NAMES
from .columns import Columns, as_table
from .splits import Rows

MAX_INDICATORS = 24
MIN_ROWS_PER_INDICATOR = 10
FOLDS, PRIOR_ROWS = 5, 3
NUM_DONORS = 16
BATCH_ROWS = 2**14


def _tamed(values: Array, knee: Any = 3) -> Array:
    """Nearly the same well within `knee` of zero, and logarithmic far beyond."""
    return knee * np.arcsinh(values / knee)


class _Numbers:
    """Robustly scaled numbers, the ranks of those that are skewed, and missing-value flags."""

    def __init__(self, X: Array) -> None:
        self.centre, self.spread = np.array([self._robust(x) for x in X.T]).reshape(-1, 2).T
        self.has_holes = np.isnan(X).any(0) & ~np.isnan(X).all(0)
        Z = self._scaled(X)
        # A column without outliers stays straight, so that a trend in it can go on.
        self.knees = np.where(np.any(np.abs(Z) > 6, 0), 3, 50)
        self.skewed = [j for j, z in enumerate(Z.T) if self._is_skewed(z[~np.isnan(z)])]
        shares = np.linspace(0, 1, min(32, len(X)))
        self.quantiles = [np.nanquantile(Z[:, j], shares) for j in self.skewed]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "ranks" in state:  # Older pickles hold scikit-learn's transformers.
            state["quantiles"] = list(state.pop("ranks").quantiles_.T)
        vars(self).update({"quantiles": []} | state)

    @staticmethod
    def _robust(x: Array) -> tuple[float, float]:
        """Like `RobustScaler`, but in any units, and also where most of a column is one value."""
        x = x[~np.isnan(x)]
        centre = np.quantile(x, 0.5, method="lower") if len(x) else 0.0
        distances = np.abs(x - centre)
        distances = distances[distances > 1e-15 * abs(centre)]
        return centre, np.quantile(distances, 0.75) / 1.15 if len(distances) else np.inf

    @staticmethod
    def _is_skewed(z: Array) -> bool:
        return len(np.unique(z)) > 8 and (abs(stats.skew(z)) > 1 or stats.kurtosis(z) > 5)

    def _scaled(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((X - self.centre) / self.spread, -1e6, 1e6)

    @staticmethod
    def _ranks(z: Array, quantiles: Array) -> Array:
        """From 0 to 1. A value that fills several quantiles gets the middle one, or an end."""
        shares = np.linspace(0, 1, len(quantiles))
        ranks = np.interp(z, quantiles, shares) + 1 - np.interp(-z, -quantiles[::-1], shares)
        return np.where(z <= quantiles[0], 0, np.where(z >= quantiles[-1], 1, ranks / 2))

    def transform(self, X: Array) -> Array:
        is_hole = np.isnan(X) & self.has_holes
        Z = np.where(is_hole, 0, self._scaled(X))
        ranks = map(self._ranks, Z.T[self.skewed], self.quantiles)
        scaled = _tamed(Z, self.knees)[:, np.isfinite(self.spread)]
        flags = is_hole[:, self.has_holes]
        return np.column_stack([scaled, flags, *(12**0.5 * (rank - 0.5) for rank in ranks)])


class _Levels:
    """An indicator for each common level. If there are more, each one's count and mean target."""

    def __init__(self, rows: Rows) -> None:
        """`rows.X` holds one code for each row."""
        self.seen, places, self.counts = np.unique(rows.X, return_inverse=True, return_counts=True)
        totals = np.bincount(places, rows.weights)
        common = np.argsort(-totals, kind="stable")[:MAX_INDICATORS]
        self.means = np.zeros((len(self.seen), 0))
        if len(self.seen) > MAX_INDICATORS:
            common = common[totals[common] >= MIN_ROWS_PER_INDICATOR]
            self.means = self._means(places, rows.y, rows.weights)
        self.common = np.sort(self.seen[common])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "one_hot" in state:  # Older pickles hold scikit-learn's transformers.
            one_hot, means = state.pop("one_hot"), [x.encodings_[0] for x in state["means"]]
            state["common"] = one_hot.categories_[0] if one_hot else np.zeros(0)
            state["means"] = np.reshape(means, (len(means), len(state["seen"]))).T
        vars(self).update(state)

    def _means(self, places: Array, Y: Array, weights: Array) -> Array:
        """[levels, columns of Y], drawn towards the mean of all rows."""
        centre, count = np.average(Y, 0, weights), len(self.seen)
        sums = np.transpose([np.bincount(places, weights * y, count) for y in (Y - centre).T])
        totals = np.bincount(places, weights, count) + PRIOR_ROWS * weights.mean()
        return centre + sums / totals[:, None]

    def _tallies(self, counts: Array, means: Array) -> Array:
        return np.c_[np.log1p(counts) / 2, _tamed(2 * means)]

    def from_other_rows(self, rows: Rows) -> Array:
        """The last columns of `transform` for training rows, which must not hold their own y."""
        places = np.searchsorted(self.seen, rows.X)
        means = self.means[places]
        by_level = pd.DataFrame(np.c_[rows.groups, rows.y]).groupby(places)
        varies = (by_level.transform("min") != by_level.transform("max")).to_numpy()
        is_tally = ~varies[:, 0] & varies[:, 1:].any(1)  # No other group can speak for the level.
        for fold in range(FOLDS):
            is_in = rows.groups % FOLDS != fold
            others = self._means(places[is_in], rows.y[is_in], rows.weights[is_in])
            means = np.where((is_in | is_tally)[:, None], means, others[places])
        return self._tallies(self.counts[places] - ~is_tally, means)

    def transform(self, codes: Array) -> Array:
        places = np.searchsorted(self.seen[:-1], codes)
        Z = codes[:, None] == self.common
        if self.means.size:
            Z = np.hstack([Z, self._tallies(self.counts[places], self.means[places])])
        return np.where((self.seen[places] == codes)[:, None], Z, np.nan)


class Encoder:
    """Makes the matrix that an estimator's `model_` takes.

    :param columns: reads a table as numbers and codes.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    def fit_transform(self, rows: Rows) -> Array:
        """The matrix of rows in random order, with X from `columns`, and y as scaled columns."""
        X, self.levels = rows.X, {}
        self.width = X.shape[1] - self.columns.num_codes
        self.numbers = _Numbers(X[:, : self.width])
        for j in range(self.width, X.shape[1]):
            count = len(np.unique(X[:, j]))
            if count > 1 and not MAX_NAMES < count == len(X):  # Not an identifier.
                self.levels[j] = _Levels(rows._replace(X=X[:, j]))
        Z, end = self.with_unknowns(X), self.numbers.transform(X[:1, : self.width]).shape[1]
        for j, levels in self.levels.items():
            end += levels.transform(X[:1, j]).shape[1]
            if levels.means.size:
                tallies = levels.from_other_rows(rows._replace(X=X[:, j]))
                Z[:, end - tallies.shape[1] : end] = tallies
        self.centre, self.donors = Z.mean(0), Z[:NUM_DONORS].copy()
        return Z

    def with_unknowns(self, X: Array) -> Array:
        """The matrix for rows from `columns`, with NaN for what is unknown."""
        for batch in gen_batches(len(X), BATCH_ROWS):
            parts = [levels.transform(X[batch, j]) for j, levels in self.levels.items()]
            part = np.hstack([self.numbers.transform(X[batch, : self.width]), *parts])
            if not batch.start:
                Z = np.zeros((len(X), max(part.shape[1], 1)))  # A kernel needs a column.
            Z[batch, : part.shape[1]] = part
        return Z

    def completions(self, Z: Array) -> list[Array]:
        """Copies of Z, each with its unknowns taken from another training row."""
        return [np.where(np.isnan(Z), donor, Z) for donor in self.donors]

    def transform(self, X: Any) -> Array:
        """The matrix for a table like that given to `fit`, with means for what is unknown."""
        Z = self.with_unknowns(self.columns(as_table(X)))
        return np.where(np.isnan(Z), self.centre, Z)

    def summary(self) -> pd.DataFrame:
        """For each column of the table, how it is read, and whether it reaches the matrix."""
        varying = np.flatnonzero(np.isfinite(self.numbers.spread) | self.numbers.has_holes)
        used, readings = self.columns.sources[[*varying, *self.levels]], self.columns.readings
        is_used = np.isin(range(len(readings)), used)
        return pd.DataFrame({"read as": map(str, readings), "used": is_used})


def encode(X: Any, Y: Array, rng: np.random.Generator) -> tuple[Encoder, Array]:
    """An encoder for tables like X, and X's own matrix. Y [N, P] is the standardised target."""
    table, order = as_table(X), rng.permutation(len(Y))
    encoder = Encoder(Columns(table))
    matrix = encoder.columns(table)[order]
    groups = pd.factorize(row_hashes(matrix, Y[order]))[0]
    Z = encoder.fit_transform(Rows(matrix, Y[order], np.ones(len(Y)), groups))
    return encoder, Z[np.argsort(order)]
