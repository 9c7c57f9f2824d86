"""The inner loop of a pass: a basis at a block of rows.

A sine costs as much as 500 floating-point operations inside BLAS, so evaluating each feature would
take about as long as ΦᵀΦ itself. On a lattice, exp(iω·x) is a product of powers of one phasor per
axis, and all but those few come from multiplications.
"""

from collections.abc import Iterator
from functools import reduce
from operator import imul

import numpy as np

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis, monomials
from ..quadrature.rule import cos_and_sin

BLOCK_SIZE = 2**17  # Entries. A block stays in the cache, and is long enough for BLAS.
MIN_SINES = 2**14  # Fewer take less time than finding a term's lattice.


class Axis:
    """One coordinate of a term's nodes: multiples of a spacing, and a few other values."""

    def __init__(self, number: int, values: Array) -> None:
        levels, places = np.unique(np.abs(values), return_inverse=True)
        spacing = np.sort(np.diff(levels, prepend=0))[len(levels) * 3 // 4]
        self.number, self.spacing = number, levels[-1] / np.round(levels[-1] / spacing)
        steps = np.round(levels / self.spacing)
        is_whole = np.abs(steps * self.spacing - levels) <= 1e-14 * levels
        is_whole &= steps <= 2 * len(levels)
        self.num_powers, self.others = int(steps[is_whole].max(initial=0)) + 1, levels[~is_whole]
        self.size, self.is_signed = self.num_powers + len(self.others), values.min() < 0
        rows = np.where(is_whole, steps, self.num_powers + np.cumsum(~is_whole) - 1).astype(int)
        self.rows = rows[places] + self.size * (values < 0)

    def phasors(self, x: Array) -> Array:
        """exp(i·values·x) as [values, rows], for x [axes, rows]."""
        table = np.empty((2 * self.size, x.shape[1]), complex)
        own = table[self.num_powers : self.size]
        own.real, own.imag = cos_and_sin(np.outer(self.others, x[self.number]))
        # The table doubles, so rounding grows no faster than the power.
        table[0], done, phasor = 1, 1, np.exp(1j * self.spacing * x[self.number])
        while done < self.num_powers:
            more = min(done, self.num_powers - done)
            np.multiply(table[:more], phasor, out=table[done : done + more])
            phasor, done = phasor * phasor, done + more
        if self.is_signed:
            np.conjugate(table[: self.size], out=table[self.size :])
        return table[self.rows]


def axes_of(points: Array) -> list[Axis]:
    """Those along which any of these nodes leaves the origin."""
    return [Axis(j, points[:, j]) for j in np.flatnonzero(points.any(0))]


def coordinates(basis: FourierBasis, X: Array) -> Array:
    """[axes, rows]: each column from the centre of the box, and then the phase of each cycle."""
    x = (X - basis.centre).T
    return np.vstack([x, basis.fundamentals @ x])


def sinusoid_blocks(basis: FourierBasis, X: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows and Φ at them, as [M, rows]. Monomials are divided by their `sizes`."""
    count, origins, points = len(basis.nodes), basis.num_origins, basis.points
    lattices, is_scattered = [], np.arange(count) >= origins
    for term in np.flatnonzero(np.bincount(basis.terms[origins:]) * len(X) >= MIN_SINES):
        index = origins + np.flatnonzero(basis.terms[origins:] == term)
        axes = axes_of(points[index])
        if sum(len(axis.others) + 2 for axis in axes) < len(index):
            lattices.append((index, axes))
            is_scattered[index] = False
    others, terms = np.flatnonzero(is_scattered), basis.feature_terms
    sloped = np.flatnonzero(basis.powers.any(1)[terms])

    length = int(np.clip(BLOCK_SIZE // (2 * count), 256, 4096))
    for start in range(0, len(X), length):
        rows = slice(start, start + length)
        x = coordinates(basis, X[rows])
        block = np.empty((2 * count - origins, x.shape[1]))
        block[:origins] = 1
        for index, axes in lattices:
            phasors = reduce(imul, (axis.phasors(x) for axis in axes))
            block[index], block[index + count - origins] = phasors.real, phasors.imag
        block[others], block[others + count - origins] = cos_and_sin(points[others] @ x)
        if len(sloped):
            heights = monomials(X[rows], basis.powers, basis.pivots) / basis.sizes
            block[sloped] *= heights.T[terms[sloped]]
        yield rows, block
