"""The inner loop of a pass: a basis at a block of rows."""

from collections.abc import Iterator

import numpy as np

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis, monomials
from ...quadrature.rule import cos_and_sin

BLOCK_SIZE = 2**17  # Entries. A block stays in the cache, and is long enough for BLAS.


def sinusoid_blocks(basis: FourierBasis, X: Array) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows and Φ at them, as [M, rows]. Monomials are divided by their `sizes`."""
    count, origins, terms = len(basis.nodes), basis.num_origins, basis.feature_terms
    sloped, frequencies = np.flatnonzero(basis.powers.any(1)[terms]), basis.frequencies[origins:]
    length = int(np.clip(BLOCK_SIZE // (2 * count), 256, 4096))
    for start in range(0, len(X), length):
        rows = slice(start, start + length)
        angles = frequencies @ (X[rows] - basis.centre).T
        block = np.vstack([np.ones((origins, angles.shape[1])), *cos_and_sin(angles)])
        if len(sloped):
            heights = monomials(X[rows], basis.powers, basis.pivots) / basis.sizes
            block[sloped] *= heights.T[terms[sloped]]
        yield rows, block
