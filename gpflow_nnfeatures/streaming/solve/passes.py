"""Fit a likelihood that is not Gaussian, as a sequence of weighted Gaussian fits.

Under the present q(u), each row's f has a mean m and a variance v. The row's expected log
likelihood has a slope g and a precision λ there, as would a Gaussian observation of

    m + g/λ    with the noise variance 1/λ.

Such stand-ins are called sites. Their exact posterior is one natural-gradient step of size 1 from
q(u), and where that step is zero, their evidence has the ELBO's gradient in θ. So each pass sums
the sites, and θ then climbs their evidence, tempered as a Gaussian fit's would be. A step that
lowers the ELBO is shortened.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ..accumulate.design import Design
from ..accumulate.statistics import Statistics
from ..read.chunks import Chunk, Source
from ..read.survey import Survey
from .evidence import Evidence, Fit
from .maximum import search_space, solve
from .observations import Observations
from .prior import Prior
from .tempering import Tempering

# The passes end once a step is predicted to gain fewer nats. That last step is still taken.
TOLERANCE, TIGHT_TOLERANCE = 0.5, 1e-8
MAX_HALVINGS = 60  # Of a step, by when it is below the rounding of the sites.
PATIENCE = 10  # Passes that together gain less than the tolerance are the last.
MAX_MOVE = 2.0  # Of each log hyperparameter in a step, since sites hold only near their q(u).


class Belief(NamedTuple):
    """q(u), as the posterior of some sites."""

    sites: Statistics
    fit: Fit
    scale: float
    factors: Array | None = None
    """τ, once a step has measured it. It is then held, so that the passes have one aim."""
    gain: float = 0.0
    """What its step in θ gained under tempering, beyond the change in the ELBO."""

    @property
    def log_determinant(self) -> float:
        return -2 * np.log(np.diag(self.fit.posterior.root)).sum()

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
        root = np.exp(np.maximum(fit.log_weights, -300) / 2)[:, None] * fit.posterior.root
        return cls(sites.basis, sites.mean, fit.coefficients, root @ root.T, belief.scale)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The sums of one pass."""

    sites: Statistics
    totals: Array
    """The expected log likelihood, its slope in the log scale, and a checksum of the rows."""

    @classmethod
    def of(cls, observations: Observations, design: Design, q: Moments) -> "Sweep":
        f = design.times(q.mean)[:, 0]
        with np.errstate(all="ignore"):  # A step may overshoot until the rates overflow.
            found = observations.expect(
                design.rows, q.offset + f, design.forms(q.covariance), q.scale
            )
            values, slopes, precisions, by_log_scale = design.rows.counts * np.array(found)
            # λ times the target is finite even where λ is 0. Its square matters only in size.
            natural = precisions * f + slopes
            likelihood = values.sum() if np.isfinite(natural).all() else -np.inf
            gram, sums = design.products(precisions, np.vstack([precisions, natural]).T)
            squares = np.array([f @ (natural + slopes) + len(f)])
            parts = np.abs(precisions).sum(), gram, sums[:, 0], q.offset, sums[:, 1:], squares
        digest = np.sum(design.rows.hashes() >> np.uint64(44))
        sites = Statistics(q.basis, design.rows.counts.sum(), *parts)
        return cls(sites, np.array([likelihood, by_log_scale.sum(), digest]))

    @property
    def count(self) -> float:
        return self.sites.count

    def __add__(self, other: "Sweep") -> "Sweep":
        with np.errstate(all="ignore"):
            return Sweep(self.sites + other.sites, self.totals + other.totals)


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
            # At large variance, Gauss–Hermite error makes the ELBO non-smooth, so a step may gain
            # less than predicted.
            if len(gains) >= PATIENCE and (any(gains) or hope < TOLERANCE):
                hope = min(hope, sum(gains[-PATIENCE:]))
            if not left or hope < tolerance:
                break
            there = sweep(moved := Moments.of(proposal))
            gain = there.totals[0] - proposal.kl + proposal.gain - (here.totals[0] - belief.kl)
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
        for part in rate / 2 ** np.arange(MAX_HALVINGS):
            sites = (
                belief.sites.scaled(1 - part) + here.sites.scaled(part) if part < 1 else here.sites
            )
            with suppress(np.linalg.LinAlgError):
                moved, rate = self._solved(belief, replace(sites, count=here.count), reach), part
                break
        else:
            raise RuntimeError(_failure(np.inf, 0))
        scale = belief.scale
        if information := self.observations.scale_information * here.count:
            change = rate * np.clip(here.totals[1] / information, -1, 1)
            scale = np.exp(np.clip(np.log(scale) + change, *self.scale_limits))
        return moved._replace(scale=scale), rate

    def _solved(self, belief: Belief, sites: Statistics, reach: float) -> Belief:
        """θ climbs the tempered evidence. The next sites need f only at the rows, so q is exact."""
        theta, factors, plain = belief.fit.theta, belief.factors, Evidence(sites, self.prior)
        limits, before = np.clip([theta - reach, theta + reach], *self.limits), plain(theta)
        if factors is None:
            factors = solve(sites, self.prior, theta, limits).factors
        if np.all(factors == 1) or not reach:
            return Belief(sites, plain.climb(before, limits), belief.scale, factors)
        evidence = Evidence(Tempering(sites, self.prior.structure)(factors)[0], self.prior)
        after = plain((fit := evidence.climb(start := evidence(theta), limits)).theta)
        gain = fit.gain_over(start) - after.gain_over(before)
        return Belief(sites, after, belief.scale, factors, gain)

    def _promise(
        self, belief: Belief, q: Moments, here: Sweep, proposal: Belief, rate: float
    ) -> float:
        """What a whole step would gain if the sites were the likelihood."""
        gram, projections = proposal.sites.gram, proposal.sites.projections
        fit, mean = proposal.fit, q.mean
        best = (projections * fit.coefficients).sum() / fit.noise - proposal.log_determinant
        fitted = mean[:, 0] @ (2 * projections - gram @ mean)[:, 0] - np.vdot(gram, q.covariance)
        of_q = (best - fitted / fit.noise) / 2 + belief.kl + proposal.gain
        return of_q / rate**2 + np.log(proposal.scale / belief.scale) * here.totals[1] / rate / 2


