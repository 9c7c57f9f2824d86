"""`compare` reports what its own models predict, for data as users have them."""

import pickle

import gpflow
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.stats import norm

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.comparison.families import FAMILIES
from gpflow_nnfeatures.comparison.problem import Problem
from gpflow_nnfeatures.training import call
from tests.training.examples import regression

stock, likelihoods = gpflow.kernels, gpflow.likelihoods
X, Y = regression(1400)
TABLE = pd.DataFrame({"a": 1e3 * X[:, 0] + 5e4, "b": X[:, 1] / 1e3})


@pytest.fixture(autouse=True)
def steps_for_seconds(monkeypatch):
    """So that a busy machine trains the same models."""

    def fit(model, data, seconds, **options):
        return call.fit(model, data, steps=120, **options)

    monkeypatch.setattr("gpflow_nnfeatures.comparison.call.fit", fit)


def compared(table, y, **options):
    data, test = (table[:1100], y[:1100]), (table[1100:], y[1100:])
    return nnf.compare(data, test=test, num_inducing=16, progress=False, **options)


@pytest.mark.slow
def test_every_family_learns_and_its_model_gives_its_scores_in_the_users_units():
    y = 2e5 * Y + 1e6
    result = compared(TABLE, y)
    assert list(result.models) == list(FAMILIES)
    for name, model in result.models.items():
        mean, variance = map(np.asarray, model.predict_y(TABLE[1100:][["b", "a"]]))
        losses, scores = -norm.logpdf(y[1100:], mean, variance**0.5), result.scores[name]
        assert scores["NLPD"] == pytest.approx((losses.mean(), losses.std(ddof=1) / 300**0.5))
        assert scores["RMSE"].value == pytest.approx(np.mean((mean - y[1100:]) ** 2) ** 0.5)
        assert scores["RMSE"].value < 0.5 * y.std(), name
        assert scores["coverage"].value > 0.88, name
        assert scores["ELBO/row"] * 1100 == pytest.approx(model.elbo((TABLE[:1100], y[:1100])))
    assert "relu, degree 6" in str(result)
    assert "cos prior *" in str(result)
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy.models["deep"].predict_y(TABLE), model.predict_y(TABLE))
    drawn = np.concatenate([bars.lines[0].get_xdata() for bars in result.plot().containers])
    np.testing.assert_allclose(drawn.astype(float), list(result.nlpd.values()))
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("unit, likelihood", [(1e-4, None), (1e7, likelihoods.StudentT())])
def test_units_shift_the_nlpd_and_change_nothing_else(unit, likelihood):
    results = (compared(X, u * Y, families="points", likelihood=likelihood) for u in (1, unit))
    plain, scaled = (result.nlpd["points"] for result in results)
    assert scaled - np.log(unit) == pytest.approx(plain, abs=0.05)


@pytest.mark.slow
def test_a_table_with_text_and_missing_values_and_labels_in_words():
    table = TABLE.assign(town=np.where(X[:, 0] > 0, "Ash", None)).drop(columns="a")
    labels = pd.Series(np.array(["low", "mid", "top"])[(X[:, 0] > 0) * (1 + (X[:, 1] > 0))])
    result = compared(table, labels, likelihood=likelihoods.MultiClass(3), families="neurons")
    accuracy = result.scores["neurons"]["accuracy"].value
    predicted = np.argmax(result.models["neurons"].predict_y(table[1100:])[0], 1)
    assert accuracy == np.mean(np.unique(labels)[predicted] == labels[1100:]) > 0.95


@pytest.mark.slow
def test_a_users_kernel_keeps_its_units_and_the_families_that_cannot_serve_it_say_why():
    days = np.random.default_rng(0).uniform(0, 300, 1400)
    kernel, y = stock.Periodic(stock.SquaredExponential(), 7.0), np.sin(2 * np.pi * days / 7)
    families = ["points", "relu", "quadrature", "harmonics"]
    result = compared(days, y + Y[:, 0] / 20, kernel=kernel, families=families)
    assert result.scores["points"]["RMSE"].value < 0.1
    assert list(result.skipped) == families[1:]
    assert "No harmonics: Periodic is not a function of a dot product" in str(result)
    assert kernel.period.numpy() == pytest.approx(7, abs=1e-12)


@pytest.mark.parametrize(
    "kernel, is_standardised",
    [
        (stock.Matern52(lengthscales=[1, 1]) + stock.Linear(), True),
        (nnf.kernels.ZonalMatern(2), True),
        (stock.Matern52(lengthscales=[1e3, 1e-3]), False),
        (stock.RBF() * stock.Periodic(stock.RBF()), False),
    ],
)
def test_x_is_standardised_unless_the_kernel_may_be_in_its_units(kernel, is_standardised):
    rows = Problem((TABLE, Y), None, None, kernel, 0).train[0]
    assert np.allclose(rows.std(0), 1) == is_standardised


def test_a_column_that_was_constant_still_reaches_the_models():
    reader = Problem((TABLE.assign(c=0.1), Y), None, None, None, 0).reader
    assert reader.inputs(TABLE[:2].assign(c=[0.1, 0.6]))[:, 2].tolist() == [0, 0.5]


def test_points_for_y_in_large_units_keep_the_columns_of_their_kernel():
    kernel = stock.Matern32(active_dims=[1]) + stock.White()
    points = gpflow.inducing_variables.InducingPoints(X[:5])
    model = Problem((X, 1e3 * Y), None, None, kernel, 0).model(kernel, points)
    Kuf = gpflow.covariances.Kuf(model.inducing_variable, kernel, X[:9])
    np.testing.assert_allclose(Kuf, kernel(X[:5], X[:9]) / tf.sqrt(kernel.kernels[0].variance))


def test_duplicates_stay_on_one_side():
    problem = Problem((np.repeat(X, 3, 0), np.repeat(Y, 3, 0)), None, None, None, 0)
    assert len(problem.test[1]) == 3 * 280
    assert not set(problem.test[1][:, 0]) & set(problem.train[1][:, 0])


@pytest.mark.parametrize(
    "data, options, message",
    [
        ((X, Y), {"families": ["rbf"]}, "Choose families from"),
        ((X, Y), {"seconds": 0}, "seconds must be"),
        ((X, Y[1:]), {}, "X has 1400 rows"),
        ((X[:5], Y[:5]), {}, "at least 10 rows"),
        ((np.where(X > 1, np.nan, X), Y), {}, "Drop or fill"),
        ((X, 0 * Y), {}, "standard deviation of 0"),
        ((X, np.where(Y > 0, "yes", "no")), {}, "Bernoulli"),
        ((X, np.sign(Y)), {"likelihood": likelihoods.Bernoulli()}, "the labels 0 and 1"),
        ((X, Y), {"test": (X[:, :1], Y)}, "1 columns where 2"),
    ],
)
def test_bad_input_is_refused_before_any_training(data, options, message):
    with pytest.raises(ValueError, match=message):
        nnf.compare(data, **options)
