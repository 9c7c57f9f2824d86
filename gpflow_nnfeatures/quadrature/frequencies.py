"""Frequencies without weights, for sinusoids that need only span the functions on the data.

Such sinusoids start inducing variables, or a network's first layer. The task is to cover the
leading eigenfunctions of the kernel. For a squared exponential on Gaussian data with a standard
deviation of r lengthscales, the eigenvalues along a column fall by q = 1 − 2/(1 + √(1 + 4r²)) per
order.
"""

import numpy as np

from ..inputs import Array
from .fitting import fit_rule
from .gauss_hermite import dense_grid, dense_sizes, largest_level, sparse_grid
from .rule import Rule
from .sampling import lattice

ROWS_PER_VALUE = 20
ROWS_PER_BIN, MIN_BINS = 500, 32
MAX_FREQUENCY = 300.0


def frequencies(kind: str, X: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At most `count` frequencies [M, D], lowest first, and which of them are sines [M].

    X is in lengthscales, and the frequencies are in radians per standard deviation of its columns.
    """
    varying = np.ptp(X, axis=0) > 0
    if count == 1 or not varying.any():
        return np.zeros((1, X.shape[1])), np.zeros(1, bool)
    rule = _rule(kind, X[:, varying], count, rng).merged()
    is_feature = np.column_stack([np.ones_like(rule.has_sine), rule.has_sine])
    node, is_sine = np.argwhere(is_feature)[:count].T
    nodes = np.zeros((len(node), X.shape[1]))
    nodes[:, varying] = rule.nodes[node]
    return nodes, is_sine == 1


def _rule(kind: str, X: Array, count: int, rng: np.random.Generator) -> Rule:
    dim, ratio = X.shape[1], X.std(0)
    growth = np.sqrt(1 + 4 * ratio**2)
    decay = np.log1p(growth) * 2 - 2 * np.log(2 * ratio)  # −log q, without cancellation.
    if kind == "equispaced":
        # Lattice point k stands for the eigenfunction of order about 2|k|.
        nodes = 1.1 * lattice(decay, count // 2 + 1) / decay
    elif kind == "dense":
        # The next node's gain, for the growth of the grid that it costs.
        sizes = dense_sizes(lambda j, n: -decay[j] * n - np.log(np.log1p(1 / n)), dim, count)
        nodes = 0.35 * np.sqrt(sizes) * dense_grid(dim, sizes).nodes
    elif kind == "sparse":
        level = largest_level(dim, count - 1, "linear") + 1  # The caller cuts off the excess.
        nodes = 0.6 * np.sqrt(level + 1) * sparse_grid(dim, level).nodes
    else:
        nodes = fit_rule(X, count, rule=kind, seed=rng).nodes * growth / 2
        nodes = np.vstack([np.zeros(dim), nodes])
    return Rule(nodes, np.ones(len(nodes)))


def columnwise_frequencies(X: Array, count: int) -> Array:
    """[count, D] frequencies in geometric steps, in radians per standard deviation.

    They run from one radian to a quarter turn in the column's typical gap. Where values repeat, as
    days do, that is the gap between neighbours. Elsewhere it is the width of a bin of 500 rows,
    since a faster wave could only fit noise.

    :param X: [N, D], with no constant column.
    :param count: how many each column gets.
    """
    tops = []
    for column in X.T:
        marks = np.unique(column)
        if len(marks) > max(len(column) / ROWS_PER_VALUE, MIN_BINS):
            shares = np.linspace(0, 1, max(len(column) // ROWS_PER_BIN, MIN_BINS))
            marks = np.unique(np.quantile(column, shares, method="nearest"))
        tops.append(np.pi / 2 * column.std() / np.median(np.diff(marks)))
    return np.geomspace(1, np.clip(tops, 2, MAX_FREQUENCY), count)
