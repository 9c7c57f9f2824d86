import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

from gpflow_nnfeatures import quadrature as q


def cloud(dim, diameter):
    """Training rows, and differences between other rows."""
    X = np.random.default_rng(0).normal(size=(1500, dim))
    X *= diameter / pdist(X).max()
    return X[:1000], q.pair_differences(X[1000:], 1000, seed=0)


def random_error(differences, num_features, spectrum=None):
    """Exactly, in the mean square: Var cos(ω·δ) = (1 + k(2δ))/2 − k(δ)²."""
    k, r = (spectrum or q.Gaussian()).kernel, np.linalg.norm(differences, axis=1)
    return np.sqrt(np.mean((1 + k(2 * r)) / 2 - k(r) ** 2) / (num_features // 2))


@pytest.mark.parametrize(
    ("rule", "dim", "size", "diameter", "gain"),
    [("dense", 2, 100, 3, 1000), ("sparse", 25, 1352, 1, 4), ("reweighted", 5, 244, 1, 300)],
)
def test_rules_beat_random_features(rule, dim, size, diameter, gain):
    X, differences = cloud(dim, diameter)
    fitted = q.fit_rule(X, size, rule=rule, seed=0, signed=True)
    assert gain * fitted.rms_error(differences) < random_error(differences, size)


@pytest.mark.parametrize("spectrum", [q.Gaussian(), q.Matern(0.5), q.RationalQuadratic(0.5)])
@pytest.mark.parametrize(("dim", "diameter"), [(1, 30), (2, 10), (8, 30), (25, 3)])
def test_auto_is_never_worse_than_random_and_records_its_choice(dim, diameter, spectrum):
    X, differences = cloud(dim, diameter)
    rule = q.fit_rule(X, 60, spectrum, seed=0)
    assert rule.rms_error(differences, spectrum) < 1.05 * random_error(differences, 60, spectrum)
    assert rule.name == min(rule.errors, key=rule.errors.get) and "random" in rule.errors


@pytest.mark.parametrize("size", [1, 2, 9, 50])
@pytest.mark.parametrize("kind", q.RULES)
def test_fitted_rules_fit_the_budget_and_have_real_features(kind, size):
    X, _ = cloud(1 if size < 9 else 3, 2)
    if (kind, size) == ("sparse", 2):
        size = 3
    rule = q.fit_rule(X, size, rule=kind, seed=0)
    Z = rule.features(X[:20])
    assert rule.name == kind and Z.shape[1] == rule.num_features <= size
    np.testing.assert_allclose(Z @ Z[0], rule.kernel(X[:20] - X[0]), atol=1e-12)


def test_reweighting_finds_the_optimum_on_the_simplex():
    _, differences = cloud(2, 12)
    pool = q.random_nodes(2, 12, seed=0)
    best = minimize(
        lambda weights: q.Rule(pool.nodes, weights).rms_error(differences),
        pool.weights,
        bounds=[(0, 1)] * 12,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    rule = q.reweighted_grid(differences, 12, pool=pool)
    assert rule.weights.min() > 0 and rule.weights.sum() == pytest.approx(1)
    assert rule.rms_error(differences) == pytest.approx(best.fun, rel=1e-6)


def test_a_sparse_grid_in_many_columns_needs_stretching_before_reweighting():
    X, differences = cloud(15, 1)
    grid = q.sparse_grid(15, 2)
    baseline = random_error(differences, len(grid.nodes))
    assert q.reweighted_grid(differences, 240, pool=grid).rms_error(differences) > 3 * baseline
    assert q.fit_rule(X, len(grid.nodes), rule="sparse", seed=0).rms_error(differences) < baseline


def test_a_dense_grid_spends_its_nodes_on_the_wide_column():
    X = np.random.default_rng(0).uniform(size=(500, 2)) * [0.1, 4]
    nodes = q.fit_rule(X, 60, rule="dense", seed=0).nodes
    assert len(np.unique(abs(nodes[:, 1]))) >= 3 * len(np.unique(abs(nodes[:, 0])))


def test_constant_columns_cost_nothing():
    X, _ = cloud(2, 3)
    plain, padded = q.fit_rule(X, 40, seed=0), q.fit_rule(np.insert(X, 1, 1e6, 1), 40, seed=0)
    np.testing.assert_allclose(padded.nodes, np.insert(plain.nodes, 1, 0, 1))


@pytest.mark.parametrize("X", [[[5.0, 1.0]], [[5, 1]] * 30, [[5, 1], [5.5, 1.5], [5.2, 0.9]]])
def test_very_few_distinct_rows_still_give_a_rule_for_their_surroundings(X):
    differences = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 2))
    assert q.fit_rule(X, 40, seed=0).rms_error(differences) < 1e-4


def test_a_stack_pairs_rows_within_one_subset():
    stack = np.random.default_rng(0).uniform(size=(50, 3, 2)) + 100 * np.arange(3)[:, None]
    differences = np.abs(q.pair_differences(stack, 500, seed=0))
    assert differences.min() > 0 and differences.max() < 1


def test_seeds_data_frames_and_pickles_reproduce_the_rule():
    X, _ = cloud(4, 4)
    again = pickle.loads(pickle.dumps(q.fit_rule(pd.DataFrame(X), 20, seed=1)))
    np.testing.assert_array_equal(again.nodes, q.fit_rule(X, 20, seed=1).nodes)


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[0.0], [np.nan]], {}, "row 1, column 0"),
        (np.zeros((0, 2)), {}, "empty"),
        (np.eye(20), {"rule": "dense"}, "1,048,576 features.*reweighted"),
        (np.eye(2), {"rule": "sparse", "spectrum": q.Matern()}, "squared exponential alone"),
        (np.eye(2), {"rule": "reweighted", "num_features": 5000}, "1,024 nodes"),
        (np.eye(2), {"num_features": 10**9}, "limit"),
        (np.eye(2, 3000), {"rule": "reweighted"}, "2,048 columns"),
    ],
)
def test_refusals(X, settings, message):
    with pytest.raises(ValueError, match=message):
        q.fit_rule(X, **{"num_features": 100, **settings})
