"""Allow for the detail that lies above a term's highest frequency.

Such detail is taken for noise. But neighbouring rows share it, so just past the last node it has τ
times the power that white noise would have. That is about what the last nodes themselves explain,
in units of the noise, and is held between 1 and the number of rows to a feature.

A function that lies among the rows is orthogonal to the detail, and has about the eigenvalue λ in
ΦᵀΦ. One with a lower eigenvalue g lies partly past the rows or in their gaps, and its sum over the
rows does pick up detail. An untempered fit reads that as signal, with huge weights that cancel only
among the rows.

So along each eigenvector of a term's block of ΦᵀΦ, the noise is taken to be

    noise · (1 + (τ − 1)(1 − g/λ))

That is a Gaussian model too, with a marginal likelihood, and it leaves the other terms alone.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from ...inputs import Array
from ...kernels.fourier.structure import Structure
from ..accumulate.statistics import Statistics
from .evidence import NOISE_FLOOR, Fit


class Tempering:
    """Lattices may be graded, so each feature of ΦᵀΦ is scaled by the root of its volume."""

    def __init__(self, statistics: Statistics, structure: Structure) -> None:
        self.statistics, basis = statistics, statistics.basis
        terms, self.log_volumes = basis.feature_terms, basis.log_volumes[basis.feature_nodes]
        # Linear, Constant and Cosine have no frequencies left out.
        is_cut = (structure.has_lengthscale & (basis.bandwidths > 0)).any(1)
        self.members = [np.flatnonzero(terms == t) for t in np.flatnonzero(is_cut)]
        self.roots = [np.exp((v - v.max()) / 2) for v in map(self.log_volumes.take, self.members)]
        self.blocks = [
            statistics.gram[index].take(index, 1) * np.outer(roots, roots)
            for index, roots in zip(self.members, self.roots, strict=True)
        ]
        traces, squares = np.reshape([(b.trace(), np.vdot(b, b)) for b in self.blocks], (-1, 2)).T
        traces = np.maximum(traces, 1e-100)
        self.levels = squares / traces
        """λ for each term: the mean eigenvalue, where each counts in proportion to itself."""
        self.ranks = traces / self.levels
        """How many directions each term spans among the rows."""

    def factors(self, fit: Fit) -> Array:
        """τ for each term that has a highest frequency, unbounded, from an untempered fit."""
        densities, found = fit.log_weights - self.log_volumes, np.zeros(len(self.members))
        for i, own in enumerate(self.members):
            # The outer fifth, or up to half where a fifth would be too few to average over.
            count = max(len(own) // 5, min(len(own) // 2, 16))
            outer = own[densities[own] <= np.sort(densities[own])[count - 1]]
            rank = max(self.ranks[i] * len(outer) / len(own), 1) * len(self.statistics.mean)
            # The spectrum falls by this much from their average to the last of them.
            fall = np.mean(np.exp(np.minimum(densities[outer] - densities[outer].min(), 300)))
            found[i] = fit.posterior.rise_without(outer) / rank / fall
        return found

    def __call__(self, factors: Array) -> tuple[Statistics, float]:
        """The sums under the noise I + ΦUUᵀΦᵀ, by Woodbury's identity, and its log determinant."""
        sums, parts = self.statistics, []
        for i in np.flatnonzero(factors > 1):
            # Rows may crowd. λ and τ are then those of the sparser regions, which hold a quarter.
            g, vectors = linalg.eigh(self.blocks[i].T, driver="evd", check_finite=False)
            level = min(g[np.argmax(np.cumsum(g) > g.sum() / 4)], self.levels[i])
            excess = (factors[i] - 1) * level / self.levels[i]
            is_kept = (g > 0) & (g < level)  # Sites may have a negative precision.
            g = g[is_kept]
            variances = excess * (1 - g / level) / (g + NOISE_FLOOR * factors[i] * level)
            U = self.roots[i][:, None] * vectors[:, is_kept] * np.sqrt(variances)
            parts.append((self.members[i], U))
        if not parts:
            return sums, 0.0
        both = np.hstack([sums.gram, sums.projections])
        seen = np.vstack([U.T @ both[index] for index, U in parts])
        inner = np.hstack([seen[:, index] @ U for index, U in parts])
        factor = linalg.cholesky(inner + np.eye(len(inner)), lower=True, check_finite=False)
        seen = linalg.solve_triangular(factor, seen, lower=True, check_finite=False)
        W, c = np.hsplit(seen, [len(both)])
        tempered = replace(
            sums,
            gram=sums.gram - W.T @ W,
            projections=sums.projections - W.T @ c,
            squares=sums.squares - np.sum(c**2, 0),
        )
        return tempered, 2 * np.log(np.diag(factor)).sum()
