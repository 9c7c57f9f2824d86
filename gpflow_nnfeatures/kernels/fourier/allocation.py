"""Share a budget of nodes among terms whose hyperparameters are known, and choose their gaps.

Every term gets a lattice. A node's worth is the nats that it would gain on a row, and the worthiest
are kept, whichever term they belong to. A wider gap forecasts better and resolves less, so each
term widens its own for as long as that pays.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...inputs import Array
from ...quadrature.sampling import GAPS
from ...quadrature.subsets import share_budget
from .lattices import Lattice, lattice_for
from .terms import Term

FORECASTS = 0.08  # A forecast counts as this share of the rows.


class _Offer(NamedTuple):
    """A term's lattice for one gap, priced in nats."""

    lattice: Lattice
    worths: Array
    """Of each node beyond those that the term is sure to get."""
    beyond: float
    """The worth of the frequencies that the lattice stops short of."""
    cost: float
    """Of forecasts that see the other edge of the data across the gap."""


def allocate(
    terms: Sequence[Term],
    values: Array,
    extent: Array,
    num_features: int,
    ratios: Array,
    unresolved: float = np.inf,
    steps: Array | None = None,
) -> list[Lattice]:
    """The nodes of each term, with at most `num_features` features in all.

    :param terms: of one kernel.
    :param values: its `scales.values()`.
    :param extent: [D], the range of each column.
    :param num_features: the budget.
    :param ratios: [T], each term's variance over that of the noise.
    :param unresolved: the most variance that the nodes can be leaving out, in the same unit.
    :param steps: the least distance between two values on each axis, if it is known.
    """
    least = np.array([term.least_features for term in terms])
    num_waves = (num_features - least.sum()) // 2
    varying = [sum(np.count_nonzero(extent[f.axes]) for f in term.stationary) for term in terms]
    widths = np.add(varying, [sum(f.spectrum is not None for f in t.cycles) for t in terms])
    # A term that once lost all its nodes could never show its worth again.
    ones = 1 * (widths > 0)
    reserved = share_budget((num_waves + 3 * ones.sum()) // 4, widths, ones)
    sure, free = (least + 1) // 2 + reserved, num_waves - reserved.sum()

    def offer(t: int, gap: float) -> _Offer:
        lattice = lattice_for(terms[t], values, extent, gap, 2 * num_waves + least[t])
        masses = lattice.masses
        worths = ratios[t] / 2 * masses
        if steps is not None:  # Above the Nyquist frequency, a node only repeats one below.
            worths[np.any(np.abs(lattice.points) * steps[lattice.axes] > np.pi, 1)] /= 1000
        beyond = ratios[t] / 2 * np.clip(1 - masses.sum(), 0, len(masses) * masses[-1])
        # Halfway across the gap, a forecast is as near to the other edge as to its own.
        factors = terms[t].stationary
        echo = max((f.spectrum_at(values).kernel(0.45 * gap) for f in factors), default=0)
        cost = FORECASTS * np.log1p(ratios[t] * echo**2)
        if varying[t] > 1:  # Padding multiplies the nodes, and helps only near the edge.
            spans = [extent[f.axes] / values[f.lengthscales] for f in factors]
            cost *= min(2 / min(span for span in np.concatenate(spans) if span), 1)
        return _Offer(lattice, worths[sure[t] :], beyond, cost)

    offers = [offer(t, GAPS[0]) for t in range(len(terms))]
    worths, owners = _worthiest(offers)
    # A smooth function lacks the tail that its kernel's spectrum promises.
    left_out = worths[free:].sum() + sum(each.beyond for each in offers)
    trust = min(unresolved / 2 / (left_out + 1e-100), 1)

    def price(each: _Offer, rivals: Array) -> float:
        return each.cost + trust * (each.beyond - np.sort(-np.r_[rivals, each.worths])[free:].sum())

    for t in np.flatnonzero(varying):
        rivals = worths[: 4 * num_waves][owners[: 4 * num_waves] != t][: 2 * num_waves]
        for gap in GAPS[1:]:
            if offers[t].cost < trust * worths[free:].max(initial=0):  # Not worth one node.
                break
            if price(wider := offer(t, gap), rivals) >= price(offers[t], rivals):
                break
            offers[t] = wider

    counts = np.bincount(_worthiest(offers)[1][:free], minlength=len(offers))
    return [
        each.lattice.take(
            np.r_[:first, first + np.sort(np.argsort(-each.worths, kind="stable")[:count])]
        )
        for each, first, count in zip(offers, sure, counts, strict=True)
    ]


def _worthiest(offers: list[_Offer]) -> tuple[Array, Array]:
    """All worths, falling, and the term of each."""
    worths = np.concatenate([each.worths for each in offers])
    owners = np.repeat(np.arange(len(offers)), [len(each.worths) for each in offers])
    order = np.argsort(-worths, kind="stable")
    return worths[order], owners[order]
