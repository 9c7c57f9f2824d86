"""Rough functions with far more rows than features, judged against the true function."""

import numpy as np
import pytest
from gpflow.covariances import Kuf
from gpflow.kernels import RBF, Matern12, Matern32, Matern52
from gpflow.likelihoods import Poisson
from gpflow.optimizers import NaturalGradient

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.streaming.solve.passes import Ascent
from gpflow_nnfeatures.streaming.solve.tempering import Tempering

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


@pytest.mark.parametrize(("count", "num_features"), [(5000, 24), (500, 60)])
def test_one_natural_gradient_step_gives_back_the_exact_posterior(count, num_features):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (count, 1))
    data = X, rng.normal(random_walk(rng)(X), NOISE)
    model = nnf.fit_streaming(data, Matern12(), num_features)
    features, precision = exact_precision(model, X)
    exact = np.linalg.solve(precision, features @ (data[1] - model.mean_function(X)))
    assert np.abs(model.q_mu - exact).max() > 0.01
    NaturalGradient(1.0).minimize(lambda: model.training_loss(data), [(model.q_mu, model.q_sqrt)])
    np.testing.assert_allclose(model.q_mu, exact, atol=1e-6)


def test_detail_in_one_term_leaves_the_others_as_sure_as_they_were():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (50_000, 2))
    y = random_walk(rng)(X[:, 0]) + np.sin(X[:, 1])
    model = nnf.fit_streaming((X, y), Matern12(active_dims=[0]) + RBF(active_dims=[1]), 100)
    smooth, noise = nnf.predict_terms(model, X[:500], X)[1], model.likelihood.variance.numpy()
    errors = smooth.mean - np.sin(X[:500, 1]) + np.sin(X[:, 1]).mean()
    assert max(np.mean(errors**2), smooth.variance.mean()) < 40 * noise / len(X)


def test_the_tempered_sums_are_those_of_a_gp_with_correlated_noise():
    rng = np.random.default_rng(0)
    X, Y = rng.uniform(0, 3, (80, 2)), rng.normal(size=(80, 1))
    kernel = nnf.kernels.SparseANOVA([[0], [1]], Matern32())
    quadrature = nnf.kernels.QuadratureKernel.from_data(X, kernel, 14, "equispaced")
    basis, sums = quadrature.basis, nnf.Statistics.from_basis((X, Y), quadrature.basis)
    angles = (X - basis.centre) @ basis.nodes.T
    Phi, noise = np.c_[np.cos(angles), np.sin(angles[:, 2:])], np.eye(80)
    for term, factor in enumerate([7.0, 30.0]):
        own = basis.feature_terms == term
        roots = np.exp(basis.log_volumes[basis.feature_nodes][own] / 2)
        U, g = np.linalg.svd(Phi[:, own] * roots, False)[:2]
        g, typical = g**2, np.sum(g**4) / np.sum(g**2)
        level = min(g[np.cumsum(g[::-1])[::-1] > g.sum() / 4][-1], typical)
        noise += U * (factor - 1) * level / typical * np.maximum(1 - g / level, 0) @ U.T
    found, log_determinant = Tempering(sums, quadrature.structure())(np.array([7.0, 30.0]))
    both = np.c_[Phi, Y - Y.mean()]
    expected = both.T @ np.linalg.solve(noise, both)
    np.testing.assert_allclose(np.c_[found.gram, found.projections], expected[:-1], atol=1e-5)
    assert found.squares[0] == pytest.approx(expected[-1, -1], rel=1e-5)
    assert log_determinant == pytest.approx(np.linalg.slogdet(noise)[1], rel=1e-4)


@pytest.mark.parametrize("num_features", [64, 256])
def test_a_random_walk_is_forecast_about_as_well_as_by_its_last_value(num_features):
    x, squares = np.arange(102_000.0), np.zeros(3)
    for rng in map(np.random.default_rng, range(6)):
        past, future = np.split(np.cumsum(rng.normal(size=len(x))), [100_000])
        model = nnf.fit_streaming((x[:100_000], past), Matern12(), num_features)
        mean, variance = map(np.ravel, model.predict_y(x[100_000:]))
        squares += np.mean([(mean - future) ** 2, (past[-1] - future) ** 2, variance], 1)
        assert model.kernel.kernel.variance.numpy() < 10 * past.var()
    assert squares[0] < 2 * min(squares[1:])


def test_the_passes_keep_the_variance_of_rough_counts_in_bounds(monkeypatch):
    variances, step = [], Ascent._step

    def recorded(ascent, *arguments):
        belief, rate = step(ascent, *arguments)
        variances.extend(np.exp(ascent.prior.structure.log_variances(belief.fit.theta)))
        return belief, rate

    monkeypatch.setattr(Ascent, "_step", recorded)
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 30_000)
    f = random_walk(rng)(x)
    nnf.fit_streaming((x, rng.poisson(np.exp(8 + f))), Matern12(), 32, likelihood=Poisson())
    assert max(variances) < 100 * f.var()  # Untempered, it reaches 2,000 times that.


def test_tight_clumps_that_need_huge_weights_keep_their_fit():
    rng = np.random.default_rng(0)
    x = rng.choice([0, 3.0, 10], 50_000) + 0.01 * rng.normal(size=50_000)
    model = nnf.fit_streaming((x, np.sin(200 * x)), Matern52(), 400)
    assert np.sum(model.q_mu.numpy() ** 2) > 5 * model.kernel.rank
    assert np.mean(squared_scores(model, x[:2000], np.sin(200 * x[:2000]))) < 4 / 3
