import gpflow
import numpy as np
import pytest
import tensorflow as tf

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.parameters import SlowSoftplus
from tests.contract import finite_gradients, regression_data


def test_it_inverts_and_knows_its_slope():
    x, transform = np.array([-1e4, -30, -4.001, -4, -3.999, 0, 50]), SlowSoftplus()
    y = transform.forward(x).numpy()
    np.testing.assert_allclose(y[3:], np.logaddexp(0, x[3:]))
    np.testing.assert_allclose(transform.inverse(y), x, atol=1e-10)
    slope = (transform.forward(x + 1e-6) - transform.forward(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(tf.exp(transform.forward_log_det_jacobian(x, 0)), slope, rtol=1e-5)


def test_a_negative_lengthscale_cannot_be_assigned():
    with pytest.raises(tf.errors.InvalidArgumentError, match="incompatible"):
        nnf.kernels.NTK(1).lengthscales.assign([-1.0])


def test_a_wild_trial_step_leaves_the_bound_finite():
    X, Y = regression_data(200, 3)
    kernel = nnf.kernels.ZonalMatern(3)
    model = gpflow.models.SGPR(
        (X, Y), kernel, nnf.SphericalHarmonicFeatures.from_data(X, kernel, 30)
    )
    kernel.lengthscales.unconstrained_variable.assign([-60.0, 10.0, 30.0])
    finite_gradients(model.elbo, model.trainable_variables)
    assert -np.inf < float(model.elbo()) < -1e6
