import itertools
import tracemalloc

import gpflow
import numpy as np
import pytest
from gpflux.layers.basis_functions.fourier_features import QuadratureFourierFeatures
from scipy.special import factorial2

from gpflow_nnfeatures import quadrature as q
from gpflow_nnfeatures.quadrature.gauss_hermite import sparse_size


def moment_error(rule, powers):
    """Against E Π ωⱼ^pⱼ = Π (pⱼ − 1)!! for even powers, and 0 otherwise."""
    exact = np.prod([0 if p % 2 else factorial2(p - 1) if p else 1 for p in powers])
    terms = np.prod(rule.nodes ** np.array(powers), 1)
    return abs(rule.weights @ terms - exact) / max(1, np.abs(rule.weights) @ np.abs(terms))


def test_dense_grids_are_exact_to_their_degree_in_each_column_and_no_further():
    rule = q.dense_grid(3, [2, 5, 3])
    assert len(rule.nodes) == 30 and rule.degree == 2
    assert max(moment_error(rule, p) for p in np.ndindex(4, 10, 6)) < 1e-13
    assert min(moment_error(rule, p) for p in [(4, 0, 0), (0, 10, 0), (0, 0, 6)]) > 0.05


@pytest.mark.parametrize("growth", ["linear", "odd"])
@pytest.mark.parametrize(("dim", "level"), [(1, 3), (2, 0), (2, 4), (3, 3), (5, 2)])
def test_sparse_grids_are_exact_to_their_total_degree(dim, level, growth):
    rule = q.sparse_grid(dim, level, growth)
    powers = [p for p in np.ndindex(*[2 * level + 2] * dim) if sum(p) <= 2 * level + 1]
    assert max(moment_error(rule, p) for p in powers) < 1e-13
    assert rule.degree == 2 * level
    assert len(rule.nodes) <= sparse_size(dim, level, growth)
    if dim > level:
        assert moment_error(rule, [2] * (level + 1) + [0] * (dim - level - 1)) > 0.1


def test_the_published_node_counts():
    assert len(q.dense_grid(2, 9).nodes) == 81
    assert len(q.sparse_grid(2, 3).nodes) == sparse_size(2, 3) == 29
    assert len(q.sparse_grid(25, 2, "odd").nodes) == sparse_size(25, 2, "odd") == 1351


@pytest.mark.parametrize("rule", [q.dense_grid(2, 9), q.dense_grid(2, [3, 4]), q.sparse_grid(3, 3)])
def test_merging_keeps_the_kernel_and_gives_one_feature_per_node(rule):
    differences = np.random.default_rng(0).normal(size=(50, rule.nodes.shape[1]))
    complex_sum = np.exp(1j * differences @ rule.nodes.T) @ rule.weights
    np.testing.assert_allclose(rule.merged().kernel(differences), complex_sum, atol=1e-13)
    assert rule.merged().num_features == len(rule.nodes)


def test_a_column_of_a_thousand_nodes_stays_finite():
    distances = np.linspace(0, 30, 100)[:, None]
    assert q.dense_grid(1, 1000).rms_error(distances) < 1e-12


@pytest.mark.parametrize(("dim", "level"), list(itertools.product([1, 2, 4], [1, 3, 6])))
def test_the_error_bound_holds(dim, level):
    directions = np.random.default_rng(0).normal(size=(100, dim))
    directions = np.vstack([directions, np.eye(dim), np.ones(dim)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for rule in (q.dense_grid(dim, level + 1), q.sparse_grid(dim, level)):
        for diameter in (0.3, 1.0, 2.0):
            error = np.abs(rule.kernel(diameter * directions) - np.exp(-(diameter**2) / 2)).max()
            assert error <= q.error_bound(rule.degree, diameter) + 1e-13


@pytest.mark.parametrize(("error", "diameter"), [(1e-2, 0.1), (1e-6, 1.0), (1e-9, 5.0)])
def test_the_size_for_an_error_is_enough_and_the_least_that_the_bound_allows(error, diameter):
    needed = q.size_for_error(error, diameter)
    assert q.error_bound(needed.degree, diameter) <= error
    assert q.error_bound(needed.degree - 2, diameter) > error if needed.degree > 2 else True
    assert q.dense_grid(2, needed.size).rms_error(np.array([[diameter, 0]])) <= error
    assert q.sparse_grid(1, needed.level).degree == needed.degree


def test_the_dense_grid_agrees_with_gpflux():
    X = np.random.default_rng(0).normal(size=(20, 2))
    kernel = gpflow.kernels.SquaredExponential(lengthscales=0.7)
    theirs = QuadratureFourierFeatures(kernel, 5, dtype="float64")(X).numpy()
    ours = q.dense_grid(2, 5).merged().features(X / 0.7)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-12)
    assert 2 * ours.shape[1] == theirs.shape[1]


@pytest.mark.parametrize(
    ("settings", "grid"), [({"size": 3}, q.dense_grid(3, 3)), ({"level": 2}, q.sparse_grid(3, 2))]
)
def test_subsampling_converges_to_its_grid(settings, grid):
    differences = 2 * np.random.default_rng(0).normal(size=(50, 3))
    rule = q.subsampled_grid(3, 200_000, seed=0, **settings)
    np.testing.assert_allclose(rule.kernel(differences), grid.kernel(differences), atol=0.06)


def test_subsampling_never_builds_the_dense_grid():
    assert q.subsampled_grid(100, 50, seed=0).nodes.shape == (50, 100)


def test_a_huge_grid_is_refused_before_it_is_allocated():
    tracemalloc.start()
    with pytest.raises(
        ValueError, match=r"95,367,431,640,625 nodes.*sparse_grid\(20, level=2\) has 841"
    ):
        q.dense_grid(20, 5)
    with pytest.raises(ValueError, match="Lower the level"):
        q.sparse_grid(100, 5)
    with pytest.raises(ValueError, match="over 1e547 nodes"):
        q.dense_grid(784, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_negative_weights_never_reach_a_square_root():
    with pytest.raises(ValueError, match=r"negative weights.*reweighted_grid"):
        q.sparse_grid(5, 2).features(np.zeros((1, 5)))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (q.dense_grid, (2, [3]), "1 entries for 2 columns"),
        (q.dense_grid, (2, 0), "size must be"),
        (q.sparse_grid, (2, 1, "fast"), "growth must be"),
        (q.sparse_grid, (2, 10**6), "level"),
        (q.error_bound, (3, 1.0), "even degree"),
        (q.size_for_error, (0.0, 1.0), "0 < error"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
