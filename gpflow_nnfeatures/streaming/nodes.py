"""Choose the nodes, and each term's share of them, from a subsample.

Every term gets a lattice. Its period is the data's extent plus a gap, which keeps one edge of the
data from seeing the other. A node's worth is the variance that it would explain, and the worthiest
are kept, whichever term they belong to. Worth needs hyperparameters and those need nodes, so the
two are fitted in turn.
"""

from dataclasses import replace

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..kernels.spectral import SpectralMeasure
from ..quadrature.sampling import lattice
from .budget import check_residuals
from .evidence import NOISE_FLOOR, Evidence, limits_of, posterior
from .statistics import Statistics
from .survey import Survey

ROUNDS = 2
GAPS = (2.0, 3.0, 4.5, 7.0, 11.0, 18.0)  # In lengthscales.


def choose_nodes(survey: Survey, measure: SpectralMeasure, num_features: int) -> FourierBasis:
    # The outputs share the nodes, so each must count alike, whatever its units.
    spreads = survey.Y.var(0)
    spread = spreads.mean() or 1.0
    survey = replace(survey, Y=survey.Y * np.sqrt(spread / np.where(spreads > 0, spreads, spread)))

    limits, theta = limits_of(measure), np.log(measure.values().numpy())
    term, column = np.nonzero(measure.sees & (survey.extent > 0))
    theta[measure.lengthscales[term, column]] = np.log(survey.extent[column] / 20)
    theta[measure.variance], theta[0] = np.log(spread / len(measure.variance)), np.log(spread / 4)
    theta = np.clip(theta, *limits)
    basis = _best_lattices(survey, measure, theta, np.ones(len(measure.variance)), num_features)
    for done in range(ROUNDS):
        evidence = Evidence(Statistics.from_basis((survey.X, survey.Y), basis), measure, theta)
        fit = evidence.maximise(limits, tolerance=1.0, start=theta if done else None)
        theta, novelty = (
            fit.theta,
            _novelty(evidence.statistics, fit.log_weights, fit.noise, survey),
        )
        fitted, basis = basis, _best_lattices(survey, measure, theta, novelty, num_features)
    check_residuals(survey, fitted, fit)
    return basis


def _novelty(statistics: Statistics, log_weights: Array, noise: float, survey: Survey) -> Array:
    """[T]: how much of a term's weakest features the others could not imitate, given all rows.

    Where rows crowd along a curve, or two terms see correlated columns, further nodes add much
    less than their weight promises.
    """
    weights, rows = np.exp(log_weights), statistics.count
    noise = max(noise * rows / survey.count, NOISE_FLOOR * rows * weights.sum())
    alone = weights * np.diag(statistics.gram) / noise
    beside_others = 1 / posterior(statistics, log_weights, noise).variances - 1
    terms = statistics.basis.terms[statistics.basis.feature_nodes]
    novelty = np.ones(terms.max() + 1)
    for term in range(len(novelty)):
        weakest = (terms == term) & (weights <= np.quantile(weights[terms == term], 0.3))
        novelty[term] = (beside_others[weakest].sum() + 1e-6) / (alone[weakest].sum() + 1e-6)
    return np.maximum(novelty / novelty.max(), 1e-3)


def _best_lattices(
    survey: Survey, measure: SpectralMeasure, theta: Array, novelty: Array, num_features: int
) -> FourierBasis:
    """Widen the gap for as long as that gains more than the lower frequencies lose."""
    values = np.exp(theta)
    # All rows may reveal a term that the subsample is too small to show.
    signals = novelty * values[measure.variance] / values[0] + 30 / len(survey.X)
    least = np.inf
    for gap in GAPS:
        cost, candidate = _lattices(survey, measure, values, signals, num_features, gap)
        if cost >= least:
            break
        least, basis = cost, candidate
    return basis


def _lattices(
    survey: Survey,
    measure: SpectralMeasure,
    values: Array,
    signals: Array,
    num_features: int,
    gap: float,
) -> tuple[float, FourierBasis]:
    """The basis for one gap, and a rough count of the nats by which it misses the exact GP."""
    extent, lengthscales = survey.extent, values[measure.lengthscales]
    # A lengthscale far beyond the extent must not spend all nodes outside the data.
    scales = np.minimum(lengthscales, extent * gap / 4)
    num_waves = (num_features - len(signals)) // 2
    varying = measure.sees & (extent > 0)
    # A term that once lost all its nodes could never show its worth again.
    shares = varying.sum(1) ** 2
    reserved = (num_waves - len(signals)) * shares // (4 * shares.sum() + 1)
    pools, worths, cost = [], [], 0.0
    for term, sees in enumerate(varying):
        spectrum, scale = measure.spectrum(term, values), scales[term, sees]
        spacings = 2 * np.pi / (extent[sees] / scale + gap)
        unit = lattice(spacings, 2 * num_waves) if sees.any() else np.zeros((1, 0))
        masses = np.exp(spectrum.log_density(unit) + np.log(spacings).sum())
        beyond_pool = max(0, 1 + masses[0] - 2 * masses.sum())
        nodes, worth = unit[1:] / scale, 2 * signals[term] * masses[1:]
        # On whole numbers, say, frequencies above π only repeat those below.
        worth[(np.abs(nodes) * survey.grid_steps[sees] > np.pi).any(1)] *= 1e-3
        worth[: 1 + reserved[term]] = np.inf
        pools.append(nodes)
        worths.append(worth)
        cells = 1 + extent[sees] / scale
        edge_cells = np.minimum(np.prod(cells) / cells, num_waves)
        across_gap = spectrum.kernel(gap * scale / lengthscales[term, sees])
        cost += 10 * edge_cells @ across_gap + survey.count * signals[term] * beyond_pool / 2

    worth = np.concatenate(worths)
    kept = np.zeros(len(worth), bool)
    kept[np.argsort(-worth, kind="stable")[:num_waves]] = True
    cost += survey.count * worth[~kept].sum() / 2
    chosen = []
    masks = np.split(kept, np.cumsum([len(pool) for pool in pools]))
    for pool, mask, sees in zip(pools, masks, varying, strict=False):
        chosen.append(np.zeros((1 + mask.sum(), len(extent))))
        chosen[-1][1:, sees] = pool[mask]
    log_volumes = [np.log(1.0 + nodes.any(1)) for nodes in chosen]  # ±ω are one node.

    # Later rows may overshoot the first, so the box takes a little of the gap.
    slack = np.minimum(gap * np.where(measure.sees, scales, np.inf).min(0) / 6, extent / 10)
    margins = np.where(extent > 0, gap * scales / 2 - slack, lengthscales) * measure.sees
    lower, upper = survey.lower - slack, survey.upper + slack
    return cost, FourierBasis.from_terms(chosen, log_volumes, lower, upper, margins)
