"""Products with Φ, the basis at a chunk of rows, without ever holding Φ."""

import re
from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy.linalg.blas import dsyrk, dtrmm
from threadpoolctl import ThreadpoolController

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis
from .rows import Rows
from .sinusoids import sinusoid_blocks
from .tables import cross_products, pair_forms, tabulate
from .toeplitz import lattice_products

# The wheels of NumPy and SciPy each bring a BLAS, whose idle threads would slow the other's by up
# to half. SciPy's does the large products, so it keeps its threads.
_POOLS = ThreadpoolController()
_OF_NUMPY = [
    pool["filepath"] for pool in _POOLS.info() if re.search(r"numpy.\.?(dy)?libs", pool["filepath"])
]
with_one_blas = _POOLS.select(filepath=_OF_NUMPY).wrap(limits=1)


class Design:
    """Φ [N, M]: as tables for the terms that gain from one, and otherwise a block at a time."""

    def __init__(self, basis: FourierBasis, rows: Rows) -> None:
        self.tables, is_left = tabulate(basis, rows)
        self.basis, self.rows, self.size = basis, rows, len(basis.feature_nodes)
        self.left, self.rest = np.flatnonzero(is_left[basis.feature_nodes]), basis.subset(is_left)

    def _blocks(self) -> Iterable[tuple[slice, Array]]:
        return sinusoid_blocks(self.rest, self.rows.X) if len(self.left) else ()

    def products(self, weights: Array | None, columns: Array) -> tuple[Array, Array]:
        """Φᵀ diag(weights) Φ, for weights of either sign, and Φᵀ columns."""
        if not self.tables and (
            found := lattice_products(self.basis, self.rows.X, weights, columns)
        ):
            return found
        gram, sums = np.zeros((self.size, self.size)), np.zeros((self.size, columns.shape[1]))

        def fill(rows: Array, others: Array, block: Array) -> None:
            gram[rows[:, None], others], gram[others[:, None], rows] = block, block.T

        for features, values, codes in self.tables:
            sums[features] = values.T @ np.transpose([np.bincount(codes, c) for c in columns.T])
            fill(features, features, values.T @ (np.bincount(codes, weights)[:, None] * values))
        for narrow, wide in combinations(self.tables, 2):
            fill(wide.features, narrow.features, cross_products(narrow, wide, weights))

        upper = np.zeros((len(self.left),) * 2, order="F")
        crosses = [np.zeros((len(self.left), len(table.features))) for table in self.tables]
        for rows, block in self._blocks():
            sums[self.left] += block @ columns[rows]
            weighted = block if weights is None or not crosses else block * weights[rows]
            for cross, table in zip(crosses, self.tables, strict=True):
                cross += weighted @ table.values[table.codes[rows]]
            if weights is not None:
                block *= np.sqrt(np.abs(weights[rows]))
                if (is_negative := weights[rows] < 0).any():
                    upper = dsyrk(-2.0, block.T[is_negative], 1.0, upper, trans=1, overwrite_c=True)
            upper = dsyrk(1.0, block.T, 1.0, upper, trans=1, overwrite_c=True)
        for cross, table in zip(crosses, self.tables, strict=True):
            fill(self.left, table.features, cross)
        gram[np.ix_(self.left, self.left)] = upper + np.triu(upper, 1).T
        return gram, sums

    def times(self, coefficients: Array) -> Array:
        """Φ coefficients, as [N, P], for [M, P]."""
        total = np.zeros((len(self.rows), coefficients.shape[1]))
        for features, values, codes in self.tables:
            total += (values @ coefficients[features])[codes]
        for rows, block in self._blocks():
            total[rows] += block.T @ coefficients[self.left]
        return total

    def forms(self, S: Array) -> Array:
        """The diagonal of Φ S Φᵀ, as [N], for a symmetric S."""
        total = np.zeros(len(self.rows))
        for features, values, codes in self.tables:
            total += np.sum(values @ S[np.ix_(features, features)] * values, 1)[codes]
        for narrow, wide in combinations(self.tables, 2):
            total += 2 * pair_forms(narrow, wide, S[np.ix_(wide.features, narrow.features)])
        # A triangle has the same form, for half the operations.
        own = S[np.ix_(self.left, self.left)]
        triangle = np.asfortranarray(np.triu(own) + np.triu(own, 1))
        crosses = [2 * table.values @ S[np.ix_(table.features, self.left)] for table in self.tables]
        for rows, block in self._blocks():
            moved = dtrmm(1.0, triangle, block.T, side=1)
            for cross, table in zip(crosses, self.tables, strict=True):
                moved += cross[table.codes[rows]]
            total[rows] += np.einsum("ij,ji->i", moved, block)
        return total
