"""Names, copies of rows, labels and units, as people have them, give the clean result."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.datasets import make_moons

from gpflow_nnfeatures import from_network, models
from tests.networks.examples import (
    TEST,
    TRAIN,
    VALIDATION,
    arrays_of,
    classifier,
    draw,
    fit,
    regressor,
    trained,
)

pytestmark = pytest.mark.usefixtures("no_shape_checks")
NEW = TEST[0][:7]


def frame(X):
    return pd.DataFrame(X, columns=list("abc"))


@pytest.mark.slow
def test_columns_are_matched_by_name_everywhere():
    mlp = fit(regressor(), frame(TRAIN[0]), TRAIN[1])
    clean = from_network(mlp, TRAIN, VALIDATION)
    pairs = [(frame(X)[list(order)], y) for (X, y), order in [(TRAIN, "cab"), (VALIDATION, "bca")]]
    model = pickle.loads(pickle.dumps(from_network(mlp, *pairs)))
    new, y = frame(NEW)[list("cba")].assign(note="text"), TEST[1][:7]
    for ask in [
        lambda model, X: model.predict_y(X),
        lambda model, X: model.predict_f(X, full_cov=True)[1],
        lambda model, X: model.posterior().predict_f(X),
        lambda model, X: model.predict_log_density((X, y)),
        lambda model, X: model.training_loss_closure((X, y))(),
    ]:
        np.testing.assert_allclose(ask(model, new), ask(clean, NEW), rtol=1e-7, atol=1e-12)
    with pytest.raises(ValueError, match=r"columns \['a', 'b', 'd'\]"):
        model.predict_f(frame(NEW).rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match="row 1, column 2"):
        model.predict_y(np.ma.masked_equal([[0, 0, 0], [0, 0, -999]], -999))
    shuffled = pd.Series(TRAIN[1]).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"another order.*Y\.loc\[X\.index\]"):
        from_network(mlp, (frame(TRAIN[0]), shuffled))


def test_boolean_and_nullable_columns_predict():
    model = from_network(trained(), TRAIN)
    table = pd.DataFrame({0: [True, False], 1: pd.array([1, 2], "Int64"), 2: [0.5, 1]})
    np.testing.assert_array_equal(model.predict_y(table), model.predict_y([[1, 1, 0.5], [0, 2, 1]]))


def test_copies_of_rows_are_not_taken_for_new_rows():
    X, y = draw(100, 3)
    mlp, twice = fit(regressor((40,), max_iter=600), X, y), np.tile(np.arange(100), 2)
    true = from_network(mlp, (X, y)).predict_y(NEW)
    for pairs in [[(X[twice], y[twice])], [(X, y), (X, y)]]:
        np.testing.assert_allclose(from_network(mlp, *pairs).predict_y(NEW), true, rtol=1e-9)
    leaky = np.r_[X, VALIDATION[0]], np.r_[y, VALIDATION[1]]
    found, true = (from_network(mlp, (X, y), rows).predict_y(NEW) for rows in (leaky, VALIDATION))
    np.testing.assert_allclose(found, true, rtol=1e-9)


def test_a_classifier_counts_every_row():
    X, twice = TRAIN[0][:40], np.tile(np.arange(40), 2)
    mlp = fit(classifier(), X, X[:, 0] > 0)
    found, kept = (from_network(mlp, (X[twice], X[twice, 0] > 0), keep_copies=k) for k in (0, 1))
    np.testing.assert_array_equal(found.predict_f(NEW), kept.predict_f(NEW))


def test_policies_without_a_claim_all_count():
    rng = np.random.default_rng(0)
    X = rng.integers(10, size=(20_000, 3)) / 10
    y = (rng.random(20_000) < 0.01) * rng.exponential(10, 20_000)
    mean, variance = from_network(fit(regressor((4,), max_iter=20), X, y), (X, y)).predict_y(X)
    assert np.sqrt(np.mean(variance)) == pytest.approx(np.std(y - mean[:, 0]), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_draws_have_the_predicted_covariance_in_any_units(unit):
    W1, b1, W2, b2 = arrays_of(trained())
    model = from_network(
        [W1, b1, unit * W2, unit * b2], (TRAIN[0], unit * TRAIN[1]), activation="relu"
    )
    rows = TEST[0][:300]  # More than the rank, so that the covariance is singular.
    mean, cov = (np.squeeze(x) for x in model.predict_f(rows, full_cov=True))
    tf.random.set_seed(0)
    for full_cov in (False, True):
        draws = model.predict_f_samples(rows, 4000, full_cov)[..., 0].numpy()
        scores = (draws - mean) / np.sqrt(np.diag(cov))
        np.testing.assert_allclose(np.mean(scores**2, 0), 1, atol=0.1)
    true = cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    np.testing.assert_allclose(np.corrcoef(draws.T), true, atol=0.08)
    assert model.predict_f_samples(rows.reshape(2, 150, 3)).shape == (2, 150, 1)


def test_rows_are_predicted_a_batch_at_a_time(monkeypatch):
    model, rows = from_network(trained(), TRAIN), TEST[0][:700]
    true, sizes = model.predict_y(rows), []
    monkeypatch.setattr(models, "BATCH_ENTRIES", 1)
    monkeypatch.setattr(models, "with_gradient_of", lambda _, f, A: sizes.append(len(A[0])) or f)
    np.testing.assert_allclose(model.predict_y(frame(rows)), true, rtol=1e-9)
    assert sizes == [256, 256, 188]
    traced = tf.function(model.predict_y, [tf.TensorSpec([None, 3], tf.float64)], autograph=False)
    np.testing.assert_allclose(traced(rows), true, rtol=1e-9)
    with pytest.raises(ValueError, match="row 600,"):
        model.predict_y(np.where(np.arange(700)[:, None] == 600, np.nan, rows))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [[1, 2], [-1, 1], ["no", "yes"], [3, 5, 9], list("xyz")])
def test_a_classifier_scores_its_own_labels_at_any_logit(classes):
    X, edges = TRAIN[0][:150], np.linspace(-2, 2, len(classes) + 1)[1:-1]
    numbers = np.digitize(X[:, 0], edges)
    labels = np.array(classes)[numbers]
    model = from_network(fit(classifier(), X, labels), (X, labels))
    assert np.abs(model.predict_f(X)[0]).max() > 41
    p = model.predict_y(X)[0].numpy()
    p = np.c_[1 - p, p] if len(classes) == 2 else p
    score = tf.function(model.predict_log_density, autograph=False)
    for found in (
        model.predict_log_density((X, pd.Series(labels))),
        score((X, tf.constant(labels))),
    ):
        np.testing.assert_allclose(np.exp(found), p[np.arange(150), numbers], atol=1e-3)
        assert np.mean(found) > -0.1
    assert np.isfinite(model.predict_log_density((X, labels[::-1]))).all()
    assert np.isfinite(model.elbo((X, labels[::-1])))
    with pytest.raises(ValueError, match="label 7"):
        model.predict_log_density((X[:1], [7]))


def test_probabilities_become_unsure_far_from_two_moons():
    X, labels = make_moons(400, noise=0.1, random_state=0)
    model = from_network(fit(classifier((24, 24)), X, labels), (X, labels))
    angles = np.linspace(0, 2 * np.pi, 100)
    near, far = (
        model.predict_y(rows)[0] for rows in (X, 100 * np.c_[np.cos(angles), np.sin(angles)])
    )
    assert np.mean(np.maximum(near, 1 - near)) > 0.97
    assert np.mean(np.maximum(far, 1 - far)) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("dispersion", [1e-9, 0.5])
def test_a_poisson_network_gets_a_likelihood_of_counts(dispersion):
    if "loss" not in regressor().get_params():
        pytest.skip("MLPRegressor has a Poisson loss from scikit-learn 1.7.")

    def truth(X):
        return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(X[:, 0])))

    train, validation, (X, y) = [
        (X, truth(X).rvs(random_state=0)) for X, _ in (TRAIN, VALIDATION, TEST)
    ]
    mlp = fit(regressor((3,), loss="poisson", max_iter=30), *train)
    model = from_network(mlp, train, validation)
    np.testing.assert_allclose(np.exp(model.predict_f(X)[0][:, 0]), mlp.predict(X), rtol=1e-9)
    assert np.mean(model.predict_log_density((X, y))) > np.mean(truth(X).logpmf(y)) - 0.04
