"""ΦᵀΦ for nodes that all lie on one even lattice, as those for a detailed map or series do.

A product of two sinusoids is a sum of two, at the sum and the difference of their frequencies.
Those lie on the same lattice. So all M² entries follow from the sums of exp(iω·x) over a lattice
twice as wide, and a row costs a multiple of M in place of M².
"""

import numpy as np

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis
from .sinusoids import BLOCK_SIZE, Axis, axes_of, coordinates

MIN_ROWS = 2048
CELL_COST = 32  # Of a row in one cell of the wide lattice, in entries of ΦᵀΦ.


def lattice_products(
    basis: FourierBasis, X: Array, weights: Array | None, columns: Array
) -> tuple[Array, Array] | None:
    """Φᵀ diag(weights) Φ and Φᵀ columns, or None where this way does not apply or does not pay."""
    if len(X) < MIN_ROWS or basis.powers.any():
        return None
    axes = axes_of(points := basis.points)
    if not axes or any(len(axis.others) for axis in axes):
        return None
    steps = np.transpose([np.rint(points[:, a.number] / a.spacing) for a in axes]).astype(int)
    reach = 2 * np.abs(steps).max(0)
    if CELL_COST * np.prod(2.0 * reach + 1) > len(basis.feature_nodes) ** 2:
        return None
    weights = np.ones(len(X)) if weights is None else weights
    sums = _sums(basis, X, axes, reach, np.c_[weights, columns].T)

    strides = np.cumprod(np.r_[1, 2 * reach[:0:-1] + 1])[::-1]
    places, middle, sines = steps @ strides, reach @ strides, slice(basis.num_origins, None)
    plus, minus = (sums[0, middle + places[:, None] + sign * places] / 2 for sign in (1, -1))
    mixed, linear = (plus - minus).imag[:, sines], sums[1:, middle + places].T
    gram = np.block([[(minus + plus).real, mixed], [mixed.T, (minus - plus).real[sines, sines]]])
    return gram, np.vstack([linear.real, linear.imag[sines]])


def _sums(basis: FourierBasis, X: Array, axes: list[Axis], reach: Array, weights: Array) -> Array:
    """[len(weights), cells]: Σ w·exp(iω·x) at each step from −reach to reach, in C order."""
    # The negative half of the first axis is the conjugate of the other.
    lows = np.r_[0, -reach[1:]]
    *leading, last = (
        Axis(axis.number, axis.spacing * np.arange(low, high + 1))
        for axis, low, high in zip(axes, lows, reach, strict=True)
    )
    sizes = reach - lows + 1
    half = np.zeros((len(weights) * sizes[:-1].prod(), sizes[-1]), complex)
    length = max(BLOCK_SIZE // sum(half.shape), 64)
    for start in range(0, len(X), length):
        x, left = coordinates(basis, X[start : start + length]), weights[:, start : start + length]
        for axis in leading:
            left = np.reshape(left[:, None] * axis.phasors(x), (-1, x.shape[1]))
        half += left @ last.phasors(x).T
    half = np.reshape(half, (len(weights), -1))[:, sizes[1:].prod() // 2 :]
    return np.hstack([half[:, :0:-1].conj(), half])
