"""Stock GPflow models train with our features, and the models that we fit predict as they do."""

import itertools
import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.keras import tf_keras
from gpflow.likelihoods import Bernoulli, Gaussian, Softmax
from gpflow.optimizers import NaturalGradient
from scipy.stats import multivariate_normal

import gpflow_nnfeatures as nnf
from tests import stored_fits
from tests.contract import (
    assert_valid_bound,
    exact_evidence,
    finite_gradients,
    lbfgs,
    nystrom,
    regression_data,
)
from tests.pairs import KERNELS, REPRESENTATIVES, Pair

each_family = pytest.mark.parametrize("pair", REPRESENTATIVES, ids=str)


def svgp(pair, X, likelihood, num_inducing=8, **options):
    features, kernel = pair.build(X, num_inducing)
    return gpflow.models.SVGP(kernel, likelihood, features, num_data=len(X), **options)


def adam(model, loss, steps, natural_step=None, optimizer=tf_keras.optimizers.Adam):
    if natural_step:
        gpflow.set_trainable([model.q_mu, model.q_sqrt], False)
        natural = NaturalGradient(natural_step)
    optimizer, variables = optimizer(0.05), model.trainable_variables

    @tf.function(autograph=False)
    def step():
        if natural_step:
            natural.minimize(loss, [(model.q_mu, model.q_sqrt)])
        optimizer.apply_gradients(zip(tf.gradients(loss(), variables), variables, strict=True))

    for _ in range(steps):
        step()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "whiten"),
    [*zip(REPRESENTATIVES, itertools.cycle([False, True]), strict=False)],
    ids=str,
)
def test_one_natural_step_reaches_sgpr_and_every_way_to_predict_agrees(pair, whiten):
    X, Y = regression_data(30, 2)
    Y = np.hstack([Y, Y**2])
    mean_function = gpflow.functions.Linear(np.eye(2), np.ones(2))
    model = svgp(
        pair, X, Gaussian(0.1), whiten=whiten, num_latent_gps=2, mean_function=mean_function
    )
    NaturalGradient(1.0).minimize(lambda: model.training_loss((X, Y)), [(model.q_mu, model.q_sqrt)])
    collapsed = gpflow.models.SGPR(
        (X, Y),
        model.kernel,
        model.inducing_variable,
        noise_variance=0.1,
        mean_function=mean_function,
    )
    assert float(model.elbo((X, Y))) == pytest.approx(float(collapsed.elbo()), abs=1e-5)
    for full_cov in (False, True):
        true = collapsed.predict_f(X[:6] + 0.1, full_cov)
        for predictor in (model, model.posterior(), collapsed.posterior()):
            for found, value in zip(predictor.predict_f(X[:6] + 0.1, full_cov), true, strict=True):
                np.testing.assert_allclose(found, value, atol=1e-6)
    # Leading dimensions give one covariance for each batch.
    mean, cov = model.predict_f((X[:6] + 0.1).reshape(2, 3, 2), full_cov=True)
    np.testing.assert_allclose(mean[1], true[0][3:], atol=1e-6)
    np.testing.assert_allclose(cov[1], true[1][:, 3:, 3:], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (Pair("learned", "ntk-relu"), {"whiten": False}),
        (Pair("softplus", "matern32"), {"q_diag": True}),
        (Pair("harmonics", "matern32"), {"q_diag": True, "whiten": False}),
    ],
    ids=str,
)
def test_scipy_fits_a_regression(pair, options):
    X, Y = regression_data(60, 1)
    model = svgp(pair, X, Gaussian(), **options)
    loss = model.training_loss_closure((X, Y), compile=False)
    lbfgs(model, loss, 200)
    assert np.std(model.predict_f(X)[0] - Y) < 0.2


@pytest.mark.slow
def test_adam_fits_three_classes_on_minibatches_of_unknown_size():
    tf.random.set_seed(0)
    X = regression_data(90, 2)[0]
    labels = np.digitize(np.arctan2(*X.T), [-1, 1])[:, None]
    model = svgp(Pair("learned", "matern32"), X, Softmax(3), num_latent_gps=3)
    batches = iter(tf.data.Dataset.from_tensor_slices((X, labels)).repeat().batch(45))
    adam(
        model,
        model.training_loss_closure(batches, compile=False),
        100,
        None,
        tf.keras.optimizers.Adam,
    )
    assert np.mean(np.argmax(model.predict_f(X)[0], 1) == labels[:, 0]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["learned", "relu"])
