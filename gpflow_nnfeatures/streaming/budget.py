"""Say, with a figure, when the features are too few for the data.

Detail that the nodes cannot resolve is taken for noise. The error bars stay honest on average, but
they are wider than they need be.
"""

import warnings

import numpy as np
from scipy.spatial import KDTree

from ..kernels.fourier_basis import FourierBasis
from ..kernels.quadrature import BudgetWarning
from .evidence import Fit, posterior
from .sinusoids import sinusoid_blocks
from .statistics import Statistics
from .survey import Survey

NEGLIGIBLE = 1e-4  # An error that is this small a share of the variance of y is worth no warning.


def check_residuals(survey: Survey, basis: FourierBasis, fit: Fit) -> None:
    """Neighbouring rows share no noise, so what their residuals share is signal that was missed.

    This also sees a signal that lies wholly above the highest node.
    """
    residuals = survey.Y - survey.Y.mean(0)
    coefficients = np.exp(fit.log_weights / 2)[:, None] * fit.posterior.mean
    for rows, block in sinusoid_blocks(basis, survey.X):
        residuals[rows] -= block.T @ coefficients
    # Copies of a row do share their noise.
    distinct = np.sort(np.unique(np.hstack([survey.X, survey.Y]), axis=0, return_index=True)[1])
    X, residuals = survey.X[distinct], residuals[distinct]
    if np.mean(residuals**2) <= NEGLIGIBLE * survey.Y.var(0).mean():
        return
    shares = {}
    for sees in (basis.margins > 0) & (survey.extent > 0):
        if sees.any():
            walk = residuals[KDTree(X[:, sees] / survey.extent[sees], leafsize=2).indices]
            shares[np.sum(walk[1:] * walk[:-1]) / np.sum(walk**2)] = np.flatnonzero(sees).tolist()
    if (share := max(shares, default=0)) > 0.1 + 3 / np.sqrt(len(X)):
        _warn(
            basis,
            f"on a subsample, at least {share:.0%} of what the model takes for noise is finer "
            f"detail along the columns {shares[share]}",
            stacklevel=5,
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
        f"{len(basis.feature_nodes):,} features are too few for these data: {finding}. Raise "
        "num_features, use a SparseANOVA of fewer columns, or drop outlying rows.",
        BudgetWarning,
        stacklevel=stacklevel,
    )
