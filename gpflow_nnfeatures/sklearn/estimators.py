"""A regressor and a classifier that take a table as it is, and say how sure they are."""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import Any

import gpflow
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import (
    Tags,
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
    gen_batches,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm.auto import tqdm

from ..batches import in_batches
from ..inputs import Array, check_count, common_length
from ..threads import BLAS, one_thread
from . import exact
from .columns import Columns, as_table
from .deep import EncodedRows, fit_deep
from .encoding import Encoder
from .rows import independent_rows

MIN_DEEP_ROWS = 2000
MIN_HELD_OUT, MAX_HELD_OUT = 400, 8192
POOL_ROWS = 2**17
BATCH_ROWS, JOINT_ROWS = 4096, 1024
PROGRESS_DELAY = 5.0


class _NeuronGP(BaseEstimator):
    """What the two share. A subclass reads y, and fits a small table."""

    model_: gpflow.models.GPModel
    encoder_: Encoder
    held_out_losses_: dict[str, float]

    def __init__(
        self, random_state: Any = None, *, effort: float = 1.0, progress: bool = True
    ) -> None:
        self.random_state = random_state
        self.effort = effort
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit to a table as it is.

        :param X: a DataFrame, an array or a list of rows. Columns may hold numbers, booleans, text,
            categories, dates or durations. Missing and infinite values are both holes.
        :param y: a target for each row, with none missing.
        :param sample_weight: how much each row counts. A weight of 2 is the same as a second copy
            of the row, and a weight of 0 as leaving it out.
        :return: this estimator.
        """
        if not (isinstance(self.effort, Real) and 0 < float(self.effort) < np.inf):
            raise ValueError(f"effort must be a positive number, not {self.effort!r}.")
        vars(self).pop("model_", None)  # A fit that fails must not leave parts of two.
        table = as_table(X)
        validate_data(self, table, y, skip_check_array=True)
        targets = column_or_1d(_plain(y), warn=True)
        check_consistent_length(table, targets)
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
            common_length(X, y)
        weights = _checked_weights(sample_weight, len(table))
        rows = np.flatnonzero(weights)
        y = self._read_targets(targets, rows)
        columns = Columns(table, rows)
        rows, weights = independent_rows(table, columns, rows, y, weights, self._num_classes > 0)

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        order = rng.permutation(len(rows))
        if len(rows) < MIN_DEEP_ROWS:  # Sorted first, so that the given order does not matter.
            order = np.lexsort([*columns(table.iloc[rows]).T, y[rows]])[order]
        rows, weights = rows[order], weights[order] / weights[order].mean()
        y = self._scale_targets(y[rows], weights)
        self.encoder_ = Encoder(columns)
        bar = tqdm(
            desc=type(self).__name__,
            total=1.0,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            delay=PROGRESS_DELAY,
            disable=not self.progress,
        )
        # The threads of NumPy's and SciPy's BLAS would mostly wait on each other.
        with bar, one_thread(BLAS):

            def tick(share: float) -> None:
                bar.update(0.9 * share)

            if len(rows) < MIN_DEEP_ROWS:
                Z = self.encoder_.fit_transform(table.iloc[rows], self._standardised(y))
                fitted: Any = self._fit_exact(Z, y, weights, tick), {}
            else:
                fitted = self._fit_deep(table, rows, y, weights, rng, tick)
            bar.update(1 - bar.n)
        self.model_, self.held_out_losses_ = fitted
        return self

    def _fit_deep(
        self, table: pd.DataFrame, rows: Array, y: Array, weights: Array, rng: Any, tick: Any
    ) -> Any:
        order = np.arange(len(rows))
        if self._num_classes:  # However rare a class is, it needs a row among the first to train.
            firsts = np.unique(y, return_index=True)[1]
            order = np.r_[firsts, np.delete(order, firsts)]
        train, held = np.split(order, [-int(np.clip(len(rows) / 10, MIN_HELD_OUT, MAX_HELD_OUT))])

        def encoded(part: Array) -> EncodedRows:
            Z = self.encoder_.transform(table.iloc[rows[part]])
            return EncodedRows(Z, y[part, None], weights[part])

        first, *others = np.array_split(train, -(-len(train) // POOL_ROWS))
        Z = self.encoder_.fit_transform(table.iloc[rows[first]], self._standardised(y[first]))
        pools = [partial(EncodedRows, Z, y[first, None], weights[first])]
        pools += [partial(encoded, part) for part in others]
        # Rows with unknowns get more doubt anyway, and would widen the intervals of the rest.
        is_known = ~np.isnan(self.encoder_.with_unknowns(table.iloc[rows[held]])).any(1)
        held = held[is_known] if is_known.sum() >= MIN_HELD_OUT / 2 else held
        return fit_deep(pools, encoded(held), len(train), self._num_classes, self.effort, rng, tick)

    @property
    def _is_exact(self) -> bool:
        return isinstance(self.model_, gpflow.models.GPR)

    def _latent(self) -> Any:
        """`predict_f`, with an exact GP's Cholesky done once."""
        return (self.model_.posterior() if self._is_exact else self.model_).predict_f

    def _batches(self, X: Any, size: int = BATCH_ROWS) -> Iterator[Array]:
        """The encoded rows, with NaN for what is unknown."""
        check_is_fitted(self, "model_")
        table = as_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        return (self.encoder_.with_unknowns(table.iloc[b]) for b in gen_batches(len(table), size))

    def _averaged(self, predict: Callable[[Array], Array], Z: Array, join: Any = None) -> Array:
        """`predict(Z)`, where a row with unknowns gets the mean, or `join`, of its completions."""
        is_open = np.isnan(Z).any(1)
        result = np.array(predict(np.nan_to_num(Z)))
        if is_open.any():
            filled = self.encoder_.completions(Z[is_open])
            flat = np.asarray(in_batches(predict, np.vstack(filled), size=BATCH_ROWS))
            guesses = flat.reshape(len(filled), -1, flat.shape[1])
            result[is_open] = join(guesses) if join else guesses.mean(0)
        return result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class NeuronGPRegressor(RegressorMixin, _NeuronGP):
    """A GP for a raw table, with error bars that are set on held-out rows.

        mean, sd = NeuronGPRegressor().fit(table, y).predict(new_table, return_std=True)

    Under 2,000 distinct rows it is GPflow's exact GP. With more it is neurons on a `DeepKernel`,
    and its noise varies from row to row.

    :param random_state: an integer or a `RandomState`, for the same model each time.
    :param effort: multiplies the number of training steps, and so trades time for accuracy.
    :param progress: whether a fit that takes over five seconds shows a bar.

    After `fit`, `model_` is the GPflow model. It takes `encoder_.transform(X)`, and predicts
    (y − `y_centre_`) / `y_scale_`. For a large table, `held_out_losses_` has the losses by which
    the "plain" network or the one with "sinusoids" was chosen.
    """

    _num_classes = 0

    def _read_targets(self, y: Array, rows: Array) -> Array:
        if y.dtype.kind in "mM":
            raise ValueError("y holds dates or durations. Divide them by a unit to get numbers.")
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _scale_targets(self, y: Array, weights: Array) -> Array:
        size = np.abs(y).max() or 1.0  # Squares of the raw values might overflow.
        centre = np.average(y / size, weights=weights)
        spread = np.sqrt(np.average((y / size - centre) ** 2, weights=weights))
        self.y_centre_, self.y_scale_ = size * centre, size * max(spread, 1e-14)
        return (y / size - centre) / max(spread, 1e-14)

    def _standardised(self, y: Array) -> Array:
        return y[:, None]

    def _fit_exact(self, Z: Array, y: Array, weights: Array, tick: Any) -> gpflow.models.GPR:
        return exact.fit_regression(Z, y[:, None], weights, self.effort, tick)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y for each row, in the units of y.

        :param X: a table with the columns given to `fit`.
        :param return_std: whether to return the standard deviation of y too, which includes its
            noise. About 95% of new targets lie within 1.96 of those from the mean.
        :return: the means [rows], or the pair of means and standard deviations.
        """
        batches = self._batches(X)
        if not return_std:
            # The mean alone costs a fraction of the variance.
            model = self.model_
            only = exact.posterior_mean(model) if self._is_exact else model.mean_function
            mean = partial(self._averaged, only)
            return self.y_centre_ + self.y_scale_ * np.vstack(list(map(mean, batches)))[:, 0]
        mean, variance = np.vstack(list(map(self._moments(self._latent()), batches))).T
        return self.y_centre_ + self.y_scale_ * mean, self.y_scale_ * np.sqrt(variance)

    def _moments(self, latent: Any) -> Callable[[Array], Array]:
        """From encoded rows to the mean and the variance of y, as two columns."""

        def moments(Z: Array) -> Array:
            mean, variance = latent(Z)
            noise = self.model_.likelihood.variance
            return np.c_[mean, variance + (noise.variance if self._is_exact else noise(Z))]

        def mixed(guesses: Array) -> Array:
            means, variances = guesses.T
            total = variances.mean(1) + means.var(1)
            # An unknown always leaves more doubt than any of the values tried in its place.
            return np.c_[means.mean(1), np.maximum(total, 1.05 * variances.max(1))]

        return partial(self._averaged, moments, join=mixed)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draws of y, with its noise.

        Each block of 1,024 rows is drawn jointly. Blocks are independent, to keep memory flat.

        :param X: a table with the columns given to `fit`.
        :param n_samples: how many draws each row gets.
        :param random_state: an integer, a `RandomState`, or None for other draws each time.
        :return: [rows, n_samples].
        """
        batches, rng = self._batches(X, JOINT_ROWS), check_random_state(random_state)
        latent, draws = self._latent(), []
        for Z in batches:
            mean, variance = self._moments(latent)(Z).T
            cov = np.array(latent(self.encoder_.completions(Z)[0], full_cov=True)[1][0])
            np.fill_diagonal(cov, np.maximum(variance, (1 + 1e-6) * np.diag(cov)))
            noise = rng.standard_normal((len(Z), check_count(n_samples, "n_samples")))
            draws.append(mean[:, None] + np.linalg.cholesky(cov) @ noise)
        return self.y_centre_ + self.y_scale_ * np.vstack(draws)


class NeuronGPClassifier(ClassifierMixin, _NeuronGP):
    """A GP classifier for a raw table, with any labels and any number of classes.

        probabilities = NeuronGPClassifier().fit(table, labels).predict_proba(new_table)

    Under 2,000 distinct rows it is an exact GP of the logits. With more it is neurons on a
    `DeepKernel`.

    :param random_state: an integer or a `RandomState`, for the same model each time.
    :param effort: multiplies the number of training steps, and so trades time for accuracy.
    :param progress: whether a fit that takes over five seconds shows a bar.

    After `fit`, `model_` is the GPflow model. It takes `encoder_.transform(X)`, and its `predict_f`
    gives the logits of `classes_`, or of the second of two. For a large table, `held_out_losses_`
    has the losses by which the "plain" network or the one with "sinusoids" was chosen.
    """

    @property
    def _num_classes(self) -> int:
        return len(self.classes_)

    def _read_targets(self, y: Array, rows: Array) -> Array:
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN or another missing label. Drop those rows.")
        if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
            raise ValueError("y mixes text with other labels. Pass `y.astype(str)`.")
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y[rows])
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}, and needs at least two.")
        return np.searchsorted(self.classes_, y).astype(float)

    def _scale_targets(self, y: Array, weights: Array) -> Array:
        return y

    def _standardised(self, y: Array) -> Array:
        """The indicators of the commonest classes, for the means that encode a level."""
        values, counts = np.unique(y, return_counts=True)
        common = values[np.argsort(-counts, kind="stable")[: min(self._num_classes - 1, 8)]]
        return stats.zscore(y[:, None] == common)

    def _fit_exact(self, Z: Array, y: Array, weights: Array, tick: Any) -> gpflow.models.GPR:
        indicators = 1.0 * (y[:, None] == np.arange(self._num_classes))
        return exact.fit_classes(Z, indicators, weights, self.effort, tick)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class.

        :param X: a table with the columns given to `fit`.
        :return: [rows, classes], in the order of `classes_`.
        """
        batches, latent = self._batches(X), self._latent()

        def probabilities(Z: Array) -> Array:
            if self._is_exact:
                return exact.probabilities(*map(np.asarray, latent(Z)))
            p = self.model_.predict_y(Z)[0].numpy()
            return np.c_[1 - p, p] if p.shape[1] == 1 else p

        return np.vstack([self._averaged(probabilities, Z) for Z in batches])

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row.

        :param X: a table with the columns given to `fit`.
        :return: [rows], with labels from `classes_`.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def _plain(y: Any) -> Any:
    """y as an array of its own type. scikit-learn would make floats of nullable booleans."""
    if np.ma.is_masked(y):
        y = np.where(y.mask, np.nan, y.data.astype(object))
    values = np.asarray(y, object if isinstance(y, list | tuple) else None)  # NaN is not "nan".
    if values.dtype != object:
        return values
    flat = pd.Series(np.where(pd.isna(values), np.nan, values).ravel(), dtype=object)
    return flat.infer_objects().to_numpy().reshape(values.shape)


def _checked_weights(weights: Any, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    weights = np.full(count, weights) if isinstance(weights, Real) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, where X has {count} rows.")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("No sample_weight may be negative, and not all weights may be zero.")
    return weights
