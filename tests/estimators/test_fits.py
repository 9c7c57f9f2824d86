"""What the exact GP and the deep one learn, against GPflow's own sums and against known truths."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from gpflow_nnfeatures.kernels import DeepKernel
from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor, exact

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

    step, other = rng.normal(size=(2, 4)), rng.normal(size=20)
    exact._graph.cache_clear()
    loss, in_logs, in_noise = exact.loss(logs, noise, X, Y)
    exact._graph.cache_clear()
    assert loss == pytest.approx(true(logs, noise))
    ends = [true(logs + h * step, noise + h * other) for h in (1e-5, -1e-5)]
    slope = np.sum(in_logs * step) + in_noise @ other
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-5)
    found = np.array(exact.left_out(logs, noise, X, Y, np.maximum(np.arange(20), 2)))
    for group in ([0, 1, 2], [3]):
        X_in, Y_in, noise_in = (np.delete(A, group, 0) for A in (X, Y, noise))
        rest = exact._model(X_in, Y_in, logs, exact.RowNoise(X_in, noise_in, 1.0))
        np.testing.assert_allclose(found[:, group], rest.predict_f(X[group]))


def test_a_row_has_one_noise_wherever_it_comes_and_further_training_shows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    model = NeuronGPRegressor(0).fit(X, X[:, 0] + rng.normal(size=30), rng.uniform(size=30))
    gp, before = model.model_, model.predict(X)
    whole, part = gp.predict_y(gp.data[0]), gp.predict_y(gp.data[0][:5])
    np.testing.assert_allclose(np.array(whole)[:, :5], part)
    gp.kernel.kernels[1].variance.assign(10.0)
    after = model.y_centre_ + model.y_scale_ * gp.predict_f(model.encoder_.transform(X))[0][:, 0]
    np.testing.assert_allclose(model.predict(X), after)
    assert not np.allclose(before, after, atol=0.1)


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


@pytest.mark.parametrize("as_copies", [False, True])
def test_weights_that_balance_rare_labels_move_the_boundary_as_in_logistic_regression(as_copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_600, 3))
    y = rng.random(len(X)) < expit(X[:, 0] - 3.3)
    X_train, y_train, weights = X[:600], y[:600], compute_sample_weight("balanced", y[:600])
    peer = LogisticRegression().fit(X_train, y_train, weights)
    if as_copies:
        rows, weights = (
            np.repeat(np.arange(600), np.round(weights / weights.min()).astype(int)),
            None,
        )
        X_train, y_train = X[rows], y[rows]
    model = NeuronGPClassifier(0).fit(X_train, y_train, weights)
    ours, its = (balanced_accuracy_score(y[600:], m.predict(X[600:])) for m in (model, peer))
    assert ours > its - 0.04


def test_copied_or_heavy_labels_are_not_memorised():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = rng.random(200) < expit(2 * X[:, 0])
    clean = NeuronGPClassifier(0).fit(X, y).predict_proba(X)
    for data in [(np.tile(X, (3, 1)), np.tile(y, 3)), (X, y, np.full(200, 1000))]:
        np.testing.assert_allclose(NeuronGPClassifier(0).fit(*data).predict_proba(X), clean)


def test_replicates_set_the_noise():
    rng = np.random.default_rng(0)
    levels = rng.integers(20, size=1000)
    X, truth = levels[:, None].astype(str), np.sin(7 * levels)
    mean, sd = NeuronGPRegressor(0).fit(X, truth + rng.normal(0, 0.05, 1000)).predict(X, True)
    np.testing.assert_allclose(mean, truth, atol=0.03)
    np.testing.assert_allclose(sd, 0.05, rtol=0.15)
    X, y = np.tile([["a"], ["b"], ["c"]], (30, 1)), np.tile([1.0, 5, 2], 30)
    np.testing.assert_allclose(
        NeuronGPRegressor(0).fit(X, y).predict(X, True), [y, 0 * y], atol=0.01
    )


def test_a_join_with_a_running_number_gets_honest_intervals():
    rng, count = np.random.default_rng(0), 100
    X, rows = rng.normal(size=(count + 2000, 2)), np.repeat(np.arange(count), 5)
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=len(X))
    model = NeuronGPRegressor(0, effort=0.3).fit(np.c_[X[rows], np.arange(len(rows))], y[rows])
    new = np.c_[X[count:], rng.integers(len(rows), size=2000)]
    assert coverage(model, new, y[count:]) > 0.9
    assert model.score(new, y[count:]) > 0.85


def test_a_trial_step_whose_cholesky_fails_is_taken_back(monkeypatch):
    rng, calls, loss = np.random.default_rng(0), itertools.count(), exact.loss
    X = rng.uniform(-2, 2, (120, 2))
    y = np.sin(3 * X[:, 0]) + 0.05 * rng.normal(size=len(X))
    # The first trial of the first fold gets a matrix that is not positive definite.
    monkeypatch.setattr(
        exact, "loss", lambda logs, noise, *rows: loss(logs, noise - 9 * (next(calls) == 1), *rows)
    )
    assert NeuronGPRegressor(0).fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.98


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
    assert isinstance(large.model_.kernel, DeepKernel)
    mean, sd = large.predict(table, return_std=True)
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.15
    assert 0.92 < coverage(large, table, y) < 0.98
    Z, model = large.encoder_.transform(table), large.model_  # Each row number is out of range.
    noises = [model.likelihood.variance_at(A) for A in (Z, np.clip(Z, *model.kernel.range.numpy()))]
    np.testing.assert_allclose(*noises)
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
def test_a_large_classifier_keeps_a_rare_class_and_obeys_weights():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    labels = np.where(X[:, 0] > 0, "right", rng.choice(["light", "heavy"], 3000))
    labels[-1] = "rare"
    model = NeuronGPClassifier(0, effort=0.1).fit(X, labels, np.where(labels == "heavy", 0.8, 0.2))
    assert model.classes_.tolist() == ["heavy", "light", "rare", "right"]
    found = [model.predict_proba(X[side]).mean(0) for side in (X[:, 0] < -0.2, X[:, 0] > 0.2)]
    np.testing.assert_allclose(found, [[0.8, 0.2, 0, 0], [0, 0, 0, 1]], atol=0.06)


@pytest.mark.slow
def test_rare_labels_on_a_large_grid_of_flags_all_count():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(9000, 5))
    inside = X[:, :3].all(1)
    labels = inside & (rng.random(9000) < 0.2)
    found = NeuronGPClassifier(0, effort=0.1).fit(X, labels).predict_proba(X)[:, 1]
    assert found[inside].mean() == pytest.approx(labels[inside].mean(), abs=0.02)
    assert found[~inside].mean() < 0.005


@pytest.mark.slow
def test_a_large_grid_whose_x_settles_y_is_learnt_with_confidence():
    X = np.tile([["a"], ["b"], ["c"]], (700, 1))
    model = NeuronGPRegressor(0, effort=0.1).fit(X, np.tile([1.0, 5, 2], 700))
    mean, sd = model.predict(X[:3], return_std=True)
    np.testing.assert_allclose(mean, [1, 5, 2], atol=0.05)
    assert sd.max() < 0.1
