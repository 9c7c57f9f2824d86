"""The exact evidence of a quadrature kernel from statistics, and its maximum.

With weights a, noise variance s and B = I + √a ΦᵀΦ √a / s = LLᵀ, the features' posterior has
covariance B⁻¹ and mean μ = B⁻¹b, where b = √a Φᵀy / s. Then

    log p(y) = −½ (N log 2πs + log|B| + yᵀy/s − bᵀμ)
    ∂ log p / ∂ log aᵢ = ½ (μᵢ² + B⁻¹ᵢᵢ − 1)

That takes ⅔M³ operations, a quarter of what automatic differentiation would, and no tracing.
The curvature comes almost free, as the average information ½ μᵢ (I − B⁻¹)ᵢⱼ μⱼ. It is never
indefinite, and Newton's method with it needs half the steps of L-BFGS.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from ..inputs import Array
from .prior import Prior
from .statistics import Statistics
from .weights import NodeWeights

# ΦᵀΦ is rounded at about 1e-15·N. Noise of this much of N·variance keeps B positive definite.
NOISE_FLOOR = 1e-13
MAX_STEPS = 500
TOLERANCE = 0.01  # Nats.


class Posterior(NamedTuple):
    log_evidence: float
    mean: Array
    """μ, as [M, P]."""
    inverse_factor: Array
    """L⁻¹."""
    variances: Array
    """The diagonal of B⁻¹."""
    misfit: float
    """yᵀy/s − bᵀμ."""

    def rise_without(self, is_dropped: Array) -> float:
        """How much higher the misfit would be without some features."""
        upper = np.linalg.qr(self.inverse_factor[:, is_dropped], mode="r")
        return np.sum(linalg.solve_triangular(upper, self.mean[is_dropped], trans="T") ** 2)


def posterior(statistics: Statistics, log_weights: Array, noise: float) -> Posterior:
    """For the log weight of each feature. All outputs share it and the noise."""
    ratios = log_weights - np.log(noise)
    # Vanishing weights become exact zeros, since subnormal numbers slow LAPACK many times over.
    roots = np.where(ratios > -100, np.exp(ratios / 2), 0)
    B = statistics.gram * roots
    B *= roots[:, None]
    B[np.diag_indices_from(B)] += 1
    factor = linalg.cholesky(B.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * np.log(np.diag(factor)).sum()
    inverse = _inverted(factor)
    whitened = inverse @ (roots[:, None] * statistics.projections) / np.sqrt(noise)
    misfit = statistics.squares.sum() / noise - np.sum(whitened**2)
    complexity = statistics.count * np.log(2 * np.pi * noise) + log_determinant
    log_evidence = -0.5 * (len(statistics.mean) * complexity + misfit)
    variances = np.einsum("ij,ij->j", inverse, inverse)
    return Posterior(log_evidence, inverse.T @ whitened, inverse, variances, misfit)


def _inverted(lower: Array) -> Array:
    """A triangle's inverse, in its place. By halves, most of the work is in faster products."""
    half = len(lower) // 2
    if half < 48:
        return dtrtri(lower, lower=True, overwrite_c=True)[0]
    lower[:half, :half] = top = _inverted(lower[:half, :half].copy("F"))
    lower[half:, half:] = corner = _inverted(lower[half:, half:].copy("F"))
    below = dtrmm(-1.0, top, lower[half:, :half], side=1, lower=True)
    lower[half:, :half] = dtrmm(1.0, corner, below, lower=True, overwrite_b=True)
    return lower


class Fit(NamedTuple):
    theta: Array
    log_weights: Array
    """[M]."""
    noise: float
    posterior: Posterior
    gradient: Array
    information: Array

    @property
    def coefficients(self) -> Array:
        """The posterior mean as weights of Φ, [M, P]."""
        return np.exp(self.log_weights / 2)[:, None] * self.posterior.mean

    def weakest(self, is_among: Array) -> Array:
        """The fifth of these features that has least weight, and so the finest detail."""
        return is_among & (self.log_weights <= np.quantile(self.log_weights[is_among], 0.2))


