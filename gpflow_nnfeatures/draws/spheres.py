"""Plane waves on a sphere: their part of each degree, and how to mix them into a zonal kernel.

With ω ~ N(0, g·I), cos(ω·e) has the covariance e⁻ᵍ·cosh(g·t), and sin(ω·e) has e⁻ᵍ·sinh(g·t).
Their Taylor coefficients are Poisson weights, and a network kernel's are a mixture of those, except
for the first few. Unlike Gegenbauer polynomials, waves are bounded in any dimension.
"""

import numpy as np
import tensorflow as tf
from scipy.optimize import nnls
from scipy.special import gammaln, jv
from scipy.stats import poisson

from ..inputs import Array
from ..polynomials.profiles import Profile, taylor_coefficients
from ..polynomials.recurrences import num_harmonics

NUM_EXACT = 3  # The lowest degrees, which the mixture leaves to exact polynomials.
RATES = np.geomspace(0.1, 1e7, 161)
_COSINES = np.cos(np.geomspace(2e-3, np.pi / 2, 24))


def multiplicities(dim: int, count: int) -> Array:
    """The number of harmonics of each degree below `count`."""
    return np.array([num_harmonics(dim, n) for n in range(count)], float)


def by_degree(frequencies: Array, phases: Array, count: int) -> Array:
    """[L, count]: the first sₙ in cos(ω·e + phase) = Σₙ sₙPₙ(ω·e/|ω|)."""
    r, n = np.linalg.norm(frequencies, axis=1, keepdims=True), np.arange(count)
    half = frequencies.shape[1] / 2
    bessel = np.exp(gammaln(half) + (half - 1) * np.log(2 / r)) * jv(n + half - 1, r)
    signs = np.cos(phases[:, None] + n * np.pi / 2)
    return multiplicities(frequencies.shape[1], count) * bessel * signs


def mixture(profile: Profile, parity: int) -> tuple[Array, float]:
    """The weight of each of `RATES` in τ's even or odd part, and the largest relative error."""
    taylor, sign = taylor_coefficients(profile).numpy()[parity:48:2], (-1) ** parity
    powers = parity + 2 * np.arange(len(taylor))
    terms = np.column_stack([poisson.pmf(powers[:, None], RATES), taylor])
    # The fall of τ from t = 1 stands for the powers beyond the last.
    t = np.append(1.0, _COSINES)
    right, left = (
        np.column_stack([np.exp(np.outer(u - 1, RATES)), profile(tf.constant(u))]) for u in (t, -t)
    )
    is_exact = powers < NUM_EXACT
    values = (right + sign * left) / 2 - t[:, None] ** powers[is_exact] @ terms[is_exact]
    rows = np.vstack([terms[~is_exact], values[0] - values[1:]])
    rows /= np.abs(rows[:, -1:]) + 1e-9
    sizes = np.linalg.norm(rows[:, :-1], axis=0)
    weights = nnls(rows[:, :-1] / sizes, rows[:, -1], maxiter=10_000)[0] / sizes
    return weights, np.abs(rows @ np.append(weights, -1)).max()
