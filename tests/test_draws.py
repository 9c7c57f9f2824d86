"""Function draws against the model's own predictions, and against finite differences."""

import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow import inducing_variables as wrappers
from gpflow.covariances import Kuf, Kuu

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.draws.priors import Sampling, basis_of
from gpflow_nnfeatures.draws.products import joint_prior
from tests import stored_fits
from tests.contract import regression_data
from tests.inducing_variables.test_converted import svgp
from tests.pairs import Pair, product
from tests.test_changed_kernels import Warped

pytestmark = pytest.mark.usefixtures("no_shape_checks")
stock = gpflow.kernels
X, Y = regression_data(24, 2)
FAR = 1.5 * X[:6]

SERVED = [
    *product(["learned", "relu", "harmonics"], ["ntk-relu", "nngp-erf", "arccosine1"]),
    *product(["quadrature"], ["rule:anova", "rule:cosine+constant"]),
    Pair("all-weights", "streamed-trend"),
    *product(["learned"], ["stock-matern12", "exponential", "rq", "periodic", "cosine", "product"]),
    *product(["learned"], ["index:product", "anova-se", "cosh", "polynomial", "power-series"]),
    *product(["learned"], ["matern32-sphere", "spectrum", "deep+white", "deep+se", "layer+matern"]),
    *product(["converted"], ["nested", "deep-se"]),
    *product(["relu", "harmonics", "learned+relu+harmonics"], ["zonal-se", "spectrum"]),
    *product(["corrected", "quadrature", "relu+points"], ["matern32"]),
    *product(["quadrature"], ["exp", "se+linear", "rule:rq+white", "rule:slope", "layer-cos"]),
]


@pytest.mark.parametrize("pair", SERVED, ids=str)
def test_the_prior_part_has_the_covariance_that_the_features_leave(pair):
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if pair.on_sphere else pair.rows(X)
    features, kernel = gpflow.utilities.freeze(pair.build(rows, 6))
    new = tf.constant(rows[-6:] if pair.on_sphere else pair.rows(FAR))
    sampling = Sampling(16_384, np.random.default_rng(0))
    basis, products, norms = joint_prior([features], kernel, sampling)
    gram, values = Kuu(features, kernel, jitter=1e-6).numpy(), Kuf(features, kernel, new).numpy()
    A = np.linalg.solve(gram, values)
    root = (basis.values(new).numpy() - A.T @ products) * basis.scales
    found = root @ root.T + A.T * (np.diag(gram) - norms) @ A
    true = kernel(new, new).numpy() - values.T @ A
    sd = np.sqrt(np.diag(true) + 1e-9)
    np.testing.assert_allclose((found - true) / np.outer(sd, sd), 0, atol=0.1)


def assert_has_the_posterior(model, rows=FAR, count=3000):
    values = nnf.draw_functions(model, count, seed=0)(rows).numpy()
    mean, variance = model.predict_f(rows)
    assert values.shape == (count, *mean.shape)
    np.testing.assert_allclose((values.mean(0) - mean) / np.sqrt(variance), 0, atol=4 / count**0.5)
    np.testing.assert_allclose(values.var(0), variance, rtol=0.1)


def neurons(kernel, seed=0):
    return nnf.NeuronFeatures.from_data(X, kernel, 5, seed=seed)


@pytest.mark.parametrize("options", [{}, {"whiten": False, "q_diag": True}], ids=str)
def test_an_svgp(options):
    kernel, mean = stock.Matern52(2.0), gpflow.functions.Linear(np.ones((2, 1)))
    assert_has_the_posterior(svgp(kernel, neurons(kernel), 2, mean_function=mean, **options))


@pytest.mark.parametrize("has_points", [False, True])
def test_an_sgpr_with_little_noise(has_points):
    kernel, mean = stock.RBF(), gpflow.functions.Constant(3.0)
    features = X[:20] if has_points else nnf.NeuronFeatures.from_data(X, kernel, 20, seed=0)
    model = gpflow.models.SGPR((X, Y), kernel, features, mean_function=mean, noise_variance=1e-4)
    assert_has_the_posterior(model, X[-6:])


def test_mixed_outputs():
    kernels = [stock.Matern32(), nnf.kernels.ZonalMatern(2)]
    features = wrappers.SeparateIndependentInducingVariables(list(map(neurons, kernels)))
    kernel = stock.LinearCoregionalization(kernels, np.arange(6.0).reshape(3, 2))
    assert_has_the_posterior(svgp(kernel, features, 2))


