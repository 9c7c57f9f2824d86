"""The user's data as training and test rows, and the SVGP that every family gets for them.

Each model reads X as the user has it, and predicts in Y's own units.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import kernels, likelihoods

from ..duplicates import has_duplicates, row_hashes
from ..expansions.pools import sliced
from ..inducing_variables.concatenated import covered_by_units
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import (
    Array,
    as_matrix,
    as_pair,
    column_names,
    common_length,
    dates_as_days,
    select_columns,
    take_rows,
)
from ..kernels.base import ScaledKernel
from ..kernels.bodies import inverse_spreads
from ..kernels.deep import DeepKernel
from ..models import FittedSVGP, Reader
from ..training.checks import checked_rows
from ..training.start import scale_kernel

MIN_ROWS, MAX_TEST_ROWS, SAMPLE_ROWS = 10, 10_000, 2000
MIN_SPREAD = 1e-5
CLASSIFIERS = likelihoods.Bernoulli, likelihoods.MultiClass, likelihoods.Softmax


@dataclass(frozen=True, eq=False)
class TableReader(Reader):
    """Encodes X, or else standardises it, and numbers any named `classes`.

    As for every reader, a tensor has been read already.
    """

    centre: Any = 0.0
    scales: Any = 1.0
    encoder: Any = None
    classes: Any = None

    def inputs(self, X: Any, name: str = "X", first_row: int = 0) -> Any:
        if tf.is_tensor(X):
            return super().inputs(X)
        X = select_columns(X, self.names, name)
        X = dates_as_days(X)[0] if self.encoder is None else self.encoder.transform(X)
        return (super().inputs(X, name, first_row) - self.centre) * self.scales

    def targets(self, Y: Any, name: str = "Y") -> Any:
        if self.classes is None or tf.is_tensor(Y):
            return super().targets(Y, name)
        is_class = np.reshape(np.asarray(Y, object), (-1, 1)) == self.classes
        if not is_class.any(1).all():
            raise ValueError(f"{name} has a label that is none of {self.classes.tolist()}.")
        return is_class.argmax(1)[:, None].astype(float)


class Problem:
    """`train` and `test` are pairs of matrices, as `reader` makes them."""

    def __init__(self, data: Any, test: Any, likelihood: Any, kernel: Any, seed: Any) -> None:
        X, Y = as_pair(data)
        if common_length(X, Y) < MIN_ROWS:
            raise ValueError(f"compare needs at least {MIN_ROWS} rows.")
        self.likelihood, rng = likelihood, np.random.default_rng(seed)
        self.is_labels = isinstance(likelihood, CLASSIFIERS)
        self.is_regression = likelihood is None or isinstance(
            likelihood, likelihoods.Gaussian | likelihoods.StudentT
        )
        reader = TableReader(0, column_names(X), column_names(Y), classes=self._classes(Y))
        Y, numbers = reader.targets(Y), _numbers(X, kernel)
        if test is None:
            is_test = self._is_test(X, numbers, Y, rng)
            X_test, Y_test = take_rows(_indexable(X), np.flatnonzero(is_test)), Y[is_test]
            X, Y = take_rows(_indexable(X), np.flatnonzero(~is_test)), Y[~is_test]
            numbers = None if numbers is None else numbers[~is_test]
        else:
            common_length(*as_pair(test, "test"), "test")
            X_test, Y_test = test[0], reader.targets(test[1], "Y of test")

        self.is_standardised = kernel is None or _lacks_units(kernel)
        if numbers is None:
            from ..sklearn.encoding import encode  # It needs the `sklearn` extra.

            encoder, numbers = encode(X, (Y - Y.mean(0)) * inverse_spreads(Y), rng)
            reader = replace(reader, encoder=encoder)
        if self.is_standardised:
            # A constant column keeps its units, so that the models notice if it moves later.
            scales = inverse_spreads(numbers)
            centre = np.where(scales > 0, numbers.mean(0), numbers[0])
            reader = replace(reader, centre=centre, scales=np.where(scales > 0, scales, 1))
        self.reader = reader = replace(reader, width=numbers.shape[1])
        self.train = (numbers - reader.centre) * reader.scales, Y
        self.test = reader.inputs(X_test, "X of test"), Y_test
        self.sample = self.train[0][rng.permutation(len(Y))[:SAMPLE_ROWS]]
        self.spread = float(np.sqrt(Y.var(0).mean())) if self.is_regression else 1.0
        if self.spread < MIN_SPREAD:
            raise ValueError(
                f"Y has a standard deviation of {self.spread:.2g}, and compare needs {MIN_SPREAD}. "
                "Pass a Y that varies, in smaller units if need be."
            )
        # A fault of the data is to be raised, and not to be listed for each family.
        trivial = self.model(kernels.Constant(), self.sample[:1])
        checked_rows(trivial, self.train, None)
        checked_rows(trivial, self.test, None, "test")

    def _classes(self, Y: Any) -> Array | None:
        """The sorted labels, if they are words."""
        labels = np.ravel(np.asarray(Y))
        if not isinstance(labels[0], str):
            return None
        if not self.is_labels:
            raise ValueError(
                "Y holds words. Pass likelihood=gpflow.likelihoods.Bernoulli() for two classes, "
                "or MultiClass(n) for more."
            )
        return np.array(sorted({label for label in labels if isinstance(label, str)}), object)

    def _is_test(self, X: Any, numbers: Array | None, Y: Array, rng: np.random.Generator) -> Array:
        """A fifth of the rows. Duplicates stay on one side."""
        if numbers is None:
            from ..sklearn.columns import Columns, as_table

            numbers = np.nan_to_num(Columns(table := as_table(X))(table), nan=np.inf)
        groups = np.arange(len(Y))
        if self.is_regression and has_duplicates(numbers, Y):
            groups = np.unique(row_hashes(numbers, Y), return_inverse=True)[1]
        count = groups.max() + 1
        return rng.permutation(count)[groups] < np.clip(count // 5, 1, MAX_TEST_ROWS)

    def model(self, kernel: Any, features: Any) -> gpflow.models.SVGP:
        """An untrained stock SVGP, at the level and the scale of Y."""
        Y, likelihood = self.train[1], gpflow.utilities.deepcopy(self.likelihood)
        variance, mean = self.spread**2, None
        if likelihood is None:
            likelihood = likelihoods.Gaussian(variance, variance_lower_bound=variance / 1e6)
        if self.is_regression:
            for name, start in (("variance", variance / 10), ("scale", self.spread / 3)):
                noise: Any = getattr(likelihood, name, None)
                if getattr(noise, "trainable", False):
                    with suppress(tf.errors.InvalidArgumentError):  # It may be below a bound.
                        noise.assign(np.full(noise.shape, start))
            mean = gpflow.functions.Constant(Y.mean(0))
            gpflow.set_trainable(mean, False)
            scale_kernel(kernel, variance / np.mean(kernel(self.sample, full_cov=False)))
        if isinstance(kernel, DeepKernel) and kernel.range is not None:
            kernel.slopes.assign(self.spread * kernel.slopes)
        if hasattr(features, "Z") and not 0.1 < self.spread < 10:
            # GPflow's jitter suits a variance near 1. Pools of one are points that scale it.
            features = NeuronFeatures(sliced(covered_by_units(kernel), features.Z))
        count = likelihood.latent_dim or Y.shape[1]
        count -= isinstance(likelihood, likelihoods.SwitchedLikelihood)
        return gpflow.models.SVGP(
            kernel, likelihood, features, mean_function=mean, num_latent_gps=count
        )

    def readable(self, model: gpflow.models.SVGP) -> FittedSVGP:
        """The same model, for data as the user has them."""
        parts = model.kernel, model.likelihood, model.inducing_variable, model.mean_function
        q = model.q_mu.numpy(), model.q_sqrt.numpy()
        return FittedSVGP(self.reader, *parts, *q, len(self.train[1]))


def _numbers(X: Any, kernel: Any) -> Array | None:
    """X as a matrix, or None for a table with text or missing values, which must be encoded."""
    try:
        return as_matrix(dates_as_days(X)[0])
    except ValueError:
        # An encoding adds columns, of which the user's kernel knows nothing.
        if kernel is not None or column_names(X) is None:
            raise
        return None


def _indexable(X: Any) -> Any:
    return np.asarray(X) if isinstance(X, list | tuple) or tf.is_tensor(X) else X


def _lacks_units(kernel: Any) -> bool:
    """Whether nothing in a kernel is in X's units, as a period or a chosen lengthscale is."""
    if type(kernel) in (kernels.Sum, kernels.Product):
        return all(map(_lacks_units, kernel.kernels))
    if isinstance(kernel, kernels.IsotropicStationary):
        return kernel.lengthscales.trainable and bool(np.all(kernel.lengthscales.numpy() == 1))
    is_free = isinstance(kernel, kernels.Static | kernels.Linear | kernels.ArcCosine | ScaledKernel)
    return is_free and not getattr(kernel, "on_sphere", False)
