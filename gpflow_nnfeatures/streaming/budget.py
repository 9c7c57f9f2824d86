"""Say, with a figure, when the features are too few for the data.

Detail that the nodes cannot resolve is taken for noise. The error bars stay honest on average, but
they are wider than they need be.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..kernels.quadrature import BudgetWarning
from .copies import hashes
from .evidence import Fit, posterior
from .products import weighted_sum
from .statistics import Statistics
from .survey import Survey

NEGLIGIBLE = 1e-4  # An error that is this small a share of the variance of y is worth no warning.


class MissedDetail(NamedTuple):
    share: float
    """Of the residuals' variance."""
    columns: list[int]


class Walk(NamedTuple):
    """The distinct rows of the subsample, in an order that keeps neighbours together."""

    columns: list[int]
    rows: Array


def walks_through(survey: Survey, sees: Array) -> list[Walk]:
    """One along each column that a term sees, and one through each term of several columns."""
    distinct = np.sort(np.unique(hashes(survey.X, survey.Y), return_index=True)[1])
    X, terms = survey.X[distinct], sees & (survey.extent > 0)
    orders = [([int(j)], _stable_order(X[:, j])) for j in np.flatnonzero(terms.any(0))]
    for term in terms[terms.sum(1) > 1]:
        tree = KDTree(X[:, term] / survey.extent[term], leafsize=2)
        orders.append((np.flatnonzero(term).tolist(), tree.indices))
    return [Walk(columns, distinct[order]) for columns, order in orders]


def _stable_order(values: Array) -> Array:
    """By way of ranks, which NumPy sorts several times faster than it does floats with ties."""
    ranks = np.unique(values, return_inverse=True)[1]
    return np.argsort(ranks.astype(np.min_scalar_type(len(values))), kind="stable")


def missed_detail(
    survey: Survey, walks: list[Walk], basis: FourierBasis, fit: Fit
) -> MissedDetail | None:
    """The walk along which neighbouring residuals agree most, if they clearly do.

    Neighbouring rows share no noise, so what their residuals share is signal. This test sees even
    a signal that lies wholly above the highest node.
    """
    if not walks:
        return None
    coefficients = np.exp(fit.log_weights / 2)[:, None] * fit.posterior.mean
    residuals = survey.Y - survey.Y.mean(0) - weighted_sum(basis, survey.X, coefficients)
    squares = residuals[walks[0].rows] ** 2
    if squares.mean() <= NEGLIGIBLE * survey.Y.var(0).mean():
        return None
    worst = max(
        MissedDetail(np.sum(residuals[rows[1:]] * residuals[rows[:-1]]) / squares.sum(), columns)
        for columns, rows in walks
    )
    return worst if worst.share > 0.1 + 3 / np.sqrt(len(squares)) else None


def report_missed_detail(basis: FourierBasis, missed: MissedDetail) -> None:
    _warn(
        basis,
        f"on a subsample, at least {missed.share:.0%} of what the model takes for noise is finer "
        f"detail along the columns {missed.columns}",
        stacklevel=6,
    )


def check_weakest_features(statistics: Statistics, fit: Fit) -> None:
    """If the nodes suit the learned lengthscales, those of least weight have nothing left to do."""
    if fit.noise <= NEGLIGIBLE * statistics.squares.mean() / statistics.count:
        return
    is_strong = fit.log_weights > np.quantile(fit.log_weights, 0.2)
    without = posterior(statistics, np.where(is_strong, fit.log_weights, -np.inf), fit.noise)
    rise = (without.misfit - fit.posterior.misfit) / statistics.count
    if rise > 0.05 + 3 / statistics.count:
        _warn(
            statistics.basis,
            f"at the learned lengthscales, the squared error would be {rise:.0%} higher without "
            "the weakest fifth of them, so more would lower it further",
            stacklevel=4,
        )


def _warn(basis: FourierBasis, finding: str, stacklevel: int) -> None:
    warnings.warn(
        f"{len(basis.feature_nodes):,} features are too few for these data: {finding}. Pass "
        "over the rows again with a higher num_features, with a SparseANOVA of fewer columns, or "
        "without those that lie far out.",
        BudgetWarning,
        stacklevel=stacklevel,
    )
