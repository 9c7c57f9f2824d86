"""The polynomials Bₙ of each degree, and fixed matrices that turn a function into a series in them.

`dim=None` selects the monomials tⁿ, for R^d. An integer selects the Gegenbauer polynomials of the
sphere in R^dim, scaled so that Pₙ(1) = 1.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaln, roots_legendre

from ..inputs import Array

MAX_DEGREE = 64  # Of a series in a neuron or a kernel: each degree adds ops to the graph.


def num_harmonics(dim: int, degree: int) -> int:
    """N(d, n): how many spherical harmonics have this degree."""
    if dim == 1:
        return int(degree < 2)
    lower = math.comb(degree + dim - 3, degree - 2) if degree >= 2 else 0
    return math.comb(degree + dim - 1, degree) - lower


def each_degree(t: Any, dim: int | None, degree: int, first: Any = 1.0) -> Iterator[Any]:
    """`first`·Bₙ(t) for n = 0..degree, on arrays or tensors, holding two terms at a time."""
    previous, current = None, first
    for n in range(degree + 1):
        yield current
        if n == degree:
            return
        step = t * current
        if dim is not None and previous is not None:
            step = (2 * n + dim - 2) / (n + dim - 2) * step - n / (n + dim - 2) * previous
        previous, current = current, step


def derivative(dim: int | None, degree: int) -> tuple[int | None, Array]:
    """The `dim` of the derivatives, and the factors in B′ₙ = factorₙ·Bₙ₋₁, for n = 1..degree."""
    n = np.arange(1.0, degree + 1)
    return (None, n) if dim is None else (dim + 2, n * (n + dim - 2) / (dim - 1))


def _log_num_harmonics(dim: int, degree: int) -> Array:
    return np.array([math.log(num_harmonics(dim, n)) for n in range(degree + 1)])[:, None]


@lru_cache(64)
def from_monomials(dim: int, degree: int, num_terms: int) -> Array:
    """[degree + 1, num_terms]: entry (n, j) is the non-negative share of Pₙ in tʲ."""
    n, j = np.arange(degree + 1)[:, None], np.arange(num_terms)
    k = np.maximum(j - n, 0) // 2
    log_rising = gammaln(dim / 2 + n + k) - gammaln(dim / 2)
    log_share = gammaln(n + 2 * k + 1) - (n + 2 * k) * np.log(2) - gammaln(k + 1) - log_rising
    return np.where(j == n + 2 * k, np.exp(_log_num_harmonics(dim, degree) + log_share), 0.0)


@lru_cache(64)
def from_values(dim: int, degree: int) -> tuple[Array, Array]:
    """Nodes [Q], and the matrix [Q, degree + 1] from a function's values there to a series.

    The series is the function's Chebyshev approximation, whose error is the same in every
    dimension. Projecting on Pₙ instead would blow up at t = ±1 when the dimension is high.
    """
    count = 4 * (degree + 1)
    angles = np.pi * (np.arange(count) + 0.5) / count
    to_chebyshev = np.cos(np.outer(angles, np.arange(degree + 1))) * 2 / count
    to_chebyshev[:, 0] /= 2
    # Multiplying by t moves Pₙ to its two neighbours, so Tₙ₊₁ = 2t·Tₙ − Tₙ₋₁ runs on series.
    n = np.arange(1, degree + 1)
    down = n / (2 * n + dim - 2)
    times_t = np.diag(down, -1) + np.diag(np.append(1.0, 1 - down)[:degree], 1)
    rows = [np.eye(degree + 1)[0], times_t[0]]
    for _ in range(degree - 1):
        rows.append(2 * rows[-1] @ times_t - rows[-2])
    return np.cos(angles), to_chebyshev @ np.array(rows[: degree + 1])


@lru_cache(64)
def projection(dim: int, degree: int) -> tuple[Array, Array, Array]:
    """Nodes [Q], weights [degree + 1, Q] that project on Pₙ, and their rounding error per degree.

    The rule is Gauss–Legendre in the angle, on panels that halve towards the poles, where kernels
    have their cusps and short lengthscales their detail.
    """
    even = np.linspace(0, np.pi, 6 + degree // 3 + 2 * math.isqrt(dim))
    polar = even[1] * 0.5 ** np.arange(1, 28)
    edges = np.sort(np.concatenate([even, polar, np.pi - polar]))[:, None]
    nodes, weights = roots_legendre(16)
    half = np.diff(edges, axis=0) / 2
    angles = (edges[:-1] + half * (1 + nodes)).ravel()
    density = (half * weights).ravel() * np.sin(angles) ** (dim - 2)
    keep = density > 1e-20 / num_harmonics(dim, min(degree, 30))
    t, density = np.cos(angles[keep]), density[keep] / density.sum()
    # Beyond e³⁰ harmonics rounding swamps the projection, so such degrees get an infinite error.
    log_count = _log_num_harmonics(dim, degree)
    matrix = np.array(list(each_degree(t, dim, degree, density))) * np.exp(
        np.minimum(log_count, 30)
    )
    error = (16 + dim + np.arange(degree + 1)) * np.finfo(float).eps * np.abs(matrix).sum(1)
    return t, matrix, np.where(log_count[:, 0] < 30, error, np.inf)
