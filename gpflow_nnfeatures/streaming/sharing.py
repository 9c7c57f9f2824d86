"""Share a budget of nodes among the terms of a kernel whose hyperparameters are known.

Every term gets a lattice. A node's worth is the nats that it would gain, and the worthiest are
kept, whichever term they belong to. A wider gap forecasts better and resolves less, so each term
widens its own for as long as that pays.
"""

from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..kernels.lattices import Lattice, lattice_for
from ..kernels.spectral import SpectralMeasure
from ..quadrature import Matern
from ..quadrature.sampling import GAPS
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


class Offer(NamedTuple):
    """A term's lattice for one gap, priced in nats."""

    lattice: Lattice
    worths: Array
    """Of each node beyond those that the term is sure to get."""
    beyond: float
    """The worth of the frequencies that the lattice stops short of."""
    cost: float
    """Of the gap's narrowness."""


def best_lattices(
    survey: Survey, measure: SpectralMeasure, plan: Plan, num_features: int
) -> FourierBasis:
    values, extent = np.exp(plan.theta), survey.extent
    ratios, lengthscales = values[measure.variance] / values[0], values[measure.lengthscales]
    # All rows may reveal a term that the subsample is too small to show.
    signals = survey.count / 2 * (plan.novelty * ratios + 30 / len(survey.X))
    num_waves = (num_features - len(signals)) // 2
    varying = measure.sees & (extent > 0)
    # A term that once lost all its nodes could never show its worth again.
    shares = varying.sum(1) ** 2
    sure = (1 + (num_waves - len(signals)) * shares // (4 * shares.sum() + 1)) * (shares > 0)

    def offer(term: int, gap: float) -> Offer:
        sees, spectrum = varying[term], measure.spectrum(term, values)
        scales = lengthscales[term, sees]
        lattice = lattice_for(spectrum, scales, extent[sees], gap, 2 * num_waves)
        masses = lattice.masses
        worths = signals[term] * masses
        # On whole numbers, say, frequencies above π only repeat those below.
        worths[(np.abs(lattice.nodes) * survey.grid_steps[sees] > np.pi).any(1)] *= 1e-3
        beyond = signals[term] * np.clip(1 - masses.sum(), 0, len(masses) * masses[-1])
        # Each lengthscale of edge that is correlated across the gap costs a few nats.
        cells = 1 + extent[sees] / scales
        edges = 10 * np.minimum(np.prod(cells) / cells, num_waves).sum() * spectrum.kernel(gap)
        # A rough term soon grows unsure, which hides its error. A smooth one stays sure for long.
        ratio = np.minimum(ratios[term], 4 if isinstance(spectrum, Matern) else np.inf)
        error = np.log(max(0.9 + ratio * spectrum.kernel(0.35 * gap) ** 2, 1))
        # In several columns a gap is dear, and detail that the rows are known to hold comes first.
        cost = edges + FORECASTS * survey.count * error / max(shares[term] * (plan.detail > 0), 1)
        return Offer(lattice, worths[1 + sure[term] :], beyond, cost)

    offers, free = [offer(term, GAPS[0]) for term in range(len(signals))], num_waves - sure.sum()
    worths, owners = _worthiest(offers, None)
    # What the nodes leave out is part of the noise, whatever the tail of the spectrum promises.
    left_out = worths[free:].sum() + sum(each.beyond for each in offers)
    trust = min(survey.count / 2 * (UNSEEN_DETAIL + 2 * plan.detail) / (left_out + 1e-100), 1)

    def price(each: Offer, rivals: Array) -> float:
        return each.cost + trust * (each.beyond - np.sort(-np.r_[rivals, each.worths])[free:].sum())

    for term in np.flatnonzero(shares):
        rivals = worths[owners != term][: 2 * num_waves]
        least = price(offers[term], rivals)
        for gap in GAPS[1:]:
            if (asked := price(wider := offer(term, gap), rivals)) >= least:
                break
            offers[term], least = wider, asked

    _, owners = _worthiest(offers, free)
    nodes, log_volumes = [], []
    gaps, margins = np.full(varying.shape, np.inf), lengthscales * measure.sees
    for term, (each, sees) in enumerate(zip(offers, varying, strict=True)):
        extra = np.sort(np.argsort(-each.worths, kind="stable")[: np.sum(owners == term)])
        kept = np.r_[: 1 + sure[term], 1 + sure[term] + extra]
        nodes.append(np.zeros((len(kept), len(extent))))
        nodes[-1][:, sees] = each.lattice.nodes[kept]
        log_volumes.append(each.lattice.log_volumes[kept])
        gaps[term, sees], margins[term, sees] = each.lattice.gaps, each.lattice.margins
    # Later rows may overshoot the first, so the box takes a little of the gap.
    slack = np.minimum(gaps.min(0) / 6, extent / 10)
    lower, upper = survey.lower - slack, survey.upper + slack
    return FourierBasis.from_terms(nodes, log_volumes, lower, upper, margins - slack * varying)


def _worthiest(offers: list[Offer], count: int | None) -> tuple[Array, Array]:
    """The `count` highest worths, falling, and the term of each."""
    worths = np.concatenate([each.worths for each in offers])
    owners = np.repeat(np.arange(len(offers)), [len(each.worths) for each in offers])
    best = np.argsort(-worths, kind="stable")[:count]
    return worths[best], owners[best]
