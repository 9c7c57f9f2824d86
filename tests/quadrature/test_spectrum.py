import gpflow
import numpy as np
import pytest
from scipy import stats

from gpflow_nnfeatures import quadrature as q

PAIRS = [
    (q.Gaussian(), gpflow.kernels.SquaredExponential()),
    (q.Matern(0.5), gpflow.kernels.Matern12()),
    (q.Matern(1.5), gpflow.kernels.Matern32()),
    (q.Matern(2.5), gpflow.kernels.Matern52()),
    (q.RationalQuadratic(0.3), gpflow.kernels.RationalQuadratic(alpha=0.3)),
    (q.RationalQuadratic(50.0), gpflow.kernels.RationalQuadratic(alpha=50.0)),
]
DIFFERENCES = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize(("spectrum", "kernel"), PAIRS)
def test_kernel_values_match_gpflow(spectrum, kernel):
    ours = spectrum.kernel(np.linalg.norm(DIFFERENCES, axis=1))
    np.testing.assert_allclose(ours, kernel(DIFFERENCES, np.zeros((1, 3)))[:, 0], atol=1e-12)


@pytest.mark.parametrize("method", ["random", "orthogonal", "sobol"])
@pytest.mark.parametrize("spectrum", [spectrum for spectrum, _ in PAIRS])
def test_draws_average_to_the_kernel(spectrum, method):
    rule = q.random_nodes(3, 10_000, spectrum, method=method, seed=0)
    assert rule.rms_error(DIFFERENCES, spectrum) < 0.015


def test_orthogonal_draws_are_orthogonal_within_a_block():
    nodes = q.random_nodes(5, 7, method="orthogonal", seed=0).nodes[:5]
    np.testing.assert_allclose(np.triu(nodes @ nodes.T, 1), 0, atol=1e-12)


def test_densities_match_scipy():
    normal, t = stats.multivariate_normal(np.zeros(3)), stats.multivariate_t(np.zeros(3), df=3)
    np.testing.assert_allclose(q.Gaussian().log_density(DIFFERENCES), normal.logpdf(DIFFERENCES))
    np.testing.assert_allclose(q.Matern(1.5).log_density(DIFFERENCES), t.logpdf(DIFFERENCES))


@pytest.mark.parametrize("alpha", [0.05, 0.5, 1.0, 10.0, 1e4])
def test_the_gamma_mixture_has_the_rational_quadratics_density(alpha):
    frequencies, gamma = np.geomspace(0.01, 5, 12), stats.gamma(alpha, scale=1 / alpha)
    log_g = np.linspace(-30, 8, 400_001)
    g = np.exp(log_g)
    expected = np.trapz(g * gamma.pdf(g) * stats.norm.pdf(frequencies[:, None], 0, g**0.5), log_g)
    spectrum = q.RationalQuadratic(alpha)
    found = np.exp(spectrum.log_density(frequencies[:, None]))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert np.isfinite(spectrum.log_density(np.zeros((1, 3)))).all()


@pytest.mark.parametrize(
    ("spectrum", "tolerance"),
    [(q.Gaussian(), 1e-13), (q.Matern(2.5), 1e-4), (q.RationalQuadratic(1.0), 2e-3)],
)
def test_the_trapezoid_rule_on_the_density_gives_the_kernel(spectrum, tolerance):
    rule = q.equispaced_grid([20.0, 25.0], 4000, spectrum)
    assert rule.rms_error(DIFFERENCES[:, :2], spectrum) < tolerance
    np.testing.assert_allclose(rule.kernel(np.array([[20.0, -25.0]])), rule.weights.sum())


def test_the_equispaced_grid_takes_the_lowest_frequencies():
    periods = np.array([3.0, 10.0, 5.0])
    every = (np.array(list(np.ndindex(21, 21, 21))) - 10) * 2 * np.pi / periods
    expected = np.sort(np.linalg.norm(every, axis=1))[::2][:60]
    rule = q.equispaced_grid(periods, 60)
    np.testing.assert_allclose(np.linalg.norm(rule.nodes, axis=1), expected)
    assert rule.merged().num_features == 119
