"""Models with a DeepKernel equal stock models on the body's output, and run the body once."""

import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.inducing_variables import SeparateIndependentInducingVariables
from gpflow.likelihoods import Bernoulli, Gaussian, Softmax

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.kernels import DeepKernel
from tests.contract import regression_data
from tests.pairs import FAMILIES, Tanh
from tests.test_models import adam

stock = gpflow.kernels
X, Y = regression_data(30, 3)


def random_q(size, latents):
    rng = np.random.default_rng(0)
    q_sqrt = np.tril(rng.uniform(0.1, 1, (latents, size, size)))
    return {"q_mu": rng.normal(size=(size, latents)), "q_sqrt": q_sqrt, "num_latent_gps": latents}


@pytest.mark.parametrize(("family", "whiten"), [("learned", False), ("harmonics", True)])
def test_every_way_to_predict_equals_the_dense_formula(family, whiten):
    kernel = DeepKernel(Tanh(3), nnf.kernels.ZonalMatern(2), X / 2)
    features = FAMILIES[family](X, kernel, 6)
    model = gpflow.models.SVGP(kernel, Gaussian(), features, whiten=whiten, **random_q(6, 2))
    Kuu = gpflow.covariances.Kuu(features, kernel, jitter=1e-6)
    mean, cov = gpflow.conditionals.base_conditional(
        gpflow.covariances.Kuf(features, kernel, X),
        *(Kuu, kernel(X), model.q_mu),
        **{"full_cov": True, "q_sqrt": model.q_sqrt, "white": whiten},
    )
    variance = np.diagonal(cov, axis1=1, axis2=2).T
    for predictor in (model, model.posterior()):
        for options, true in [
            ((True, False), cov),
            ((False, False), variance),
            ((False, True), variance[..., None] * np.eye(2)),
            ((True, True), np.einsum("pnm,pq->npmq", cov, np.eye(2))),
        ]:
            found = predictor.predict_f(X, *options)
            np.testing.assert_allclose(found[0], mean, atol=1e-8)
            np.testing.assert_allclose(found[1], true, atol=1e-7)
    np.testing.assert_allclose(model.predict_f(X.reshape(2, 15, 3))[1][1], variance[15:], atol=1e-9)
    np.testing.assert_allclose(nnf.to_network(model)(X), mean, atol=1e-8)
    assert 0.3 < nnf.diagnose(model, X).explained_share < 1


@pytest.mark.slow
def test_latents_with_their_own_kernels_share_one_run_of_the_body():
    body, tops = Tanh(3), [nnf.kernels.NTK(2), stock.Matern32()]
    parts = [FAMILIES["learned"](X, DeepKernel(body, top), 4) for top in tops]
    top = stock.LinearCoregionalization(tops, [[1.0, 0.5], [-1.0, 2.0], [0.3, 0.0]])
    deep, plain = (
        gpflow.models.SVGP(
            k,
            Gaussian(),
            SeparateIndependentInducingVariables(parts),
            whiten=False,
            **random_q(4, 2),
        )
        for k in (DeepKernel(body, top), top)
    )
    true = plain.elbo((body(X), X))
    deep.kernel.embed(tf.constant(X))
    body.calls = 0
    assert float(deep.elbo((X, X))) == pytest.approx(float(true))
    assert body.calls == 1
    assert nnf.diagnose(deep, X).explained_share > 0.5


@pytest.mark.parametrize("top", [stock.RBF(), nnf.kernels.NTK(2)], ids=["stationary", "zonal"])
def test_the_body_runs_once_in_a_step(top):
    kernel = DeepKernel(body := Tanh(3), top, X)
    features = FAMILIES["learned"](X, kernel, 4)
    body.calls = 0
    gpflow.models.SVGP(kernel, Softmax(3), features, num_latent_gps=3).training_loss(
        (X, 1 * (Y > 0))
    )
    assert body.calls == 1
    gpflow.models.SGPR((X, Y), kernel, features).training_loss()
    assert body.calls == 2 + isinstance(top, nnf.kernels.NTK)  # SGPR asks for k(x, x) by itself.


def ridge(rows, seed):
    """A fast wave along one direction in six columns, which no few points can follow."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 6))
    return X, np.sin(2 * X.sum(1, keepdims=True)) + 0.1 * rng.standard_normal((rows, 1))


def trained(X, Y, likelihood, natural_step=None):
    kernel = DeepKernel.from_data(X, seed=0)
    features = nnf.NeuronFeatures.from_data(X, kernel, 16, seed=0)
    model = gpflow.models.SVGP(kernel, likelihood, features, num_data=len(X))
    adam(model, lambda: model.training_loss((X, Y)), 400, natural_step)
    return model


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
def test_plain_training_fits_and_from_network_adds_only_variance():
    train, (X, Y) = ridge(1500, 0), ridge(1000, 1)
    model = trained(*train, Gaussian())
    imported = pickle.loads(pickle.dumps(nnf.from_network(model, train)))
    for predictor in (model, imported):
        mean, variance = predictor.predict_y(X)
        assert np.std(mean - Y) < 0.15
        assert 0.92 < np.mean((mean - Y) ** 2 < 1.96**2 * variance) < 0.995
    (mean, variance), (ours, more) = model.predict_f(2 * X[:9]), imported.predict_f(2 * X[:9])
    np.testing.assert_allclose(ours, mean, atol=1e-10)
    assert np.all(more > variance)
    np.testing.assert_allclose(np.diag(imported.predict_f(2 * X[:9], True)[1][0]), more[:, 0])
    np.testing.assert_allclose(imported.kernel(X[:3], X[:9]), imported.kernel(X[:9])[:3], atol=1e-7)
    with pytest.raises(TypeError, match="only an SVGP with a DeepKernel"):
        nnf.from_network(gpflow.models.GPR(train, stock.RBF()), train)


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
def test_a_classifier_trains_by_natural_gradients_and_is_imported():
    (X, Y), (X_new, Y_new) = ridge(1500, 0), ridge(500, 1)
    model = trained(X, 1.0 * (Y > 0), Bernoulli(), natural_step=0.1)
    imported = nnf.from_network(model, (X, Y > 0), max_rank=200)
    np.testing.assert_allclose(imported.predict_f(X_new)[0], model.predict_f(X_new)[0], atol=1e-10)
    for predictor in (model, imported):
        assert np.mean(predictor.predict_log_density((X_new, 1.0 * (Y_new > 0)))) > -0.25
    assert np.abs(imported.predict_y(100 * X_new)[0] - 0.5).max() < 0.05
