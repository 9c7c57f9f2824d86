"""Frequencies for inducing variables, where only the span of the cosines and sines matters.

There the weights cancel, so any nodes are valid and the task is to cover the leading eigenfunctions
of the kernel on the data. For a squared exponential on Gaussian data with standard deviation r
lengthscales, the eigenvalues along a column fall by q = 1 − 2/(1 + √(1 + 4r²)) per order.
"""

import numpy as np

from ..inputs import Array
from .fitting import fit_rule
from .gauss_hermite import dense_grid, dense_sizes, largest_level, sparse_grid
from .rule import Rule
from .sampling import lattice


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
