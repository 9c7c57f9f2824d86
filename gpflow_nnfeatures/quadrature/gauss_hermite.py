"""Grids of Gauss–Hermite nodes, for the squared exponential alone, and their error bound.

L nodes integrate polynomials of degree 2L − 1 against N(0, 1) exactly. A rule that is exact to
degree R reproduces the Taylor series of cos(ω·δ) that far, so it is very accurate while |δ| is
small beside √R, and useless beyond.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from ..inputs import Array, Seed, check_count
from .rule import MAX_NODES, Rule, RuleUnavailable, check_size

# The number of nodes at each level of a sparse grid is 1 + step · level.
GROWTH_STEPS = {"linear": 1, "odd": 2}
MAX_LEVEL = 100
ANY_SIZE = "subsampled_grid and random_nodes come in any size, and reweighted_grid in small ones."


@cache
def hermite(size: int) -> tuple[Array, Array]:
    """Nodes and weights for N(0, 1). NumPy's version overflows at 400 nodes."""
    nodes, weights = roots_hermitenorm(size)
    # Exact symmetry lets ±ω be merged without a tolerance.
    return (nodes - nodes[::-1]) / 2, weights / weights.sum()


def _product(sizes: Sequence[int] | Array) -> tuple[Array, Array]:
    nodes, weights = np.zeros((1, len(sizes))), np.ones(1)
    for column in np.flatnonzero(np.asarray(sizes) > 1):
        points, masses = hermite(sizes[column])
        nodes = np.repeat(nodes, len(points), 0)
        nodes[:, column] = np.tile(points, len(weights))
        weights = np.outer(weights, masses).ravel()
    return nodes, weights


def dense_grid(dim: int, size: int | Sequence[int]) -> Rule:
    """Every choice of one Gauss–Hermite node in each column, with the product of the weights.

    It is the most accurate rule within a few lengthscales, but has size^dim nodes.

    :param dim: the number of columns.
    :param size: the number of nodes in each column, or one such number per column.
    :return: a rule with positive weights that sum to 1.
    """
    dim = check_count(dim, "dim")
    sizes = [check_count(s, "size") for s in (size if np.iterable(size) else [size] * dim)]
    if len(sizes) != dim:
        raise ValueError(f"size has {len(sizes)} entries for {dim} columns.")
    remedy = ANY_SIZE
    for level in (1, 2):
        if sparse_size(dim, level) * dim < MAX_NODES:
            remedy = (
                f"sparse_grid({dim}, level={level}) has {sparse_size(dim, level):,}; {ANY_SIZE}"
            )
    check_size(math.prod(sizes), dim, "This dense grid", remedy)
    return Rule(*_product(sizes), "dense", 2 * min(sizes) - 2)


