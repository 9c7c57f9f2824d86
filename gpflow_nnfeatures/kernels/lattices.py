"""Nodes for one term of a kernel whose hyperparameters are known, on a lattice.

Sinusoids at the multiples of 2π/P repeat with the period P. So P is the data's extent plus a gap,
which keeps one edge of the data from seeing the other, and is the room for forecasts. A gap of
several long lengthscales would make a rough kernel's many high frequencies dear. Only its low ones
need that gap, so the lattice is graded: fine near the origin, and coarse beyond.
"""

from typing import NamedTuple

import numpy as np

from ..inputs import Array
from ..quadrature import Gaussian, Matern, Spectrum
from ..quadrature.sampling import graded, least_sums, signed_steps

MARGIN = 0.55  # Of the gap. Further out, a term would show the other edge of the data.
MAX_MARGIN = 3.0  # In extents. Sums over the rows are too coarsely rounded to reach further.


class Lattice(NamedTuple):
    """n nodes on W columns, one of each ±ω, by falling density."""

    nodes: Array
    """[n, W]."""
    log_volumes: Array
    masses: Array
    """[n]: each node's share of the variance."""
    gaps: Array
    """[W]: how far beyond the data the highest frequencies start to repeat."""
    margins: Array
    """[W]: how far beyond the data the term can be trusted."""


def lattice_for(
    spectrum: Spectrum, lengthscales: Array, extent: Array, gap: float, count: int
) -> Lattice:
    """About `count` nodes, with `gap` lengthscales between the data and their repeat."""
    scales = np.minimum(lengthscales / extent, 10)
    periods, halvings = _periods(spectrum, scales, gap)
    steps = signed_steps(2 * count + 1)
    axes = np.array([graded(steps, n) for n in halvings]).reshape(-1, 2, len(steps))
    axes *= (2 * np.pi * scales / periods)[:, None, None]
    picks = least_sums(axes[:, 0] ** 2, len(steps))
    nodes, widths = (axes[np.arange(len(axes)), i, picks] for i in (0, 1))
    if len(axes):
        is_kept = nodes[np.arange(len(nodes)), (nodes != 0).argmax(1)] >= 0
        nodes, widths = nodes[is_kept], widths[is_kept]
    log_volumes = np.log(widths).sum(1) + np.log(1.0 + nodes.any(1))
    places = nodes.copy()
    if not isinstance(spectrum, Gaussian | Matern) and len(nodes) > 1:
        places[0] = places[1] / 4
    masses = np.exp(spectrum.log_density(places) + log_volumes)
    # Most of the variance lies below 2.5/ℓ, where a graded lattice repeats later.
    slope = np.sinh(2.5 * np.log(2) * periods / (2 * np.pi * np.maximum(scales, 0.01)))
    reach = periods * np.hypot(1, slope) / np.hypot(0.5**halvings, slope)
    gaps, margins = (periods - 1) * extent, np.minimum(MARGIN * (reach - 1), MAX_MARGIN) * extent
    masses /= max(masses.sum(), 1)  # The sum exceeds 1 where the kernel overlaps its repeats.
    return Lattice(nodes / (scales * extent), log_volumes, masses, gaps, margins)


def _periods(spectrum: Spectrum, scales: Array, gap: float) -> tuple[Array, Array]:
    """Each column's shortest period, in extents of the data, and how often its spacing halves."""
    is_alone, is_rough = len(scales) == 1, isinstance(spectrum, Matern)
    # In one column low frequencies are cheap, so leave room for a long lengthscale to grow.
    scales = scales * (1 + is_alone * (scales > 1 / 6))
    # A long lengthscale must not spend all nodes outside the data, nor a short one leave no gap.
    periods = 1 + gap * np.clip(scales, 1 / 30, 1 / 6 if is_rough else gap / 4)
    if not is_rough:  # The rational quadratic has parts of far longer lengthscales.
        return periods, np.full(len(scales), 2 * is_alone * (not isinstance(spectrum, Gaussian)))
    # A column that hardly matters beside the others gets no fine lattice.
    longest = 1 + gap * np.clip(scales, 1 / 30, max(gap / 4, 2 * scales.min(initial=10)))
    return periods, np.round(np.log2(longest / periods)).astype(int)
