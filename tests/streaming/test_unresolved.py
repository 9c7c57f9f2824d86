"""Rough functions with far more rows than features, judged against the true function."""

import numpy as np
import pytest
from gpflow.covariances import Kuf
from gpflow.kernels import Matern12, Matern32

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


def test_a_resolved_term_keeps_all_its_rows_beside_one_that_is_not():
    rng = np.random.default_rng(0)
    f, X = random_walk(rng), rng.uniform(0, 10, (40_000, 2))
    y = rng.normal(f(X[:, 0]) + np.sin(X[:, 1]), NOISE)
    model = nnf.fit_streaming((X, y), nnf.kernels.SparseANOVA([[0], [1]], Matern32()), 128)
    features = Kuf(model.inducing_variable, model.kernel, X).numpy()
    precision = np.eye(len(features)) + features @ features.T / model.likelihood.variance.numpy()
    root = model.q_sqrt.numpy()[0]
    ratios = []
    for column in (0, 1):
        # The difference between two rows that share the other column is one term's alone.
        pair = np.full((2, 2), 5.0)
        pair[0, column] = 3
        change = Kuf(model.inducing_variable, model.kernel, pair).numpy() @ [1, -1]
        ratios.append(np.sum((change @ root) ** 2) / (change @ np.linalg.solve(precision, change)))
    assert ratios[0] > 10
    assert ratios[1] == pytest.approx(1, abs=0.05)
