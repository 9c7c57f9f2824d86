"""cₙ and sₙ against values that two methods agree on at 100 digits."""

import json
from functools import partial
from pathlib import Path

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import ive

from gpflow_nnfeatures import activations, kernels
from gpflow_nnfeatures.expansions.layers import sphere_series
from gpflow_nnfeatures.expansions.ridge import ridge_expansion
from gpflow_nnfeatures.polynomials.profiles import sine_and_angle
from gpflow_nnfeatures.polynomials.recurrences import each_degree, num_harmonics

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/coefficients.json").read_text())
DIMS = [2, 3, 9, 33, 785]
KERNELS = {
    "relu_nngp": kernels.NNGP,
    "relu_ntk": kernels.NTK,
    "erf_nngp_s=1": partial(kernels.NNGP, activation="erf"),
    "se_l=1": kernels.ZonalSquaredExponential,
    "se_l=0.3": partial(kernels.ZonalSquaredExponential, chordal_lengthscale=0.3),
    "matern32_l=1": kernels.ZonalMatern,
    "matern32_l=0.3": partial(kernels.ZonalMatern, chordal_lengthscale=0.3),
}


def neuron_series(name, dim, degree):
    one = tf.ones([1], tf.float64)
    return sphere_series(activations.get(name), one, 0 * one, dim, degree).numpy()[0]


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("name", REFERENCE["c"])
def test_kernel_coefficients_are_tight_lower_bounds(name, dim):
    true = np.array(REFERENCE["c"][name][str(dim)])
    c = KERNELS[name](dim, on_sphere=True).coefficients(20).numpy()
    assert np.all(c <= true * (1 + 1e-12))
    is_analytic = name.startswith(("erf", "se"))
    np.testing.assert_allclose(c, true, rtol=1e-8 if is_analytic or dim >= 33 else 1e-6)


@pytest.mark.parametrize("lengthscale", [0.02, 0.001])
def test_short_lengthscales_keep_their_mass(lengthscale):
    kernel = kernels.ZonalSquaredExponential(2, on_sphere=True, chordal_lengthscale=lengthscale)
    n = np.arange(201)
    true = np.where(n, 2, 1) * ive(n, lengthscale**-2)
    np.testing.assert_allclose(kernel.coefficients(200), true, rtol=1e-7)


@pytest.mark.parametrize("activation", ["relu", "erf"])
@pytest.mark.parametrize("cls", [kernels.NNGP, kernels.NTK])
@pytest.mark.parametrize("dim", [3, 40])
def test_deep_kernels_agree_with_a_plain_projection(cls, activation, dim):
    kernel = cls(dim, activation, 3, weight_variance=1.7, bias_variance=0.2, on_sphere=True)
    nodes, weights = np.polynomial.legendre.leggauss(400)
    angles = np.pi * (nodes + 1) / 2
    weights = weights * np.sin(angles) ** (dim - 2)
    tau = kernel.profile()(tf.constant(np.cos(angles))).numpy() * weights / weights.sum()
    true = [
        num_harmonics(dim, n) * np.sum(P)
        for n, P in enumerate(each_degree(np.cos(angles), dim, 5, tau))
    ]
    np.testing.assert_allclose(kernel.coefficients(5), true, rtol=1e-7)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("name", ["erf", "tanh", "softplus", "cos"])
def test_smooth_neurons_match_the_reference(name, dim):
    true = REFERENCE["s"][f"{name}_r=1"][str(dim)]
    np.testing.assert_allclose(neuron_series(name, dim, 20)[:7], true[:7], rtol=0, atol=1e-6)


def test_a_truncated_relu_is_as_close_in_785_dimensions_as_in_3():
    t = np.linspace(-1, 1, 201)
    for dim in (3, 785):
        fitted = neuron_series("relu", dim, 10) @ np.array(list(each_degree(t, dim, 10, t**0)))
        assert np.abs(fitted - np.maximum(t, 0)).max() < 0.03


@pytest.mark.parametrize(
    ("dim", "published"),
    [(3, [0.375, 0.167, 0.0234, 6.51e-4, 9.16e-5]), (5, [0.352, 0.1, 0.00977, 1.53e-4, 1.37e-5])],
)
def test_arc_cosine_eigenvalues_match_dutordoir(dim, published):
    c = ridge_expansion(gpflow.kernels.ArcCosine(1), dim - 1).coefficients(6).numpy()
    eigenvalues = [c[n] / num_harmonics(dim, n) for n in (0, 1, 2, 4, 6)]
    np.testing.assert_allclose(eigenvalues, published, rtol=0.02)


def test_relu_eigenvalues_match_dutordoir():
    s = neuron_series("relu", 3, 40)
    eigenvalues = [s[n] / num_harmonics(3, n) for n in (0, 1, 2, 4, 6)]
    np.testing.assert_allclose(eigenvalues, [0.25, 0.167, 0.0625, -0.0104, 0.00391], rtol=0.02)


def test_a_profile_that_is_no_kernel_is_refused():
    class Wavy(kernels.ZonalKernel):
        @staticmethod
        def tau(t):
            return 2 * t - t * t

    with pytest.raises(ValueError, match="negative Taylor coefficient"):
        Wavy(3).coefficients(4)


def test_the_vectorised_angle_is_arccos_to_rounding():
    near_one = 1 - np.logspace(-14, -1, 100)
    t = tf.constant(np.concatenate([np.linspace(-1, 1, 5001), near_one, -near_one]))
    with tf.GradientTape() as tape:
        tape.watch(t)
        sine, angle = sine_and_angle(t)
    np.testing.assert_allclose(angle, np.arccos(t), rtol=0, atol=1e-14)
    np.testing.assert_allclose(tape.gradient(angle, t) * sine, -1.0 * (np.abs(t) < 1))
