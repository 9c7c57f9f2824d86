"""The exact evidence of a quadrature kernel from statistics, and its maximum.

With weights a, noise variance s and B = I + √a ΦᵀΦ √a / s, the features' posterior has
covariance B⁻¹ and mean μ = B⁻¹b, where b = √a Φᵀy / s. Then

    log p(y) = −½ (N log 2πs + log|B| + yᵀy/s − bᵀμ)
    ∂ log p / ∂ log aᵢ = ½ (μᵢ² + B⁻¹ᵢᵢ − 1)

That takes ⅔M³ operations, a quarter of what automatic differentiation would, and no tracing.
The curvature comes almost free, as the average information ½ μᵢ (I − B⁻¹)ᵢⱼ μⱼ. It is never
indefinite, and Newton's method with it needs half the steps of L-BFGS.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from ...inputs import Array
from ..accumulate.statistics import Statistics
from .prior import Prior
from .weights import NodeWeights

# ΦᵀΦ is rounded at about 1e-15·N. Noise of this much of N·variance keeps B positive definite.
NOISE_FLOOR = 1e-13
MAX_STEPS = 500
TOLERANCE = 0.01  # Nats.


class Posterior(NamedTuple):
    log_evidence: float
    mean: Array
    """μ, as [M, P]."""
    root: Array
    """The lower Cholesky factor of B⁻¹."""
    variances: Array
    """The diagonal of B⁻¹."""
    misfit: float
    """yᵀy/s − bᵀμ."""

    def rise_without(self, is_dropped: Array) -> float:
        """How much the squared errors would rise without some features, over the noise."""
        upper = np.linalg.qr((own := self.root[is_dropped]).T, mode="r")
        scores = linalg.solve_triangular(upper, self.mean[is_dropped], trans="T")
        mean = self.mean - self.root @ (own.T @ linalg.solve_triangular(upper, scores))
        return np.sum(scores**2) - np.sum(mean**2 - self.mean**2)


def posterior(statistics: Statistics, log_weights: Array, noise: float) -> Posterior:
    """For the log weight of each feature. All outputs share it and the noise."""
    ratios = log_weights - np.log(noise)
    # Vanishing weights become exact zeros, since subnormal numbers slow LAPACK many times over.
    roots = np.where(ratios > -100, np.exp(ratios / 2), 0)
    # In reverse order, B's factor inverts to that of B⁻¹, without squaring the condition number.
    B = statistics.gram[::-1, ::-1] * roots[::-1]
    B *= roots[::-1, None]
    B[np.diag_indices_from(B)] += 1
    factor = linalg.cholesky(B.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = 2 * np.log(np.diag(factor)).sum()
    root = _inverted(factor).T[::-1, ::-1].copy()
    whitened = root.T @ (roots[:, None] * statistics.projections) / np.sqrt(noise)
    misfit = statistics.squares.sum() / noise - np.sum(whitened**2)
    complexity = statistics.count * np.log(2 * np.pi * noise) + log_determinant
    log_evidence = -0.5 * (len(statistics.mean) * complexity + misfit)
    variances = np.einsum("ij,ij->i", root, root)
    return Posterior(log_evidence, root @ whitened, root, variances, misfit)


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

    def gain_over(self, other: "Fit") -> float:
        return self.posterior.log_evidence - other.posterior.log_evidence


class Evidence:
    """A function of the `Prior`'s θ."""

    def __init__(self, statistics: Statistics, prior: Prior) -> None:
        self.statistics, self.prior, self.basis = statistics, prior, statistics.basis
        self.weights = NodeWeights(prior.structure, self.basis)
        self.feature_nodes = self.basis.feature_nodes

    def __call__(self, theta: Array) -> Fit:
        structure = self.prior.structure
        log_weights = self.weights(theta)[self.feature_nodes]
        slopes = self.weights.slopes(theta)[self.feature_nodes]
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
            whitened = fit.root.T @ moved
            information += moved.T @ moved - whitened.T @ whitened
        return Fit(theta, log_weights, noise, fit, gradient / 2, information / 2)

    def climb(self, fit: Fit, limits: Array, tolerance: float = TOLERANCE) -> Fit:
        """Damped Newton steps, until one promises less than `tolerance` nats."""
        (lower, upper), reach = limits, 1.0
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
            gain = trial.gain_over(fit)
            reach = min(2 * reach, 8) if gain > promise / 4 else min(reach, np.abs(step).max()) / 3
            fit = trial if gain > 0 else fit
        return fit
