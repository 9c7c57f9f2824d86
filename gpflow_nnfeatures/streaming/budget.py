"""Say, with a figure, when the features are too few for the data.

Detail that the nodes cannot resolve is taken for noise. The error bars stay honest on average, but
they are wider than they need be.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis
from ..kernels.fourier.fitted_nodes import BudgetWarning
from ..kernels.fourier.structure import Structure
from .copies import hashes
from .evidence import Fit
from .rows import Rows
from .statistics import Statistics
from .survey import Survey

NEGLIGIBLE = 1e-4  # An error that is this small a share of the variance of y is worth no warning.


class MissedDetail(NamedTuple):
    share: float
    """Of the residuals' variance."""
    axes: list[int]


class Walk(NamedTuple):
    """The distinct rows of the subsample, in an order that keeps neighbours together."""

    axes: list[int]
    rows: Array


def walks_through(survey: Survey, fundamentals: Array, varying: Array) -> list[Walk]:
    """One along each axis that is `varying` [T, A] in a term, and one through each wider term."""
    rows = survey.rows
    distinct = np.sort(np.unique(hashes(rows.X, rows.Y), return_index=True)[1])
    X = rows.X[distinct] - survey.lower
    X = np.c_[X / np.where(survey.extent > 0, survey.extent, 1), X @ fundamentals.T / 2 / np.pi % 1]
    orders = [([int(j)], _stable_order(X[:, j])) for j in np.flatnonzero(varying.any(0))]
    for term in varying[varying.sum(1) > 1]:
        orders.append((np.flatnonzero(term).tolist(), KDTree(X[:, term], leafsize=2).indices))
    return [Walk(axes, distinct[order]) for axes, order in orders]


def _stable_order(values: Array) -> Array:
    """By way of ranks, which NumPy sorts several times faster than it does floats with ties."""
    ranks = np.unique(values, return_inverse=True)[1]
    return np.argsort(ranks.astype(np.min_scalar_type(len(values))), kind="stable")


def missed_detail(
    rows: Rows, residuals: Array, walks: list[Walk], least_noise: float
) -> MissedDetail | None:
    """The walk along which neighbouring residuals agree most, if they clearly do.

    Neighbouring rows share no noise, so what their residuals share is signal. This test sees even
    a signal that lies wholly above the highest node.
    """
    if not walks:
        return None
    residuals = residuals * np.sqrt(rows.weights)[:, None]
    squares = residuals[walks[0].rows] ** 2
    if squares.mean() <= NEGLIGIBLE * np.mean(rows.weights[:, None] * (rows.Y - rows.mean) ** 2):
        return None
    total = max(squares.sum(), least_noise * squares.size)
    worst = max(
        MissedDetail(np.sum(residuals[order[1:]] * residuals[order[:-1]]) / total, axes)
        for axes, order in walks
    )
    return worst if worst.share > 0.1 + 3 / np.sqrt(len(squares)) else None


def report_missed_detail(basis: FourierBasis, missed: MissedDetail | None) -> None:
    if missed:
        directions = np.vstack([np.eye(len(basis.lower)), basis.fundamentals])[missed.axes]
        _warn(
            basis,
            f"on a subsample, at least {missed.share:.0%} of what the model takes for noise is "
            f"finer detail along the columns {np.flatnonzero(directions.any(0)).tolist()}",
        )


def check_weakest_features(statistics: Statistics, fit: Fit, structure: Structure) -> None:
    """If the nodes suit the learned lengthscales, those of least weight have nothing left to do."""
    basis = statistics.basis
    # Linear, Constant and Cosine have all the features that they could use.
    could_grow = structure.has_lengthscale.any(1)[basis.feature_terms]
    is_exact = fit.noise <= NEGLIGIBLE * statistics.squares.mean() / statistics.count
    if is_exact or not could_grow.any():
        return
    rise = fit.posterior.rise_without(fit.weakest(could_grow)) / statistics.count
    if rise > 0.05 + 3 / statistics.count:
        _warn(
            basis,
            f"at the learned lengthscales, the squared error would be {rise:.0%} higher without "
            "the weakest fifth of them, so more would lower it further",
        )


def _warn(basis: FourierBasis, finding: str) -> None:
    warnings.warn(
        f"{len(basis.feature_nodes):,} features are too few for these data: {finding}. Pass "
        "over the rows again with a higher num_features, with a SparseANOVA of fewer columns, or "
        "without those that lie far out.",
        BudgetWarning,
        stacklevel=6,
    )
