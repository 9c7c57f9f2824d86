"""Choose the basis for a likelihood that is not Gaussian, from Gaussian stand-ins for its rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..accumulate.design import Design
from ..read.survey import Survey
from ..solve.observations import Observations
from ..solve.passes import TOLERANCE, Ascent, Belief, Sweep, first_belief
from ..solve.prior import Prior
from .periods import refine_periods
from .residuals import MissedDetail
from .search import Search, Trial

WARM_UP_STEPS = 30


def choose_for_sites(
    survey: Survey, prior: Prior, num_features: Any, observations: Observations
) -> tuple[Ascent, Belief, MissedDetail | None]:
    """The fit to the sample, from which the passes start, and what its nodes have missed."""
    offset, f, scale = observations.first_guess(survey.rows)
    pilot = replace(survey, rows=observations.working_rows(survey.rows, f, scale))
    prior = refine_periods(pilot, prior, num_features)
    # Labels that a boundary separates must not pass for exact values of f.
    prior = prior.with_noise(0 if observations.support else -np.inf, np.inf)

    def warmed_up(trial: Trial) -> tuple[Ascent, Belief]:
        ascent, belief = first_belief(observations, prior, trial.statistics, trial.fit, offset)
        sweep = partial(Sweep.of, observations, Design(trial.statistics.basis, survey.rows))
        return ascent, ascent.run(belief, sweep, TOLERANCE, WARM_UP_STEPS)[0]

    # Only a first fit can tell which rows are outliers, and which lie near a boundary.
    search = Search(pilot, prior, num_features)
    first = search.best_trial() if prior.structure.twins().any() else search.first_trial()
    belief = warmed_up(first)[1]
    f = offset + first.design.times(belief.fit.coefficients)[:, 0]
    working = replace(survey, rows=observations.working_rows(survey.rows, f, belief.scale))
    search = Search(working, prior, num_features)
    theta = np.r_[belief.fit.theta[:-1], search.guess(1)[-1]]
    trial = search.improved(search.attempt(theta, search.basis_for(theta, 0)))
    return *warmed_up(trial), search.missed(trial)
