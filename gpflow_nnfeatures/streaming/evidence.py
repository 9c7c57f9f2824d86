"""The exact evidence of a quadrature kernel from statistics, and its maximum.

With weights a, noise variance s and B = I + √a ΦᵀΦ √a / s = LLᵀ, the features' posterior has
covariance B⁻¹ and mean μ = B⁻¹b, where b = √a Φᵀy / s. Then

    log p(y) = −½ (N log 2πs + log|B| + yᵀy/s − bᵀμ)
    ∂ log p / ∂ log aᵢ = ½ (μᵢ² + B⁻¹ᵢᵢ − 1)

That takes ⅔M³ operations, a quarter of what automatic differentiation would, and no tracing.
The curvature comes almost free, as the average information ½ μᵢ (I − B⁻¹)ᵢⱼ μⱼ. It is never
indefinite, and Newton's method with it needs half the steps of L-BFGS.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..inputs import Array
from .prior import Prior
from .statistics import Statistics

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
    inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    whitened = inverse @ (roots[:, None] * statistics.projections) / np.sqrt(noise)
    misfit = statistics.squares.sum() / noise - np.sum(whitened**2)
    complexity = statistics.count * np.log(2 * np.pi * noise) + log_determinant
    log_evidence = -0.5 * (len(statistics.mean) * complexity + misfit)
    variances = np.einsum("ij,ij->j", inverse, inverse)
    return Posterior(log_evidence, inverse.T @ whitened, inverse, variances, misfit)


class Fit(NamedTuple):
    theta: Array
    log_weights: Array
    """[M]."""
    noise: float
    posterior: Posterior
    gradient: Array
    information: Array


class Evidence:
    """A function of θ: the logarithms of `measure.values()`, with the noise in spare entry 0."""

    def __init__(self, statistics: Statistics, prior: Prior) -> None:
        self.statistics, self.prior, self.basis = statistics, prior, statistics.basis
        measure = prior.measure
        self.squares, self.dims = self.basis.density_arguments(measure.alpha > 0)
        self.feature_nodes = self.basis.feature_nodes
        self.membership = np.arange(len(measure.variance))[:, None] == self.basis.terms

    def __call__(self, theta: Array) -> Fit:
        measure, terms, step = self.prior.measure, self.basis.terms, 1e-5
        values = np.exp(theta)
        scaled = self.squares * values[measure.lengthscales[terms]] ** 2
        q, alpha = scaled.sum(1), np.where(measure.alpha, values[measure.alpha], 1.0)[terms]

        def log_density(q_step: float, alpha_step: float) -> Array:
            return measure.log_density(terms, q * (1 + q_step), self.dims, alpha * (1 + alpha_step))

        logits = self.basis.log_volumes + log_density(0, 0)
        log_totals = np.full(len(measure.variance), -np.inf)
        np.logaddexp.at(log_totals, terms, logits)
        log_shares = logits - log_totals[terms]
        log_weights = (log_shares + theta[measure.variance[terms]])[self.feature_nodes]
        outputs, count = len(self.statistics.mean), self.statistics.count
        floors = NOISE_FLOOR * count * values[measure.variance]
        noise = values[0] + floors.sum()
        fit = posterior(self.statistics, log_weights, noise)

        # How each θ moves the log weights. The densities are cheap and elementwise, so central
        # differences serve every spectrum.
        slopes, nodes = np.zeros((len(terms), len(theta))), np.arange(len(terms))
        by_log_q = (log_density(step, 0) - log_density(-step, 0)) / (2 * step)
        by_lengthscale = 2 * (by_log_q / np.where(q > 0, q, 1))[:, None] * scaled
        np.add.at(slopes, (nodes[:, None], measure.lengthscales[terms]), by_lengthscale)
        if measure.alpha.any():
            by_alpha = (log_density(0, step) - log_density(0, -step)) / (2 * step)
            slopes[nodes, measure.alpha[terms]] += by_alpha
        slopes -= ((self.membership * np.exp(log_shares)) @ slopes)[terms]
        slopes[nodes, measure.variance[terms]] += 1
        slopes[:, 0] = 0
        # Raising the noise scales the whole covariance of y, and lowers each weight within it.
        shares = np.append(floors, values[0]) / noise
        scaling = np.bincount(np.append(measure.variance, 0), shares, len(theta))
        slopes = slopes[self.feature_nodes] - scaling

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

    def search_space(self) -> Array:
        """The start, the least and the greatest θ. They scale with the data's units."""
        measure, given, bandwidths = self.prior.measure, self.prior.given, self.basis.bandwidths
        sums, counts = np.zeros((len(given), 3)), np.zeros(len(given))

        def propose(index: Array, *columns: Array | float) -> None:
            np.add.at(sums, index, np.log(np.stack(np.broadcast_arrays(*columns), -1)))
            np.add.at(counts, index, 1)

        count, spread = self.statistics.count, float(np.mean(self.statistics.squares))
        spread, variances = spread / count, np.exp(given[measure.variance])
        # Unless both x and y vary, the evidence would drive the variances to zero, and the model
        # would be sure of rows unlike any it has seen. One row gives only a size, and no noise.
        if spread and bandwidths.any():
            propose(measure.variance, spread / len(variances), 1e-10 * spread, 1e4 * spread)
        else:
            size = np.mean(self.statistics.mean**2) if count == 1 else 0
            spread = spread or max(variances.sum(), size)
            propose(measure.variance, *[variances * spread / variances.sum()] * 3)
        noises = (1 / 4, 1e-10, 10) if count > 1 else (1 / 4,) * 3
        propose(np.array(0), *spread * np.array(noises))
        propose(measure.alpha[measure.alpha > 0], 2.0, 0.1, 1e3)
        # Start short, where every node has weight: from a long start, fine detail looks like noise.
        resolved = bandwidths > 0
        finest = 1 / (bandwidths * np.sqrt(resolved.sum(1, keepdims=True)))[resolved]
        span = (self.basis.upper - self.basis.lower + self.basis.margins)[resolved]
        # Terms on the same columns must start apart, or they would move as one.
        kinds = np.unique(measure.sees, axis=0, return_inverse=True)[1]
        twins = np.tril(kinds[:, None] == kinds).sum(1)[np.nonzero(resolved)[0]]
        start, least = np.minimum(finest * 4.0**twins, span), np.minimum(finest / 2, span)
        propose(measure.lengthscales[resolved], start, least, 100 * np.maximum(span, finest))
        return np.where(counts, sums.T / np.maximum(counts, 1), given)

    def maximise(self, tolerance: float = TOLERANCE, start: Array | None = None) -> Fit:
        """The best θ, once a damped Newton step promises less than `tolerance` nats."""
        cold, lower, upper = np.clip(self.search_space(), *self.prior.limits)
        fit, reach = self(np.clip(cold if start is None else start, lower, upper)), 1.0
        # Lower the noise first. While it is too high, it hides the detail that keeps ℓ short.
        for _ in range(3):
            ratio = fit.posterior.misfit / (self.statistics.count * len(self.statistics.mean))
            if ratio < 0.8:
                theta = np.r_[fit.theta[0] + np.log(max(ratio, 1e-6)), fit.theta[1:]]
                fit = self(np.clip(theta, lower, upper))
        for _ in range(MAX_STEPS):
            # Where the information vanishes, this damping holds each θ to its reach or its room.
            room = np.abs(np.where(fit.gradient > 0, upper, lower) - fit.theta)
            damping = (np.abs(fit.gradient) + 0.01) / np.clip(2 * room, 1e-12, reach)
            step = np.linalg.solve(fit.information + np.diag(damping), fit.gradient)
            promise = fit.gradient @ step
            if promise < tolerance:
                break
            trial = self(np.clip(fit.theta + step, lower, upper))
            gain = trial.posterior.log_evidence - fit.posterior.log_evidence
            reach = min(2 * reach, 8) if gain > promise / 4 else min(reach, np.abs(step).max()) / 3
            fit = trial if gain > 0 else fit
        return fit
