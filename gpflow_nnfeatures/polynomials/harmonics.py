"""Real spherical harmonics in any dimension, in closed form.

A harmonic on the sphere in R^j is one in the first j − 1 coordinates, of some degree l, times

    ρᵏ·Pₖ(xⱼ/ρ),    ρ² = x₁² + … + xⱼ²,

where Pₖ is the Gegenbauer polynomial of dimension j + 2l. So a harmonic of degree n is a product
of at most n such factors, one for each coordinate that takes a share k of the degree. They are
orthonormal as they stand: there is no Gram matrix to factorise or to store.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import gammaln

from ..inputs import Array
from .recurrences import num_harmonics


class _Plan(NamedTuple):
    coordinates: Array
    """[F]: j − 1 for each family of factors, which runs over k."""
    dims: Array
    """[F]: j + 2l."""
    factors: Array
    """[slots, M]: the rows k·F + family of the table whose product is each harmonic."""
    scales: Array


def _shares(dim: int, degree: int) -> Iterator[Counter[int]]:
    """The share k of each coordinate. Those that use the last, the lift's pole, come first."""
    for pole in range(degree, -1, -1):
        for first in (0, 1):  # A line has two harmonics only: 1 and x₁.
            if pole + first <= degree:
                for rest in combinations_with_replacement(range(2, dim), degree - pole - first):
                    yield +Counter({1: first, **Counter(rest), dim: pole})


def _log_mean_square(dim: int, shares: Counter[int]) -> float:
    total, inner = 0.0, 0
    for j, k in sorted(shares.items()):
        # Between factors, the means of ρ²ˡ over successive spheres telescope.
        total += gammaln(j / 2 + inner + k) - gammaln(j / 2 + inner)
        total -= math.log(num_harmonics(j + 2 * inner, k))
        inner += k
    return total - gammaln(dim / 2 + inner) + gammaln(dim / 2)


@lru_cache(32)
def _plan(dim: int, counts: tuple[int, ...]) -> _Plan:
    families: dict[tuple[int, int], int] = {(dim, dim): 0}
    products, scales = [], []
    for degree, count in enumerate(counts):
        for _, shares in zip(range(count), _shares(dim, degree), strict=False):
            product, inner = [], 0
            for j, k in sorted(shares.items()):
                product.append((k, families.setdefault((j, j + 2 * inner), len(families))))
                inner += k
            products.append(product)
            scales.append(
                math.exp(-_log_mean_square(dim, shares) / 2) / math.sqrt(num_harmonics(dim, degree))
            )
    # Row 0 of the table is the constant 1, which fills the unused slots.
    factors = np.zeros((max(1, *map(len, products)), len(products)), np.int32)
    for column, product in enumerate(products):
        factors[: len(product), column] = [k * len(families) + family for k, family in product]
    j, dims = np.array(list(families)).T
    return _Plan(j - 1, dims.astype(float), factors, np.array(scales))


def harmonics(
    e: tf.Tensor, counts: tuple[int, ...], weights: tf.Tensor, amplitude: Any = 1.0
) -> tf.Tensor:
    """[M, N]: the first `counts[n]` harmonics of each degree n at unit vectors e [N, dim].

    Each is multiplied by its entry of `weights` [M], and by `amplitude` [N]. Without those, the
    products of all the harmonics of degree n at x and x′ sum to Pₙ(x·x′).
    """
    plan = _plan(e.shape[-1], counts)
    columns = tf.transpose(e)
    x = tf.gather(columns, plan.coordinates)
    rho_squared = tf.gather(tf.cumsum(tf.square(columns)), plan.coordinates)
    dims = plan.dims[:, None]
    table = [tf.ones_like(x), x]
    for k in range(1, int(plan.factors.max()) // len(dims)):
        below = np.maximum(k + dims - 2, 1)  # The family of x₁ stops at k = 1.
        table.append((k + below) / below * x * table[-1] - k / below * rho_squared * table[-2])
    rows = tf.concat(table, 0)
    # The table is smaller than the result, so the amplitude is cheaper to apply here.
    first = tf.gather(rows * amplitude, plan.factors[0]) * (weights * plan.scales)[:, None]
    return math.prod((tf.gather(rows, slot) for slot in plan.factors[1:]), start=first)
