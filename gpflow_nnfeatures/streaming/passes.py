"""Fit a likelihood that is not Gaussian, as a sequence of weighted Gaussian fits.

Under the present q(u), each row's f has a mean m and a variance v. The row's expected log
likelihood has a slope g and a precision λ there, as would a Gaussian observation of

    m + g/λ    with the noise variance 1/λ.

Such stand-ins are called sites. Their exact posterior is one natural-gradient step of size 1 from
q(u), and where that step is zero, their evidence has the ELBO's gradient in θ. So each pass sums
the sites, and θ then climbs their evidence. A step that lowers the ELBO is shortened.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dlauum

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis
from .budget import MissedDetail
from .chunks import Chunk, Source
from .copies import Tally, hashes, sample_size
from .design import Design
from .evidence import Evidence, Fit
from .nodes import Search
from .observations import Observations
from .prior import Prior
from .rows import Rows
from .statistics import Statistics
from .survey import Survey

# Nats that the next step must promise. It is taken in any case, and gains most of what is left.
TOLERANCE, TIGHT_TOLERANCE = 0.5, 1e-8
WARM_UP_STEPS = 30
PATIENCE = 10  # Passes that together gain less than the tolerance are the last.
MAX_MOVE = 2.0  # Of each log hyperparameter in a step, since sites hold only near their q(u).


class Belief(NamedTuple):
    """q(u), as the posterior of some sites."""

    sites: Statistics
    fit: Fit
    scale: float

    @property
    def log_determinant(self) -> float:
        return -2 * np.log(np.diag(self.fit.posterior.inverse_factor)).sum()

    @property
    def kl(self) -> float:
        """From the prior."""
        posterior = self.fit.posterior
        squares = np.sum(posterior.mean[:, 0] ** 2 + posterior.variances - 1)
        return (squares + self.log_determinant) / 2


class Moments(NamedTuple):
    """What a worker needs of a belief, with the mean and covariance of the weights of Φ."""

    basis: FourierBasis
    offset: Array
    mean: Array
    covariance: Array
    scale: float

    @classmethod
    def of(cls, belief: Belief) -> "Moments":
        fit, sites = belief.fit, belief.sites
        lower = np.tril(dlauum(fit.posterior.inverse_factor, lower=True)[0])
        roots = np.exp(np.maximum(fit.log_weights, -300) / 2)
        covariance = (lower + np.tril(lower, -1).T) * roots * roots[:, None]
        return cls(sites.basis, sites.mean, fit.coefficients, covariance, belief.scale)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The sums of one pass."""

    sites: Statistics
    totals: Array
    """The expected log likelihood, its slope in the log scale, and a digest of the rows."""

    @classmethod
    def of(cls, observations: Observations, design: Design, q: Moments) -> "Sweep":
        f = design.times(q.mean)[:, 0]
        with np.errstate(all="ignore"):  # A step may overshoot until the rates overflow.
            found = observations.expect(
                design.rows, q.offset + f, design.forms(q.covariance), q.scale
            )
            values, slopes, precisions, by_log_scale = found
            # λ times the target is finite even where λ is 0. Its square matters only in size.
            natural = precisions * f + slopes
            likelihood = values.sum() if np.isfinite(natural).all() else -np.inf
            gram, sums = design.products(precisions, np.vstack([precisions, natural]).T)
            squares = np.array([f @ (natural + slopes) + len(f)])
            parts = np.abs(precisions).sum(), gram, sums[:, 0], q.offset, sums[:, 1:], squares
        return cls(
            Statistics(q.basis, len(f), *parts),
            np.array([likelihood, by_log_scale.sum(), _digest(design.rows)]),
        )

    @property
    def count(self) -> float:
        return self.sites.count

    def __add__(self, other: "Sweep") -> "Sweep":
        with np.errstate(all="ignore"):
            return Sweep(self.sites + other.sites, self.totals + other.totals)

    def scaled(self, factor: float) -> "Sweep":
        return Sweep(self.sites.scaled(factor), factor * self.totals)


def _digest(rows: Rows) -> float:
    """A sum that does not depend on the order of the rows, and changes with any of them."""
    return float(np.sum(hashes(rows.X, rows.Y, rows.weights[:, None]) >> np.uint64(44)))


