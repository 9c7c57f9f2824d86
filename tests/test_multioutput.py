"""Multi-output kernels and `active_dims`, against one single-output model for each latent."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.inducing_variables import (
    SeparateIndependentInducingVariables,
    SharedIndependentInducingVariables,
)
from gpflow.kernels import LinearCoregionalization, SeparateIndependent, SharedIndependent
from gpflow.likelihoods import Gaussian

import gpflow_nnfeatures as nnf
from tests.contract import finite_gradients, nystrom, regression_data
from tests.pairs import ONE_PER_FAMILY, REPRESENTATIVES, Pair

stock = gpflow.kernels
MIXING = np.array([[1.0, 0.5], [-1.0, 2.0], [0.3, 0.0]])


def assert_matches_its_latents(features, kernel, X, X_moved, only_mixed=False):
    """The multi-output models get `X_moved`, and the single-output ones X."""
    rng, M = np.random.default_rng(0), features.num_inducing
    q_mu, q_sqrt = rng.standard_normal((M, 2)), np.tril(rng.uniform(0.1, 1, (2, M, M)))
    other = gpflow.utilities.deepcopy(kernel)
    for parameter in other.trainable_parameters:
        parameter.assign(1.3 * parameter)
    features, kernel, other = map(gpflow.utilities.freeze, (features, kernel, other))  # For speed.

    def latent(kernel, i):
        model = gpflow.models.SVGP(
            kernel, Gaussian(), features, q_mu=q_mu[:, [i]], q_sqrt=q_sqrt[[i]]
        )
        return np.array(model.predict_f(X))

    first = latent(kernel, 0)
    same, different = (np.concatenate([first, latent(k, 1)], -1) for k in (kernel, other))
    mixed = different[0] @ MIXING.T, different[1] @ MIXING.T**2
    for multi, true in [
        (SharedIndependent(kernel, 2), same),
        (SeparateIndependent([kernel, other]), different),
        (LinearCoregionalization([kernel, other], MIXING), mixed),
    ][2 * only_mixed :]:
        for wrapped in (
            SharedIndependentInducingVariables(features),
            SeparateIndependentInducingVariables([features, features]),
        ):
            model = gpflow.models.SVGP(
                multi, Gaussian(), wrapped, q_mu=q_mu, q_sqrt=q_sqrt, num_latent_gps=2
            )
            # GPflow adds its own jitter here, also to orthonormal features.
            np.testing.assert_allclose(model.predict_f(X_moved), true, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(model.posterior().predict_f(X_moved), true, rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize("pair", ONE_PER_FAMILY, ids=str)
def test_every_wrapper_ignores_inactive_columns(pair):
    X = regression_data(12, 2)[0]
    features, kernel = pair.build(X, 4, width=1, active_dims=[1])
    assert_matches_its_latents(features, kernel, X, X + np.array([5.0, 0.0]))


@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize("full_cov", [False, True])
@pytest.mark.parametrize("name", ["se", "polynomial", "se+linear", "power-series"])
def test_active_dims_are_honoured_or_refused_with_a_remedy(name, full_cov):
    X = regression_data(6, 2)[0]
    features, kernel = Pair("unpooled", name).build(X, 3, width=1, active_dims=[1])
    features, kernel = map(gpflow.utilities.freeze, (features, kernel))
    true = gpflow.models.SVGP(kernel, Gaussian(), features).predict_f(X, full_cov)[1]
    mixed = LinearCoregionalization([kernel], np.ones((1, 1)))
    shared = SharedIndependentInducingVariables(features)
    separate = SeparateIndependentInducingVariables([features])
    for multi, wrapped in [
        (SharedIndependent(kernel, 1), shared),
        (SharedIndependent(kernel, 1), separate),
        (SeparateIndependent([kernel]), shared),
        (mixed, separate),
        (mixed, gpflow.inducing_variables.FallbackSharedIndependentInducingVariables(features)),
    ]:
        model = gpflow.models.SVGP(multi, Gaussian(), wrapped)
        is_sliced = isinstance(multi, SharedIndependent) and wrapped is shared
        if is_sliced or name == "power-series" or (name == "se" and not full_cov):
            np.testing.assert_allclose(model.predict_f(X, full_cov)[1], true, atol=1e-5)
            continue
        with pytest.raises(ValueError, match="ignores the active_dims"):
            model.predict_f(X, full_cov)
        if wrapped in (shared, separate):
            found = model.posterior().predict_f(X, full_cov)[1]
            np.testing.assert_allclose(found, true, atol=1e-5)


def test_cglb_and_traced_models_refuse_stock_active_dims_too():
    X, Y = regression_data(6, 2)
    features, kernel = Pair("learned", "linear").build(X, 1, width=1, active_dims=[1])
    with pytest.raises(ValueError, match=r"CGLB ignores the active_dims.*Use SGPR"):
        gpflow.models.CGLB((X, Y), kernel, features).elbo()
    wrapped = SharedIndependentInducingVariables(features)
    model = gpflow.models.SVGP(SeparateIndependent([kernel]), Gaussian(), wrapped)
    with pytest.raises(ValueError, match="PowerSeries stands in"):
        model.training_loss_closure((X, Y))()


@pytest.mark.slow
def test_coregionalisation_of_one_feature_two_latents_and_three_outputs():
    X = regression_data(6, 2)[0]
    for pair in (
        Pair("learned", "ntk-relu"),
        Pair("harmonics", "ntk-relu"),
        Pair("quadrature", "se"),
    ):
        assert_matches_its_latents(*pair.build(X, 1), X, X, only_mixed=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [*REPRESENTATIVES, Pair("quadrature", "anova-se"), Pair("learned", "matern+white")],
    ids=str,
)
def test_active_dims_equal_slicing_by_hand_under_any_batch_size(pair):
    X, Y = regression_data(12, 3)
    features, kernel = pair.build(X, width=2, active_dims=[2, 1])
    true = nystrom(*pair.build(X[:, [2, 1]]), X[:, [2, 1]])
    if not pair.kernel.startswith("rule:"):  # A rule is fitted to its columns in their own order.
        np.testing.assert_allclose(nystrom(features, kernel, X), true, atol=1e-8)
    model = gpflow.models.SGPR((X, Y), kernel, features)
    predict = tf.function(
        model.posterior().predict_f,
        input_signature=[tf.TensorSpec([None, 3], tf.float64)],
        autograph=False,
    )
    for rows in (1, 7):
        np.testing.assert_allclose(
            predict(X[:rows] + np.array([5.0, 0, 0])), model.predict_f(X[:rows]), atol=1e-8
        )


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize("pair", ONE_PER_FAMILY, ids=str)
def test_the_loss_and_its_gradients_compile_under_xla(pair):
    X, Y = regression_data(12, 2)
    features, kernel = pair.build(X, 4)
    q_mu = np.ones((features.num_inducing, 1))
    model = gpflow.models.SVGP(kernel, Gaussian(), features, q_mu=q_mu)
    variables = model.trainable_variables
    compiled = tf.function(
        lambda: tf.gradients(model.elbo((X, Y)), variables), jit_compile=True, autograph=False
    )
    eager = finite_gradients(lambda: model.elbo((X, Y)), variables)
    for found, true in zip(compiled(), eager, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(found), true, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("is_finite_rank", [False, True])
def test_fourier_features_take_a_sum_on_separate_columns_plus_white(is_finite_rank):
    X, Y = regression_data(60, 3)
    parts = stock.SquaredExponential(active_dims=[0]), stock.SquaredExponential(active_dims=[1, 2])
    exact = kernel = parts[0] + parts[1] + stock.White(1e-4)
    if is_finite_rank:
        kernel = nnf.kernels.QuadratureKernel.from_data(X, exact, 150, seed=0)
    features = nnf.QuadratureFeatures.from_data(X, kernel, 150 if is_finite_rank else 60, seed=0)
    sparse = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)
    full = gpflow.models.GPR((X, Y), exact, noise_variance=0.1)
    assert float(sparse.elbo()) == pytest.approx(float(full.log_marginal_likelihood()), abs=0.2)
    np.testing.assert_allclose(sparse.predict_f(X), full.predict_f(X), atol=0.01)
