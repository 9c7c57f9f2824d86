"""Choose the nodes from a subsample.

Good nodes need the hyperparameters and those need nodes, so the two are fitted in turn.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..kernels.spectral import SpectralMeasure
from .budget import MissedDetail, missed_detail, report_missed_detail
from .evidence import NOISE_FLOOR, Evidence, limits_of, posterior
from .lattices import best_lattices
from .statistics import Statistics
from .survey import Survey

MAX_ROUNDS = 4
WORTHWHILE = 0.03  # The gain, in nats per row, for which a round earns another.


class Trial(NamedTuple):
    """What one set of nodes made of the subsample."""

    score: float
    """The log evidence per row and output."""
    theta: Array
    novelty: Array
    missed: MissedDetail | None


def choose_nodes(survey: Survey, measure: SpectralMeasure, num_features: int) -> FourierBasis:
    # The outputs share the nodes, so each must count alike, whatever its units.
    spreads = survey.Y.var(0)
    spread = spreads.mean() or 1.0
    survey = replace(survey, Y=survey.Y * np.sqrt(spread / np.where(spreads > 0, spreads, spread)))
    limits, num_terms = limits_of(measure), len(measure.variance)
    term, column = np.nonzero(measure.sees & (survey.extent > 0))
    lengthscales, log_extents = measure.lengthscales[term, column], np.log(survey.extent[column])

    def attempt(theta: Array, novelty: Array, budget: int, is_fitted: bool) -> Trial:
        basis = best_lattices(survey, measure, np.clip(theta, *limits), novelty, budget)
        statistics = Statistics.from_basis((survey.X, survey.Y), basis, progress=False)
        fit = Evidence(statistics, measure, theta).maximise(
            limits, 1.0, theta if is_fitted else None
        )
        return Trial(
            fit.posterior.log_evidence / survey.Y.size,
            fit.theta,
            _novelty(statistics, fit.log_weights, fit.noise, survey),
            missed_detail(survey, basis, fit),
        )

    def guess(cells: int, budget: int) -> Trial:
        theta = np.log(measure.values().numpy())
        theta[lengthscales] = log_extents - np.log(cells)
        theta[measure.variance], theta[0] = np.log(spread / num_terms), np.log(spread / 4)
        return attempt(theta, np.ones(num_terms), budget, False)

    # A narrow gap forces short lengthscales on a smooth function, and they ask for a narrow gap.
    # So a smooth guess competes too. It needs fewer features.
    smooth = guess(2, min(num_features, max(num_features // 4, 128, 3 * num_terms)))
    best = max(guess(20, num_features), smooth, key=lambda trial: trial.score)
    for done in range(MAX_ROUNDS):
        theta = best.theta.copy()
        if best.missed:
            # No fit asks for frequencies that it has never seen, so stretch the lattice that way.
            along = np.isin(column, best.missed.columns)
            np.minimum.at(theta, lengthscales[along], log_extents[along] - np.log(40 * 2**done))
        trial = attempt(theta, best.novelty, num_features, not best.missed)
        gain = trial.score - best.score
        if gain > -WORTHWHILE / 3:
            best = trial
        if gain < WORTHWHILE:
            break
    basis = best_lattices(survey, measure, best.theta, best.novelty, num_features)
    if best.missed:
        report_missed_detail(basis, best.missed)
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
