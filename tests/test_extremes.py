"""Noise-free targets, wild trial steps, heavy tails and absurd sizes."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import kernels
from tests.contract import lbfgs, regression_data

pytestmark = pytest.mark.usefixtures("no_shape_checks")


@pytest.mark.slow
@pytest.mark.parametrize("has_points", [False, True])
def test_noise_free_targets_leave_variances_positive_and_the_bound_under_its_ceiling(has_points):
    X = np.random.default_rng(0).standard_normal((1000, 2))
    Y = X[:, :1] - X[:, 1:] / 2
    cls = kernels.ZonalMatern if has_points else kernels.ZonalSquaredExponential
    kernel = cls(2, lengthscales=np.ones(2))
    features = X[:12] if has_points else nnf.SphericalHarmonicFeatures.from_data(X, kernel, 12)
    model = gpflow.models.SGPR((X, Y), kernel, features)
    lbfgs(model, model.training_loss, 200)
    mean, variance = model.predict_f(X)
    assert np.std(mean - Y) < 1e-3
    assert np.min(variance) > 0
    assert 0 < model.elbo() < -len(X) / 2 * np.log(2 * np.pi * model.likelihood.variance)


@pytest.mark.slow
@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_overflow_at_a_trial_point_does_not_end_the_line_search(is_compiled):
    X = np.random.default_rng(2).standard_normal((300, 2))
    Y = np.sign(X[:, :1] * X[:, 1:])
    model = gpflow.models.SGPR((X, Y), kernels.ExpDotProduct(lengthscales=[10.0, 10.0]), X[:12])
    gpflow.optimizers.Scipy().minimize(
        model.training_loss, model.trainable_variables, compile=is_compiled, options={"maxiter": 30}
    )
    assert np.std(model.predict_f(X)[0] - Y) < 0.75


@pytest.mark.slow
@pytest.mark.parametrize("tail", ["lognormal", "student"])
def test_natural_gradients_classify_heavy_tailed_columns(tail):
    rng = np.random.default_rng(0)
    X = (
        rng.lognormal(0, 1.5, (10_000, 20))
        if tail == "lognormal"
        else rng.standard_t(2, (10_000, 8))
    )
    Y = 1.0 * (X[:, :1] + 0.3 * rng.standard_normal((len(X), 1)) > X[:, 1:2])
    X = (X - X.mean(0)) / X.std(0)
    kernel = kernels.ZonalMatern(X.shape[1])
    assert np.mean(kernel(X, full_cov=False)) == pytest.approx(1)
    features = nnf.NeuronFeatures.from_data(X, kernel, 32, seed=0)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Bernoulli(), features, num_data=len(X))
    optimizer = gpflow.optimizers.NaturalGradient(0.05)
    for rows in rng.permutation(len(X))[: 15 * 256].reshape(15, -1):
        loss = model.training_loss_closure((X[rows], Y[rows]), compile=False)
        optimizer.minimize(loss, [(model.q_mu, model.q_sqrt)])
    assert np.mean((model.predict_f(X)[0].numpy() > 0) == Y) > 0.65


X = regression_data(20, 2)[0]
ZONAL = kernels.ZonalMatern(2)
HUGE = 10**7


@pytest.mark.parametrize(
    "call",
    [
        lambda: nnf.NeuronFeatures.from_data(X, ZONAL, HUGE),
        lambda: nnf.NeuronFeatures.from_data(X, ZONAL, 4, pool_size=HUGE),
        lambda: nnf.NeuronFeatures.from_data(X, ZONAL, 1000, pool_size=1000),
        lambda: nnf.NeuronFeatures.from_data(X, ZONAL, 4, "relu", max_degree=HUGE),
        lambda: nnf.NeuronFeatures.from_data(X, gpflow.kernels.Polynomial(HUGE), 4),
        lambda: nnf.NeuronFeatures.from_data(X, kernels.PowerSeries(np.ones(1000)), 4),
        lambda: nnf.NeuronFeatures(np.ones((10**5, 2))),
        lambda: nnf.SphericalHarmonicFeatures.from_data(X, ZONAL, HUGE),
        lambda: nnf.SphericalHarmonicFeatures(100, [1, 0, 0, 0, 0, 0, HUGE]),
        lambda: nnf.SphericalHarmonicFeatures(2, [0] * 10**5 + [1]),
        lambda: nnf.QuadratureFeatures.from_data(X, ZONAL, HUGE),
        lambda: nnf.activations.Polynomial(np.ones(1000)),
        lambda: kernels.PowerSeries(np.ones(10**5)),
        lambda: kernels.NTK(2, depth=HUGE),
        lambda: kernels.NNGP(2, depth=1100),
        lambda: kernels.ZonalMatern(10**10),
        lambda: ZONAL.coefficients(HUGE),
    ],
)
def test_sizes_past_a_limit_are_refused_with_the_limit(call):
    with pytest.raises(ValueError, match=r"(at most|stops at) \d"):
        call()


@pytest.mark.parametrize("cls", [kernels.NNGP, kernels.NTK])
def test_the_deepest_kernels_are_finite_at_any_scale_of_weights(cls):
    true = cls(2, depth=100)(X)
    for weight_variance in (1e-6, 1e6):
        found = cls(2, depth=100, weight_variance=weight_variance)(X)
        np.testing.assert_allclose(found, true, rtol=1e-6, equal_nan=False)
    assert tf.reduce_all(tf.math.is_finite(cls(2, "erf", 100).coefficients(4)))
