"""Bad input gets an error that names the cause, and leaves the model as it was."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow import likelihoods

import gpflow_nnfeatures as nnf
from tests.training.examples import example, matern, points, regression, svgp, values_of

X, Y = regression()
LABELS = 1.0 * (Y > 0)


def changed(A, value, column=0):
    A = A.copy()
    A[7, column] = value
    return A


def assert_refused(model, data, message, **options):
    model.num_data, before = None, values_of(model)
    with pytest.raises(ValueError, match=message):
        nnf.fit(model, data, **options)
    np.testing.assert_equal(values_of(model), before)
    assert model.num_data is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "holds no data"),
        (X, "must be a pair"),
        ((changed(X, np.nan), Y), "X of data has nan at row 7"),
        ((tf.constant(X), tf.constant(changed(Y, np.inf))), "Y of data has inf at row 7"),
        ((X, Y[1:]), "60 rows and Y has 59"),
        ((X, np.c_[Y, Y]), "has 2 columns, where this model with Gaussian takes 1"),
        ((X[:, :1], Y), "1 columns"),
        ((np.c_[X, X], Y), "4 columns"),
        ((X[:0], Y[:0]), "empty"),
    ],
)
def test_bad_data(data, message):
    assert_refused(svgp(X), data, message)
    assert_refused(svgp(X, features=points), data, message)


@pytest.mark.parametrize(
    ("likelihood", "latents", "targets", "message"),
    [
        (likelihoods.Bernoulli(), 1, changed(LABELS, -1), "-1 at row 7.*labels 0 and 1"),
        (likelihoods.MultiClass(3), 3, changed(LABELS, 3), "3 at row 7.*labels 0 to 2"),
        (likelihoods.Softmax(3), 3, np.eye(3)[np.arange(60) % 3], "class number"),
        (likelihoods.Softmax(3), 1, LABELS, "num_latent_gps=3"),
        (likelihoods.MultiClass(3), 1, LABELS, "num_latent_gps=3"),
        (nnf.Ordinal(np.array([0.0, 1.0])), 1, changed(LABELS, 3), "labels 0 to 2"),
        (likelihoods.Poisson(), 1, changed(LABELS, 0.5), "0.5 at row 7.*counts"),
        (likelihoods.Gamma(), 1, changed(LABELS + 1, 0), "positive"),
        (likelihoods.Beta(), 1, changed(LABELS, 1.5), "from 0 to 1"),
        (likelihoods.Exponential(), 1, changed(LABELS, -1), "negative"),
    ],
)
def test_targets_outside_the_support(likelihood, latents, targets, message):
    assert_refused(svgp(X, likelihood, num_latent_gps=latents), (X, targets), message)


def test_a_users_own_likelihood_names_the_row_outside_its_support():
    class LogNormal(likelihoods.Gaussian):
        def _variational_expectations(self, X, Fmu, Fvar, Y):
            return super()._variational_expectations(X, Fmu, Fvar, tf.math.log(Y))

    many, targets = regression(3000)
    assert_refused(svgp(many, LogNormal()), (many, changed(np.exp(targets), -1)), "row 7 is zero")


def test_outputs_that_a_coregionalised_model_lacks():
    model, rows, targets = example("coregionalised pools")
    assert_refused(model, (changed(rows, 2, 2), targets), "Coregion needs")
    assert_refused(model, (rows, changed(targets, 2, 1)), "must number a likelihood")
    assert_refused(model, (rows, targets[:, :1]), "last column of Y")


@pytest.mark.parametrize("seconds", [0, -1, np.nan, "5"])
def test_bad_budgets(seconds):
    assert_refused(svgp(X), (X, Y), "seconds must be", seconds=seconds)


def test_bad_validation_rows():
    assert_refused(svgp(X), (X, Y), "Y of validation has 2", validation=(X, np.c_[Y, Y]))


def test_an_sgpr_takes_only_its_own_data():
    model = gpflow.models.SGPR((X, Y), matern(), X[:5])
    with pytest.raises(ValueError, match="holds other data"):
        nnf.fit(model, (X, -Y))
    with pytest.raises(ValueError, match="nan at row 7"):
        nnf.fit(gpflow.models.SGPR((X, changed(Y, np.nan)), matern(), X[:5]))
    with pytest.raises(TypeError, match="not Matern52"):
        nnf.fit(matern(), (X, Y))
