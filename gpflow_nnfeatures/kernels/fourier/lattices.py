"""Nodes for one term of a kernel whose hyperparameters are known, on a lattice.

Sinusoids at the multiples of 2π/P repeat with the period P. So P is the data's extent plus a gap,
which keeps one edge of the data from seeing the other, and is the room for forecasts. A gap of
several long lengthscales would make a rough kernel's many high frequencies dear. Only its low ones
need that gap, so the lattice is graded: fine near the origin, and coarse beyond.

A cycle repeats on purpose, so its harmonics are a lattice as they are. A product's lattice has the
axes of all its factors.
"""

from typing import NamedTuple

import numpy as np

from ...inputs import Array
from ...quadrature import Matern, RationalQuadratic, Spectrum
from ...quadrature.sampling import graded, least_sums, signed_steps
from .structure import log_harmonics, near_origin
from .terms import Factor, Term

MAX_AXES = 32
MARGIN_SHARE = 0.55  # Of the gap. Further out, a term would show the other edge of the data.
MAX_MARGIN = 3.0  # In extents. Sums over the rows are too coarsely rounded to reach further.


class Lattice(NamedTuple):
    """n nodes on W axes, by falling density."""

    axes: Array
    points: Array
    """[n, W]."""
    log_volumes: Array
    log_densities: Array
    gaps: Array
    """[W]: how far beyond the data the highest frequencies start to repeat. 0 for a cycle."""
    margins: Array
    """[W]: how far beyond the data the term can be trusted. 0 for a cycle."""

    @property
    def masses(self) -> Array:
        """[n]: each node's share of the variance."""
        masses = np.exp(self.log_volumes + self.log_densities)
        return masses / max(masses.sum(), 1)  # Above 1 where the kernel overlaps its repeats.

    def on_all_axes(self, kept: Array, num_axes: int) -> Array:
        points = np.zeros((len(kept), num_axes))
        points[:, self.axes] = self.points[kept]
        return points


def lattice_for(term: Term, values: Array, extent: Array, gap: float, count: int) -> Lattice:
    """About `count` nodes, one of each ±ω, with `gap` lengthscales between data and repeat.

    Constant columns get no axis.
    """
    if (width := sum(len(factor.axes) for factor in term.stationary + term.cycles)) > MAX_AXES:
        raise ValueError(
            f"One term sees {width} columns and periods, and a lattice serves at most {MAX_AXES}. "
            "Use `active_dims`, or a SparseANOVA of a few columns at a time."
        )
    steps = signed_steps(2 * max(count, term.least_features) + 1)
    is_alone = (
        not term.cycles and sum(np.count_nonzero(extent[f.axes]) for f in term.stationary) < 2
    )
    parts = [_of_cycle(factor, values, steps) for factor in term.cycles] + [
        _of_stationary(factor, values, extent, gap, steps, is_alone)
        for factor in term.stationary
        if extent[factor.axes].any()
    ]
    if not parts:
        return Lattice(np.zeros(0, int), np.zeros((1, 0)), *np.zeros((2, 1)), *np.zeros((2, 0)))
    picks = least_sums([np.maximum.accumulate(-part.log_densities) for part in parts], len(steps))
    points = np.hstack([part.points[pick] for part, pick in zip(parts, picks.T, strict=True)])
    is_kept = points[np.arange(len(points)), (points != 0).argmax(1)] >= 0
    points, chosen = points[is_kept], list(zip(parts, picks[is_kept].T, strict=True))
    return Lattice(
        np.concatenate([part.axes for part in parts]),
        points,
        np.log(1.0 + points.any(1)) + sum(part.log_volumes[pick] for part, pick in chosen),
        np.sum([part.log_densities[pick] for part, pick in chosen], 0),
        np.concatenate([part.gaps for part in parts]),
        np.concatenate([part.margins for part in parts]),
    )


def correlation(term: Term, values: Array, distance: float) -> float:
    """The most that any stationary factor keeps at this many lengthscales."""
    return max((f.spectrum_at(values).kernel(distance) for f in term.stationary), default=0.0)


def _of_cycle(factor: Factor, values: Array, steps: Array) -> Lattice:
    harmonics = steps[1:3] if factor.spectrum is None else steps
    densities = log_harmonics(factor, values, harmonics)
    return Lattice(
        factor.axes, 1.0 * harmonics[:, None], 0 * densities, densities, *np.zeros((2, 1))
    )


def _of_stationary(
    factor: Factor, values: Array, extent: Array, gap: float, steps: Array, is_alone: bool
) -> Lattice:
    spectrum, varies = factor.spectrum_at(values), extent[factor.axes] > 0
    extent = extent[factor.axes[varies]]
    scales = np.minimum(values[factor.lengthscales[varies]] / extent, 10)
    periods, halvings = _periods(spectrum, scales, gap, is_alone)
    axes = np.array([graded(steps, n) for n in halvings])
    axes *= (2 * np.pi * scales / periods)[:, None, None]
    picks = least_sums(axes[:, 0] ** 2, len(steps))
    nodes, widths = (axes[np.arange(len(axes)), i, picks] for i in (0, 1))
    # Most of the variance lies below 2.5/ℓ, where a graded lattice repeats later.
    slope = np.sinh(2.5 * np.log(2) * periods / (2 * np.pi * np.maximum(scales, 0.01)))
    reach = periods * np.hypot(1, slope) / np.hypot(0.5**halvings, slope)
    return Lattice(
        factor.axes[varies],
        nodes / (scales * extent),
        np.log(widths).sum(1),
        spectrum.log_density(nodes if factor.alpha is None else near_origin(nodes)),
        (periods - 1) * extent,
        np.minimum(MARGIN_SHARE * (reach - 1), MAX_MARGIN) * extent,
    )


def _periods(spectrum: Spectrum, scales: Array, gap: float, is_alone: bool) -> tuple[Array, Array]:
    """Each column's shortest period, in extents of the data, and how often its spacing halves."""
    # On a single axis low frequencies are cheap, so leave room for a long lengthscale to grow.
    scales, is_rough = scales * (1 + is_alone * (scales > 1 / 6)), isinstance(spectrum, Matern)
    # A long lengthscale must not spend all nodes outside the data, nor a short one leave no gap.
    periods = 1 + gap * np.clip(scales, 1 / 30, 1 / 6 if is_rough else gap / 4)
    if not is_rough:  # The rational quadratic has parts of far longer lengthscales.
        return periods, np.full(len(scales), 2 * is_alone * isinstance(spectrum, RationalQuadratic))
    # A column that hardly matters beside the others gets no fine lattice.
    longest = 1 + gap * np.clip(scales, 1 / 30, max(gap / 4, 2 * scales.min()))
    return periods, np.round(np.log2(longest / periods)).astype(int)
