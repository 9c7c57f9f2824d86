"""Learn the hyperparameters: where they start, their limits, and the climb under tempering."""

from typing import Any, NamedTuple

import numpy as np

from ...inputs import Array
from ..accumulate.statistics import Statistics
from .evidence import TOLERANCE, Evidence, Fit
from .prior import Prior
from .tempering import Tempering

# τ is set anew in each round in which it is off by more than this factor. A trial fit only proposes
# nodes and a start, for which its order of magnitude is enough.
FINE, ROUGH = (1, 2, 2), (10, 10, 10)


class Solution(NamedTuple):
    fit: Fit
    """Of the tempered sums."""
    untempered: Fit
    """At the same θ."""
    log_evidence: float
    factors: Array
    """The τ that was used."""
    noise: float
    """Of a new row. It includes the detail that tempering has kept out of f."""
    rise: float
    """In the squared error of a row without the weakest fifth of the features, over the noise."""


def solve(
    statistics: Statistics,
    prior: Prior,
    theta: Array,
    limits: Array,
    tolerance: float = TOLERANCE,
    slacks: tuple[int, ...] = FINE,
) -> Solution:
    """Climb from θ, to within `tolerance` nats. τ depends on θ weakly, so they are set in turn."""
    evidence = plain = Evidence(statistics, prior)
    tempering, outputs = Tempering(statistics, prior.structure), len(statistics.mean)
    fit, log_determinant = evidence(np.clip(theta, *limits)), 0.0
    # Lower the noise first. While it is too high, it hides the detail that keeps ℓ short.
    for _ in range(3):
        ratio = fit.posterior.misfit / (statistics.count * outputs)
        if ratio < 0.8 and fit.theta[-1] > limits[0, -1]:
            theta = np.r_[fit.theta[:-1], fit.theta[-1] + np.log(max(ratio, 1e-6))]
            fit = evidence(np.clip(theta, *limits))
    used, untempered, factors = np.ones(len(tempering.members)), fit, tempering.factors(fit)
    for done, slack in enumerate(slacks):
        wanted = np.clip(factors, 1, max(statistics.count / len(statistics.gram), 1))
        if np.any(np.abs(np.log(wanted / used)) > np.log(slack)):
            tempered, log_determinant = tempering(used := wanted)
            fit = (evidence := Evidence(tempered, prior))(fit.theta)
        elif done:
            break
        fit = evidence.climb(fit, limits, tolerance)
        if fit.theta is not untempered.theta:
            untempered = fit if evidence is plain else plain(fit.theta)
            factors = tempering.factors(untempered)
    # White noise is the simpler model, so each τ gets the BIC's penalty for a parameter.
    price = outputs * log_determinant + np.sum(used > 1) * np.log(statistics.count)
    if fit.gain_over(untempered) < price / 2:
        fit = untempered = plain.climb(untempered, limits, tolerance)
        evidence, log_determinant, used = plain, 0.0, np.ones_like(used)
    left = _squared_errors(statistics, fit) - _squared_errors(evidence.statistics, fit)
    log_evidence = fit.posterior.log_evidence - outputs * log_determinant / 2
    noise = fit.noise + max(left, 0) / statistics.count / outputs
    rise = factors @ tempering.ranks / 5 / statistics.count
    return Solution(fit, untempered, log_evidence, used, noise, rise)


def _squared_errors(statistics: Statistics, fit: Fit) -> float:
    mean, projections = fit.coefficients, statistics.projections
    return statistics.squares.sum() + np.vdot(mean, statistics.gram @ mean - 2 * projections)


