"""Refine the trainable periods on the sample, and refuse those that the rows cannot show.

The evidence has a narrow peak for every cycle by which a period could slip over the data. So a
periodogram finds the right peak, and only then is the evidence climbed.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ...kernels.fourier.fitted_nodes import check_budget
from ..accumulate.design import Design
from ..accumulate.statistics import Statistics
from ..read.survey import Survey
from ..solve.evidence import posterior
from ..solve.maximum import ROUGH, search_space, solve
from ..solve.prior import Prior, log_limits
from .search import Search, Trial

MAX_CHANGE = 0.1  # Of the frequency.
MAX_SLIP = 32  # Cycles, over the extent of the data.
HARMONICS = 4
NUM_FEATURES = 256
CONVINCING = 4.0  # Nats. A period is often known exactly, and a sample must not blur it.


def refine_periods(survey: Survey, prior: Prior, num_features: int) -> Prior:
    structure = prior.structure
    _check_phases(survey, structure.fundamentals(prior.periods))
    budget = min(num_features, max(NUM_FEATURES, check_budget(num_features, structure).sum()))
    for parameter, places in structure.periods.parameters:
        for place, limits in zip(places, log_limits(parameter).T, strict=True):
            if limits[0] < limits[1]:
                prior = _refined(survey, prior, budget, place, limits)
    return prior


def _refined(survey: Survey, prior: Prior, budget: int, place: int, limits: Array) -> Prior:
    """The period at `place` is scaled, and stays within its log `limits`."""
    structure, period = prior.structure, prior.periods[place]

    def faster(factor: float) -> Prior:
        return prior._replace(
            periods=prior.periods / factor ** (np.arange(len(prior.periods)) == place)
        )

    whole = structure.fundamentals(prior.periods)
    own = structure.fundamentals(faster(2).periods) - whole
    whole, own = whole[own.any(1)][0], own[own.any(1)][0]
    if (cycles := np.abs(own) @ survey.extent / (2 * np.pi)) < 2:
        return prior  # Only a repeat shows a period.
    reach = min(MAX_CHANGE, MAX_SLIP / cycles)
    ends = np.exp(np.clip(np.log(abs(period)) - limits[::-1], *np.log1p([-reach, reach])))

    search = Search(survey, prior, budget)
    given, step = search.first_trial(), 1 / (4 * HARMONICS * cycles)
    factors = np.linspace(ends[0], ends[1], 2 + int(np.ptp(ends) / step))
    peak = factors[_periodogram(given, whole, own, factors - 1).argmax()]
    trial = Search(survey, faster(peak), budget).first_trial()
    if trial.score < given.score:
        peak, trial = 1.0, given

    def statistics_at(factor: float) -> Statistics:
        fundamentals = structure.fundamentals(faster(factor).periods)
        basis = replace(trial.statistics.basis, fundamentals=fundamentals)
        return Statistics.of_design(Design(basis, search.survey.rows))

    def loss(shift: float) -> float:
        statistics = statistics_at(peak + shift)
        return -posterior(statistics, trial.fit.log_weights, trial.fit.noise).log_evidence

    bounds = np.clip([-2 * step, 2 * step], *(ends - peak))
    best = peak + minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-5 * step}).x
    refined, kept = (
        solve(sums, prior, fit.theta, search_space(sums, prior)[1:], 0.3, ROUGH).log_evidence
        for sums, fit in [(statistics_at(best), trial.fit), (given.statistics, given.fit)]
    )
    return faster(best) if refined > kept + CONVINCING else prior


def _periodogram(trial: Trial, whole: Array, own: Array, changes: Array) -> Array:
    """The power at a few harmonics of `whole + changes·own`, in what slow features leave."""
    basis, rows = trial.statistics.basis, trial.design.rows
    is_slow = np.abs(basis.frequencies @ own) < own @ own / 2
    log_weights = np.where(is_slow[basis.feature_nodes], trial.fit.log_weights, -np.inf)
    slow = posterior(trial.statistics, log_weights, trial.fit.noise)
    residuals = trial.residuals(trial.fit._replace(log_weights=log_weights, posterior=slow))
    residuals *= (rows.weights * rows.counts)[:, None]
    x, powers = rows.X - basis.centre, np.zeros(len(changes))
    for harmonic in range(1, HARMONICS + 1):
        waves = residuals.T * np.exp(1j * harmonic * (x @ (whole + changes[0] * own)))
        turn = np.exp(1j * harmonic * (changes[1] - changes[0]) * (x @ own))
        for i in range(len(changes)):
            powers[i] += np.sum(np.abs(waves.sum(1)) ** 2) / harmonic
            waves *= turn
    return powers


def _check_phases(survey: Survey, fundamentals: Array) -> None:
    turns = (survey.rows.X - survey.rows.X[0]) @ fundamentals.T / (2 * np.pi)
    is_blind = (np.abs(turns - np.round(turns)).max(0) < 1e-6) & (np.abs(turns).max(0) > 2)
    for frequency in fundamentals[is_blind]:
        column = np.flatnonzero(frequency)[0]
        raise ValueError(
            f"All rows are whole periods apart in column {column}, so a period of "
            f"{2 * np.pi / frequency[column]:g} cannot show. Give it in that column's units. Dates "
            "count in days: a year is `as_days(datetime.timedelta(days=365.2425))`."
        )


def with_periods_of(basis: FourierBasis, prior: Prior) -> Prior:
    """The prior with the periods at which statistics were taken, if its own may move that far."""
    structure, periods = prior.structure, prior.periods.copy()
    for cycle, frequency in zip(structure.cycles, basis.fundamentals, strict=True):
        periods[cycle.periods] = 2 * np.pi / frequency[cycle.columns]
    for parameter, places in structure.periods.parameters:
        (least, most), found = log_limits(parameter), np.log(np.abs(periods[places]))
        is_near = np.abs(prior.periods[places] / periods[places] - 1) <= 1.001 * MAX_CHANGE
        if not np.all(is_near & (found > least - 1e-12) & (found < most + 1e-12)):
            raise ValueError(
                f"These statistics were taken with the periods {periods.tolist()}, and the kernel "
                f"has {prior.periods.tolist()}. Give it those, or collect the statistics afresh."
            )
    return prior._replace(periods=periods)