def first_belief(
    observations: Observations, prior: Prior, working: Statistics, fit: Fit, offset: float
) -> tuple[Ascent, Belief]:
    """From a Gaussian fit to the statistics of `working_rows`."""
    limits = search_space(working, prior)[1:]
    scale_limits = np.clip(limits[:, -1] / 2 + [0, np.inf], *observations.scale_limits)
    limits[:, -1], shift = 0, working.mean - offset
    sites = replace(
        working.scaled(1 / fit.noise),
        count=working.count,
        mean=np.array([offset]),
        projections=(working.projections + np.outer(working.feature_sums, shift)) / fit.noise,
    )
    scale = observations.scale_for(fit.noise)
    belief = Belief(sites, Evidence(sites, prior)(np.append(fit.theta[:-1], 0)), scale)
    return Ascent(observations, prior, limits, scale_limits), belief


def converged(
    ascent: Ascent, belief: Belief, source: Source, survey: Survey, max_passes: int
) -> Belief:
    """After passes over all rows, which are read again only if the sample lacks some."""
    digests: list[float] = []

    def sweep(q: Moments) -> Sweep:
        if survey.is_whole:
            return Sweep.of(ascent.observations, Design(q.basis, survey.rows), q)
        of_chunk, number = partial(_of_chunk, ascent.observations, q), len(digests) + 1
        total = survey.same_rows(source.reduce(of_chunk, survey.columns, f"Pass {number}"))
        digests.append(total.totals[2])
        if digests[-1] != digests[0]:
            raise RuntimeError(
                f"The passes cannot converge: data gave other rows in pass {number} than in "
                "pass 1. Each iteration has to yield the same rows, in any order."
            )
        return total

    tolerance = TIGHT_TOLERANCE if survey.is_whole else TOLERANCE
    belief, left = ascent.run(belief._replace(factors=None), sweep, tolerance, max_passes)
    if not left < TOLERANCE:
        raise RuntimeError(_failure(left, max_passes))
    return belief


def _of_chunk(observations: Observations, q: Moments, chunk: Chunk) -> Sweep | None:
    rows = chunk.clean()[0]
    return Sweep.of(observations, Design(q.basis, rows), q) if len(rows) else None


def _failure(left: float, max_passes: int) -> str:
    if not np.isfinite(left):
        return (
            "The passes did not converge: the likelihood overflows on rows that lie far from the "
            "sample. Clip or transform the heavy-tailed columns of X."
        )
    return (
        f"The passes did not converge: after {max_passes}, further ones may still gain "
        f"{left:.3g} nats. Raise max_passes."
    )
