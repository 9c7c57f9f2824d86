"""`to_neurons` keeps a model's ELBO and predictions, and lets it improve."""

import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import inducing_variables as wrappers

import gpflow_nnfeatures as nnf
from tests.contract import assert_valid_bound, lbfgs, regression_data
from tests.pairs import ANY, KERNELS, Pair

pytestmark = pytest.mark.usefixtures("no_shape_checks")
stock = gpflow.kernels
X, Y = regression_data(40, 2)


def svgp(kernel, inducing, latents=1, **options):
    model = gpflow.models.SVGP(
        kernel, gpflow.likelihoods.Gaussian(), inducing, num_latent_gps=latents, **options
    )
    rng = np.random.default_rng(0)
    model.q_mu.assign(rng.standard_normal(model.q_mu.shape))
    model.q_sqrt.assign(model.q_sqrt * rng.uniform(0.1, 1, model.q_sqrt.shape))
    return model


def assert_intact(model, X=X, Y=Y):
    converted = pickle.loads(pickle.dumps(nnf.to_neurons(model)))
    data = [] if isinstance(model, gpflow.models.SGPR) else [(X, Y)]
    assert float(converted.elbo(*data)) == pytest.approx(float(model.elbo(*data)), rel=1e-6)
    np.testing.assert_allclose(converted.predict_f(X), model.predict_f(X), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ANY, "matern+white", "ntk-relu", "polynomial", "exp", "deep-se"])
def test_any_kernel(name):
    rows = Pair("learned", name).rows(X)
    assert_intact(svgp(KERNELS[name](2), rows[:7]), rows)


@pytest.mark.parametrize("variance", [1e-4, 50.0])
@pytest.mark.parametrize("options", [{}, {"whiten": False}, {"q_diag": True}, None], ids=str)
def test_a_kuu_that_is_mostly_jitter(options, variance):
    kernel = stock.RBF(variance, 3.0, active_dims=[1])
    if options is None:
        assert_intact(gpflow.models.SGPR((X, Y), kernel, X[:20], noise_variance=1e-4))
    else:
        assert_intact(svgp(kernel, X[:20], **options))


def points(start=0):
    return wrappers.InducingPoints(X[start : start + 5])


@pytest.mark.parametrize(
    "kernel",
    [
        stock.SharedIndependent(stock.Matern32(3.0), 2),
        stock.LinearCoregionalization([stock.RBF(2.0), stock.Matern52()], np.tri(2)),
    ],
    ids=["one kernel", "two kernels"],
)
@pytest.mark.parametrize(
    "inducing",
    [
        wrappers.SharedIndependentInducingVariables(points()),
        wrappers.SeparateIndependentInducingVariables([points(), points(5)]),
    ],
    ids=["shared", "separate"],
)
def test_several_outputs(kernel, inducing):
    assert_intact(svgp(kernel, inducing, 2), Y=np.hstack([Y, -Y]))


def test_a_trained_model_goes_on_to_a_better_bound_and_the_original_stays():
    model = gpflow.models.SGPR((X, Y), stock.Matern32() + stock.White(0.01), X[:3])
    lbfgs(model, model.training_loss, 300)
    before, converted = float(model.elbo()), nnf.to_neurons(model)
    lbfgs(converted, converted.training_loss, 100)
    assert float(converted.elbo()) > before + 1
    assert float(model.elbo()) == before
    assert_valid_bound(converted)
    np.testing.assert_allclose(nnf.to_network(converted)(X), converted.predict_f(X)[0], atol=1e-9)


@pytest.mark.parametrize("prior_on", ["constrained", "unconstrained"])
@pytest.mark.parametrize("case", ["all columns", "one column", "shared"])
def test_a_prior_on_the_points_keeps_the_loss_and_its_slope(case, prior_on):
    prior = tfp.distributions.Normal(X[5:10], np.array([0.5, 2.0]))
    transform = tfp.bijectors.Scale(np.float64(3)) if case == "all columns" else None
    Z = gpflow.Parameter(X[:5], transform=transform, prior=prior, prior_on=prior_on)
    inducing, data = wrappers.InducingPoints(Z), (X, Y)
    kernel = stock.RBF(active_dims=[1] if case == "one column" else None)
    if case == "shared":
        kernel = stock.LinearCoregionalization([kernel, stock.Matern32()], np.ones((1, 2)))
        inducing = wrappers.SharedIndependentInducingVariables(inducing)
    model = svgp(kernel, inducing, 1 + (case == "shared"))
    converted = pickle.loads(pickle.dumps(nnf.to_neurons(model)))
    assert float(converted.training_loss(data)) == pytest.approx(float(model.training_loss(data)))
    assert "prior_on_points" in gpflow.utilities.tabulate_module_summary(converted)
    neurons = getattr(
        converted.inducing_variable, "inducing_variables", [converted.inducing_variable]
    )
    with tf.GradientTape() as tape:
        density = model.log_prior_density() + converted.log_prior_density()
    true, *found = tape.gradient(density, [p.variables[0] for p in (Z, *(n.W for n in neurons))])
    np.testing.assert_allclose(sum(found)[::2, -1], true[:, -1])


def test_frozen_points_stay_frozen():
    model = svgp(stock.RBF(), X[:1])
    gpflow.set_trainable(model.inducing_variable, False)
    features = nnf.to_neurons(model, pool_size=3).inducing_variable
    assert (features.W.trainable, features.mixing.trainable) == (False, True)
    assert features.W.shape == (3, 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gpflow.models.GPR((X, Y), stock.RBF()), "sparse model"),
        (svgp(stock.RBF(), wrappers.Multiscale(X[:3], np.ones((3, 2)))), "not Multiscale"),
        (svgp(stock.SharedIndependent(stock.RBF(), 2), points()), "SharedIndependentInducing"),
    ],
)
def test_what_cannot_be_converted_is_refused(model, message):
    with pytest.raises(TypeError, match=message):
        nnf.to_neurons(model)
