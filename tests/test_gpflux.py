import gpflow
import gpflux
import numpy as np
import pytest
import tensorflow as tf
from gpflow.keras import tf_keras
from gpflux.sampling import KernelWithFeatureDecomposition, efficient_sample
from multipledispatch.conflict import ambiguities

import gpflow_nnfeatures.gpflux  # noqa: F401
from gpflow_nnfeatures.inducing_variables.base import Features
from tests.contract import regression_data
from tests.pairs import ONE_PER_FAMILY, Pair


@pytest.mark.slow
def test_a_two_layer_deep_gp_trains_and_samples():
    tf.random.set_seed(0)
    X = np.linspace(-2, 2, 60)[:, None]
    Y = np.sign(X)
    layers = []
    for mean in (gpflow.functions.Identity(), gpflow.functions.Zero()):
        features, kernel = Pair("learned", "se" if layers else "matern32").build(X, 8)
        layer = gpflux.layers.GPLayer(
            gpflow.kernels.SharedIndependent(kernel, 1),
            gpflow.inducing_variables.SharedIndependentInducingVariables(features),
            len(X),
            mean,
        )
        layer.q_sqrt.assign(0.01 * layer.q_sqrt)
        layers.append(layer)
    deep = gpflux.models.DeepGP(layers, gpflow.likelihoods.Gaussian(0.1))
    before, model = features.W.numpy(), deep.as_training_model()
    model.compile(tf_keras.optimizers.Adam(0.03))
    model.fit({"inputs": X, "targets": Y}, batch_size=60, epochs=150, verbose=0)
    assert np.std(deep.predict_f(X)[0] - Y) < 0.3
    assert np.abs(features.W.numpy() - before).max() > 0.01
    assert np.std(gpflux.models.deep_gp.sample_dgp(deep)(X) - Y) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("whiten", "q_diag"), [(True, False), (False, True)])
@pytest.mark.parametrize("pair", [*ONE_PER_FAMILY[:-1], Pair("relu+points", "matern32")], ids=str)
def test_draws_have_the_mean_and_covariance_of_predict_f(pair, whiten, q_diag):
    tf.random.set_seed(0)
    X, rng, draws = regression_data(20, 2)[0], np.random.default_rng(0), 8000
    features, kernel = pair.build(X, 4)
    M = features.num_inducing
    q_mu = rng.standard_normal((M, 1))
    q_sqrt = rng.uniform(0, 0.1, (M, 1)) if q_diag else np.tril(rng.uniform(0, 0.1, (1, M, M)))
    model = gpflow.models.SVGP(
        kernel,
        gpflow.likelihoods.Gaussian(),
        features,
        q_mu=q_mu,
        q_sqrt=q_sqrt,
        whiten=whiten,
        q_diag=q_diag,
    )
    # Each latent function is an independent draw.
    many = {"q_sqrt": np.repeat(q_sqrt, draws, int(q_diag)), "whiten": whiten}
    sample = efficient_sample(features, kernel, np.repeat(q_mu, draws, 1), **many)
    Xnew = 2 * X[:8]
    values = np.vstack([sample(Xnew[:3]), sample(Xnew[3:])])
    mean, cov = (value.numpy() for value in model.predict_f(Xnew, full_cov=True))
    sd = np.sqrt(np.diag(cov[0]))
    np.testing.assert_allclose((values.mean(1) - mean[:, 0]) / sd, 0, atol=4 / np.sqrt(draws))
    np.testing.assert_allclose(
        (np.cov(values) - cov[0]) / np.outer(sd, sd), 0, atol=6 / np.sqrt(draws)
    )


def test_the_wrapper_is_refused_where_it_ignores_active_dims():
    X = regression_data(8, 2)[0]

    def covariances(name):
        features, kernel = Pair("learned", name).build(X, 3, width=1, active_dims=[1])
        kernels = KernelWithFeatureDecomposition(kernel, None, np.ones((1, 1))), kernel
        models = [gpflow.models.SVGP(k, gpflow.likelihoods.Gaussian(), features) for k in kernels]
        return [model.predict_f(X, full_cov=True)[1] for model in models]

    np.testing.assert_allclose(*covariances("exp"))
    with pytest.raises(ValueError, match=r"ignores the active_dims.*Pass the kernel itself"):
        covariances("se")


@pytest.mark.slow
def test_a_draw_is_one_smooth_function_that_an_optimizer_can_climb():
    tf.random.set_seed(0)
    X = regression_data(20, 2)[0]
    features, kernel = Pair("learned", "se").build(X, 4)
    wrapped = KernelWithFeatureDecomposition(kernel, None, np.ones((1, 1)))
    sample = efficient_sample(
        features, wrapped, np.ones((4, 1)), q_sqrt=np.eye(4)[None], whiten=True
    )
    first = sample(X).numpy()
    sample(regression_data(2000, 2, seed=1)[0])
    kernel.variance.assign(100.0)
    np.testing.assert_allclose(sample(X[::-1])[::-1], first, atol=1e-12)

    slope = tf.function(lambda x: tf.gradients(sample(x), x)[0])(tf.constant(X)).numpy()
    step = np.array([1e-3, 0])
    numeric = (sample(X + step) - sample(X - step))[:, 0] / 2e-3
    np.testing.assert_allclose(slope[:, 0], numeric, atol=1e-3)
    assert not [p for p in ambiguities(efficient_sample.funcs) if Features in p[0] + p[1]]
