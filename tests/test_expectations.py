"""Expectations of pools over Gaussian inputs, against quadrature of their own Kuf."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf
from gpflow.expectations import expectation
from gpflow.probability_distributions import DiagonalGaussian, Gaussian
from gpflow.quadrature import mvnquad

import gpflow_nnfeatures as nnf
from tests.contract import lbfgs, regression_data
from tests.pairs import FAMILIES
from tests.test_changed_kernels import Warped

pytestmark = pytest.mark.usefixtures("no_shape_checks")
stock = gpflow.kernels
X = regression_data(20, 2)[0]
CLOSED_FORMS = {
    "se": lambda: stock.RBF(2.0, [0.8, 1.5]),
    "one column": lambda: stock.RBF(active_dims=[1]),
    "linear": lambda: stock.Linear([0.5, 2.0]),
    "se+white": lambda: stock.RBF(active_dims=[1, 0], lengthscales=[1.0, 2.0]) + stock.White(0.1),
    "se+linear": lambda: stock.RBF() + stock.Linear(),
    "product": lambda: stock.RBF(active_dims=[0]) * stock.RBF(2.0, active_dims=[1]),
}


def assert_matches_quadrature(features, kernel, p, nghp):
    def values(x):
        return tf.transpose(Kuf(features, kernel, x))

    pair, cov = (kernel, features), p.cov if p.cov.ndim == 3 else tf.linalg.diag(p.cov)
    first = mvnquad(values, p.mu, cov, 20)
    second = mvnquad(lambda x: values(x)[:, None] * values(x)[..., None], p.mu, cov, 20)
    np.testing.assert_allclose(expectation(p, pair, nghp=nghp), first, atol=1e-7)
    np.testing.assert_allclose(expectation(p, pair, pair, nghp=nghp), second, atol=1e-7)


DIAGONAL = DiagonalGaussian(tf.constant(X[:3]), tf.constant(0.05 + X[3:6] ** 2 / 20))


@pytest.mark.parametrize("family", ["learned", "converted"])
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_pools_need_no_quadrature(name, family):
    kernel = CLOSED_FORMS[name]()
    features = FAMILIES[family](X, kernel, 2)
    features.mixing.assign([1.0, -0.4, 0.3, 2.0])
    assert_matches_quadrature(features, kernel, DIAGONAL, nghp=1)  # One node would be far off.


def test_inputs_may_have_full_covariances():
    kernel, cov = CLOSED_FORMS["se"](), np.tile([[0.2, 0.1], [0.1, 0.1]], (3, 1, 1))
    p = Gaussian(DIAGONAL.mu, tf.constant(cov))
    assert_matches_quadrature(FAMILIES["learned"](X, kernel, 3), kernel, p, nghp=1)


@pytest.mark.parametrize(
    ("family", "kernel"),
    [
        ("learned", stock.Polynomial(2)),
        ("learned", Warped()),
        ("learned", stock.Matern52()),
        ("corrected", stock.RBF()),
    ],
)
def test_other_pairs_keep_quadrature(family, kernel):
    assert_matches_quadrature(FAMILIES[family](X, kernel, 3), kernel, DIAGONAL, nghp=20)


@pytest.mark.slow
def test_a_gplvm_has_the_bound_of_its_points_and_improves_on_it():
    latent = regression_data(30, 4)[0]  # Quadrature would need 10⁸ nodes for each row.
    Y = np.sin(latent @ np.random.default_rng(0).standard_normal((4, 5)))
    points = gpflow.models.BayesianGPLVM(
        Y, latent, np.full(latent.shape, 0.1), stock.RBF(), inducing_variable=latent[:5]
    )
    model = nnf.to_neurons(points)
    assert float(model.elbo()) == pytest.approx(float(points.elbo()))
    np.testing.assert_allclose(model.predict_f(latent), points.predict_f(latent), atol=1e-7)
    lbfgs(model, model.training_loss, 20)
    assert float(model.elbo()) > float(points.elbo()) + 10
    assert np.abs(model.inducing_variable.W[::2] - latent[:5]).max() > 0.01