class Ascent(NamedTuple):
    """The climb of the ELBO. `limits` bound θ, and hold the noise of the sites at 1."""

    observations: Observations
    prior: Prior
    limits: Array
    scale_limits: Array

    def run(
        self, belief: Belief, sweep: Callable[[Moments], Sweep], tolerance: float, max_passes: int
    ) -> tuple[Belief, float]:
        """The last belief, and the nats that further passes might still gain."""
        belief, q, here, max_passes = self._finite_start(belief, sweep, max_passes)
        rate, reach, hope, gains = 1.0, MAX_MOVE, np.inf, list[float]()
        for left in reversed(range(max_passes)):
            # After a step that failed, q(u) moves alone, which must help if it moves little.
            has_failed = bool(gains) and not gains[-1]
            proposal, rate = self._step(belief, here, rate, 0 if has_failed else reach)
            promise = self._promise(belief, q, here, proposal, rate)
            if promise < tolerance + 1e-12 * abs(here.sites.squares[0]):
                return proposal, 0.0
            hope = min(hope, promise) if has_failed else promise
            # Quadrature makes the ELBO bumpy where f is very unsure, and promises then go unkept.
            if len(gains) >= PATIENCE and (any(gains) or hope < TOLERANCE):
                hope = min(hope, sum(gains[-PATIENCE:]))
            if not left or hope < tolerance:
                break
            there = sweep(moved := Moments.of(proposal))
            gain = there.totals[0] - proposal.kl - (here.totals[0] - belief.kl)
            quality = gain / promise / (rate * (2 - rate))
            if np.any(proposal.fit.theta != belief.fit.theta):
                reach = min(1.5 * reach, MAX_MOVE) if quality > 0.3 else reach / 3
            rate *= 1.5 if quality > 0.7 else 1 if quality > 0.3 else 0.5 if quality > -100 else 0.1
            rate = np.clip(rate, 1e-9, 1)
            gains.append(gain if gain > 0 else 0)
            if gain > 0:
                belief, q, here = proposal, moved, there
        return belief, hope

    def _finite_start(
        self, belief: Belief, sweep: Callable[[Moments], Sweep], max_passes: int
    ) -> tuple[Belief, Moments, Sweep, int]:
        """Draw a belief in until no rate overflows. Its pass counts among those left."""
        for left in range(max_passes, 0, -1):
            here = sweep(q := Moments.of(belief))
            if np.isfinite(here.totals).all():
                return belief, q, here, left
            sites = replace(belief.sites, gram=4 * belief.sites.gram)
            belief = Belief(sites, Evidence(sites, self.prior)(belief.fit.theta), belief.scale)
        return belief, q, here, 0

    def _step(self, belief: Belief, here: Sweep, rate: float, reach: float) -> tuple[Belief, float]:
        """Part of the way to the new sites: `rate`, or less if they leave no covariance."""
        sites = here.sites if rate == 1 else belief.sites.scaled(1 - rate) + here.sites.scaled(rate)
        sites = replace(sites, count=here.count)
        theta, evidence = belief.fit.theta, Evidence(sites, self.prior)
        try:
            fit = evidence.climb(
                evidence(theta), *np.clip([theta - reach, theta + reach], *self.limits)
            )
        except np.linalg.LinAlgError:
            return self._step(belief, here, rate / 2, reach)
        scale = belief.scale
        if information := self.observations.scale_information * here.count:
            change = rate * np.clip(here.totals[1] / information, -1, 1)
            scale = np.exp(np.clip(np.log(scale) + change, *self.scale_limits))
        return Belief(sites, fit, scale), rate

    def _promise(
        self, belief: Belief, q: Moments, here: Sweep, proposal: Belief, rate: float
    ) -> float:
        """What a whole step would gain if the sites were the likelihood."""
        gram, projections = proposal.sites.gram, proposal.sites.projections
        fit, mean = proposal.fit, q.mean
        best = (projections * fit.coefficients).sum() / fit.noise - proposal.log_determinant
        fitted = mean[:, 0] @ (2 * projections - gram @ mean)[:, 0] - np.vdot(gram, q.covariance)
        of_q = (best - fitted / fit.noise) / 2 + belief.kl
        return of_q / rate**2 + np.log(proposal.scale / belief.scale) * here.totals[1] / rate / 2


