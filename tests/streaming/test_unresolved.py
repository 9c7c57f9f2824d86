"""Rough functions with far more rows than features, judged against the true function."""

import numpy as np
import pytest
from gpflow.covariances import Kuf
from gpflow.kernels import Matern12, Matern32, Matern52
from gpflow.optimizers import NaturalGradient

import gpflow_nnfeatures as nnf

pytestmark = pytest.mark.filterwarnings("ignore::gpflow_nnfeatures.BudgetWarning")
NOISE = 1e-4
STEPS = np.geomspace(0.02, 0.3, 6)


def random_walk(rng, order=1):
    """Brownian motion, or its integral: what Matern12 and Matern32 are at short range."""
    walk = rng.normal(size=100_000)
    for _ in range(order):
        walk = np.cumsum(walk) / np.cumsum(walk).std()
    return lambda x: np.interp(x, np.linspace(-1, 11, len(walk)), walk)


def squared_scores(model, X, truth):
    mean, variance = map(np.ravel, model.predict_y(X))
    return ((mean - truth) ** 2 + NOISE**2) / variance


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "order"), [(Matern12, 1), (Matern32, 1), (Matern32, 2)])
def test_error_bars_hold_among_the_rows_past_them_and_in_a_gap(kind, order):
    """Under the exact posterior of the features, the errors past the rows are ten deviations."""
    places = {
        "among": np.r_[np.linspace(0, 4, 300), np.linspace(6, 10, 300)],
        "past": np.r_[-STEPS, 10 + STEPS],
        "gap": np.r_[4 + STEPS, 6 - STEPS],
    }
    scores = {name: [] for name in places}
    for rng in map(np.random.default_rng, range(12)):
        f, x = random_walk(rng, order), rng.uniform(0, 8, 40_000)
        x += 2 * (x > 4)
        model = nnf.fit_streaming((x, rng.normal(f(x), NOISE)), kind(), 96)
        for name, where in places.items():
            scores[name].append(squared_scores(model, where, f(where)))
    rms = {name: np.sqrt(np.mean(values)) for name, values in scores.items()}
    assert 0.8 < rms["among"] < 1.1
    assert 0.4 < rms["past"] < 1.7
    assert 0.4 < rms["gap"] < 1.7


def exact_precision(model, X):
    features = Kuf(model.inducing_variable, model.kernel, X).numpy()
    noise = model.likelihood.variance.numpy()
    return features / noise, np.eye(len(features)) + features @ features.T / noise


def test_one_natural_gradient_step_gives_back_the_exact_posterior():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (5000, 1))
    data = X, rng.normal(random_walk(rng)(X), NOISE)
    model = nnf.fit_streaming(data, Matern12(), 24)
    features, precision = exact_precision(model, X)
    exact = np.linalg.solve(precision, features @ (data[1] - model.mean_function(X)))
    assert np.abs(model.q_mu - exact).max() > 0.01
    NaturalGradient(1.0).minimize(lambda: model.training_loss(data), [(model.q_mu, model.q_sqrt)])
    np.testing.assert_allclose(model.q_mu, exact, atol=1e-6)


def test_the_posterior_of_terms_that_can_stand_in_for_each_other_only_grows_wider():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 20_000)
    X, y = np.c_[x, np.sin(x / 7)], rng.normal(random_walk(rng)(x), NOISE)
    model = nnf.fit_streaming((X, y), nnf.kernels.SparseANOVA([[0], [1]], Matern32()), 64)
    root = model.q_sqrt.numpy()[0]
    ratios = np.linalg.eigvalsh(root.T @ exact_precision(model, X)[1] @ root)
    assert ratios.min() > 1 - 1e-6
    assert 10 < ratios.max() < len(X) / len(root) / 3 + 1e-6


def test_tight_clumps_that_need_huge_weights_keep_their_fit():
    rng = np.random.default_rng(0)
    x = rng.choice([0, 3.0, 10], 50_000) + 0.01 * rng.normal(size=50_000)
    model = nnf.fit_streaming((x, np.sin(200 * x)), Matern52(), 400)
    assert np.sum(model.q_mu.numpy() ** 2) > 5 * model.kernel.rank
    assert np.mean(squared_scores(model, x[:2000], np.sin(200 * x[:2000]))) < 4 / 3
