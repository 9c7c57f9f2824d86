"""The path for orthonormal features equals GPflow's dense one, and factorises nothing."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuu
from gpflow.kullback_leiblers import gauss_kl, prior_kl
from gpflow.posteriors import IndependentPosteriorSingleOutput, create_posterior

from tests.contract import regression_data
from tests.pairs import Pair

ORTHONORMAL = [Pair("harmonics", "matern32"), Pair("quadrature", "rule:rq+white")]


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
