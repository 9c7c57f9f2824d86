"""Keep a fit honest past the rows, where the features stop short of the detail in them.

Such detail is taken for noise, but neighbouring rows share it, so it does not average out as noise
would. The exact posterior trusts that it does. From many rows it then bends the sinusoids to follow
the detail up to the last row, and just beyond that they swing far off, with narrow error bars.

So the rows count as if they were fewer by a factor τ. Among the rows that changes little, since
even the weakest features of the term at fault remain well above the noise.
"""

import numpy as np

from ..inputs import Array
from .evidence import Fit, posterior
from .statistics import Statistics

# τ is 1 until a term's weakest features find this many times more than noise would give them. It
# then grows by 1 for each step.
ONSET, STEP = 30.0, 4.0
ROWS_PER_FEATURE = 3  # τ leaves at least these, and so adds at most a third to the variance of y.


def honest_posterior(statistics: Statistics, fit: Fit) -> tuple[Array, Array]:
    """The mean [M, 1] and lower root [M, M] of q(u). It is exact where the features suffice."""
    # Among the rows, τ adds up to M times the noise to their variances, and |μ|² to their errors.
    size = max(len(fit.log_weights), np.sum(fit.posterior.mean**2))
    factor = min(_factor(statistics, fit), statistics.count / ROWS_PER_FEATURE / size)
    q = posterior(statistics, fit.log_weights, factor * fit.noise) if factor > 1 else fit.posterior
    # By QR, since forming the covariance L⁻ᵀL⁻¹ would square the condition number.
    upper = np.linalg.qr(q.inverse_factor, mode="r")
    return q.mean, upper.T * np.sign(np.diag(upper))


def _factor(statistics: Statistics, fit: Fit) -> float:
    """τ, from the term that is most short of features. One that only repeats has no edge."""
    basis = statistics.basis
    terms, windowed = basis.terms[basis.feature_nodes], np.flatnonzero(basis.margins.any(1))
    weakest = (fit.weakest(terms == term) for term in windowed)
    strengths = [fit.posterior.rise_without(is_weak) / is_weak.sum() for is_weak in weakest]
    return 1 + (max([ONSET, *strengths]) - ONSET) / STEP
