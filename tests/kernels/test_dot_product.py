import re

import numpy as np
import pytest
import tensorflow as tf

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import kernels
from tests.contract import regression_data


@pytest.mark.parametrize(
    ("make", "tau"),
    [
        (kernels.ExpDotProduct, np.exp),
        (kernels.CoshDotProduct, np.cosh),
        (lambda **kw: kernels.PowerSeries([1, 0, 3, 0], **kw), lambda t: 1 + 3 * t**2),
    ],
)
def test_values(make, tau):
    X, lengthscales = regression_data(5, 2)[0], np.array([0.5, 2.0])
    true = 3 * tau(X / lengthscales**2 @ X.T)
    kernel = make(variance=3.0, lengthscales=lengthscales)
    np.testing.assert_allclose(kernel(X), true)
    np.testing.assert_allclose(kernel(X, full_cov=False), np.diag(true))


@pytest.mark.parametrize("coefficients", [[1, -1], [0, 0], [], [1, np.nan]])
def test_a_series_that_is_no_kernel_is_refused(coefficients):
    with pytest.raises(ValueError, match="non-negative"):
        kernels.PowerSeries(coefficients)


@pytest.mark.parametrize("cls", [kernels.ExpDotProduct, kernels.CoshDotProduct])
def test_overflow_names_a_lengthscale_that_works(cls):
    X = 100 * regression_data(20, 3)[0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="use lengthscales="):
        tf.function(cls())(X)
    with pytest.raises(ValueError, match="overflows") as refusal:
        nnf.NeuronFeatures.from_data(X, cls(), 4)
    kernel = cls(lengthscales=float(re.search(r"lengthscales=(\S+)", str(refusal.value))[1]))
    assert nnf.NeuronFeatures.from_data(X, kernel, 4).num_inducing == 4
    assert np.max(kernel(X)) < 100


@pytest.mark.parametrize("cls", [kernels.ExpDotProduct, kernels.CoshDotProduct])
def test_a_far_row_has_one_value_however_the_kernel_is_made_and_called(cls):
    X, trained = tf.constant([[0.5, 0.2], [9.0, 3.0]], tf.float64), cls(lengthscales=2.0)
    trained.lengthscales.assign(1.0)
    shortened = X.numpy() * [[1], [np.sqrt(40 / 90)]]
    for kernel in (trained, cls()):
        with tf.GradientTape():
            taped = kernel(X, X)
        for found in (kernel(X, X), taped, tf.function(kernel)(X, X)):
            np.testing.assert_allclose(found, kernel.tau(shortened @ shortened.T))