def search_space(statistics: Statistics, prior: Prior, ranks: Array | int = 0) -> Array:
    """A start that knows only the nodes, then the least and the greatest θ.

    A term of higher rank [T] starts longer.
    """
    structure, given, basis = prior.structure, prior.given, statistics.basis
    sums, counts = np.zeros((len(given), 3)), np.zeros(len(given))

    def propose(index: Any, *columns: Array | float) -> None:
        np.add.at(sums, index, np.log(np.stack(np.broadcast_arrays(*columns), -1)))
        np.add.at(counts, index, 1)

    spread, num_terms = spread_of(statistics), len(structure.terms)
    log_sizes = 2 * np.log(basis.sizes)
    # Unless both x and y vary, the evidence would drive the variances to zero, and the model
    # would be sure of rows unlike any it has seen. One row gives only a size, and no noise.
    if spread and (basis.sees & (basis.lower < basis.upper)).any():
        variances, room = np.full(num_terms, spread / num_terms), num_terms * np.r_[1e-10, 1e4]
    else:
        variances, room = np.exp(structure.log_variances(given) + log_sizes), np.ones(2)
        size = np.mean(statistics.mean**2) if statistics.count == 1 else 0
        spread = spread or np.maximum(variances.sum(), size)
        variances *= spread / variances.sum()
    places = np.unique(structure.variances[structure.has_variance > 0])
    start = prior.with_variances(given, np.log(variances) - log_sizes)
    propose(places, *np.outer([1, *room], np.exp(start[places])))
    noises = (1 / 4, 1e-10, 10) if statistics.count > 1 else (1 / 4,) * 3
    propose(-1, *spread * statistics.weight / statistics.count * np.array(noises))
    factors = [factor for term in structure.terms for factor in term.stationary + term.cycles]
    propose(np.array([f.alpha for f in factors if f.alpha is not None], int), 2.0, 0.1, 1e3)

    # Periodic measures its lengthscale along π·x/period, where harmonic k has frequency 2k.
    bandwidths = basis.bandwidths
    bandwidths[:, structure.num_columns :] *= 2
    spans = np.c_[basis.upper - basis.lower + basis.margins, np.pi * structure.has_cycle]
    resolved = (bandwidths > 0) & structure.has_lengthscale
    # Start short, where every node has weight: from a long start, fine detail looks like noise.
    finest = 1 / (bandwidths * np.sqrt(resolved.sum(1, keepdims=True)))[resolved]
    ranks, span = np.broadcast_to(ranks, num_terms)[np.nonzero(resolved)[0]], spans[resolved]
    ends = np.minimum(finest / 2, span), 100 * np.maximum(span, finest)
    propose(structure.lengthscales[resolved], np.minimum(finest * 4.0 ** (1 + ranks), span), *ends)
    return np.clip(np.where(counts, sums.T / np.maximum(counts, 1), given), *prior.limits)


def spread_of(statistics: Statistics) -> float:
    """The variance of y."""
    return float(np.mean(statistics.squares) / statistics.weight)


def start_from(statistics: Statistics, prior: Prior, theta: Array) -> Array | None:
    """`Statistics.start`: θ in a form that serves any kernel with these terms, in any unit."""
    if not (spread := spread_of(statistics)):
        return None
    structure, noise = prior.structure, np.exp(theta[-1]) * statistics.count / statistics.weight
    variances = np.exp(structure.log_variances(theta)) * statistics.basis.sizes**2
    # A term that these rows have switched off has no gradient by which more could bring it back.
    variances = np.maximum(variances, noise / statistics.count)
    lengthscales = np.exp(theta[structure.lengthscales]) * structure.has_lengthscale
    return np.c_[lengthscales, variances / spread, np.full(len(variances), noise / spread)]


def solve_sums(statistics: Statistics, prior: Prior) -> Solution:
    """For Gaussian noise and one output, from the start that the statistics carry, if they do."""
    # Terms on the same axes must start apart, or they would move as one. Either may be longer.
    twins, tolerance = prior.structure.twins(), max(TOLERANCE, 1e-6 * statistics.count)
    starts = [
        search_space(statistics, prior, twins.sum(axis))[0] for axis in range(1 + twins.any())
    ]
    if statistics.start is not None and spread_of(statistics):
        starts = [_theta_from(statistics, statistics.start, prior, starts[0])]
    limits = search_space(statistics, prior)[1:]
    solutions = [solve(statistics, prior, start, limits, tolerance) for start in starts]
    return max(solutions, key=lambda solution: solution.log_evidence)


def _theta_from(statistics: Statistics, start: Array, prior: Prior, theta: Array) -> Array:
    """The inverse of `start_from`. What that leaves out is taken from θ."""
    own, (variances, noises) = prior.structure.has_lengthscale, spread_of(statistics) * start.T[-2:]
    theta[prior.structure.lengthscales[own]] = np.log(start[:, :-2][own])
    theta[-1] = np.log(noises[0] * statistics.weight / statistics.count)
    return prior.with_variances(theta, np.log(variances / statistics.basis.sizes**2))