def test_natural_gradients_classify_with_coincident_and_parallel_neurons(activation):
    X = regression_data(60, 2)[0]
    Y = 1.0 * (X[:, :1] > X[:, 1:] ** 2)
    features = nnf.NeuronFeatures(np.vstack([X[:4], X[:4], 2 * X[:4]]), None, activation)
    model = gpflow.models.SVGP(nnf.kernels.NNGP(2), Bernoulli(), features)
    adam(model, lambda: model.training_loss((X, Y)), 60, natural_step=0.3)
    assert np.mean((model.predict_y(X)[0].numpy() > 0.5) == Y) > 0.9


@pytest.mark.slow
def test_adam_trains_sgpr():
    X, Y = regression_data(40, 2)
    features, kernel = Pair("gelu", "zonal-se").build(X, 14)  # Enough for cubic neurons.
    model = gpflow.models.SGPR((X, Y), kernel, features)
    adam(model, model.training_loss, 100)
    assert np.std(model.predict_f(X)[0] - Y) < 0.3
    assert_valid_bound(model)


@each_family
def test_fitc_cglb_and_sgpmc(pair):
    X, Y = regression_data(20, 2)
    features, kernel = pair.build(X)
    sgpr = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)

    cglb = gpflow.models.CGLB((X, Y), kernel, features, noise_variance=0.1, cg_tolerance=1e-6)
    assert sgpr.elbo() - 1e-6 <= cglb.elbo() <= exact_evidence(sgpr) + 1e-6

    fitc = gpflow.models.GPRFITC((X, Y), kernel, features, noise_variance=0.1)
    covariance = nystrom(features, kernel, X)
    np.fill_diagonal(covariance, kernel(X, full_cov=False) + 0.1)
    true = multivariate_normal(cov=covariance).logpdf(Y[:, 0])
    assert float(fitc.fitc_log_marginal_likelihood()) == pytest.approx(true)

    sampled = gpflow.models.SGPMC((X, Y), kernel, Gaussian(0.1), inducing_variable=features)
    sampled.V.assign(np.linspace(-1, 1, features.num_inducing)[:, None])
    same_mean = gpflow.models.SVGP(kernel, Gaussian(), features, q_mu=sampled.V.numpy())
    np.testing.assert_allclose(sampled.predict_f(X)[0], same_mean.predict_f(X)[0], atol=1e-12)
    for model in (fitc, sampled):
        finite_gradients(model.training_loss, model.trainable_variables)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matern12", "ntk-relu", "se", "exp"])
@pytest.mark.parametrize("pool_size", [1, 2])
def test_variance_is_positive_on_a_neuron_with_almost_no_noise(name, pool_size):
    X, Y = regression_data(12, 3)
    kernel = KERNELS[name](3)
    features = nnf.NeuronFeatures(np.repeat(X, pool_size, 0), pool_size=pool_size)
    likelihood = Gaussian(1e-6, variance_lower_bound=1e-12)
    model = gpflow.models.SVGP(kernel, likelihood, features)
    NaturalGradient(1.0).minimize(lambda: model.training_loss((X, Y)), [(model.q_mu, model.q_sqrt)])
    collapsed = gpflow.models.SGPR((X, Y), kernel, features, likelihood=likelihood)
    exact = gpflow.models.GPR((X, Y), kernel, likelihood=likelihood).predict_f(X)[1].numpy()
    for predictor in (model, model.posterior(), collapsed, collapsed.posterior()):
        variance = predictor.predict_f(X)[1].numpy()
        assert np.all(variance > 0.9 * exact)
        assert np.all(variance[:, 0] < 3e-6 * kernel(X, full_cov=False))


def assert_predicts_as_stock(model, X=stored_fits.X_NEW):
    stock = gpflow.models.SVGP(
        model.kernel,
        model.likelihood,
        model.inducing_variable,
        mean_function=model.mean_function,
        num_latent_gps=model.num_latent_gps,
        q_mu=model.q_mu.numpy(),
        q_sqrt=model.q_sqrt.numpy(),
    )
    np.testing.assert_allclose(model.predict_y(X), stock.predict_y(X), rtol=1e-9, atol=1e-12)
    return stock