def dense_sizes(
    need: Callable[[int, int], float], dim: int, count: int, leap: float = 0
) -> list[int]:
    """Sizes for a dense grid of at most `count` nodes, grown in the neediest column first.

    :param need: takes a column and its size. At −∞ that column has enough.
    :param dim: the number of columns.
    :param count: the most nodes.
    :param leap: a column grows by one node and this share of its size, to save calls of `need`.
    """
    sizes = [1] * dim
    needs = np.array([need(column, 1) for column in range(dim)])
    while needs.max() > -np.inf:
        j = int(needs.argmax())
        size = min(sizes[j] + 1 + int(sizes[j] * leap), count * sizes[j] // math.prod(sizes))
        needs[j] = need(j, size) if size > sizes[j] else -np.inf
        sizes[j] = size
    return sizes


def sparse_size(dim: int, level: int, growth: str = "linear") -> int:
    """The number of nodes of `sparse_grid`. It is an upper bound where dim ≤ level."""
    if dim == 1:
        return 1 + GROWTH_STEPS[growth] * level
    # Levels share only the node at 0, so count the ways to spend `level` on the other nodes.
    new = [1] + [(1 + GROWTH_STEPS[growth] * i) // 2 * 2 for i in range(1, level + 1)]
    ways = np.ones(1, dtype=object)
    for _ in range(dim):
        ways = np.convolve(ways, np.array(new, dtype=object))[: level + 1]
    return int(ways.sum())


def largest_level(dim: int, num_nodes: int, growth: str) -> int:
    """The highest level of a sparse grid that has at most `num_nodes` nodes."""
    too_large = (n for n in range(MAX_LEVEL) if sparse_size(dim, n + 1, growth) > num_nodes)
    return next(too_large, MAX_LEVEL)


def sparse_grid(dim: int, level: int, growth: str = "linear") -> Rule:
    """Smolyak's combination of small dense grids, whose size grows only as dim^level.

    Some weights are negative: the rule approximates a kernel, but gives features only once it is
    reweighted.

    :param dim: the number of columns.
    :param level: the rule is exact for polynomials of total degree 2·level + 1.
    :param growth: "linear" for levels of 1, 2, 3… nodes, or "odd" for 1, 3, 5…
    :return: a rule whose weights sum to 1.
    """
    dim, level = check_count(dim, "dim"), check_count(level, "level", 0)
    if growth not in GROWTH_STEPS:
        raise ValueError(f"growth must be one of {list(GROWTH_STEPS)}, not {growth!r}.")
    remedy = f"Lower the level; {ANY_SIZE}"
    if level > MAX_LEVEL:
        raise RuleUnavailable(f"A sparse grid's level stops at {MAX_LEVEL}. {remedy}")
    check_size(sparse_size(dim, level, growth), dim, "This sparse grid", remedy)
    nodes, weights = [], []
    for deficit in range(min(level, dim - 1) + 1):
        for columns in itertools.combinations_with_replacement(range(dim), level - deficit):
            levels = np.bincount(np.array(columns, int), minlength=dim)
            points, masses = _product(1 + GROWTH_STEPS[growth] * levels)
            nodes.append(points)
            weights.append((-1) ** deficit * math.comb(dim - 1, deficit) * masses)
    return Rule(np.vstack(nodes), np.concatenate(weights), "sparse", 2 * level).distinct()


def subsampled_grid(
    dim: int, num_nodes: int, *, size: int = 11, level: int | None = None, seed: Seed = None
) -> Rule:
    """Nodes drawn from a grid by weight: an unbiased estimate of the whole grid's kernel.

    :param dim: the number of columns.
    :param num_nodes: how many to draw. Repeats are added up.
    :param size: the nodes in each column of the dense grid, which is never built.
    :param level: draw from the sparse grid of this level instead. Those draws keep their signs.
    :param seed: an integer or a NumPy generator.
    :return: a rule of at most `num_nodes` nodes.
    """
    check_size(check_count(num_nodes, "num_nodes"), check_count(dim, "dim"), "This rule")
    rng = np.random.default_rng(seed)
    if level is None:
        points, masses = hermite(check_count(size, "size"))
        nodes, weights = rng.choice(points, (num_nodes, dim), p=masses), np.ones(num_nodes)
    else:
        grid = sparse_grid(dim, level)
        total = np.abs(grid.weights).sum()
        drawn = rng.choice(len(grid.nodes), num_nodes, p=np.abs(grid.weights) / total)
        nodes, weights = grid.nodes[drawn], total * np.sign(grid.weights[drawn])
    return Rule(nodes, weights / num_nodes, "subsampled").distinct()


def error_bound(degree: int, diameter: float) -> float:
    """The most by which a Gauss–Hermite rule with positive weights can miss the kernel:

        (2e/√π)·(e·diameter²/R)^(R/2)

    :param degree: R, the even degree to which the rule is exact. Grids have it as `.degree`.
    :param diameter: the largest |x − y|, in lengthscales.
    :return: the bound, where the kernel's variance is 1.
    """
    if check_count(degree, "degree", 2) % 2 or not 0 <= diameter < np.inf:
        raise ValueError(f"Need an even degree and a finite diameter ≥ 0: {degree}, {diameter}.")
    with np.errstate(over="ignore"):
        return float(
            2 * math.e / np.sqrt(np.pi) * np.power(math.e * diameter**2 / degree, degree / 2)
        )


class RuleSize(NamedTuple):
    degree: int
    size: int
    """For `dense_grid`, which then has size**dim nodes."""
    level: int
    """For `sparse_grid`."""


def size_for_error(error: float, diameter: float) -> RuleSize:
    """The smallest grids for which `error_bound` is at most `error`.

    :param error: the largest kernel error to allow, between 0 and 1.
    :param diameter: the largest |x − y|, in lengthscales.
    :return: the `degree` R, the `size` for `dense_grid`, and the `level` for `sparse_grid`.
    """
    if not (0 < error < 1 and 0 <= diameter < np.inf):
        raise ValueError(f"Need 0 < error < 1 and a finite diameter ≥ 0: {error}, {diameter}.")
    level = max(1, int(math.e * diameter**2 / 2))  # The bound exceeds 1 up to here.
    while error_bound(2 * level, diameter) > error:
        level += 1
    return RuleSize(2 * level, level + 1, level)
