import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import erf
from sklearn.kernel_ridge import KernelRidge

from gpflow_nnfeatures import activations, kernels, nystrom_residual
from gpflow_nnfeatures.inducing_variables.neurons import NeuronFeatures
from gpflow_nnfeatures.networks import (
    kernel_ridge,
    neurons_from_layer,
    to_network,
)
from tests.networks.examples import fit, random_arrays, regressor

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, 40, 3))
Y = np.c_[np.sin(X[:, 0]), X[:, 2] ** 2]
DIMS = {"active_dims": [0, 2]}
SCALED = {"variance": 1.7, "lengthscales": [1.5, 2.5], **DIMS}
stock = gpflow.kernels

PAIRS = [(lambda: kernels.ZonalMatern(2, **SCALED), name) for name in activations.BY_NAME]
PAIRS += [
    (lambda: stock.SquaredExponential(**SCALED), name)
    for name in ("learned", "cos", "sin", "exp", "erf", "gelu", "polynomial")
]
PAIRS += [
    (lambda: kernels.ExpDotProduct(**SCALED), "learned"),
    (lambda: kernels.CoshDotProduct(**SCALED), "learned"),
    (lambda: kernels.CoshDotProduct(**SCALED), "cos"),
    (lambda: kernels.PowerSeries([1, 0.5, 0.2], **SCALED), "polynomial"),
    (lambda: kernels.NNGP(2, "erf", **SCALED), "tanh"),
    (lambda: kernels.NTK(2, **SCALED) + stock.White(0.1), "learned"),
    (lambda: kernels.ZonalSquaredExponential(2, **SCALED), "learned"),
    (lambda: kernels.ZonalSpectrum(2, 5, **SCALED), "learned"),
    (lambda: stock.ArcCosine(2, bias_variance=0.5, **DIMS), "learned"),
    (lambda: stock.Polynomial(3, **DIMS), "learned"),
    (lambda: stock.Linear(**DIMS), "learned"),
]


def disturbed(module):
    rng = np.random.default_rng(1)
    for variable in module.trainable_variables:
        variable.assign_add(rng.normal(0, 0.1, variable.shape))
    return module


@pytest.mark.slow
@pytest.mark.parametrize(("index", "activation"), enumerate(name for _, name in PAIRS))
def test_the_network_matches_predict_f(index, activation):
    kernel, pool_size = PAIRS[index][0](), 1 + index % 3
    takes_bias = activation in ("relu", "tanh", "sin")
    b = X[:6, 2] if takes_bias else None
    features = NeuronFeatures(X[:6, :2] / 4, b, activation, pool_size=pool_size)
    mean = gpflow.functions.Linear(np.ones((3, 2)), np.ones(2))
    if index % 2:
        model = gpflow.models.SGPR((X, Y), kernel, features, mean_function=mean)
    else:
        likelihood = gpflow.likelihoods.Gaussian()
        model = gpflow.models.SVGP(
            kernel, likelihood, features, mean_function=mean, num_latent_gps=2
        )
    expected = disturbed(model).predict_f(X_NEW)[0]
    np.testing.assert_allclose(to_network(model)(X_NEW), expected, rtol=0, atol=1e-8)


def test_a_sum_of_kernels_gives_one_network():
    kernel = stock.SquaredExponential(active_dims=[1]) + kernels.ExpDotProduct(**SCALED)
    model = gpflow.models.SGPR((X, Y), kernel, NeuronFeatures.from_data(X, kernel, 6, seed=0))
    np.testing.assert_allclose(to_network(model)(X_NEW), model.predict_f(X_NEW)[0], atol=1e-8)


def test_the_network_is_an_independent_portable_copy(monkeypatch):
    sphere = X / np.linalg.norm(X, axis=1, keepdims=True)
    kernel = kernels.NTK(3, on_sphere=True)
    features = NeuronFeatures(sphere[:6], pool_size=2)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, whiten=False)
    expected = disturbed(model).predict_f(sphere)[0].numpy()
    network = to_network(model)
    disturbed(model)
    assert not network.trainable_variables
    for name in ("cholesky", "triangular_solve", "solve"):
        monkeypatch.delattr(tf.linalg, name)
    traced = tf.function(network, [tf.TensorSpec([None, 3], tf.float64)], autograph=False)
    for copy in (pickle.loads(pickle.dumps(network)), gpflow.utilities.freeze(network), traced):
        np.testing.assert_allclose(copy(sphere), expected, atol=1e-8)
    np.testing.assert_allclose(network(sphere.reshape(2, 20, 3))[1], expected[20:], atol=1e-8)