@pytest.mark.usefixtures("no_shape_checks")
def test_a_fitted_model_follows_every_change_between_predictions():
    model = stored_fits.streamed(stored_fits.Y, None, stored_fits.X)
    line = model.kernel.kernel.kernels[0]
    for change in [
        lambda: None,
        lambda: model.q_sqrt.assign(2 * model.q_sqrt),
        lambda: model.q_sqrt.unconstrained_variable.scatter_nd_add([[0, 0]], [1.0]),
        lambda: model.q_mu.assign(-model.q_mu),
        lambda: line.variance.assign(3 * line.variance),
        lambda: setattr(line, "variance", gpflow.Parameter(0.3)),
        lambda: line.active_dims.fill(1),
        lambda: setattr(model, "likelihood", gpflow.likelihoods.StudentT()),
        lambda: setattr(model.likelihood, "df", 9.0),
    ]:
        change()
        assert_predicts_as_stock(model)
    assert_predicts_as_stock(pickle.loads(pickle.dumps(model)))


@pytest.mark.usefixtures("no_shape_checks")
def test_outputs_share_a_loop_only_while_their_kernels_are_of_one_form():
    X, Y = stored_fits.X, stored_fits.Y
    model = stored_fits.quietly(nnf.fit_streaming, (X, np.c_[Y, X]), gpflow.kernels.RBF(), 15)
    true = assert_predicts_as_stock(model).predict_f(X[:4], full_cov=True)
    for found, value in zip(
        model.predict_f(X[:8].reshape(2, 4, 2), full_cov=True), true, strict=True
    ):
        np.testing.assert_allclose(found[0], value, rtol=1e-9, atol=1e-12)
    last = model.kernel.kernels[-1]
    last.kernel.lengthscales.assign(2 * last.kernel.lengthscales)
    assert_predicts_as_stock(model)
    last.kernel = gpflow.kernels.Matern12(lengthscales=[1.0, 2.0])
    assert_predicts_as_stock(model)


@pytest.mark.usefixtures("no_shape_checks")
def test_a_fitted_model_keeps_its_gradients_and_a_posterior_its_cache(tmp_path):
    model, X = stored_fits.MODELS["streamed"](), stored_fits.X_NEW
    posterior, before = model.posterior(), model.predict_f(X)
    with tf.GradientTape() as tape:
        variance = model.predict_f(X)[1]
    root = model.q_sqrt.unconstrained_variable
    slope = tf.reduce_sum(tape.gradient(variance, root) * root)
    root.assign(2 * root)
    after = model.predict_f(X)
    assert float(slope) == pytest.approx(np.sum(after[1] - before[1]) * 2 / 3)  # It is quadratic.
    np.testing.assert_allclose(posterior.predict_f(X), before, rtol=1e-9)
    module = tf.Module()
    module.posterior, signature = posterior, [tf.TensorSpec([None, 2], tf.float64)]
    module.predict_f = tf.function(posterior.predict_f, signature, autograph=False)
    tf.saved_model.save(module, tmp_path)
    opened = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(opened.predict_f(X), before, rtol=1e-7)
    posterior.update_cache()
    np.testing.assert_allclose(posterior.predict_f(X), after, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize("num_outputs", [1, 2])
def test_a_fitted_model_has_the_derivatives_of_a_stock_one(num_outputs):
    data = stored_fits.X, np.c_[stored_fits.Y, stored_fits.X][:, :num_outputs]
    model = stored_fits.quietly(nnf.fit_streaming, data, gpflow.kernels.RBF(), 15)
    X, stock = tf.constant(stored_fits.X[:3]), assert_predicts_as_stock(model)

    def derivatives(model, predictor):
        sources = [X, *model.kernel.trainable_variables, *model.q_sqrt.variables]
        with tf.GradientTape() as outer:
            outer.watch(X)
            with tf.GradientTape() as tape:
                tape.watch(X)
                total = tf.reduce_sum(predictor.predict_f(X))
            first = tape.gradient(total, sources if predictor is model else [X])
            size = sum(tf.reduce_sum(slope**2) for slope in first)
        with tf.autodiff.ForwardAccumulator(X, tf.ones_like(X)) as forward:
            variance = predictor.predict_f(X)[1]
        return [*first, *outer.gradient(size, sources[: len(first)]), forward.jvp(variance)]

    for ours, theirs in [(model, stock), (model.posterior(), stock.posterior())]:
        for found, true in zip(derivatives(model, ours), derivatives(stock, theirs), strict=True):
            np.testing.assert_allclose(found, true, rtol=1e-6, atol=1e-9)
