"""Keep a fit honest past the rows, where the features stop short of the detail in them.

Such detail is taken for noise, but neighbouring rows share it, so it does not average out as noise
would. The exact posterior trusts that it does. From many rows it then bends the sinusoids to follow
the detail up to the last row, and just beyond that they swing far off, with narrow error bars.

So the rows count as if they were fewer by a factor τ. Among the rows that changes little, since
even the weakest features of the term at fault remain well above the noise.
"""

from typing import Any

import numpy as np

from ..inputs import Array
from .evidence import Fit, Posterior, posterior
from .statistics import Statistics

# τ is 1 until a term's weakest features find this many times more than noise would give them. It
# then grows by 1 for each step.
ONSET, STEP = 30.0, 4.0
MAX_COST = 1 / 3  # Of the noise variance: what τ may add to a row's variance or squared error.


def honest_posterior(statistics: Statistics, fit: Fit) -> tuple[Array, Array]:
    """The mean [M, 1] and lower root [M, M] of q(u). It is exact where the features suffice."""
    q, room = fit.posterior, MAX_COST * statistics.count
    factor = min(_factor(statistics, fit), room / len(q.mean))
    while factor > 1:
        wider = posterior(statistics, fit.log_weights, factor * fit.noise)
        if factor * _squared_errors(wider) < _squared_errors(q) + room:
            q = wider
            break
        factor /= 4
    # By QR, since forming the covariance L⁻ᵀL⁻¹ would square the condition number.
    upper: Any = np.linalg.qr(q.inverse_factor, mode="r")
    return q.mean, upper.T * np.sign(np.diag(upper))


def _squared_errors(q: Posterior) -> float:
    """Summed over the rows, in units of the noise variance."""
    return q.misfit - np.sum(q.mean**2)


def _factor(statistics: Statistics, fit: Fit) -> float:
    """τ, from the term that is most short of features. One that only repeats has no edge."""
    basis = statistics.basis
    terms, windowed = basis.feature_terms, np.flatnonzero(basis.margins.any(1))
    weakest = (fit.weakest(terms == term) for term in windowed)
    strengths = [fit.posterior.rise_without(is_weak) / is_weak.sum() for is_weak in weakest]
    return 1 + (max([ONSET, *strengths]) - ONSET) / STEP
