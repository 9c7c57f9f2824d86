import gpflow
import numpy as np
import pytest
from gpflow.covariances import Kuf, Kuu
from gpflow.inducing_variables import InducingPoints

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import ConcatenatedFeatures, NeuronFeatures, SphericalHarmonicFeatures
from tests.contract import fibonacci_sphere, nystrom, randomise, regression_data

stock = gpflow.kernels


def test_cross_covariances_match_the_inverse_kernel_on_a_dense_sphere():
    kernel = nnf.kernels.ZonalMatern(3, 2.5, on_sphere=True, variance=2.0)
    X, W = fibonacci_sphere(1200), regression_data(13, 3, on_sphere=True)[0]
    features = ConcatenatedFeatures(
        [
            randomise(NeuronFeatures(W[:6], max_degree=2, pool_size=3)),
            SphericalHarmonicFeatures(3, [1, 3, 5, 2]),
            InducingPoints(W[6:9]),
            NeuronFeatures(W[9:], 0.3, "relu", 5, pool_size=2),
        ]
    )
    z = Kuf(features, kernel, X).numpy()
    np.testing.assert_allclose(
        z @ np.linalg.solve(kernel(X), z.T), Kuu(features, kernel), atol=2e-4
    )


def test_features_per_summand_explain_the_sum_of_what_each_explains():
    X = regression_data(20, 3)[0]
    zonal, linear = nnf.kernels.NTK(2, active_dims=[0, 2]), stock.Linear([1.0, 2.0, 3.0])
    kernel = stock.White(0.3) + zonal + linear + stock.Constant(2.0)
    features = NeuronFeatures.from_data(X, kernel, 10, seed=0, max_degree=2)
    assert features.num_inducing == 10
    true = nystrom(features.parts[0], zonal, X) + linear(X) + 2.0
    np.testing.assert_allclose(nystrom(features, kernel, X), true, rtol=1e-5, atol=1e-5)


def test_white_needs_no_features():
    X, kernel = regression_data(20, 2)[0], nnf.kernels.NTK(1, active_dims=[1])
    features = NeuronFeatures.from_data(X, kernel + stock.White(), 5, seed=0)
    assert isinstance(features, NeuronFeatures)
    np.testing.assert_allclose(Kuf(features, stock.White() + kernel, X), Kuf(features, kernel, X))


def test_refusals():
    X, neurons = regression_data(20, 2)[0], NeuronFeatures(np.eye(2), max_degree=2)
    kernel = stock.SquaredExponential() + stock.Linear()
    with pytest.raises(TypeError, match="ConcatenatedFeatures"):
        Kuu(neurons, kernel)
    with pytest.raises(ValueError, match="pass `summands`"):
        Kuu(ConcatenatedFeatures([neurons] * 3), kernel)
    with pytest.raises(ValueError, match="at least 3"):
        NeuronFeatures.from_data(X, kernel, 2, "cos")
    with pytest.raises(TypeError, match="No exact covariance"):
        Kuu(ConcatenatedFeatures([neurons, NeuronFeatures(X, None, "cos")]), kernel.kernels[0])
    with pytest.raises(TypeError, match="list of our features"):
        ConcatenatedFeatures([neurons, X])
