"""Choose the nodes from a subsample.

Good nodes need the hyperparameters and those need nodes, so the two are fitted in turn.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from .budget import MissedDetail, missed_detail, report_missed_detail, walks_through
from .evidence import NOISE_FLOOR, TOLERANCE, Evidence, Fit, posterior
from .prior import Prior
from .sharing import Plan, best_lattices
from .statistics import Statistics
from .survey import Survey

MAX_ROUNDS = 4
WORTHWHILE = 0.03  # The gain, in nats per row, for which a round earns another.


class Trial(NamedTuple):
    """What a plan's nodes made of the subsample."""

    plan: Plan
    statistics: Statistics
    fit: Fit


def choose_nodes(survey: Survey, prior: Prior, num_features: int) -> FourierBasis:
    # The outputs share the nodes, so each must count alike, whatever its units.
    Y = survey.Y - survey.Y[0]  # Or rounding would give a constant column a spread.
    spreads = Y.var(0)
    spread = spreads.mean() or 1.0
    Y *= np.sqrt(spread / np.where(spreads > 0, spreads, spread))
    survey = replace(survey, X=np.asfortranarray(survey.X), Y=Y)
    measure, num_terms = prior.measure, len(prior.measure.variance)
    term, column = np.nonzero(measure.sees & (survey.extent > 0))
    lengthscales, log_extents = measure.lengthscales[term, column], np.log(survey.extent[column])
    walks = walks_through(survey, measure.sees)

    def nodes_of(plan: Plan, budget: int = num_features) -> FourierBasis:
        theta = np.clip(plan.theta, *prior.limits)
        return best_lattices(survey, measure, plan._replace(theta=theta), budget)

    def attempt(
        plan: Plan, budget: int = num_features, start: Array | None = None, tolerance: float = 0.3
    ) -> Trial:
        basis = nodes_of(plan, budget)
        statistics = Statistics.of_rows(basis, survey.X, survey.Y)
        evidence = Evidence(statistics, prior._replace(given=plan.theta))
        return Trial(plan, statistics, evidence.maximise(tolerance, start))

    def score(trial: Trial) -> float:
        return trial.fit.posterior.log_evidence / survey.Y.size

    def review(trial: Trial) -> tuple[Plan, MissedDetail | None]:
        missed = missed_detail(survey, walks, trial.statistics.basis, trial.fit)
        return Plan(trial.fit.theta, _novelty(trial, survey), missed.share if missed else 0), missed

    def has_outgrown(trial: Trial) -> bool:
        """Whether a lengthscale is too long for its gap. That shows only in forecasts."""
        grown = np.minimum(trial.fit.theta[lengthscales], log_extents + 2)
        return bool(np.any(grown > trial.plan.theta[lengthscales] + 0.5))

    def has_lost_signal(trial: Trial) -> bool:
        """Whether the plan's lengthscales lay beyond what the nodes before it could tell apart."""
        return score(trial) < score(best) and trial.fit.noise > 1.2 * best.fit.noise

    def guess(cells: int) -> Plan:
        theta = prior.given.copy()
        # Slightly uneven, or rounding would choose among tied nodes, and units would matter.
        theta[lengthscales] = log_extents - np.log(cells) + np.linspace(0, 1e-3, len(column))
        theta[measure.variance], theta[0] = np.log(spread / num_terms), np.log(spread / 4)
        return Plan(theta, np.ones(num_terms), 1)

    # A narrow gap forces short lengthscales on a smooth function, and they ask for a narrow gap.
    # So a smooth guess competes too. It needs fewer features.
    smooth = attempt(guess(2), min(num_features, max(num_features // 4, 128, 3 * num_terms)))
    best = max(attempt(guess(20)), smooth, key=score)
    plan, missed = review(best)
    for done in range(MAX_ROUNDS):
        trial = attempt(plan, start=plan.theta)
        if missed:
            # No fit asks for frequencies that it has never seen, so stretch the lattice that way.
            theta, along = plan.theta.copy(), np.isin(column, missed.columns)
            np.minimum.at(theta, lengthscales[along], log_extents[along] - np.log(40 * 2**done))
            trial = max(trial, attempt(plan._replace(theta=theta)), key=score)
        gain = score(trial) - score(best)
        if has_lost_signal(trial):
            plan = best.plan
        elif gain > -WORTHWHILE / 3 or has_outgrown(trial):
            best, (plan, missed) = trial, review(trial)
        if gain < WORTHWHILE:
            break
    # The last fit starts afresh, and may find a longer lengthscale. Rehearse it where the
    # subsample is all there is, and where terms on the same columns can swap their parts.
    has_twins = len(np.unique(measure.sees, axis=0)) < num_terms
    safe = plan
    for _ in range(MAX_ROUNDS if has_twins or survey.count == len(survey.X) else 0):
        trial = attempt(plan, tolerance=TOLERANCE)
        if has_lost_signal(trial):
            plan = safe
            break
        if not has_outgrown(trial):
            break
        safe, plan = plan, review(trial)[0]
    basis = nodes_of(plan)
    if missed:
        report_missed_detail(basis, missed)
    return basis


def _novelty(trial: Trial, survey: Survey) -> Array:
    """[T]: how much of a term's weakest features the others could not imitate, given all rows.

    Where rows crowd along a curve, or two terms see correlated columns, further nodes add much
    less than their weight promises.
    """
    statistics, log_weights = trial.statistics, trial.fit.log_weights
    weights, rows = np.exp(log_weights), statistics.count
    noise = max(trial.fit.noise * rows / survey.count, NOISE_FLOOR * rows * weights.sum())
    alone = weights * np.diag(statistics.gram) / noise
    beside_others = 1 / posterior(statistics, log_weights, noise).variances - 1
    terms = statistics.basis.terms[statistics.basis.feature_nodes]
    novelty = np.ones(terms.max() + 1)
    for term in range(len(novelty)):
        weakest = (terms == term) & (weights <= np.quantile(weights[terms == term], 0.3))
        novelty[term] = (beside_others[weakest].sum() + 1e-6) / (alone[weakest].sum() + 1e-6)
    return np.maximum(novelty / novelty.max(), 1e-3)
