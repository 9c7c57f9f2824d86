"""The inner loop of a pass: a basis at a block of rows.

A sine costs as much as 500 floating-point operations inside BLAS, so evaluating each feature would
take about as long as ΦᵀΦ itself. On a lattice, exp(iω·x) is a product of powers of one phasor per
column, and all but those few come from multiplications.
"""

from collections.abc import Iterator

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..quadrature.rule import cos_and_sin

BLOCK_SIZE = 2**17  # Entries. A block stays in the cache, and is long enough for BLAS.


def sinusoid_blocks(basis: FourierBasis, X: Array, spare: int = 0) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows and the basis at them, as [M + spare, rows]. The spare rows are left unset."""
    count, origins = len(basis.nodes), basis.num_origins
    lattices, is_scattered = [], np.zeros(count, bool)
    for term in np.unique(basis.terms[origins:]):
        index = origins + np.flatnonzero(basis.terms[origins:] == term)
        columns = np.flatnonzero(basis.nodes[index].any(0))
        nodes = basis.nodes[np.ix_(index, columns)]
        spacings = np.where(nodes == 0, np.inf, np.abs(nodes)).min(0)
        steps = np.round(nodes / spacings)
        if np.abs(steps).max() <= len(index) and np.allclose(steps * spacings, nodes, 1e-14, 0):
            lattices.append((index, list(zip(columns, spacings, steps.T.astype(int), strict=True))))
        else:
            is_scattered[index] = True
    others = np.flatnonzero(is_scattered)

    length = int(np.clip(BLOCK_SIZE // (2 * count), 256, 4096))
    for start in range(0, len(X), length):
        rows = slice(start, start + length)
        x = (X[rows] - basis.centre).T
        block = np.empty((2 * count - origins + spare, x.shape[1]))
        block[:origins] = 1
        for index, factors in lattices:
            phasors = None
            for column, spacing, steps in factors:
                factor = _powers(np.exp(1j * spacing * x[column]), steps)
                phasors = factor if phasors is None else np.multiply(phasors, factor, out=phasors)
            assert phasors is not None
            block[index], block[index + count - origins] = phasors.real, phasors.imag
        block[others], block[others + count - origins] = cos_and_sin(basis.nodes[others] @ x)
        yield rows, block


def _powers(phasor: Array, steps: Array) -> Array:
    """phasor**steps as [steps, rows]. The table doubles, so rounding grows no faster than steps."""
    highest = np.abs(steps).max()
    table = np.empty((2 * highest + 1, len(phasor)), complex)
    table[0], done = 1, 1
    while done <= highest:
        more = min(done, highest + 1 - done)
        np.multiply(table[:more], phasor, out=table[done : done + more])
        phasor, done = phasor * phasor, done + more
    if steps.min() < 0:
        np.conjugate(table[highest:0:-1], out=table[highest + 1 :])
    return table[steps]
