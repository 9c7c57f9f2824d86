"""The exact evidence of a quadrature kernel from statistics, and its maximum.

With weights a, noise variance s and B = I + √a ΦᵀΦ √a / s = LLᵀ, the features' posterior has
covariance B⁻¹ and mean μ = B⁻¹b, where b = √a Φᵀy / s. Then

    log p(y) = −½ (N log 2πs + log|B| + yᵀy/s − bᵀμ)
    ∂ log p / ∂ log aᵢ = ½ (μᵢ² + B⁻¹ᵢᵢ − 1)

That takes ⅔M³ operations, a quarter of what automatic differentiation would, and no tracing.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from ..inputs import Array
from ..kernels.spectral import SpectralMeasure
from .statistics import Statistics

# ΦᵀΦ is rounded at about 1e-15·N. Noise of this much of N·variance keeps B positive definite.
NOISE_FLOOR = 1e-13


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


def limits_of(measure: SpectralMeasure) -> Array:
    """The least and greatest θ that the parameters' transforms and trainability allow."""
    limits = np.tile(np.log(measure.values().numpy()), (2, 1))
    limits[:, 0] = -np.inf, np.inf
    for parameter, index in measure.parameters:
        if getattr(parameter, "trainable", False):
            if parameter.prior is not None:
                raise ValueError(
                    "fit_streaming maximises the evidence and would ignore a hyperparameter's "
                    "prior. Remove it, or bound the parameter with a transform."
                )
            ends = parameter.transform.forward(np.outer([-np.inf, np.inf], np.ones(len(index))))
            limits[:, index] = np.log(np.maximum(ends, 1e-300)) + np.array([[1e-9], [-1e-9]])
    return limits


class Evidence:
    """A function of θ: the logarithms of `measure.values()`, with the noise in spare entry 0."""

    def __init__(self, statistics: Statistics, measure: SpectralMeasure, given: Array) -> None:
        """`given` is the θ to keep wherever the data say nothing, as of a constant column."""
        self.statistics, self.measure, self.given = statistics, measure, given
        self.basis = statistics.basis
        self.squares, self.dims = self.basis.density_arguments(measure.alpha > 0)
        self.feature_nodes = self.basis.feature_nodes
        # All N rows pin down the noise, and only M features the rest. This evens the curvature.
        self.scale = np.ones(len(given))
        self.scale[0] = min(1.0, np.sqrt(30 / statistics.count))

    def __call__(self, theta: Array) -> Fit:
        measure, terms, step = self.measure, self.basis.terms, 1e-5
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

        by_feature = (np.sum(fit.mean**2, 1) + outputs * (fit.variances - 1)) / 2
        # Scaling the weights and the noise together only scales the covariance of y.
        by_noise = ((fit.misfit - outputs * count) / 2 - by_feature.sum()) / noise
        by_node = np.bincount(self.feature_nodes, by_feature)
        by_term = np.bincount(terms, by_node)
        by_logit = by_node - np.exp(log_shares) * by_term[terms]

        gradient = np.zeros(len(theta))
        np.add.at(gradient, measure.variance, by_term + by_noise * floors)
        # The densities are cheap and elementwise, so central differences serve every spectrum.
        by_q = by_logit * (log_density(step, 0) - log_density(-step, 0)) / (2 * step)
        by_lengthscale = 2 * (by_q / np.where(q > 0, q, 1))[:, None] * scaled
        np.add.at(gradient, measure.lengthscales[terms], by_lengthscale)
        if measure.alpha.any():
            by_alpha = by_logit * (log_density(0, step) - log_density(0, -step)) / (2 * step)
            np.add.at(gradient, measure.alpha[terms], by_alpha)
        gradient[0] = by_noise * values[0]
        return Fit(theta, log_weights, noise, fit, gradient)

    def search_space(self) -> tuple[Array, Array, Array]:
        """The start, the least and the greatest θ. They scale with the data's units."""
        measure, bandwidths = self.measure, self.basis.bandwidths
        given = self.given
        sums, counts = np.zeros((len(given), 3)), np.zeros(len(given))

        def propose(index: Array, *columns: Array | float) -> None:
            np.add.at(sums, index, np.log(np.stack(np.broadcast_arrays(*columns), -1)))
            np.add.at(counts, index, 1)

        spread = float(np.mean(self.statistics.squares)) / self.statistics.count or 1.0
        propose(np.array(0), spread / 4, 1e-10 * spread, 10 * spread)
        propose(measure.variance, spread / len(measure.variance), 1e-10 * spread, 1e4 * spread)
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
        space = np.where(counts[:, None], sums / np.maximum(counts, 1)[:, None], given[:, None])
        return space[:, 0], space[:, 1], space[:, 2]

    def maximise(self, limits: Array, tolerance: float, start: Array | None = None) -> Fit:
        """The best θ within `limits` [2, len(θ)], once steps gain less than `tolerance` nats."""
        cold, *box = (np.clip(theta, *limits) for theta in self.search_space())
        fit = self(np.clip(cold if start is None else start, *box))
        # Settle the noise first. While it is too high, it hides the detail that keeps ℓ short.
        for _ in range(2):
            ratio = fit.posterior.misfit / (self.statistics.count * len(self.statistics.mean))
            theta = np.r_[fit.theta[0] + np.log(max(ratio, 1e-6)), fit.theta[1:]]
            fit = self(np.clip(theta, *box))
        while True:  # L-BFGS can stall on a slope, until its memory is cleared.
            before, fit = fit, self._climb(fit, box, tolerance)
            slope = np.clip(fit.theta + fit.gradient * self.scale / 100, *box) - fit.theta
            gain = fit.posterior.log_evidence - before.posterior.log_evidence
            if not (gain > tolerance and np.abs(slope).max() > 0.03):
                return fit

    def _climb(self, best: Fit, box: list[Array], tolerance: float) -> Fit:
        # L-BFGS-B's first step is the whole gradient, which would leap to a corner of the box.
        unit = max(float(np.linalg.norm(best.gradient * self.scale)), 1.0)
        origin, first, history = best.theta, best, [best.posterior.log_evidence]

        def loss(x: Array) -> tuple[float, Array]:
            nonlocal best
            fit = self(origin + x * self.scale) if x.any() else first
            best = max(best, fit, key=lambda fit: fit.posterior.log_evidence)
            return -fit.posterior.log_evidence / unit, -fit.gradient * self.scale / unit

        def stop_when_flat(_: Array) -> None:
            history.append(best.posterior.log_evidence)
            if len(history) > 3 and history[-1] - history[-4] < tolerance:
                raise StopIteration

        optimize.minimize(
            loss,
            np.zeros(len(origin)),
            method="L-BFGS-B",
            jac=True,
            bounds=optimize.Bounds(*((side - origin) / self.scale for side in box)),
            callback=stop_when_flat,
            options={"maxiter": 500, "ftol": 0, "gtol": 0, "maxcor": 30},
        )
        return best
