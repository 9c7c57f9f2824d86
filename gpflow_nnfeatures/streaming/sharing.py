"""Share a budget of nodes among the terms of a kernel whose hyperparameters are known.

Every term gets a lattice. A node's worth is the nats that it would gain, and the worthiest are
kept, whichever term they belong to. A wider gap forecasts better and resolves less, so each term
widens its own for as long as that pays.
"""

from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis, basis_of_terms, monomial_sizes
from ..kernels.fourier.lattices import Lattice, correlation, lattice_for
from ..quadrature import Matern
from ..quadrature.sampling import GAPS
from ..quadrature.subsets import share_budget
from .prior import Prior
from .survey import Survey

FORECASTS = 0.08  # A forecast counts as this share of the rows.
UNSEEN_DETAIL = 0.03  # The share of the noise that may be signal, when residuals show none.


class Plan(NamedTuple):
    """What a set of lattices is made for."""

    theta: Array
    novelty: Array
    """[T]: the share of a node's variance that other nodes could not imitate."""
    detail: float
    """The share of the noise that is known to be finer detail."""
    budget: int


class Offer(NamedTuple):
    """A term's lattice for one gap, priced in nats."""

    lattice: Lattice
    worths: Array
    """Of each node beyond those that the term is sure to get."""
    beyond: float
    """The worth of the frequencies that the lattice stops short of."""
    cost: float
    """Of the gap's narrowness."""


def best_lattices(survey: Survey, prior: Prior, plan: Plan) -> FourierBasis:
    structure, values, extent = prior.structure, np.exp(plan.theta), survey.extent
    sizes = monomial_sizes(structure.powers, prior.pivots, survey.lower, survey.upper)
    ratios = np.exp(structure.log_variances(plan.theta) - plan.theta[-1]) * sizes**2
    # All rows may reveal a term that the subsample is too small to show.
    signals = survey.count / 2 * (plan.novelty * ratios + 30 / len(survey.rows))
    least = np.array([term.least_features for term in structure.terms])
    num_waves, fundamentals = (
        (plan.budget - least.sum()) // 2,
        structure.fundamentals(prior.periods),
    )
    varying = structure.is_windowed & (extent > 0)
    widths = varying.sum(1) + structure.has_lengthscale[:, len(extent) :].sum(1)
    # A term that once lost all its nodes could never show its worth again.
    ones = 1 * structure.has_lengthscale.any(1)
    reserved = share_budget((num_waves + 3 * ones.sum()) // 4, widths, ones) * (widths > 0)
    sure = (least + 1) // 2 + reserved
    # On whole numbers, say, frequencies above π only repeat those below.
    per_step = np.vstack([np.eye(len(extent)), fundamentals]) * survey.grid_steps

    def offer(t: int, gap: float) -> Offer:
        term = structure.terms[t]
        lattice = lattice_for(term, values, extent, gap, 2 * num_waves + least[t])
        masses, steps = lattice.masses, per_step[lattice.axes]
        is_alias = (np.abs(lattice.points @ steps[:, steps.any(0)]) > 1.000001 * np.pi).any(1)
        worths = signals[t] * masses * np.where(is_alias, 1e-3, 1)
        beyond = signals[t] * np.clip(1 - masses.sum(), 0, len(masses) * masses[-1])
        # Each lengthscale of edge that is correlated across the gap costs a few nats.
        cells = 1 + (extent / values[structure.lengthscales[t, : len(extent)]])[varying[t]]
        cost = (
            10
            * np.minimum(np.prod(cells) / cells, num_waves).sum()
            * correlation(term, values, gap)
        )
        # A rough term soon grows unsure, which hides its error. A smooth one stays sure for long.
        is_rough = all(isinstance(factor.spectrum, Matern) for factor in term.stationary)
        ratio, distance = (min(ratios[t], 4), 0.35 * gap) if is_rough else (ratios[t], 0.45 * gap)
        error = ratio * correlation(term, values, distance) ** 2
        # In several columns a gap is dear, and detail that the rows are known to hold comes first.
        share = FORECASTS * (max(1 - 3 * plan.detail, 0) if varying[t].sum() > 1 else 1)
        cost += share * survey.count * np.log(max(0.9 + error, 1))
        return Offer(lattice, worths[sure[t] :], beyond, cost)

    offers, free = [offer(t, GAPS[0]) for t in range(len(least))], num_waves - reserved.sum()
    worths, owners = _worthiest(offers, None)
    # What the nodes leave out is part of the noise, whatever the tail of the spectrum promises.
    left_out = worths[free:].sum() + sum(each.beyond for each in offers)
    trust = min(survey.count / 2 * (UNSEEN_DETAIL + 2 * plan.detail) / (left_out + 1e-100), 1)
    worths, owners = worths[: 4 * num_waves], owners[: 4 * num_waves]

    def price(each: Offer, rivals: Array) -> float:
        return each.cost + trust * (each.beyond - np.sort(-np.r_[rivals, each.worths])[free:].sum())

    for t in np.flatnonzero(varying.any(1)):
        rivals = worths[owners != t][: 2 * num_waves]
        lowest = price(offers[t], rivals)
        for gap in GAPS[1:]:
            if offers[t].cost < trust * worths[free:].max(initial=0):  # Not worth one node.
                break
            if (asked := price(wider := offer(t, gap), rivals)) >= lowest:
                break
            offers[t], lowest = wider, asked

    counts = np.bincount(_worthiest(offers, free)[1], minlength=len(offers))
    kept = [
        np.r_[:first, first + np.sort(np.argsort(-each.worths, kind="stable")[:count])]
        for each, first, count in zip(offers, sure, counts, strict=True)
    ]
    return _basis(survey, prior, values, [each.lattice for each in offers], kept)


def _basis(
    survey: Survey, prior: Prior, values: Array, lattices: list[Lattice], kept: list[Array]
) -> FourierBasis:
    structure, width = prior.structure, len(survey.lower)
    margins = values[structure.lengthscales] * structure.has_lengthscale  # For constant columns.
    gaps = np.zeros(margins.shape)
    for t, lattice in enumerate(lattices):
        gaps[t, lattice.axes], margins[t, lattice.axes] = lattice.gaps, lattice.margins
    has_gap, pairs = gaps[:, :width] > 0, list(zip(lattices, kept, strict=True))
    # Later rows may overshoot the first, so the box takes a little of the gap.
    slack = np.minimum(np.where(has_gap, gaps[:, :width], np.inf).min(0) / 6, survey.extent / 10)
    return basis_of_terms(
        [lattice.on_all_axes(index, margins.shape[1]) for lattice, index in pairs],
        [lattice.log_volumes[index] for lattice, index in pairs],
        lower=survey.lower - slack,
        upper=survey.upper + slack,
        margins=margins[:, :width] - slack * has_gap,
        fundamentals=structure.fundamentals(prior.periods),
        powers=structure.powers,
        pivots=prior.pivots,
        names=survey.columns.X,
        dates=survey.columns.dates,
    )


def _worthiest(offers: list[Offer], count: int | None) -> tuple[Array, Array]:
    """The `count` highest worths, falling, and the term of each."""
    worths = np.concatenate([each.worths for each in offers])
    owners = np.repeat(np.arange(len(offers)), [len(each.worths) for each in offers])
    best = np.argsort(-worths, kind="stable")[:count]
    return worths[best], owners[best]
