"""Quadrature features as a scikit-learn transformer."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from ..inputs import Array, as_floats, check_count
from ..quadrature import check_subsets, fit_rule
from ..quadrature.fading import Fade, fit_safely
from ..quadrature.subsets import Subsets

# `fit` reads about this many numbers, from rows drawn at random.
FIT_VALUES = 10_000_000
# Subsets of one width take turns at this many rules. One alone would repeat its error in them all.
MAX_RULES = 8
ACCEPTED = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class QuadratureSampler(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Features whose inner products approximate exp(−gamma·|x − y|²), in place of `RBFSampler`.

    Unlike random features, they are fitted to the spread of the rows given to `fit`.

    :param gamma: a number, or "scale" for 1 / (columns · variance of X).
    :param n_components: the width of the output. Columns that the rule leaves over are zero.
    :param rule: "auto", or one of `quadrature.RULES`. Away from the rows given to `fit`, where a
        fitted rule would do worse than random features, "auto" fades into those.
    :param random_state: an integer or a `RandomState`, for the same features each time.
    :param subsets: lists of columns. The kernel is then the sum of one such kernel per subset,
        and each subset gets an equal share of `n_components`.

    After `fit`, `rules_` holds the rules with their `name` and `errors`: one, without `subsets`.
    """

    _fades: list[Fade | None] | None = None  # For pickles that have none.

    def __init__(
        self,
        gamma: float | str = 1.0,
        n_components: int = 100,
        rule: str = "auto",
        random_state: Any = None,
        *,
        subsets: Any = None,
    ) -> None:
        self.gamma = gamma
        self.n_components = n_components
        self.rule = rule
        self.random_state = random_state
        self.subsets = subsets

    def fit(self, X: Any, y: Any = None) -> "QuadratureSampler":
        """Choose the nodes that suit the spread of the rows.

        :param X: [N, D], dense or sparse.
        :param y: unused.
        :return: this transformer.
        """
        X = validate_data(self, _unmasked(X), **ACCEPTED)
        share = total = check_count(self.n_components, "n_components")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        groups = [np.arange(X.shape[1])[None]]
        if self.subsets is not None:
            subsets = check_subsets(self.subsets, X.shape[1])
            groups = [
                columns[first::MAX_RULES]
                for columns in _by_width(subsets)
                for first in range(min(MAX_RULES, len(columns)))
            ]
            share = total // len(subsets)
            if share < 2 <= len(subsets):
                raise ValueError(
                    f"n_components={total} cannot give a cosine and a sine to each of "
                    f"{len(subsets)} subsets. Ask for {2 * len(subsets)} at the very least."
                )

        self._scales = [np.sqrt(2 * self._gamma_for(X, columns.shape[1])) for columns in groups]
        num_rows = max(200, FIT_VALUES // max(X.shape[1], *(columns.size for columns in groups)))
        if X.shape[0] > num_rows:
            X = X[rng.choice(X.shape[0], num_rows, replace=False)]
        rows = _dense(X).astype(np.float64, copy=False)
        self.rules_, self._fades = [], []
        for scale, columns in zip(self._scales, groups, strict=True):
            stack = scale * rows[:, columns]
            if self.rule == "auto":
                rule, fade = fit_safely(stack, share, rng)
            else:
                rule, fade = fit_rule(stack, share, rule=self.rule, seed=rng), None
            self.rules_.append(rule)
            self._fades.append(fade)
        self._groups = None if self.subsets is None else groups
        self._n_features_out = total
        return self

    def _gamma_for(self, X: Any, width: int) -> float:
        if isinstance(self.gamma, Real) and 0 <= float(self.gamma) < np.inf:
            return float(self.gamma)
        if not isinstance(self.gamma, str) or self.gamma != "scale":
            raise ValueError(f'gamma must be a number ≥ 0 or "scale", not {self.gamma!r}.')
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return 1 / (width * float(variance)) if variance > 0 else 1.0

    def transform(self, X: Any) -> Array:
        """The features of each row.

        :param X: [N, D], dense or sparse.
        :return: [N, n_components], in float32 if X is.
        """
        check_is_fitted(self)
        X = validate_data(self, _unmasked(X), reset=False, **ACCEPTED)
        Z = np.empty((X.shape[0], self._n_features_out), X.dtype)
        # Blocks that stay in the cache, yet amortise reading the nodes.
        for rows in gen_batches(len(Z), max(256, 2**19 // Z[0].nbytes)):
            part = X[rows]
            tables = [part] if self._groups is None else [_columns(part, g) for g in self._groups]
            self._fill(tables, Z[rows])
        return Z

    def _fill(self, tables: list[Any], Z: Array) -> None:
        """Each table is [rows, D], or [rows, subsets, D] for the subsets that share a rule."""
        start, fades = 0, self._fades or [None] * len(tables)
        for table, rule, scale, fade in zip(tables, self.rules_, self._scales, fades, strict=True):
            width = max(rule.num_features, fade.random.num_features if fade else 0)
            stop = start + math.prod(table.shape[1:-1]) * width
            block = Z[:, start:stop].reshape(*table.shape[:-1], width)
            rule.features(table, scale, out=block[..., : rule.num_features])
            if fade:
                block[..., rule.num_features :] = 0
                fade.apply(scale * _dense(table), block)
            start = stop
        Z[:, start:] = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _by_width(subsets: Subsets) -> list[Array]:
    widths = sorted({len(subset) for subset in subsets})
    return [np.array([subset for subset in subsets if len(subset) == width]) for width in widths]


def _unmasked(X: Any) -> Any:
    """scikit-learn would read the values behind a mask."""
    return as_floats(X) if np.ma.is_masked(X) else X


def _dense(X: Any) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def _columns(X: Any, columns: Array) -> Array:
    return _dense(X[:, columns.ravel()]).reshape(-1, *columns.shape)
