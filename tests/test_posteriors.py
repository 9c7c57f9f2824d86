"""Our posteriors equal GPflow's own, and that for orthonormal features factorises nothing."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuu
from gpflow.inducing_variables import InducingVariables
from gpflow.kullback_leiblers import gauss_kl, prior_kl
from gpflow.posteriors import (
    IndependentPosteriorSingleOutput,
    create_posterior,
    get_posterior_class,
)

from gpflow_nnfeatures import posteriors
from gpflow_nnfeatures.plugin.posteriors import DensePosterior
from tests.contract import regression_data
from tests.pairs import FAMILIES, Pair

ORTHONORMAL = [Pair("harmonics", "matern32"), Pair("quadrature", "rule:rq+white")]


@pytest.mark.slow
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("q_form", ["none", "diagonal", "full"])
@pytest.mark.parametrize("pair", ORTHONORMAL, ids=str)
def test_equals_the_dense_path(pair, q_form, whiten):
    X, rng = regression_data(24, 2)[0], np.random.default_rng(0)
    features, kernel = pair.build(X, 300 if pair.family == "harmonics" else 9)
    M = features.num_inducing
    q_mu = tf.constant(rng.standard_normal((M, 3)))
    shape = {"none": None, "diagonal": (M, 3), "full": (3, M, M)}[q_form]
    q_sqrt = shape and tf.constant(rng.uniform(0.01, 0.1, shape))
    fast, dense = (
        make(kernel, features, q_mu, q_sqrt, whiten, precompute_cache=None)
        for make in (create_posterior, IndependentPosteriorSingleOutput)
    )
    assert type(fast) is not type(dense)
    for flags in [(False, False), (True, False), (False, True), (True, True)]:
        expected = dense.fused_predict_f(X[:4], *flags)
        results = [fast.fused_predict_f(X[:4], *flags)]
        if not flags[1]:
            batched = fast.fused_predict_f(X.reshape(2, 3, 4, 2), *flags)
            results.append([value[0, 0] for value in batched])
        for result in results:
            for found, true in zip(result, expected, strict=True):
                assert found.shape == true.shape
                np.testing.assert_allclose(found, true, rtol=0, atol=1e-10)
    if q_sqrt is not None:
        true = gauss_kl(q_mu, q_sqrt, Kuu(features, kernel))
        assert abs(prior_kl(features, kernel, q_mu, q_sqrt, whiten=whiten) - true) < 1e-10


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("pair", ORTHONORMAL, ids=str)
def test_a_stock_svgp_does_no_cholesky(pair, whiten):
    X, Y = regression_data(24, 2)
    features, kernel = pair.build(X, 9)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, whiten=whiten)
    graph = tf.function(model.elbo).get_concrete_function((X, Y)).graph
    operations = {operation.type for operation in graph.get_operations()}
    assert "MatMul" in operations
    assert not operations & {"Cholesky", "MatrixTriangularSolve"}


@pytest.mark.parametrize("is_diagonal", [False, True])
@pytest.mark.parametrize(
    ("size", "latents", "lengthscale", "whiten"),
    [
        *(
            (*case, whiten)
            for case in [(5, 1, 0.5), (131, 3, 0.1), (259, 1, 0.1)]
            for whiten in (False, True)
        ),
        (259, 2, 30.0, True),
    ],
)
def test_the_written_gradient_is_that_of_gpflows_own_code(
    size, latents, lengthscale, whiten, is_diagonal
):
    """The last Kuu is nearly all jitter."""
    X, rng = tf.Variable(regression_data(300, 2)[0]), np.random.default_rng(0)
    kernel = gpflow.kernels.SquaredExponential(2.0, lengthscale)
    features = FAMILIES["learned"](X.numpy(), kernel, size)
    q_mu = tf.Variable(rng.standard_normal((size, latents)))
    shape = (size, latents) if is_diagonal else (latents, size, size)
    q_sqrt = tf.Variable(rng.uniform(-1, 1, shape) / size)
    variables = [X, q_mu, q_sqrt, *kernel.trainable_variables, *features.trainable_variables]

    def results(make, kl):
        with tf.GradientTape() as tape:
            posterior = make(kernel, features, q_mu, q_sqrt, whiten, precompute_cache=None)
            mean, variance = posterior.fused_predict_f(X)
            loss = tf.reduce_sum(tf.sin(mean) * variance + tf.math.log(variance))
            divergence = kl(features, kernel, q_mu, q_sqrt, whiten=whiten)
            loss += divergence / 3
        return [mean, variance, divergence, *tape.gradient(loss, variables)]

    assert get_posterior_class(kernel, features) is DensePosterior
    ours = results(create_posterior, prior_kl)
    stock_kl = prior_kl.dispatch(InducingVariables, gpflow.kernels.Kernel, object, object)
    theirs = results(IndependentPosteriorSingleOutput, stock_kl)
    for found, true in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, true, rtol=0, atol=1e-6 * np.abs(true).max())


def test_many_rows_are_predicted_in_batches(monkeypatch):
    X, Y = regression_data(50, 2)
    features, kernel = Pair("learned", "se").build(X, 6)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=Y[:6])
    whole, sizes, evaluate = model.predict_f(X), [], type(features).evaluate

    def counted(self, kernel, rows):
        sizes.append(len(rows))
        return evaluate(self, kernel, rows)

    monkeypatch.setattr(posteriors, "BATCH_ROWS", 16)
    monkeypatch.setattr(type(features), "evaluate", counted)
    for predictor in (model, model.posterior()):
        np.testing.assert_allclose(predictor.predict_f(X), whole, atol=1e-9)
    assert sizes == 2 * [16, 16, 16, 2]
