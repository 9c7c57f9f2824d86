import numpy as np
import pytest
import tensorflow as tf
from scipy.special import eval_gegenbauer, roots_legendre
from spherical_harmonics import SphericalHarmonics

from gpflow_nnfeatures.polynomials.harmonics import harmonics
from gpflow_nnfeatures.polynomials.recurrences import num_harmonics
from tests.contract import regression_data


def all_harmonics(X, top):
    """Of mean square 1 on the sphere, as [M, N], and the degree of each."""
    counts = tuple(num_harmonics(X.shape[1], n) for n in range(top + 1))
    weights = np.sqrt(np.repeat(counts, counts))
    values = harmonics(tf.constant(X), counts, tf.constant(weights)).numpy()
    return values, np.repeat(range(top + 1), counts)


@pytest.mark.parametrize(("dim", "top"), [(3, 20), (4, 9), (9, 4), (100, 2), (785, 1)])
def test_addition_theorem(dim, top):
    X = np.vstack([regression_data(6, dim, on_sphere=True)[0], np.eye(dim)[[0, -1]]])
    Y, degrees = all_harmonics(X, top)
    for n in range(top + 1):
        P = eval_gegenbauer(n, dim / 2 - 1, X @ X.T) / eval_gegenbauer(n, dim / 2 - 1, 1.0)
        np.testing.assert_allclose(
            Y[degrees == n].T @ Y[degrees == n] / sum(degrees == n), P, atol=1e-11
        )


def test_the_circle_has_fourier_modes_to_a_high_degree():
    angle = 2 * np.pi * np.arange(512) / 512
    Y, _ = all_harmonics(np.column_stack([np.sin(angle), np.cos(angle)]), 200)
    np.testing.assert_allclose(Y[-2], np.sqrt(2) * np.cos(200 * angle), atol=1e-9)
    np.testing.assert_allclose(Y @ Y.T / 512, np.eye(401), atol=1e-9)


def test_orthonormal_to_degree_20_on_the_two_sphere():
    height, weights = roots_legendre(21)
    z, angle = (a.ravel() for a in np.meshgrid(height, 2 * np.pi * np.arange(42) / 42))
    X = np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])
    Y, _ = all_harmonics(X, 20)
    np.testing.assert_allclose(Y * np.tile(weights, 42) / 84 @ Y.T, np.eye(441), atol=1e-11)


def test_orthonormal_to_degree_2_in_100_dimensions():
    # The points ±eᵢ and (±eᵢ ± eⱼ)/√2 integrate every polynomial of degree 5 exactly.
    d, axes = 100, np.eye(100)
    i, j = np.triu_indices(d, 1)
    X = np.vstack([axes, (axes[i] + axes[j]) / np.sqrt(2), (axes[i] - axes[j]) / np.sqrt(2)])
    weights = np.append(np.full(d, (4 - d) / 2), np.ones(2 * len(i))) / (d * (d + 2))
    # Random probes test the whole 5,150² Gram matrix without forming it.
    probes = np.random.default_rng(0).standard_normal((5150, 3))
    total = np.zeros_like(probes)
    for sign in (1, -1):
        for rows in np.array_split(np.arange(len(X)), 10):
            Y, _ = all_harmonics(sign * X[rows], 2)
            total += Y @ (weights[rows, None] * (Y.T @ probes))
    np.testing.assert_allclose(total, probes, atol=1e-9)


def test_each_degree_spans_what_the_spherical_harmonics_package_spans():
    X, _ = regression_data(12, 5, on_sphere=True)
    ours, degrees = all_harmonics(X, 3)
    theirs = np.asarray(SphericalHarmonics(5, 4)(X)).T
    for n in range(4):
        a, b = ours[degrees == n], theirs[degrees == n]
        np.testing.assert_allclose(a.T @ a, b.T @ b, atol=1e-8)
