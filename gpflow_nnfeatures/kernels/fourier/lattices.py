"""Nodes for one term of a kernel whose hyperparameters are known, on a lattice.

Sinusoids at the multiples of 2π/P repeat with the period P. So P is the data's extent plus a gap,
which keeps one edge of the data from seeing the other, and is the room for forecasts. A gap of
several long lengthscales would make a rough kernel's many high frequencies dear. Each needs only a
gap of a few of its own wavelengths, so a Matérn kernel's lattice is graded, with the local period

    P(ω) = extent + least gap + gap·ℓ / √(1 + ω²ℓ²/2ν)

That is smooth, so the trapezoid rule keeps its accuracy, and the extra nodes grow only as log ω.

A cycle repeats on purpose, so its harmonics are a lattice as they are. A product's lattice has the
axes of all its factors.
"""

from typing import NamedTuple

import numpy as np

from ...inputs import Array
from ...quadrature import Matern
from ...quadrature.sampling import least_sums, signed_steps
from .structure import log_harmonics, near_origin
from .terms import Factor, Term

MAX_AXES = 32
MARGIN_SHARE = 0.55  # Of the gap. Further out, a term would show the other edge of the data.
LEAST_SCALE = 1 / 30  # Of the extent: the shortest lengthscale in which a gap is measured.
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

    def take(self, kept: Array) -> "Lattice":
        parts = self.points[kept], self.log_volumes[kept], self.log_densities[kept]
        return Lattice(self.axes, *parts, self.gaps, self.margins)

    def on_all_axes(self, values: Array, others: Array) -> Array:
        """`values` [..., W] on the lattice's axes, and `others` [A] on the rest."""
        whole = np.tile(others, (*values.shape[:-1], 1))
        whole[..., self.axes] = values
        return whole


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
    parts = [_of_cycle(factor, values, steps) for factor in term.cycles] + [
        _of_stationary(factor, values, extent, gap, steps)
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


def _of_cycle(factor: Factor, values: Array, steps: Array) -> Lattice:
    harmonics = steps[1:3] if factor.spectrum is None else steps
    densities = log_harmonics(factor, values, harmonics)
    return Lattice(
        factor.axes, 1.0 * harmonics[:, None], 0 * densities, densities, *np.zeros((2, 1))
    )


def _of_stationary(
    factor: Factor, values: Array, extent: Array, gap: float, steps: Array
) -> Lattice:
    spectrum, varies = factor.spectrum_at(values), extent[factor.axes] > 0
    extent = extent[factor.axes[varies]]
    # Lengths are measured in extents, up to the result.
    scales = np.minimum(values[factor.lengthscales[varies]] / extent, 10)
    # A long lengthscale must not spend all nodes outside the data, nor a short one leave no gap.
    usable = np.clip(scales, LEAST_SCALE, gap / 4)
    least, extra, knees = gap * usable, 0 * scales, 1 / usable
    if isinstance(spectrum, Matern):  # Its gap is cheaper, unless the column hardly matters.
        usable = np.clip(scales, LEAST_SCALE, max(gap / 4, 2 * scales.min()))
        least = gap * np.clip(scales / 6, LEAST_SCALE, 1 / 6)
        extra, knees = gap * usable - least, np.sqrt(2 * spectrum.nu) / usable
    axes = np.array([graded(steps, *each) for each in zip(1 + least, extra, knees, strict=True)])
    axes *= scales[:, None, None]
    picks = least_sums(axes[:, 0] ** 2, len(steps))
    nodes, widths = (axes[np.arange(len(axes)), i, picks] for i in (0, 1))
    return Lattice(
        factor.axes[varies],
        nodes / (scales * extent),
        np.log(widths).sum(1),
        spectrum.log_density(nodes if factor.alpha is None else near_origin(nodes)),
        least * extent,
        np.minimum(MARGIN_SHARE * (least + extra), MAX_MARGIN) * extent,
    )


def graded(steps: Array, period: float, extra: float, knee: float) -> tuple[Array, Array]:
    """The cells at these steps: ω, and their widths 2π/P. P is period + extra/√(1 + ω²/knee²)."""
    turns = 2 * np.pi * np.abs(steps)
    omega = turns / (period + extra)
    for _ in range(8):  # Newton's method for ∫P dω = turns, which approaches from below.
        periods = period + extra / np.hypot(1, omega / knee)
        omega += (turns - period * omega - extra * knee * np.arcsinh(omega / knee)) / periods
    return np.sign(steps) * omega, 2 * np.pi / periods