def test_rows_many_lengthscales_out_do_not_overflow():
    far = np.linspace(0, 100, 50)[:, None]
    model = gpflow.models.SGPR((far, np.sin(far)), stock.SquaredExponential(), NeuronFeatures(far))
    np.testing.assert_allclose(to_network(model)(far), model.predict_f(far)[0], atol=1e-8)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="GPRFITC"):
        to_network(gpflow.models.GPRFITC((X, Y), stock.Matern32(), X[:3]))
    shared = stock.SharedIndependent(stock.Matern32(), 2)
    with pytest.raises(TypeError, match="multi-output kernel"):
        to_network(gpflow.models.SVGP(shared, gpflow.likelihoods.Gaussian(), X[:3]))
    with pytest.raises(ValueError, match="penalty"):
        kernel_ridge(X[:3], stock.Matern32(), (X, Y), 0)


def test_feed_forward_kernel_ridge_solves_the_normal_equations():
    W = RNG.normal(0, 0.7, (5, 3))
    network = kernel_ridge(
        NeuronFeatures(W, activation="cos"), kernels.CoshDotProduct(), (X, Y), 0.3
    )
    H, Kuu = np.cos(X @ W.T), np.cosh(W @ W.T)
    a = np.linalg.solve(H.T @ H + 0.3 * Kuu, H.T @ Y)
    np.testing.assert_allclose(network.hidden_weights, W.T)
    np.testing.assert_allclose(network.output_weights, a, atol=1e-5)
    np.testing.assert_allclose(network.squared_norm, np.diag(a.T @ Kuu @ a), rtol=1e-4)


def test_an_rbf_network_on_every_row_is_sklearns_kernel_ridge():
    expected = KernelRidge(0.3, kernel="rbf", gamma=0.5).fit(X, Y[:, 0]).predict(X_NEW)
    for units in (X.tolist(), NeuronFeatures(X, activation="exp")):
        network = kernel_ridge(units, stock.SquaredExponential(), (X, Y[:, 0]), 0.3)
        np.testing.assert_allclose(network(X_NEW)[:, 0], expected, atol=1e-4)


def test_the_residual_is_the_papers_formula():
    W, x = np.array([[0.3], [1.0], [1.7]]), np.linspace(-1.5, 1.5, 1100)
    layer = neurons_from_layer([W.T, np.zeros(3)], x, kernels.CoshDotProduct(), activation="cos")
    Kuf = np.cos(W * x)
    expected = np.cosh(x**2) - np.sum(Kuf * np.linalg.solve(np.cosh(W @ W.T), Kuf), 0)
    residual = nystrom_residual(layer.features, kernels.CoshDotProduct(), x)
    np.testing.assert_allclose(residual, expected, atol=2e-4)
    assert max(layer.lift.max(), layer.truncation.max()) < 1e-12


@pytest.mark.parametrize(
    "kernel", [kernels.ZonalMatern(2, **SCALED), stock.ArcCosine(1, 2.0, [0.3, 2.0], 0.5, **DIMS)]
)
def test_relu_survives_the_lift_and_its_truncation_is_reported(kernel):
    mlp = fit(regressor((5,), max_iter=3), X[:, [0, 2]], Y[:, 0])
    units = np.maximum(X[:, [0, 2]] @ mlp.coefs_[0] + mlp.intercepts_[0], 0)
    layer = neurons_from_layer(mlp, X, kernel, max_degree=20)
    values = gpflow.covariances.Kuf(layer.features, kernel, X).numpy()
    misfit = [
        np.linalg.lstsq(v[:, None], u, None)[1][0] for v, u in zip(values, units.T, strict=True)
    ]
    assert not units[:, 4].any()  # A dead unit comes back as ripple, and counts as wholly moved.
    expected = [*np.sqrt(misfit[:4] / np.sum(units[:, :4] ** 2, 0)), 1.0]
    np.testing.assert_allclose(layer.truncation, expected, rtol=1e-6)
    assert layer.lift.max() < 1e-12
    coarse = neurons_from_layer(mlp, X, kernel, max_degree=2)
    assert np.median(layer.truncation) < 0.05 < np.median(coarse.truncation)


def test_the_lift_of_other_activations_is_reported():
    W, b = random_arrays([3, 4])
    layer = neurons_from_layer(
        [W, b], X, kernels.ZonalMatern(3, lengthscales=1.0), activation="erf"
    )
    length = np.sqrt(1 + np.sum(X**2, 1, keepdims=True))
    before, after = erf(X @ W + b), length * erf((X @ W + b) / length)
    cosine = np.sum(before * after, 0) / np.sqrt(np.sum(before**2, 0) * np.sum(after**2, 0))
    np.testing.assert_allclose(layer.lift, np.sqrt(1 - cosine**2))
    assert layer.truncation.max() < 1e-3


def test_any_imported_activation_suits_the_sphere_but_not_r_d():
    W, b = random_arrays([3, 4])
    sphere = X / np.linalg.norm(X, axis=1, keepdims=True)
    kernel = kernels.ZonalMatern(3, on_sphere=True)
    layer = neurons_from_layer([W, b], sphere, kernel, activation="silu")
    assert max(layer.lift.max(), layer.truncation.max()) < 1e-4
    with pytest.raises(ValueError, match="outside this kernel's RKHS"):
        neurons_from_layer([W, b], X, kernels.ExpDotProduct(), activation="relu")
