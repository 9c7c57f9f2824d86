"""ΦᵀΦ for a basis on very few axes, at a cost for each row that grows as M and not as M².

A product of two sinusoids is a sum of two, at the sum and the difference of their frequencies. Over
the box, each of those is a polynomial to within rounding. So the rows enter only through their sums
of Chebyshev polynomials, and can be replaced by weights on a grid of Chebyshev points.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.fft import dctn

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from .sinusoids import BLOCK_SIZE
from .tables import column_coding

# In entries of ΦᵀΦ: the cost of a row in one cell of a grid, and that of all the work on the grid.
CELL_COST, GRID_COST = 4, 2000
MAX_FREQUENCIES = 2**26  # Their sums take 1 GiB.


def on_a_line(basis: FourierBasis, X: Array, weights: Array) -> tuple[Array, Array] | None:
    """Fewer rows, and their weights [K, rows], with the same sums, if the basis sees one column.

    The rows are measured from the centre of the box, since far from zero they would be rounded.
    """
    columns = np.flatnonzero(basis.sees.any(0))
    if len(columns) != 1:
        return None
    x, highest = (
        X[:, columns[0]] - basis.centre[columns[0]],
        np.abs(basis.frequencies[:, columns[0]]).max(),
    )
    centre, radius = (x.max() + x.min()) / 2, np.ptp(x) / 2
    size = _sizes(2 * highest * radius) + 2 * basis.powers.max()
    if not radius or 4 * size > len(x):
        return None
    # T(aB + b) = 2·Tₐ(T_B)·T_b − T(aB − b), so two short tables give a long one's sums.
    x, side = np.clip((x - centre) / radius, -1, 1), int(np.sqrt(size)) + 1
    moments = _moments(np.array([np.cos(side * np.arccos(x)), x]), weights, [side, side])
    for a in range(1, side):
        moments[:, a, 1:] = 2 * moments[:, a, 1:] - moments[:, a - 1, :0:-1]
    grid = np.zeros((size, X.shape[1]))
    grid[:, columns[0]] = centre + radius * _points(size)
    return grid, _on_grid(moments.reshape(len(weights), -1)[:, :size])


def grid_products(
    basis: FourierBasis, X: Array, weights: Array, columns: Array
) -> tuple[Array, Array] | None:
    """Φᵀ diag(weights) Φ and Φᵀ columns on two or three axes, or None where this does not pay."""
    radii = np.r_[(basis.upper - basis.lower) / 2, np.full(len(basis.fundamentals), np.pi)]
    axes = np.flatnonzero(basis.points.any(0) & (radii > 0))
    if basis.powers.any() or len(axes) not in (2, 3):
        return None
    points = (basis.points * radii)[:, axes]
    cells, budget = _sizes(2 * np.abs(points).max(0)).prod(), len(basis.feature_nodes) ** 2
    levels, places = zip(*(np.unique(axis, return_inverse=True) for axis in points.T), strict=True)
    if CELL_COST * cells * len(X) > budget * (len(X) - GRID_COST):
        return None
    # Nodes on a lattice have few distinct sums and differences, once rounding is set aside.
    pairs = [np.array([np.add.outer(f, f), np.subtract.outer(f, f)]) for f in levels]
    found = [np.unique(np.round(2**30 * pair), True, True)[1:] for pair in pairs]
    frequencies = [pair.flat[first] for pair, (first, _) in zip(pairs, found, strict=True)]
    if np.prod([float(len(each)) for each in frequencies]) > min(16 * budget, MAX_FREQUENCIES):
        return None

    x = (X - basis.centre).T
    phases = (basis.fundamentals @ x + np.pi) % (2 * np.pi) - np.pi
    x = np.vstack([x, phases])[axes] / radii[axes, None]
    index = 0  # In the flat table of sums, for the sum and for the difference of each two nodes.
    for pair, (first, inverse), place in zip(pairs, found, places, strict=True):
        index = index * len(first) + inverse.reshape(pair.shape).take(place, 2).take(place, 1)
    plus, minus = _sums(x, weights[None] / 2, frequencies).take(index)
    linear, sines = _sums(x, columns.T, levels).T[places[::-1]], slice(basis.num_origins, None)
    gram, count = np.empty((len(basis.feature_nodes),) * 2), len(plus)
    np.add(minus.real, plus.real, out=gram[:count, :count])
    np.subtract(plus.imag[:, sines], minus.imag[:, sines], out=gram[:count, count:])
    np.add(plus.imag[sines], minus.imag[sines], out=gram[count:, :count])
    np.subtract(minus.real[sines, sines], plus.real[sines, sines], out=gram[count:, count:])
    return gram, np.vstack([linear.real, linear.imag[sines]])


def _sums(x: Array, weights: Array, frequencies: Sequence[Array]) -> Array:
    """[K, ...]: Σ w·exp(iω·x) for every combination of these frequencies."""
    sizes = _sizes(np.array([np.abs(each).max() for each in frequencies]))
    sums = _on_grid(_moments(x, weights, sizes))
    for size, each in zip(sizes, frequencies, strict=True):
        sums = np.tensordot(sums, np.exp(1j * np.outer(_points(size), each)), (1, 0))
    return sums


def _sizes(frequencies: Array) -> Array:
    """How many polynomials give exp(iωx) on [−1, 1]: until Bessel's Jₙ(ω) falls below 1e-16."""
    return np.ceil(frequencies + 11 * np.cbrt(frequencies) + 4).astype(np.int64)


def _points(size: int) -> Array:
    return np.cos(np.pi * (np.arange(size) + 0.5) / size)


def _on_grid(moments: Array) -> Array:
    """The weights at `_points` that have these moments."""
    return dctn(moments, 3, axes=range(1, moments.ndim)) / moments[0].size


def _moments(x: Array, weights: Array, sizes: Any) -> Array:
    """[K, *sizes]: Σ w·Tᵢ(x₁)·Tⱼ(x₂)…, for x [axes, N] and weights [K, N]."""
    codings = list(filter(None, map(column_coding, x)))
    shape = [len(coding.examples) for coding in codings]
    if len(shape) == len(x) and np.prod(shape, dtype=float) < 16 * x.shape[1]:
        # The pixels of a map are summed along one axis at a time.
        cells = np.ravel_multi_index([coding.codes for coding in codings], shape)
        moments = np.array([np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in weights])
        for axis, coding, size in zip(x, codings, sizes, strict=True):
            moments = np.tensordot(moments, _chebyshev(axis[coding.examples], size), (1, 1))
        return moments
    moments = np.zeros((len(weights) * np.prod(sizes[:-1]), sizes[-1]))
    length = max(BLOCK_SIZE // sum(moments.shape), 64)
    for start in range(0, x.shape[1], length):
        left = weights[:, start : start + length]
        *leading, last = map(_chebyshev, x[:, start : start + length], sizes)
        for table in leading:
            left = np.reshape(left[:, None] * table, (-1, last.shape[1]))
        moments += left @ last.T
    return moments.reshape(-1, *sizes)


def _chebyshev(x: Array, size: int) -> Array:
    """[size, N]. The table doubles, by Tₙ₊ₖ = 2·Tₙ·Tₖ − Tₙ₋ₖ."""
    table, n = np.empty((size, len(x))), 1
    table[0], table[1] = 1, x
    while more := min(n, size - 1 - n):
        new = np.multiply(table[1 : more + 1], 2 * table[n], out=table[n + 1 : n + more + 1])
        new -= table[n - more : n][::-1]
        n += more
    return table
