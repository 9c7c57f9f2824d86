"""A regressor and a classifier that take a table as it is, and say how sure they are."""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import Any

import gpflow
import numpy as np
import pandas as pd
from check_shapes import disable_check_shapes
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import (
    Tags,
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm.auto import tqdm

from ..batches import in_batches
from ..inputs import Array, check_count, common_length
from ..models import FittedSVGP
from ..threads import BLAS, one_thread
from . import exact
from .columns import Columns, as_table
from .deep import fit_deep
from .encoding import Encoder
from .splits import MIN_HELD_OUT, Rows, grouped_rows, held_out_split

MIN_DEEP_ROWS = 2000
BATCH_ROWS, JOINT_ROWS = 4096, 1024
PROGRESS_DELAY = 3.0


class _NeuronGP(BaseEstimator):
    """What the two share. A subclass reads and scales y."""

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
            categories, dates or durations. Infinite values count as missing.
        :param y: a target for each row, with none missing.
        :param sample_weight: how much each row counts. A weight of 2 is the same as a second copy
            of the row, and a weight of 0 as leaving it out. If any is no whole number, only their
            ratios matter.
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
        y = self._read_targets(targets, is_kept := weights > 0)[is_kept]
        table, weights = table if is_kept.all() else table[is_kept], weights[is_kept]
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        self.encoder_ = Encoder(Columns(table))
        is_label, is_small = self._num_classes > 0, len(y) < MIN_DEEP_ROWS
        rows = grouped_rows(self.encoder_.columns(table), y, weights, is_label, is_small, rng)
        rows, self.held_out_losses_ = rows._replace(y=self._scale_targets(rows.y, rows.weights)), {}
        # The threads of NumPy's and SciPy's BLAS would mostly wait on each other.
        with disable_check_shapes(), one_thread(BLAS):
            is_deep = len(rows.y) >= MIN_DEEP_ROWS
            self.model_ = self._fit_deep(rows, rng) if is_deep else self._fit_exact(rows)
        return self

    def _encoded(self, rows: Rows) -> Rows:
        """The training rows, which fix the encoding."""
        Y = self._standardised(rows.y)
        return rows._replace(X=self.encoder_.fit_transform(rows._replace(y=Y)))

    def _fit_exact(self, rows: Rows) -> gpflow.models.GPR:
        bar = partial(tqdm, delay=PROGRESS_DELAY, disable=not self.progress)
        fit = exact.fit_classes if self._num_classes else exact.fit_regression
        return fit(self._encoded(rows), self.effort, bar)

    def _fit_deep(self, rows: Rows, rng: np.random.Generator) -> FittedSVGP:
        train, held = held_out_split(rows, self._num_classes > 0)
        train, Z = self._encoded(train), self.encoder_.with_unknowns(held.X)
        held = held._replace(X=np.where(np.isnan(Z), self.encoder_.centre, Z))
        # Rows with unknowns get more variance anyway, and would widen the other intervals.
        is_known = ~np.isnan(Z).any(1)
        held = held.take(is_known) if is_known.sum() >= MIN_HELD_OUT / 2 else held
        model, loss = fit_deep(train, held, self._num_classes, self.effort, rng, self.progress)
        self.held_out_losses_["sinusoids"] = loss
        return model

    @property
    def column_summary_(self) -> pd.DataFrame:
        """A row for each column of X: what it is "read as", and whether it is "used"."""
        check_is_fitted(self, "model_")
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return self.encoder_.summary().set_axis(names)

    @property
    def _is_exact(self) -> bool:
        return isinstance(self.model_, gpflow.models.GPR)

    @property
    def _posterior(self) -> Any:
        return exact.Posterior.of(self.model_) if self._is_exact else self.model_

    def _batches(self, X: Any, size: int = BATCH_ROWS) -> Iterator[Array]:
        """The encoded rows, with NaN for what is unknown."""
        check_is_fitted(self, "model_")
        table = as_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        rows = self.encoder_.columns(table)  # All at once: one date can settle how the rest read.
        return (self.encoder_.with_unknowns(rows[i : i + size]) for i in range(0, len(rows), size))

    def _averaged(self, predict: Callable[[Array], Array], Z: Array, join: Any = None) -> Array:
        """`predict(Z)`, where a row with unknowns gets the mean, or `join`, of its completions."""
        is_open = np.isnan(Z).any(1)
        if not is_open.any():
            return np.asarray(predict(Z))
        filled = self.encoder_.completions(Z[is_open])
        found = np.asarray(in_batches(predict, np.vstack([Z[~is_open], *filled]), size=BATCH_ROWS))
        result, count = np.empty((len(Z), found.shape[1])), np.sum(~is_open)
        guesses = found[count:].reshape(len(filled), -1, found.shape[1])
        result[~is_open] = found[:count]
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
    :param progress: whether a fit that takes over three seconds shows a bar.

    After `fit`, `column_summary_` says how each column was read. `model_` is the GPflow model. It
    takes `encoder_.transform(X)`, and predicts (y − `y_centre_`) / `y_scale_`.
    """

    _num_classes = 0

    def _read_targets(self, y: Array, is_kept: Array) -> Array:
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

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y for each row, in the units of y.

        :param X: a table with the columns given to `fit`.
        :param return_std: whether to return the standard deviation of y too, which includes its
            noise. About 95% of new targets lie within 1.96 of those from the mean.
        :return: the means [rows], or the pair of means and standard deviations.
        """
        batches, posterior = self._batches(X), self._posterior
        if not return_std:  # The mean alone costs a fraction of the variance.
            only = posterior.mean if self._is_exact else lambda Z: posterior.predict_f(Z)[0]
            means = [self._averaged(only, Z) for Z in batches]
            return self.y_centre_ + self.y_scale_ * np.vstack(means)[:, 0]
        mean, variance = np.vstack(list(map(self._moments, batches))).T
        return self.y_centre_ + self.y_scale_ * mean, self.y_scale_ * np.sqrt(variance)

    def _moments(self, Z: Array) -> Array:
        """The mean and the variance of y at encoded rows, as two columns."""

        def mixed(guesses: Array) -> Array:
            means, variances = guesses.T
            total = variances.mean(1) + means.var(1)
            # An unknown always leaves more variance than any of the values tried in its place.
            return np.c_[means.mean(1), np.maximum(total, 1.05 * variances.max(1))]

        return self._averaged(lambda Z: np.hstack(self._posterior.predict_y(Z)), Z, mixed)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draws of y, with its noise.

        Each block of 1,024 rows is drawn jointly. Blocks are independent, to keep memory flat.

        :param X: a table with the columns given to `fit`.
        :param n_samples: how many draws each row gets.
        :param random_state: an integer, a `RandomState`, or None for other draws each time.
        :return: [rows, n_samples].
        """
        batches, rng = self._batches(X, JOINT_ROWS), check_random_state(random_state)
        latent, draws = self._posterior.predict_f, []
        for Z in batches:
            mean, variance = self._moments(Z).T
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
    :param progress: whether a fit that takes over three seconds shows a bar.

    After `fit`, `column_summary_` says how each column was read. `model_` is the GPflow model. It
    takes `encoder_.transform(X)`, and its `predict_f` gives the logits of `classes_`, or of the
    second of two.
    """

    @property
    def _num_classes(self) -> int:
        return len(self.classes_)

    def _read_targets(self, y: Array, is_kept: Array) -> Array:
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN or another missing label. Drop those rows.")
        if y.dtype == object and len({isinstance(label, str) for label in y}) > 1:
            raise ValueError("y mixes text with other labels. Pass `y.astype(str)`.")
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y[is_kept])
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

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class.

        :param X: a table with the columns given to `fit`.
        :return: [rows, classes], in the order of `classes_`.
        """
        batches, posterior = self._batches(X), self._posterior

        def probabilities(Z: Array) -> Array:
            if self._is_exact:
                return exact.probabilities(*posterior.predict_f(Z))
            p = posterior.predict_y(Z)[0].numpy()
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
    return weights / weights[weights > 0].mean() if np.any(weights % 1) else weights
