"""Say, with a figure, when the features are too few for the data.

Detail that the nodes cannot resolve is taken for noise. The error bars stay honest on average, but
they are wider than they need be.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ...kernels.fourier.fitted_nodes import BudgetWarning
from ..accumulate.statistics import Statistics
from ..read.rows import Rows
from ..read.survey import Survey
from ..solve.maximum import Solution

NEGLIGIBLE = 1e-4  # An error that is this small a share of the variance of y is worth no warning.


class MissedDetail(NamedTuple):
    share: float
    """Of the residuals' variance."""
    axes: list[int]
    is_negligible: bool


class Walk(NamedTuple):
    """Steps between rows of the sample that are neighbours along some axes."""

    axes: list[int]
    pairs: Array
    """[2, steps]."""


def walks_through(survey: Survey, fundamentals: Array, varying: Array) -> list[Walk]:
    """One along each axis that is `varying` [T, A] in a term, and one through each wider term."""
    X, hashes = survey.rows.X - survey.lower, survey.rows.hashes()
    X = np.c_[X / np.where(survey.extent > 0, survey.extent, 1), X @ fundamentals.T / 2 / np.pi % 1]
    orders = [([int(j)], _stable_order(X[:, j])) for j in np.flatnonzero(varying.any(0))]
    for term in varying[varying.sum(1) > 1]:
        orders.append((np.flatnonzero(term).tolist(), KDTree(X[:, term], leafsize=2).indices))
    # Equal rows agree whether or not there is any detail.
    steps = [(axes, np.array([order[:-1], order[1:]])) for axes, order in orders]
    return [Walk(axes, pairs[:, np.not_equal(*hashes[pairs])]) for axes, pairs in steps]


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
    spread = np.mean(rows.weights[:, None] * (rows.Y - rows.mean) ** 2)
    # In a sample that favours rare events, only residuals with their whole weight average to zero.
    weights = rows.weights * rows.counts
    scales = weights / np.sqrt(weights.mean()) if np.ptp(rows.counts) > 1 else np.sqrt(weights)
    residuals = residuals * scales[:, None]
    if not (walks and spread and residuals.any()):
        return None
    error = np.mean(residuals**2)
    total = max(error, least_noise) * residuals.size
    share, axes = max((np.vdot(*residuals[pairs]) / total, axes) for axes, pairs in walks)
    is_clear = share > 0.1 + 3 / np.sqrt(len(rows))
    return MissedDetail(share, axes, error <= NEGLIGIBLE * spread) if is_clear else None


def report_missed_detail(basis: FourierBasis, missed: MissedDetail | None) -> None:
    if missed and not missed.is_negligible:
        directions = np.vstack([np.eye(len(basis.lower)), basis.fundamentals])[missed.axes]
        _warn(
            basis,
            f"on a sample, at least {missed.share:.0%} of what the model takes for noise is "
            f"finer detail along the columns {np.flatnonzero(directions.any(0)).tolist()}",
        )


def check_weakest_features(statistics: Statistics, solution: Solution) -> None:
    """If the nodes suit the learned lengthscales, those of least weight have nothing left to do."""
    is_exact = solution.fit.noise <= NEGLIGIBLE * statistics.squares.mean() / statistics.count
    if not is_exact and (rise := solution.rise) > 0.05 + 3 / statistics.count:
        _warn(
            statistics.basis,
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
