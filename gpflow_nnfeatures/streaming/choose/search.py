"""Good nodes need the hyperparameters, and those need nodes, so the two are fitted in turn."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...inputs import Array
from ...kernels.fourier.allocation import FORECASTS, allocate
from ...kernels.fourier.basis import FourierBasis, basis_of_terms, monomial_sizes
from ...kernels.fourier.fitted_nodes import check_budget
from ...quadrature import Matern
from ..accumulate.design import Design
from ..accumulate.statistics import Statistics
from ..read.survey import Survey
from ..solve.evidence import NOISE_FLOOR, Fit, posterior
from ..solve.maximum import ROUGH, search_space, solve
from ..solve.prior import Prior
from .residuals import MissedDetail, Walk, missed_detail, walks_through

MAX_ROUNDS = 4
WORTHWHILE = 0.03  # The gain, in nats per row, for which a round earns another.
QUICK = 4e-4  # The gain, in nats per row, at which a fit to the sample may stop.
UNSEEN_DETAIL = 0.03  # The share of the noise that may be signal, when residuals show none.


class Trial(NamedTuple):
    """What one set of nodes made of the sample."""

    planned: Array
    """The θ for which the nodes were made."""
    design: Design
    statistics: Statistics
    fit: Fit
    score: float
    """The log evidence for each target value."""

    def residuals(self, fit: Fit | None = None) -> Array:
        rows = self.design.rows
        return rows.Y - rows.mean - self.design.times((fit or self.fit).coefficients)


class Search:
    """Fits of one kernel to one sample."""

    def __init__(self, survey: Survey, prior: Prior, num_features: int) -> None:
        # The outputs share the nodes, so each must count alike, whatever its units.
        rows, structure = survey.rows, prior.structure
        spreads = np.average((rows.Y - rows.mean) ** 2, 0, rows.weights * rows.counts)
        self.spread, self.weight = spreads.mean() or 1.0, np.average(rows.weights, 0, rows.counts)
        Y = rows.Y * np.sqrt(self.spread / np.where(spreads > 0, spreads, self.spread))
        self.survey, self.prior = replace(survey, rows=replace(rows, Y=Y)), prior
        self.num_features, self.least = num_features, check_budget(num_features, structure).sum()
        self.sizes = monomial_sizes(structure.powers, prior.pivots, survey.lower, survey.upper)
        self.fundamentals = structure.fundamentals(prior.periods)
        # Periodic measures its lengthscale along π·x/period, so a cycle is π long.
        extents = np.r_[survey.extent, np.full(len(structure.cycles), np.pi)]
        self.varying = structure.has_lengthscale & (extents > 0)
        steps = [np.diff(np.unique(x)).min(initial=np.ptp(x)) for x in rows.X.T]
        self.steps = np.r_[steps, np.zeros(len(structure.cycles))]
        self.terms, self.axes = np.nonzero(self.varying)
        self.lengthscales = structure.lengthscales[self.varying]
        self.log_extents = np.log(extents[self.axes])

    def guess(self, cells: Array | int) -> Array:
        """θ with this many lengthscales along each axis, and an equal variance for each term."""
        prior, num_terms = self.prior, len(self.varying)
        theta = prior.with_variances(prior.given, np.log(self.spread / num_terms / self.sizes**2))
        # Slightly uneven, or rounding would choose among tied nodes, and units would matter.
        uneven = np.linspace(0, 1e-3, len(self.axes))
        log_cells = np.log(np.broadcast_to(cells, num_terms))[self.terms]
        theta[self.lengthscales] = self.log_extents - log_cells + uneven
        theta[-1] = np.log(self.spread * self.weight / 4)
        return theta

    def ratios(self, theta: Array) -> Array:
        """[T]: each term's variance over the noise of a typical row."""
        variances = np.exp(self.prior.structure.log_variances(theta)) * self.sizes**2
        return variances * self.weight / np.exp(theta[-1])

    def basis_for(
        self, theta: Array, detail: float = 1, novelty: Array | int = 1, budget: int = 0
    ) -> FourierBasis:
        """`detail` is the share of the noise that is known to be finer detail."""
        theta = np.clip(theta, *self.prior.limits)
        survey, structure, values = self.survey, self.prior.structure, np.exp(theta)
        ratios = self.ratios(theta) * novelty
        ratios += 30 / survey.rows.counts.sum()  # All rows may reveal what the sample cannot.
        budget, unresolved = budget or self.num_features, UNSEEN_DETAIL + 2 * detail
        terms, extent = structure.terms, survey.extent
        lattices = allocate(terms, values, extent, budget, ratios, unresolved, self.steps)
        scales = values[structure.lengthscales] * structure.has_lengthscale
        none = np.zeros(scales.shape[1])
        pairs = zip(lattices, scales, strict=True)
        margins = np.array([each.on_all_axes(each.margins, own) for each, own in pairs])
        gaps = np.array([each.on_all_axes(each.gaps, none) for each in lattices])
        margins, gaps = margins[:, : len(survey.lower)], gaps[:, : len(survey.lower)]
        # Later rows may overshoot the first, so the box takes a little of the gap.
        slack = np.minimum(np.where(gaps > 0, gaps, np.inf).min(0) / 6, extent / 10)
        return basis_of_terms(
            [each.on_all_axes(each.points, none) for each in lattices],
            [each.log_volumes for each in lattices],
            lower=survey.lower - slack,
            upper=survey.upper + slack,
            margins=margins - slack * (gaps > 0),
            fundamentals=self.fundamentals,
            powers=structure.powers,
            pivots=self.prior.pivots,
            names=survey.columns.X,
            dates=survey.columns.dates,
            zones=survey.columns.zones,
        )

    def attempt(
        self, theta: Array, basis: FourierBasis | None = None, is_cold: bool = False
    ) -> Trial:
        """A fit from θ, by default on the nodes that θ asks for if all the noise may be detail."""
        theta = np.clip(theta, *self.prior.limits)
        design = Design(basis or self.basis_for(theta), self.survey.rows)
        statistics, prior = Statistics.of_design(design), self.prior._replace(given=theta)
        space, tolerance = search_space(statistics, prior), max(0.3, QUICK * len(design.rows))
        found = solve(
            statistics, prior, space[0] if is_cold else theta, space[1:], tolerance, ROUGH
        )
        score = found.log_evidence / len(design.rows) / len(statistics.mean)
        score -= np.log(found.noise / found.fit.noise) / 2  # Charge for the detail left out of f.
        return Trial(theta, design, statistics, found.fit, score)

    def first_trial(self) -> Trial:
        trials = [self.attempt(self.guess(20), is_cold=True)]
        # A narrow gap forces short lengthscales on a strong, smooth signal, and they ask for a
        # narrow gap. So a smooth guess competes too. It needs fewer features.
        if trials[0].fit.noise < self.spread * self.weight / 2:
            few = min(self.num_features, max(self.num_features // 4, 128, self.least))
            trials.append(self.attempt(smooth := self.guess(2), self.basis_for(smooth, budget=few)))
        return best_of(*trials)

    @cached_property
    def walks(self) -> list[Walk]:
        return walks_through(self.survey, self.fundamentals, self.varying)

    def missed(self, trial: Trial) -> MissedDetail | None:
        least_noise = np.exp(self.prior.limits[0, -1])
        return missed_detail(self.survey.rows, trial.residuals(), self.walks, least_noise)

    def novelty(self, trial: Trial) -> Array:
        """[T]: how much of a term's weakest features the others could not imitate, given all rows.

        Where rows crowd along a curve, or two terms see correlated columns, further nodes add much
        less than their weight promises.
        """
        statistics, log_weights = trial.statistics, trial.fit.log_weights
        weights, terms = np.exp(log_weights), statistics.basis.feature_terms
        if not terms.any():
            return np.ones(1)
        noise = max(
            trial.fit.noise * self.survey.share, NOISE_FLOOR * statistics.weight * weights.sum()
        )
        alone = weights * np.diag(statistics.gram) / noise
        beside_others = 1 / posterior(statistics, log_weights, noise).variances - 1
        novelty = np.ones(terms.max() + 1)
        for term in range(len(novelty)):
            weakest = (terms == term) & (weights <= np.quantile(weights[terms == term], 0.3))
            novelty[term] = (beside_others[weakest].sum() + 1e-6) / (alone[weakest].sum() + 1e-6)
        return np.maximum(novelty / novelty.max(), 1e-3)

    def drifts(self, trial: Trial) -> Array:
        """The log of each lengthscale over that of its nodes, as far as its term matters."""
        ends = [
            np.minimum(t[self.lengthscales], self.log_extents)
            for t in (trial.fit.theta, trial.planned)
        ]
        relevance = np.minimum(self.ratios(trial.fit.theta), 1)[self.terms]
        return (ends[0] - ends[1]) * relevance * (self.axes < len(self.survey.lower))

    def next_trial(self, last: Trial, cells: int) -> Trial:
        """On the nodes that the last fit asks for, or on others if those do not find its detail."""
        theta, missed, novelty = last.fit.theta, self.missed(last), self.novelty(last)
        trial = self.attempt(theta, self.basis_for(theta, missed.share if missed else 0, novelty))
        if not missed or trial.score > last.score + WORTHWHILE:
            return trial
        # The evidence has no gradient toward frequencies above the last node, so shorten ℓ by hand.
        theta, along = theta.copy(), np.isin(self.axes, missed.axes)
        np.minimum.at(theta, self.lengthscales[along], self.log_extents[along] - np.log(cells))
        basis = self.basis_for(theta, missed.share, novelty)
        reach, old = (each.bandwidths.max(0) for each in (basis, trial.statistics.basis))
        if np.all(reach[missed.axes] < 1.25 * old[missed.axes]):
            return trial
        finer = self.attempt(theta, basis, is_cold=True)
        return finer if finer.score > last.score + WORTHWHILE else trial

    def improved(self, best: Trial) -> Trial:
        """After a few rounds, or when the nodes suit the lengthscales and a round gains little."""
        # The budget moves between terms a little at a time, so there smaller gains count.
        enough = WORTHWHILE / (10 if len(self.varying) > 1 else 1)
        for done in range(MAX_ROUNDS):
            trial = self.next_trial(best, 40 * 2**done)
            # A small loss on the sample is the price of nodes that suit the lengthscales.
            price = WORTHWHILE / 3 + FORECASTS * np.abs(self.drifts(best)).max(initial=0)
            if (gain := trial.score - best.score) < -price:
                break
            best = trial
            if gain < enough and np.all(self.drifts(best) < 0.5):
                break
        return best

    def best_trial(self) -> Trial:
        """Terms on the same axes are there for different scales, and the rows often allow either.

        Then the given lengthscales decide. If those are equal, a Matérn kernel takes the long
        scales from a smooth one, which would fit as well and be far too sure of its forecasts.
        """
        structure, twins = self.prior.structure, self.prior.structure.twins()
        if not twins.any():
            return self.improved(self.first_trial())
        given = self.prior.given[structure.lengthscales[:, : len(self.survey.lower)]]
        is_matern = np.array([isinstance(kind, Matern) for kind in structure.kinds[:, 0]])
        given = np.sum(given * structure.is_windowed, 1) + 1e-3 * is_matern
        wanted = twins.T if np.sum(twins * (given[:, None] - given)) < -1e-6 else twins

        def staggered(order: Array) -> Trial:
            """Where order[i, j] is set, term i takes the long scales and term j the short."""
            return self.attempt(self.guess(np.where(order.any(0) & ~order.any(1), 80, 3)))

        # The other terms may find their parts more easily one way round, so exchange the twins'.
        other = self.improved(staggered(wanted.T))
        theta, variances = other.fit.theta.copy(), structure.log_variances(other.fit.theta)
        for pair in np.argwhere(wanted):
            own = structure.lengthscales[pair][:, np.flatnonzero(structure.is_windowed[pair[0]])]
            if theta[own[0]].sum() < theta[own[1]].sum():
                theta[own], variances[pair] = theta[own[::-1]], variances[pair[::-1]]
        exchanged = self.attempt(self.prior.with_variances(theta, variances))
        preferred = self.improved(best_of(staggered(wanted), exchanged))
        return other if other.score > preferred.score + WORTHWHILE else preferred


def best_of(*trials: Trial) -> Trial:
    return max(trials, key=lambda trial: trial.score)