@pytest.mark.slow
def test_a_streamed_model_within_its_data_and_beyond():
    data = stored_fits.X, 100 * np.c_[stored_fits.Y, stored_fits.X[:, 0] ** 2]
    model = stored_fits.quietly(nnf.fit_streaming, data, stock.Matern32(), 31)
    assert_has_the_posterior(model, np.outer([0, 1, 3, 10, 100], stored_fits.X[0]).tolist())


@pytest.mark.slow
def test_single_draws_in_six_columns_have_the_variance_too():
    rows, targets = regression_data(200, 6)
    kernel = stock.Matern52(lengthscales=3.0)
    features = nnf.NeuronFeatures.from_data(rows, kernel, 32, seed=0)
    model = gpflow.models.SGPR((rows, targets), kernel, features, noise_variance=0.01)
    mean, variance = model.predict_f(rows)
    scores = [(nnf.draw_functions(model, seed=i)(rows) - mean) ** 2 / variance for i in range(40)]
    assert np.mean(scores) == pytest.approx(1, rel=0.1)


def drawn(pair, num_samples=None):
    features, kernel = pair.build(X, 5)
    model = svgp(kernel, features)
    return model, nnf.draw_functions(model, num_samples, seed=0)


def test_a_draw_is_one_function_with_exact_gradients():
    model, draw = drawn(Pair("learned", "stock-matern52"))
    rows, first = tf.constant(FAR), draw(FAR)
    model.kernel.variance.assign(100.0)
    np.testing.assert_allclose(draw(np.vstack([np.tile(X, (100, 1)), FAR]))[-6:], first, atol=1e-12)
    with tf.GradientTape() as tape:
        tape.watch(rows)
        values = draw(rows)
    step = np.array([1e-6, 0])
    numeric = (draw(FAR + step) - draw(FAR - step))[:, 0] / 2e-6
    np.testing.assert_allclose(tape.gradient(values, rows)[:, 0], numeric, atol=1e-7)


def test_seeds_and_shapes():
    model, draws = drawn(Pair("learned", "se"), 4)
    values = draws(FAR.reshape(2, 3, 2))
    assert values.shape == model.predict_f_samples(FAR.reshape(2, 3, 2), 4).shape
    np.testing.assert_allclose(values[1], nnf.draw_functions(model, 4, seed=0)(FAR[3:]))
    assert draws(FAR[:0]).shape == (4, 0, 1)
    assert np.all(nnf.draw_functions(model)(FAR) != nnf.draw_functions(model)(FAR))
    with pytest.raises(ValueError, match="columns"):
        draws(np.ones((2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("pair", product(["learned"], ["nested", "deep"]), ids=str)
def test_a_draw_compiles_and_is_saved(pair, tmp_path):
    draws = drawn(pair, 2)[1]
    module, signature = tf.Module(), [tf.TensorSpec([None, 2], tf.float64)]
    module.draws, module.f = draws, tf.function(draws, signature)
    tf.saved_model.save(module, tmp_path)
    opened, compiled = tf.saved_model.load(tmp_path), tf.function(draws, jit_compile=True)
    for function in (opened.f, compiled, pickle.loads(pickle.dumps(draws))):
        np.testing.assert_allclose(function(tf.constant(FAR)), draws(FAR), atol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pair("learned", "users-kernel").build(X),
        lambda: Pair("cos+points", "se").build(X),
        lambda: Pair("quadrature", "anova-se").build(X),
        lambda: (neurons(Warped()), Warped()),
        lambda: (wrappers.Multiscale(X[:3], np.ones((3, 2))), stock.RBF()),
    ],
)
def test_other_pairs_are_refused_with_a_remedy_that_works(make):
    model = svgp(*make()[::-1])
    with pytest.raises(TypeError, match="predict_f_samples"):
        nnf.draw_functions(model)
    assert np.isfinite(model.predict_f_samples(FAR, 2)).all()


def test_a_high_power_on_many_columns_keeps_its_largest_terms():
    rows = tf.constant(np.random.default_rng(0).normal(size=(50, 40)))
    kernel = gpflow.utilities.freeze(stock.Polynomial(4, 1 / 40))
    basis = basis_of(kernel, 40, Sampling(8192, np.random.default_rng(0)))
    found = np.sum((basis.values(rows) * basis.scales) ** 2, 1)
    np.testing.assert_allclose(found, kernel(rows, full_cov=False), rtol=0.1)