class Evidence:
    """A function of the `Prior`'s θ."""

    def __init__(self, statistics: Statistics, prior: Prior) -> None:
        self.statistics, self.prior, self.basis = statistics, prior, statistics.basis
        self.weights = NodeWeights(prior.structure, self.basis)
        self.feature_nodes = self.basis.feature_nodes

    def __call__(self, theta: Array) -> Fit:
        structure = self.prior.structure
        log_weights, slopes = (each[self.feature_nodes] for each in self.weights(theta))
        outputs, count = len(self.statistics.mean), self.statistics.count
        floors = NOISE_FLOOR * self.statistics.weight * np.exp(self.weights.log_variances(theta))
        noise = np.exp(theta[-1]) + floors.sum()
        fit = posterior(self.statistics, log_weights, noise)

        # Raising the noise scales the whole covariance of y, and lowers each weight within it.
        shares = (structure.has_variance * floors[:, None]).ravel()
        scaling = np.bincount(structure.variances.ravel(), shares, len(theta)) / noise
        scaling[-1] = np.exp(theta[-1]) / noise
        slopes -= scaling

        squares = np.sum(fit.mean**2, 1)
        gradient = (squares + outputs * (fit.variances - 1)) @ slopes
        gradient += (fit.misfit - outputs * count) * scaling
        cross = np.outer(squares @ slopes, scaling)
        information = cross + cross.T + fit.misfit * np.outer(scaling, scaling)
        for mean in fit.mean.T:
            moved = mean[:, None] * slopes
            whitened = fit.inverse_factor @ moved
            information += moved.T @ moved - whitened.T @ whitened
        return Fit(theta, log_weights, noise, fit, gradient / 2, information / 2)

    def search_space(self, ranks: Array | int = 0) -> Array:
        """The start, the least and the greatest θ. A term of higher rank [T] starts longer."""
        structure, given, statistics = self.prior.structure, self.prior.given, self.statistics
        sums, counts = np.zeros((len(given), 3)), np.zeros(len(given))

        def propose(index: Any, *columns: Array | float) -> None:
            np.add.at(sums, index, np.log(np.stack(np.broadcast_arrays(*columns), -1)))
            np.add.at(counts, index, 1)

        spread, num_terms = np.mean(statistics.squares) / statistics.weight, len(structure.terms)
        # Unless both x and y vary, the evidence would drive the variances to zero, and the model
        # would be sure of rows unlike any it has seen. One row gives only a size, and no noise.
        if spread and (self.basis.sees & (self.basis.lower < self.basis.upper)).any():
            variances, room = np.full(num_terms, spread / num_terms), num_terms * np.r_[1e-10, 1e4]
        else:
            variances, room = np.exp(self.weights.log_variances(given)), np.ones(2)
            size = np.mean(statistics.mean**2) if statistics.count == 1 else 0
            spread = spread or np.maximum(variances.sum(), size)
            variances *= spread / variances.sum()
        places = np.unique(structure.variances[structure.has_variance > 0])
        start = self.prior.with_variances(given, np.log(variances) - self.weights.log_sizes)
        propose(places, *np.outer([1, *room], np.exp(start[places])))
        noises = (1 / 4, 1e-10, 10) if statistics.count > 1 else (1 / 4,) * 3
        propose(-1, *spread * statistics.weight / statistics.count * np.array(noises))
        factors = [factor for term in structure.terms for factor in term.stationary + term.cycles]
        propose(np.array([f.alpha for f in factors if f.alpha is not None], int), 2.0, 0.1, 1e3)
        propose(*self._lengthscale_ranges(np.broadcast_to(ranks, num_terms)))
        return np.clip(np.where(counts, sums.T / np.maximum(counts, 1), given), *self.prior.limits)

    def _lengthscale_ranges(self, ranks: Array) -> tuple[Array, ...]:
        """Their places, and for each its start, least and greatest value."""
        structure, basis, bandwidths = self.prior.structure, self.basis, self.basis.bandwidths
        # Periodic measures its lengthscale along π·x/period, where harmonic k has frequency 2k.
        bandwidths[:, structure.num_columns :] *= 2
        spans = np.c_[basis.upper - basis.lower + basis.margins, np.pi * structure.has_cycle]
        resolved = (bandwidths > 0) & structure.has_lengthscale
        # Start short, where every node has weight: from a long start, fine detail looks like noise.
        finest = 1 / (bandwidths * np.sqrt(resolved.sum(1, keepdims=True)))[resolved]
        start, span = finest * 4.0 ** (1 + ranks[np.nonzero(resolved)[0]]), spans[resolved]
        least, most = np.minimum(finest / 2, span), 100 * np.maximum(span, finest)
        return structure.lengthscales[resolved], np.minimum(start, span), least, most

    def maximise(self, tolerance: float = TOLERANCE, start: Array | None = None) -> Fit:
        """The best θ in the search space."""
        if start is not None or not (twins := self.prior.structure.twins()).any():
            return self._maximise(tolerance, start, 0)
        # Terms on the same axes must start apart, or they would move as one. Either may be longer.
        fits = [self._maximise(tolerance, None, twins.sum(axis)) for axis in (1, 0)]
        return max(fits, key=lambda fit: fit.posterior.log_evidence)

    def _maximise(self, tolerance: float, start: Array | None, ranks: Array | int) -> Fit:
        cold, lower, upper = self.search_space(ranks)
        fit = self(np.clip(cold if start is None else start, lower, upper))
        # Lower the noise first. While it is too high, it hides the detail that keeps ℓ short.
        for _ in range(3):
            ratio = fit.posterior.misfit / (self.statistics.count * len(self.statistics.mean))
            if ratio < 0.8:
                theta = np.r_[fit.theta[:-1], fit.theta[-1] + np.log(max(ratio, 1e-6))]
                fit = self(np.clip(theta, lower, upper))
        return self.climb(fit, lower, upper, tolerance)

    def climb(self, fit: Fit, lower: Array, upper: Array, tolerance: float = TOLERANCE) -> Fit:
        """Damped Newton steps, until one promises less than `tolerance` nats."""
        reach = 1.0
        for _ in range(MAX_STEPS):
            # Where the information vanishes, this damping holds each θ to its reach or its room.
            room = np.abs(np.where(fit.gradient > 0, upper, lower) - fit.theta)
            damping = (np.abs(fit.gradient) + 0.01) / np.clip(2 * room, 1e-12, reach)
            step = np.linalg.solve(fit.information + np.diag(damping), fit.gradient)
            promise = fit.gradient @ step
            if promise < tolerance:
                break
            trial = fit
            with suppress(np.linalg.LinAlgError):  # Sites of negative precision allow only some θ.
                trial = self(np.clip(fit.theta + step, lower, upper))
            gain = trial.posterior.log_evidence - fit.posterior.log_evidence
            reach = min(2 * reach, 8) if gain > promise / 4 else min(reach, np.abs(step).max()) / 3
            fit = trial if gain > 0 else fit
        return fit
