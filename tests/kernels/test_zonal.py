import gpflow
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import erf, eval_legendre

from gpflow_nnfeatures import kernels
from tests.contract import finite_gradients, regression_data
from tests.pairs import KERNELS, ZONAL, ZONAL_VARIANTS

OURS = [name for name in [*ZONAL, *ZONAL_VARIANTS] if not name.startswith("arccosine")]


@pytest.mark.parametrize(
    ("nu", "stock"), [(0.5, "Matern12"), (1.5, "Matern32"), (2.5, "Matern52"), (None, "RBF")]
)
def test_chordal_kernels_are_the_stock_ones_on_unit_vectors(nu, stock):
    X, X2 = (regression_data(5, 4, seed, on_sphere=True)[0] for seed in (0, 1))
    options = {"on_sphere": True, "chordal_lengthscale": 0.6, "variance": 2.0}
    ours = (
        kernels.ZonalMatern(4, nu, **options)
        if nu
        else kernels.ZonalSquaredExponential(4, **options)
    )
    np.testing.assert_allclose(ours(X, X2), getattr(gpflow.kernels, stock)(2.0, 0.6)(X, X2))


def test_the_lifted_relu_nngp_is_the_stock_arc_cosine():
    X, X2 = (regression_data(5, 3, seed)[0] for seed in (0, 1))
    lengthscales = np.array([0.5, 1.0, 3.0])
    stock = gpflow.kernels.ArcCosine(1, 2.0, lengthscales**-2)
    ours = kernels.NNGP(3, variance=2.0, lengthscales=lengthscales)
    np.testing.assert_allclose(ours(X, X2), stock(X, X2))
    np.testing.assert_allclose(ours(X, full_cov=False), stock(X, full_cov=False))


@pytest.mark.parametrize("activation", ["relu", "erf"])
def test_deep_kernels_match_gaussian_integrals_taken_by_sampling(activation):
    X, _ = regression_data(3, 3, on_sphere=True)
    sigma, slope = {
        "relu": (lambda u: np.maximum(u, 0), lambda u: 1.0 * (u > 0)),
        "erf": (erf, lambda u: 2 / np.sqrt(np.pi) * np.exp(-(u**2))),
    }[activation]
    rng, count = np.random.default_rng(0), 400_000
    K = tangent = 1.5 * X @ X.T + 0.3
    for _ in range(2):
        u = rng.multivariate_normal(np.zeros(3), K, count)
        K = 1.5 * sigma(u).T @ sigma(u) / count + 0.3
        tangent = K + 1.5 * slope(u).T @ slope(u) / count * tangent
    for cls, true in [(kernels.NNGP, K), (kernels.NTK, tangent)]:
        ours = cls(3, activation, 2, weight_variance=1.5, bias_variance=0.3, on_sphere=True)
        np.testing.assert_allclose(ours(X), true / np.diag(true).mean(), atol=0.006)


def test_a_users_tau_is_divided_by_its_peak():
    X, _ = regression_data(5, 3, on_sphere=True)
    np.testing.assert_allclose(KERNELS["users-own"](3, on_sphere=True)(X), 1 / (2 - X @ X.T))


def test_a_spectrum_is_a_legendre_series_on_the_two_sphere():
    X, _ = regression_data(5, 3, on_sphere=True)
    kernel = kernels.ZonalSpectrum(3, 2, masses=[1, 3, 4], on_sphere=True)
    true = sum(mass / 8 * eval_legendre(n, X @ X.T) for n, mass in enumerate([1, 3, 4]))
    np.testing.assert_allclose(kernel(X), true)


@pytest.mark.parametrize("name", OURS)
def test_gradients_are_finite_at_equal_opposite_and_zero_rows(name):
    kernel = KERNELS[name](30)
    rows, _ = regression_data(20, 30, on_sphere=True)
    X = tf.Variable(np.vstack([rows, rows, -rows, rows[:1] * kernel.on_sphere]))
    finite_gradients(lambda: kernel(X) + kernel(X, X), [X, *kernel.trainable_variables])
    np.testing.assert_allclose(np.diag(kernel(X, X)), kernel(X, full_cov=False), rtol=1e-7)


@pytest.mark.parametrize("name", ["matern32", "spectrum", "exp", "power-series"])
def test_batch_dimensions_and_direct_calls_of_K(name):
    kernel, unsliced = KERNELS[name](2, active_dims=[2, 0]), KERNELS[name](2)
    X = regression_data(12, 3)[0]
    true = unsliced(X[:, [2, 0]]).numpy()
    np.testing.assert_allclose(kernel.K(X), true)
    np.testing.assert_allclose(kernel.K_diag(X.reshape(3, 4, 3)), np.diag(true).reshape(3, 4))
    np.testing.assert_allclose(kernel(X.reshape(3, 4, 3))[1], true[4:8, 4:8])
    crossed = kernel(X.reshape(3, 4, 3), X.reshape(2, 6, 3))
    np.testing.assert_allclose(crossed, true.reshape(3, 4, 2, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.NTK(3, on_sphere=True)(np.ones((2, 3))), "off by 0.732. Divide each row"),
        (lambda: kernels.NTK(3, on_sphere=True, lengthscales=2.0), "chordal_lengthscale"),
        (lambda: kernels.NTK(3)(np.ones((2, 4))), "4 columns where 3 are expected"),
        (lambda: kernels.NTK(3, lengthscales=[1.0, 2.0]), "lengthscales has 2 columns"),
        (lambda: kernels.NTK(3, active_dims=[0]), "active_dims has 1 columns"),
        (lambda: kernels.NTK(3, "tanh"), "'relu' or 'erf'"),
        (lambda: kernels.NTK(3, depth=0), "depth must be"),
        (lambda: kernels.NTK(3, variance=-1.0), "variance must be positive"),
        (lambda: kernels.ZonalMatern(3, nu=1.0), "nu must be"),
        (lambda: kernels.ZonalSpectrum(3, 1000), "at most 64"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
