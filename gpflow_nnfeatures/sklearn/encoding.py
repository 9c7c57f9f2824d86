"""Turn the numbers and codes of a table into columns of about unit size, for a kernel.

What the training rows never showed, such as a new level or a hole in a full column, is unknown.
`Encoder.completions` fills it from several training rows, so that a prediction can average over it.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import config_context
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, TargetEncoder

from ..inputs import Array
from .columns import MAX_NAMES, Columns, as_table

MAX_INDICATORS = 24
MIN_ROWS_PER_INDICATOR = 10
FOLDS = 5
NUM_DONORS = 16


def _tamed(values: Array, knee: Any = 3) -> Array:
    """Nearly the same well within `knee` of zero, and logarithmic far beyond."""
    return knee * np.arcsinh(values / knee)


class _Numbers:
    """Robustly scaled numbers, the ranks of those that are skewed, and a flag for each hole."""

    def fit_transform(self, X: Array) -> Array:
        self.centre, self.spread = np.array([self._robust(x) for x in X.T]).reshape(-1, 2).T
        self.has_holes = np.isnan(X).any(0) & ~np.isnan(X).all(0)
        self.imputer = SimpleImputer(strategy="constant", fill_value=0, add_indicator=True)
        if self.has_holes.any():
            self.imputer.fit(X[:, self.has_holes])
        Z = self._scaled(X)
        # A column without outliers stays straight, so that a trend in it can go on.
        self.knees = np.where(np.any(np.abs(Z) > 6, 0), 3, 50)
        self.skewed = [j for j, z in enumerate(Z.T) if self._is_skewed(z[~np.isnan(z)])]
        if self.skewed:
            self.ranks = QuantileTransformer(n_quantiles=min(32, len(X)), subsample=None)
            self.ranks.fit(Z[:, self.skewed])
        return self.transform(X)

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

    def transform(self, X: Array) -> Array:
        Z, more = self._scaled(X), []
        if self.has_holes.any():
            Z[:, self.has_holes], flags = np.hsplit(self.imputer.transform(Z[:, self.has_holes]), 2)
            more.append(flags)
        if self.skewed:
            more.append(12**0.5 * (self.ranks.transform(Z[:, self.skewed]) - 0.5))
        return np.hstack([_tamed(Z, self.knees)[:, np.isfinite(self.spread)], *more])


class _Levels:
    """An indicator for each common level. If there are more, each one's mean target and count."""

    def fit_transform(self, codes: Array, Y: Array) -> Array:
        self.seen, self.counts = np.unique(codes, return_counts=True)
        common = np.argsort(-self.counts, kind="stable")[:MAX_INDICATORS]
        has_many = len(self.seen) > MAX_INDICATORS
        if has_many:
            common = common[self.counts[common] >= MIN_ROWS_PER_INDICATOR]
        self.one_hot: Any = None
        if len(common):
            kinds = [np.sort(self.seen[common])]
            self.one_hot = OneHotEncoder(categories=kinds, handle_unknown="ignore").fit(codes)
        self.means = self._fit_means(codes, Y) if has_many else []
        Z = self.transform(codes, is_training=True)
        # A row's own target must not be in its column, or the model would trust that too much.
        for fold in range(FOLDS * has_many):
            is_out = np.arange(len(codes)) % FOLDS == fold
            means = self._fit_means(codes[~is_out], Y[~is_out])
            Z[is_out, -len(means) :] = self._means_at(means, codes[is_out])
        return Z

    @staticmethod
    def _fit_means(codes: Array, Y: Array) -> list[TargetEncoder]:
        # The default smoothing takes a level with one row at its word.
        return [TargetEncoder(target_type="continuous", smooth=3.0).fit(codes, y) for y in Y.T]

    @staticmethod
    def _means_at(means: list[TargetEncoder], codes: Array) -> Array:
        return _tamed(2 * np.hstack([encoder.transform(codes) for encoder in means]))

    def transform(self, codes: Array, is_training: bool = False) -> Array:
        place = pd.Index(self.seen).get_indexer(codes[:, 0])
        parts = [self.one_hot.transform(codes).toarray()] if self.one_hot else []
        if self.means:
            others = self.counts[place, None] - is_training
            parts += [np.log1p(others) / 2, self._means_at(self.means, codes)]
        return np.where(place[:, None] < 0, np.nan, np.hstack(parts))


class Encoder:
    """Makes the matrix that an estimator's `model_` takes.

    :param columns: reads a table as numbers and codes.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    @config_context(transform_output="default")  # A user's own setting may ask for DataFrames.
    def fit_transform(self, table: pd.DataFrame, Y: Array) -> Array:
        """The matrix of training rows that are in random order, and whose targets Y are scaled."""
        X = self.columns(table)
        self.width = X.shape[1] - self.columns.num_codes
        self.numbers, self.levels = _Numbers(), {}
        parts = [self.numbers.fit_transform(X[:, : self.width])]
        for j in range(self.width, X.shape[1]):
            count = len(np.unique(X[:, j]))
            if count > 1 and not MAX_NAMES < count == len(X):  # Copies hid these identifiers.
                self.levels[j] = _Levels()
                parts.append(self.levels[j].fit_transform(X[:, [j]], Y))
        Z = self._joined(parts)
        self.centre, self.donors = Z.mean(0), Z[:NUM_DONORS].copy()
        return Z

    @staticmethod
    def _joined(parts: list[Array]) -> Array:
        Z = np.hstack(parts)
        return Z if Z.size else np.zeros((len(Z), 1))  # A kernel needs a column.

    @config_context(transform_output="default")
    def with_unknowns(self, table: pd.DataFrame) -> Array:
        """The matrix, with NaN for what is unknown."""
        X = self.columns(table)
        parts = [levels.transform(X[:, [j]]) for j, levels in self.levels.items()]
        return self._joined([self.numbers.transform(X[:, : self.width]), *parts])

    def completions(self, Z: Array) -> list[Array]:
        """Copies of Z, each with its unknowns taken from another training row."""
        return [np.where(np.isnan(Z), donor, Z) for donor in self.donors]

    def transform(self, X: Any) -> Array:
        """The matrix for a table like that given to `fit`, with means for what is unknown."""
        Z = self.with_unknowns(as_table(X))
        return np.where(np.isnan(Z), self.centre, Z)
