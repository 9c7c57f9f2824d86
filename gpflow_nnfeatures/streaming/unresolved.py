"""Keep a fit honest past the rows, where a term's features stop short of the detail in them.

Such detail is taken for noise, but neighbouring rows share it, so it does not average out as noise
would. The exact posterior trusts that it does. From many rows it then bends the sinusoids to follow
the detail up to the last row, and just beyond that they swing far off, with narrow error bars.

So the rows of such a term count as if they were fewer by a factor τ. Among the rows that changes
little, since even its weakest features remain far above the noise.
"""

from dataclasses import replace

import numpy as np

from ..inputs import Array
from .evidence import Fit, posterior
from .statistics import Statistics

# τ is 1 until a term's weakest features find this many times more than noise would give them. It
# then grows by 1 for each step.
ONSET, STEP = 30.0, 4.0
ROWS_PER_FEATURE = 4  # τ leaves at least these, and so adds at most a quarter to the variance of y.


def honest_posterior(statistics: Statistics, fit: Fit) -> tuple[Array, Array]:
    """The mean [M, 1] and lower root [M, M] of q(u). It is exact where the features suffice."""
    terms = statistics.basis.terms[statistics.basis.feature_nodes]
    factors = np.ones(terms.max() + 1)
    for term in np.flatnonzero(statistics.basis.margins.any(1)):
        most = statistics.count / ROWS_PER_FEATURE / np.sum(terms == term)
        if most > 1:
            is_weak = fit.weakest(terms == term)
            strength = fit.posterior.rise_without(is_weak) / is_weak.sum()
            factors[term] = np.clip(1 + (strength - ONSET) / STEP, 1, most)
    if (factors == 1).all():
        return fit.posterior.mean, _lower_root(fit.posterior.inverse_factor)

    # Fewer rows give the mean of a prior that is τ times narrower, and τ times its covariance.
    log_weights = fit.log_weights - np.log(factors)[terms]
    narrow = posterior(statistics, log_weights, fit.noise)
    roots = [narrow.inverse_factor]
    for term in np.flatnonzero(factors > 1):
        own = np.flatnonzero(terms == term)
        # Given the other terms, whose rows count in full.
        sums = {"gram": statistics.gram[np.ix_(own, own)], "projections": np.zeros((len(own), 1))}
        alone = posterior(replace(statistics, **sums), log_weights[own], fit.noise)
        roots.append(np.zeros((len(own), len(terms))))
        roots[-1][:, own] = np.sqrt(factors[term] - 1) * alone.inverse_factor
    scales = factors[terms] ** -0.5
    return scales[:, None] * narrow.mean, _lower_root(np.vstack(roots) * scales)


def _lower_root(R: Array) -> Array:
    """The Cholesky factor of RᵀR, by QR: forming RᵀR would square the condition number."""
    upper = np.linalg.qr(R, mode="r")
    return upper.T * np.sign(np.diag(upper))
