"""Choose the nodes from a subsample.

Good nodes need the hyperparameters and those need nodes, so the two are fitted in turn.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis, monomial_sizes
from ..kernels.fourier.fitted_nodes import check_budget
from ..quadrature import Matern
from .budget import MissedDetail, Walk, missed_detail, walks_through
from .design import Design
from .evidence import NOISE_FLOOR, TOLERANCE, Evidence, Fit, posterior
from .prior import Prior
from .sharing import Plan, best_lattices
from .statistics import Statistics
from .survey import Survey

MAX_ROUNDS = 4
WORTHWHILE = 0.03  # The gain, in nats per row, for which a round earns another.
QUICK = 4e-4  # The gain, in nats per row, at which a fit that only guides the search may stop.


class Trial(NamedTuple):
    """What a plan's nodes made of the subsample."""

    plan: Plan
    design: Design
    statistics: Statistics
    fit: Fit

    @property
    def score(self) -> float:
        """The evidence for each target value."""
        return self.fit.posterior.log_evidence / self.statistics.count / len(self.statistics.mean)


class Search:
    """Fits of one kernel to one subsample, on the nodes that various plans ask for."""

    def __init__(self, survey: Survey, prior: Prior, num_features: int) -> None:
        # The outputs share the nodes, so each must count alike, whatever its units.
        rows, structure = survey.rows, prior.structure
        Y = rows.Y - rows.mean
        weights = rows.weights / rows.weights.mean()
        spreads = weights @ Y**2 / len(Y)
        self.spread = spreads.mean() or 1.0
        Y *= np.sqrt(self.spread / np.where(spreads > 0, spreads, self.spread))
        self.survey = replace(survey, rows=replace(rows, Y=Y, weights=weights))
        self.prior = prior.with_noise(*prior.limits[:, -1] - np.log(rows.weights.mean()))
        self.num_features = num_features
        self.least = check_budget(num_features, structure).sum()
        # Periodic measures its lengthscale along π·x/period, so a cycle is π long.
        extents = np.r_[survey.extent, np.full(len(structure.cycles), np.pi)]
        self.varying = structure.has_lengthscale & (extents > 0)
        self.terms, self.axes = np.nonzero(self.varying)
        self.lengthscales = structure.lengthscales[self.varying]
        self.log_extents = np.log(extents[self.axes])

    def guess(self, cells: Array | int) -> Plan:
        """With this many lengthscales along each axis, and an equal variance for each term."""
        prior, survey, num_terms = self.prior, self.survey, len(self.varying)
        sizes = monomial_sizes(prior.structure.powers, prior.pivots, survey.lower, survey.upper)
        theta = prior.with_variances(prior.given, np.log(self.spread / num_terms / sizes**2))
        # Slightly uneven, or rounding would choose among tied nodes, and units would matter.
        uneven = np.linspace(0, 1e-3, len(self.axes))
        log_cells = np.log(np.broadcast_to(cells, num_terms))[self.terms]
        theta[self.lengthscales] = self.log_extents - log_cells + uneven
        theta[-1] = np.log(self.spread / 4)
        return Plan(theta, np.ones(num_terms), 1, self.num_features)

    def nodes_of(self, plan: Plan) -> FourierBasis:
        plan = plan._replace(theta=np.clip(plan.theta, *self.prior.limits))
        return best_lattices(self.survey, self.prior, plan)

    def attempt(self, plan: Plan, start: Array | None = None, is_quick: bool = True) -> Trial:
        tolerance = max(0.3, QUICK * len(self.survey.rows)) if is_quick else TOLERANCE
        design = Design(self.nodes_of(plan), self.survey.rows)
        statistics = Statistics.of_design(design)
        evidence = Evidence(statistics, self.prior._replace(given=plan.theta))
        return Trial(plan, design, statistics, evidence.maximise(tolerance, start))

    def first_trial(self) -> Trial:
        trials = [self.attempt(self.guess(20))]
        # A narrow gap forces short lengthscales on a strong, smooth signal, and they ask for a
        # narrow gap. So a smooth guess competes too. It needs fewer features.
        if trials[0].fit.noise < self.spread / 2:
            few = min(self.num_features, max(self.num_features // 4, 128, self.least))
            trials.append(self.attempt(self.guess(2)._replace(budget=few)))
        return best_of(*trials)

    def staggered(self, twins: Array) -> Trial:
        """Where `twins` [T, T] is set, term i takes the long scales and term j the short."""
        plan = self.guess(np.where(twins.any(0) & ~twins.any(1), 80, 3))
        return self.attempt(plan, plan.theta)

    def _with_parts_assigned(self, twins: Array) -> Trial:
        """Terms on the same axes are there for different scales, and the rows often allow either.

        Then the given lengthscales decide. If those are equal, a Matérn kernel takes the long
        scales from a smooth one, which would fit as well and be far too sure of its forecasts.
        """
        places, structure = slice(len(self.survey.lower)), self.prior.structure
        given = np.sum(
            self.prior.given[structure.lengthscales[:, places]] * structure.is_windowed, 1
        )
        is_matern = np.array([isinstance(kind, Matern) for kind in structure.kinds[:, 0]])
        given += 1e-3 * is_matern
        wanted = twins.T if np.sum(twins * (given[:, None] - given)) < -1e-6 else twins
        other = self.improved(best_of(self.staggered(wanted.T), self.first_trial()))[0]
        # The other terms may have found better parts there, so exchange only those of the twins.
        theta, variances = other.fit.theta.copy(), structure.log_variances(other.fit.theta)
        for pair in np.argwhere(wanted):
            own = structure.lengthscales[pair][:, np.flatnonzero(structure.is_windowed[pair[0]])]
            if theta[own[0]].sum() < theta[own[1]].sum():
                theta[own], variances[pair] = theta[own[::-1]], variances[pair[::-1]]
        plan = other.plan._replace(
            theta=self.prior.with_variances(theta, variances), budget=self.num_features
        )
        preferred = self.improved(best_of(self.staggered(wanted), self.attempt(plan, plan.theta)))[
            0
        ]
        return other if other.score > preferred.score + WORTHWHILE / 2 else preferred

    def residuals(self, trial: Trial, fit: Fit | None = None) -> Array:
        rows = self.survey.rows
        return rows.Y - trial.design.times((fit or trial.fit).coefficients)

    @cached_property
    def walks(self) -> list[Walk]:
        fundamentals = self.prior.structure.fundamentals(self.prior.periods)
        return walks_through(self.survey, fundamentals, self.varying)

    def review(self, trial: Trial) -> tuple[Plan, MissedDetail | None]:
        least_noise = np.exp(self.prior.limits[0, -1])
        missed = missed_detail(self.survey.rows, self.residuals(trial), self.walks, least_noise)
        detail = missed.share if missed else 0
        return Plan(
            trial.fit.theta, _novelty(trial, self.survey), detail, self.num_features
        ), missed

    def stretched(self, plan: Plan, axes: list[int], cells: int) -> Plan:
        """No fit asks for frequencies that it has never seen, so make a plan that does."""
        theta, along = plan.theta.copy(), np.isin(self.axes, axes)
        np.minimum.at(theta, self.lengthscales[along], self.log_extents[along] - np.log(cells))
        return plan._replace(theta=theta)

    def has_outgrown(self, trial: Trial) -> bool:
        """Whether a lengthscale is too long for its gap. That shows only in forecasts."""
        grown = np.minimum(trial.fit.theta[self.lengthscales], self.log_extents + 2)
        is_column = self.axes < len(self.survey.lower)
        return bool(np.any(is_column & (grown > trial.plan.theta[self.lengthscales] + 0.5)))

    def improved(self, best: Trial) -> tuple[Trial, Plan, MissedDetail | None]:
        """The best trial of a few rounds, the plan that follows from it, and what it missed."""
        plan, missed = self.review(best)
        for done in range(MAX_ROUNDS):
            trial = self.attempt(plan, plan.theta)
            if missed:
                trial = best_of(
                    trial, self.attempt(self.stretched(plan, missed.axes, 40 * 2**done))
                )
            gain = trial.score - best.score
            if _has_lost_signal(trial, best):
                plan = best.plan._replace(budget=self.num_features)
            elif gain > -WORTHWHILE / 3 or self.has_outgrown(trial):
                best, (plan, missed) = trial, self.review(trial)
            if gain < WORTHWHILE:
                break
        return best, plan, missed

    def first_fit(self) -> Trial:
        twins = self.prior.structure.twins()
        return self._with_parts_assigned(twins) if twins.any() else self.first_trial()

    def choose(self, hint: Array | None = None) -> tuple[Plan, MissedDetail | None]:
        """`hint` is the θ of an earlier fit. With one, the last fit is to start from the plan."""
        if hint is None:
            best, plan, missed = self.improved(self.first_fit())
        else:
            theta = np.append(hint[:-1], np.log(self.spread / 4))
            plan = Plan(theta, np.ones(len(self.varying)), 0, self.num_features)
            best, plan, missed = self.improved(self.attempt(plan, theta))
        # The last fit is more thorough, and may find a longer lengthscale. Rehearse it where the
        # subsample is all there is, and where terms on the same axes can swap their parts.
        safe, is_rehearsed = plan, self.survey.is_whole or self.prior.structure.twins().any()
        for _ in range(MAX_ROUNDS * int(is_rehearsed)):
            trial = self.attempt(plan, None if hint is None else plan.theta, is_quick=False)
            if _has_lost_signal(trial, best):
                return safe, missed
            if not self.has_outgrown(trial):
                break
            safe, plan = plan, self.review(trial)[0]
        return plan, missed


def best_of(*trials: Trial) -> Trial:
    return max(trials, key=lambda trial: trial.score)


def _has_lost_signal(trial: Trial, best: Trial) -> bool:
    """Whether the plan's lengthscales lay beyond what the nodes before it could tell apart.

    A smaller loss is the price of the gap that forecasts need.
    """
    return trial.score < best.score - 4 * WORTHWHILE and trial.fit.noise > 1.2 * best.fit.noise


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
    terms = statistics.basis.feature_terms
    novelty = np.ones(terms.max() + 1)
    for term in range(len(novelty)):
        weakest = (terms == term) & (weights <= np.quantile(weights[terms == term], 0.3))
        novelty[term] = (beside_others[weakest].sum() + 1e-6) / (alone[weakest].sum() + 1e-6)
    return np.maximum(novelty / novelty.max(), 1e-3)
