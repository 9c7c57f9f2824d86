"""Products with Φ, the basis at a chunk of rows, without ever holding Φ."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.linalg.blas import dsyrk, dtrmm

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ..read.rows import Rows
from .moments import grid_products, on_a_line
from .sinusoids import sinusoid_blocks
from .tables import CrossSums, cross_products, pair_forms, tabulate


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
        if not self.tables:
            basis, X = self.basis, self.rows.X
            own = np.ones(len(X)) if weights is None else weights
            if line := on_a_line(basis, X, np.vstack([own, columns.T])):
                grid, (own, *others) = line
                ends = {end: getattr(basis, end) - basis.centre for end in ("lower", "pivots")}
                fewer = Design(
                    replace(basis, upper=-ends["lower"], **ends), Rows(grid, grid[:, :0], own, own)
                )
                return fewer._direct_products(own, np.transpose(others))
            if found := grid_products(basis, X, own, columns):
                return found
        return self._direct_products(weights, columns)

    def _direct_products(self, weights: Array | None, columns: Array) -> tuple[Array, Array]:
        gram, sums = np.zeros((self.size, self.size)), np.zeros((self.size, columns.shape[1]))

        def fill(rows: Array, others: Array, block: Array) -> None:
            gram[rows[:, None], others], gram[others[:, None], rows] = block, block.T

        for features, values, codes in self.tables:
            sums[features] = values.T @ np.transpose([np.bincount(codes, c) for c in columns.T])
            fill(features, features, values.T @ (np.bincount(codes, weights)[:, None] * values))
        for narrow, wide in combinations(self.tables, 2):
            fill(wide.features, narrow.features, cross_products(narrow, wide, weights))

        upper = np.zeros((len(self.left),) * 2, order="F")
        crosses = [CrossSums(table, len(self.left)) for table in self.tables]
        for rows, block in self._blocks():
            sums[self.left] += block @ columns[rows]
            if crosses:
                scales = 1 if weights is None else weights[rows, None]
                weighted = np.multiply(block.T, scales, order="C")
                for cross in crosses:
                    cross.add(rows, weighted)
            if weights is not None:
                block *= np.sqrt(np.abs(weights[rows]))
                if (is_negative := weights[rows] < 0).any():
                    upper = dsyrk(-2.0, block.T[is_negative], 1.0, upper, trans=1, overwrite_c=True)
            upper = dsyrk(1.0, block.T, 1.0, upper, trans=1, overwrite_c=True)
        for cross in crosses:
            fill(cross.table.features, self.left, cross.total())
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
