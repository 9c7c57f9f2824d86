"""Read a scikit-learn MLP, with whatever is wrapped around it.

The MLP is always copied. Affine steps fold into its first or last layer, which keeps the model in
TensorFlow. Any other step runs as the user's own code. scikit-learn itself is never imported.
"""

import copy
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..batches import in_batches
from ..inputs import Array, as_floats, as_matrix, check_columns
from .dense import DenseLayer, dense_layer, fold
from .reader import densified

# These are affine everywhere if they are on a few probes. An imputer, say, is not.
PLAINLY_AFFINE = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "PCA")


class Affine(NamedTuple):
    """x ↦ value + (x − centre)·slopes, where a vector of slopes stands for a diagonal."""

    centre: Array
    value: Array
    slopes: Array

    def __call__(self, X: Array) -> Array:
        return self.value + _times(X - self.centre, self.slopes)


def _times(X: Array, slopes: Array) -> Array:
    return X * slopes if slopes.ndim == 1 else X @ slopes


def own_copy(X: Any) -> Any:
    """X for a step that may work in place, with NaN for masked values."""
    if np.ma.isMaskedArray(X):
        return as_floats(X).copy()
    return X.copy() if hasattr(X, "copy") else X


@dataclass(frozen=True, eq=False)
class Steps:
    """Copies of fitted transformers, applied in turn by their `method`."""

    transformers: list[Any]
    method: str = "transform"

    def __call__(self, X: Any) -> Any:
        X = own_copy(X)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
            for transformer in self.transformers:
                X = getattr(transformer, self.method)(X)
        return as_floats(densified(X), "The output of the network's preprocessing")


@dataclass(frozen=True, eq=False)
class Corrected:
    """Moves rows so that `folded`, which is in the first layer, gives what `steps` would."""

    steps: Steps
    folded: Affine

    @cached_property
    def _inverse(self) -> Array:
        slopes = self.folded.slopes
        if slopes.ndim == 1:
            return 1 / np.where(slopes == 0, np.inf, slopes)
        sizes = np.linalg.norm(slopes, axis=1) + 1e-150
        return np.linalg.pinv(slopes / sizes[:, None]) / sizes

    def __call__(self, X: Any) -> Array:
        rows = as_floats(densified(X))
        rows = np.where(np.isfinite(rows), rows, self.folded.centre)
        return rows + _times(self.steps(X) - self.folded(rows), self._inverse)


class Parts(NamedTuple):
    layers: list[DenseLayer]
    shift: Array
    steps: Steps | Corrected | None
    warp: Steps | None
    """What turns the last layer's output into y, where that is not affine."""


def unwrapped(source: Any) -> tuple[list[Any], Any, list[Any]]:
    """The transformers of X, the MLP, and the transformers of y from the MLP outwards."""
    if hasattr(source, "best_estimator_"):
        return unwrapped(source.best_estimator_)
    if hasattr(source, "regressor_") and hasattr(source, "transformer_"):
        before, mlp, after = unwrapped(source.regressor_)
        return before, mlp, [*after, source.transformer_]
    if hasattr(source, "steps"):
        *steps, last = [step for _, step in source.steps]
        before, mlp, after = unwrapped(last)
        # Resamplers have no `transform`, and act only in `fit`.
        return [step for step in steps if hasattr(step, "transform")] + before, mlp, after
    if hasattr(source, "coefs_"):
        return [], source, []
    if any(hasattr(source, name) for name in ("hidden_layer_sizes", "regressor", "refit")):
        raise ValueError(f"This {type(source).__name__} is not fitted. Call its `fit` first.")
    raise TypeError(
        f"Cannot import a {type(source).__name__}. Pass an MLPRegressor or MLPClassifier, alone "
        "or at the end of a Pipeline or TransformedTargetRegressor."
    )


def sklearn_parts(source: Any, X: Any) -> Parts:
    """X is as the user has it, with its columns in the order that `source` was fitted to."""
    before, mlp, after = unwrapped(source)
    names = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    layers = [dense_layer(*layer) for layer in zip(mlp.coefs_, mlp.intercepts_, names, strict=True)]
    steps: Any = None
    width, warp = len(layers[0].weights), None
    if np.ndim(X) == 2:
        check_columns(np.shape(X)[1], getattr([*before, mlp][0], "n_features_in_", None))
    shift: Array = np.zeros(width)
    if before:
        steps = Steps(copy.deepcopy(before))
        if (affine := _affine_map(steps, X)) is not None:
            shift, layers[0] = (
                affine.centre,
                fold(DenseLayer(affine.slopes, affine.value), layers[0]),
            )
            is_plain = all(type(step).__name__ in PLAINLY_AFFINE for step in before)
            steps = None if is_plain else Corrected(steps, affine)
    if after:
        warp = Steps(copy.deepcopy(after), "inverse_transform")
        outputs = np.random.default_rng(0).standard_normal((16, len(layers[-1].bias)))
        if names[-1] == "identity" and (affine := _affine_map(warp, outputs)) is not None:
            layers[-1] = fold(layers[-1], DenseLayer(affine.slopes, affine(0 * affine.centre)))
            warp = None
    return Parts(layers, shift, steps, warp)


def _affine_map(steps: Steps, X: Any) -> Affine | None:
    """Measured by a step along each column, and checked far outside and on every row of X."""
    try:
        X = as_matrix(X)
        centre = X.mean(0)
        moved = centre + np.where(np.ptp(X, 0) > 0, np.ptp(X, 0), 1 + np.abs(centre))
        spans, columns = moved - centre, np.arange(len(centre))
        far = centre + spans * np.random.default_rng(0).normal(0, 10, (8, len(centre)))
        with warnings.catch_warnings(record=True), np.errstate(all="ignore"):
            (value, at_moved), at_far = steps(np.array([centre, moved])), steps(far)
            if not _agree(steps((far + centre) / 2), (at_far + value) / 2):
                return None

            def slopes_of(some: Array) -> Array:
                rows = np.where(some[:, None] == columns, moved, centre)
                return (steps(rows) - value) / spans[some, None]

            # A scaler needs only a slope for each column, where any other map needs a matrix.
            is_square = value.shape == centre.shape
            affine = Affine(centre, value, (at_moved - value) / spans) if is_square else None
            if affine is None or not _agree(affine(far), at_far, axis=0):
                affine = Affine(centre, value, np.asarray(in_batches(slopes_of, columns, size=256)))
            return affine if _agree(affine(far), at_far) and _agree(affine(X), steps(X)) else None
    except (ValueError, TypeError, LookupError, AttributeError):  # They need more than numbers.
        return None


def _agree(found: Array, true: Array, axis: int | None = None) -> bool:
    tolerance = 1e-6 * np.ptp(true, axis)
    return bool(np.all((np.abs(found - true) <= tolerance) & (tolerance < np.inf)))
