"""What the exact GP and the deep one learn, against GPflow's own sums and against known truths."""

import pickle

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss

from gpflow_nnfeatures.kernels import DeepKernel
from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor, deep, estimators, exact

pytestmark = pytest.mark.usefixtures("no_shape_checks")


def coverage(model, X, y):
    mean, sd = model.predict(X, return_std=True)
    return np.mean(np.abs(y - mean) < 1.96 * sd)


def test_the_evidence_and_its_gradient_are_gpflows(monkeypatch):
    for name in ("SD_OF_LOG_LENGTHSCALES", "SD_OF_LOG_VARIANCE"):
        monkeypatch.setattr(exact, name, np.inf)
    rng = np.random.default_rng(0)
    X, Y, logs = rng.normal(size=(20, 3)), rng.normal(size=(20, 1)), rng.normal(size=(2, 4))
    noise = rng.uniform(0.1, 1, 20)

    def true(logs, noise):
        model = exact._model(X, Y, logs, exact.RowNoise(X, noise, 1.0))
        return -float(model.log_marginal_likelihood()) - 10 * np.log(2 * np.pi)

    gp, step, other = (
        exact.ExactEvidence(X, Y, logs, noise),
        rng.normal(size=(2, 4)),
        rng.normal(size=20),
    )
    loss, in_logs, in_noise = gp.loss()
    assert loss == pytest.approx(true(logs, noise))
    ends = [true(logs + h * step, noise + h * other) for h in (1e-5, -1e-5)]
    slope = np.sum(in_logs * step) + in_noise @ other
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-5)
    rest = exact._model(X[1:], Y[1:], logs, exact.RowNoise(X[1:], noise[1:], noise[0]))
    mean, variance = np.ravel(rest.predict_y(X[:1]))
    np.testing.assert_allclose(np.array(gp.left_out())[:, 0, 0], [Y[0, 0] - mean, variance])


def test_a_wide_small_table_is_not_overconfident():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 60))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=len(X))
    model = NeuronGPRegressor(0).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.6
    assert 0.9 < coverage(model, X[150:], y[150:]) < 0.99


def test_draws_have_the_moments_of_the_gpflow_model():
    X = np.linspace(0, 3, 30)[:, None]
    y = 500 + 40 * np.sin(3 * X[:, 0]) + np.random.default_rng(0).normal(size=30)
    model, new = NeuronGPRegressor(0).fit(X, y), [[1.0], [5.0], [5.1]]
    draws, Z = model.sample_y(new, 40_000), model.encoder_.transform(new)
    mean, variance = (np.ravel(part) for part in model.model_.predict_y(Z))
    cov = model.model_.predict_f(Z, full_cov=True)[1][0].numpy()
    np.fill_diagonal(cov, variance)
    np.testing.assert_allclose(model.predict(new), model.y_centre_ + model.y_scale_ * mean)
    np.testing.assert_allclose(draws.mean(1), model.predict(new), atol=1)
    np.testing.assert_allclose(draws.std(1), model.predict(new, True)[1], rtol=0.02)
    assert np.corrcoef(draws)[1, 2] == pytest.approx(
        cov[1, 2] / np.sqrt(np.prod(variance[1:])), 0.01
    )


def test_small_classifiers_find_probabilities():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (400, 2))
    p = expit(3 * np.sin(2 * X[:, 0]) - 1)
    model = NeuronGPClassifier(0).fit(X, rng.random(400) < p)
    assert np.mean(np.abs(model.predict_proba(X)[:, 1] - p)) < 0.06
    X, y = load_wine(return_X_y=True)
    assert (
        log_loss(y[1::2], NeuronGPClassifier(0).fit(X[::2], y[::2]).predict_proba(X[1::2])) < 0.15
    )