def fit_by_passes(
    source: Source,
    survey: Survey,
    observations: Observations,
    prior_for: Callable[[Survey], Prior],
    num_features: int,
    max_passes: int,
) -> tuple[Belief, Prior, MissedDetail | None]:
    """`prior_for` makes the prior from a subsample whose targets are on the scale of f."""
    distinct = survey.without_copies(observations.is_discrete)
    rows = distinct.rows
    offset, f, scale = observations.first_guess(rows)
    pilot = replace(distinct, rows=observations.working_rows(rows, f, scale))
    # Labels that a boundary separates must not pass for exact values of f.
    prior = prior_for(pilot).with_noise(0 if observations.is_discrete else -np.inf, np.inf)

    def warmed_up(
        basis: FourierBasis, working: Survey, theta: Array
    ) -> tuple[Ascent, Design, Belief]:
        statistics, design = Statistics.of_rows(basis, working.rows), Design(basis, rows)
        ascent, belief = _start(observations, prior, statistics, offset, theta)
        sweep = partial(Sweep.of, observations, design)
        return ascent, design, ascent.run(belief, sweep, TOLERANCE, WARM_UP_STEPS)[0]

    # Only a first fit can tell which rows are outliers, and which lie near a boundary.
    first = Search(pilot, prior, num_features).first_fit()
    _, design, belief = warmed_up(first.statistics.basis, pilot, first.fit.theta)
    f = offset + design.times(belief.fit.coefficients)[:, 0]
    working = replace(distinct, rows=observations.working_rows(rows, f, belief.scale))
    search = Search(working, prior, num_features)
    plan, missed = search.choose(belief.fit.theta)
    ascent, design, belief = warmed_up(search.nodes_of(plan), working, plan.theta)
    if survey.is_whole:
        in_memory = partial(Sweep.of, observations, design)
        belief, left = ascent.run(belief, in_memory, TIGHT_TOLERANCE, max_passes)
    else:
        belief, left = ascent.run(
            belief, _Passes(source, survey, observations), TOLERANCE, max_passes
        )
    if not left < TOLERANCE:
        raise RuntimeError(_failure(left, max_passes))
    return belief, prior, missed


def _start(
    observations: Observations, prior: Prior, working: Statistics, offset: float, theta: Array
) -> tuple[Ascent, Belief]:
    """From the Gaussian fit to the statistics of working rows."""
    evidence = Evidence(working, prior)
    # The search took the noise at weights that average 1.
    theta = np.append(theta[:-1], theta[-1] + np.log(working.weight / working.count))
    fit, limits = evidence.maximise(0.3, theta), evidence.search_space()[1:]
    divisor, scale = fit.noise, observations.scale_for(fit.noise)
    scale_limits = np.clip(limits[:, -1] / 2 + [0, np.inf], *observations.scale_limits)
    limits[:, -1], shift = 0, working.mean - offset
    sites = replace(
        working.scaled(1 / divisor),
        count=working.count,
        mean=np.array([offset]),
        projections=(working.projections + np.outer(working.feature_sums, shift)) / divisor,
    )
    fit = Evidence(sites, prior)(np.append(fit.theta[:-1], 0))
    return Ascent(observations, prior, limits, scale_limits), Belief(sites, fit, scale)


class _Passes:
    """Sweeps over all rows, with copies counted once. The first sweep finds them."""

    def __init__(self, source: Source, survey: Survey, observations: Observations) -> None:
        self.source, self.survey, self.observations = source, survey, observations
        self.tally: Tally | None = None
        self.count, self.digest = 0, 0.0

    def __call__(self, q: Moments) -> Sweep:
        survey, self.count = self.survey, self.count + 1
        columns = survey.columns._replace(widths=(len(survey.lower), 1))
        of_chunk = partial(_of_chunk, self.observations, q, self.tally is None)
        total = survey.same_rows(self.source.reduce(of_chunk, columns, f"Pass {self.count}"))
        if self.tally is None:
            self.tally, self.digest = total.sites.tally, total.totals[2]
        if total.totals[2] != self.digest:
            raise RuntimeError(
                f"The passes cannot converge: data gave other rows in pass {self.count} than in "
                "pass 1. Each iteration has to yield the same rows, in any order."
            )
        assert self.tally is not None
        return self.tally.once(
            total,
            lambda rows: Sweep.of(self.observations, Design(q.basis, rows), q),
            self.observations.is_discrete,
        )


def _of_chunk(observations: Observations, q: Moments, tallied: bool, chunk: Chunk) -> Sweep | None:
    rows = chunk.clean()[0]
    if not len(rows):
        return None
    sweep = Sweep.of(observations, Design(q.basis, rows), q)
    tally = Tally.of(rows, sample_size(len(q.mean))) if tallied else None
    return replace(sweep, sites=replace(sweep.sites, tally=tally))


def _failure(left: float, max_passes: int) -> str:
    if not np.isfinite(left):
        return (
            "The passes did not converge: the likelihood overflows on rows that lie far from the "
            "subsample. Clip or transform the heavy-tailed columns of X."
        )
    return (
        f"The passes did not converge: after {max_passes}, further ones may still gain "
        f"{left:.3g} nats. Raise max_passes."
    )
