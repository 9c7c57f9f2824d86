"""ΦᵀΦ and Φw for a chunk of rows, without ever holding Φ."""

from itertools import combinations

import numpy as np
from scipy.linalg.blas import dsyrk

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from .sinusoids import sinusoid_blocks
from .tables import cross_products, tabulate


def sums_of_products(basis: FourierBasis, X: Array, Y: Array) -> Array:
    """ZᵀZ for Z = [Φ, 1, Y]."""
    tables, is_left = tabulate(basis, X)
    size, extras = len(basis.feature_nodes), np.vstack([np.ones(len(X)), Y.T])
    left, last = np.flatnonzero(is_left[basis.feature_nodes]), size + np.arange(len(extras))
    total = np.zeros((size + len(extras),) * 2)

    def fill(rows: Array, columns: Array, block: Array) -> None:
        total[rows[:, None], columns], total[columns[:, None], rows] = block, block.T

    for features, values, codes in tables:
        sums = np.array([np.bincount(codes, extra) for extra in (None, *extras[1:])])
        fill(last, features, sums @ values)
        fill(features, features, values.T @ (sums[0, :, None] * values))
    for narrow, wide in combinations(tables, 2):
        fill(wide.features, narrow.features, cross_products(narrow, wide))
    if not len(left):
        fill(last, last, extras @ extras.T)
        return total

    upper = np.zeros((len(left) + len(last),) * 2, order="F")
    crosses = [np.zeros((len(left), len(table.features))) for table in tables]
    for rows, block in sinusoid_blocks(basis.subset(is_left), X, len(last)):
        block[len(left) :] = extras[:, rows]
        upper = dsyrk(1.0, block.T, 1.0, upper, trans=1, overwrite_c=True)
        for cross, table in zip(crosses, tables, strict=True):
            cross += block[: len(left)] @ table.values[table.codes[rows]]
    for cross, table in zip(crosses, tables, strict=True):
        fill(left, table.features, cross)
    total[np.ix_(np.r_[left, last], np.r_[left, last])] = upper + np.triu(upper, 1).T
    return total


def weighted_sum(basis: FourierBasis, X: Array, weights: Array) -> Array:
    """Φw, as [N, P], for w [M, P]."""
    tables, is_left = tabulate(basis, X)
    total = np.zeros((len(X), weights.shape[1]))
    for features, values, codes in tables:
        total += (values @ weights[features])[codes]
    if is_left.any():
        weights = weights[is_left[basis.feature_nodes]]
        for rows, block in sinusoid_blocks(basis.subset(is_left), X):
            total[rows] += block.T @ weights
    return total