def sales(count, seed):
    """Steps in a calendar, a level with an effect, noise that varies, and a row number."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"day": rng.integers(60, size=count), "x": rng.uniform(-1, 1, count)})
    table = table.assign(shop=rng.choice(list("abc"), count), row=np.arange(count) + seed * count)
    truth = 2 * (table.day % 7 > 4) + table.x + (table.shop == "a")
    sd = np.where(table.x > 0, 0.4, 0.1)
    return table, truth + sd * rng.normal(size=count), truth, sd


@pytest.fixture(scope="module")
def large():
    table, y, *_ = sales(3000, 0)
    return NeuronGPRegressor(0, effort=0.2).fit(pd.concat([table, table]), pd.concat([y, y]))


@pytest.mark.slow
def test_a_large_table_gets_calibrated_deep_neurons(large):
    table, y, truth, noise = sales(3000, 1)
    assert isinstance(large.model_.kernel.model.kernel, DeepKernel)
    assert large.held_out_losses_["sinusoids"] < large.held_out_losses_["plain"]
    mean, sd = large.predict(table, return_std=True)
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.15
    assert 0.92 < coverage(large, table, y) < 0.98
    assert sd[noise > 0.2].mean() > 1.5 * sd[noise < 0.2].mean()
    assert np.all(large.predict(table[:50].assign(shop="new"), True)[1] > sd[:50])
    np.testing.assert_allclose(large.sample_y(table[:9], 20_000).std(1), sd[:9], rtol=0.03)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(large)).predict(table[:9]), mean[:9])


@pytest.mark.slow
def test_the_same_seed_gives_the_same_model_with_or_without_copies(large):
    table, y, *_ = sales(3000, 0)
    again = NeuronGPRegressor(0, effort=0.2).fit(table, y)
    assert np.array_equal(again.predict(table, True), large.predict(table, True))


@pytest.mark.slow
def test_a_large_classifier_reads_every_pool_and_obeys_weights(monkeypatch):
    monkeypatch.setattr(estimators, "POOL_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    labels = np.where(X[:, 0] > 0, "right", rng.choice(["light", "heavy"], 3000))
    labels[-1] = "rare"
    model = NeuronGPClassifier(0, effort=0.1).fit(X, labels, np.where(labels == "heavy", 0.8, 0.2))
    assert model.classes_.tolist() == ["heavy", "light", "rare", "right"]
    found = [model.predict_proba(X[side]).mean(0) for side in (X[:, 0] < -0.2, X[:, 0] > 0.2)]
    np.testing.assert_allclose(found, [[0.8, 0.2, 0, 0], [0, 0, 0, 1]], atol=0.06)


def test_training_that_diverges_goes_back_and_slows_down():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    rows = deep.EncodedRows(X, X[:, :1], np.ones(600))
    candidate = deep.Candidate(rows, rows, 600, 0, False, rng)
    batches, shares = rows.drawn((3, deep.STEPS_PER_CALL, 256), rng), np.array([0, 0.3, 0.7])
    candidate.train(rows._replace(Y=np.full((600, 1), np.nan)), batches, shares)
    assert (candidate.loss, candidate.caution) == (np.inf, 0.5)
    candidate.train(rows, batches, shares)
    assert candidate.loss < 0.1 and candidate.caution == 0.5
    assert tf.reduce_all(tf.math.is_finite(candidate.model.predict_y(X)))


@pytest.mark.slow
def test_a_fit_that_never_recovers_leaves_no_model(monkeypatch):
    monkeypatch.setattr(deep, "RATE", np.inf)
    model = NeuronGPRegressor(0, effort=0.01)
    with pytest.raises(RuntimeError, match="diverged"):
        model.fit(*sales(2000, 0)[:2])
    assert not isinstance(getattr(model, "model_", None), gpflow.models.GPModel)


@pytest.mark.slow
def test_a_large_grid_whose_x_settles_y_is_learnt_with_confidence():
    X = np.tile([["a"], ["b"], ["c"]], (700, 1))
    model = NeuronGPRegressor(0, effort=0.1).fit(X, np.tile([1.0, 5, 2], 700))
    mean, sd = model.predict(X[:3], return_std=True)
    np.testing.assert_allclose(mean, [1, 5, 2], atol=0.05)
    assert sd.max() < 0.1
