import numpy as np
import pytest
from gpflow.kernels import Matern32

from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from gpflow_nnfeatures.streaming import Statistics, fit_streaming
from gpflow_nnfeatures.streaming.copies import hashes

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
BASIS = QuadratureKernel.from_data(np.eye(2), Matern32(), 9, "sobol", 0).basis
TARGETS = {
    "continuous": lambda f, rng: rng.normal(f, 0.1),
    "rounded": lambda f, rng: rng.normal(f, 0.1).round(1),
    "coarse": lambda f, rng: rng.normal(300 * f, 0.4).round(),
    "binary": lambda f, rng: 1.0 * (rng.normal(f) > 0.5),
    "counts": lambda f, rng: rng.poisson(np.exp(f)),
    "often zero": lambda f, rng: rng.normal(f - 1, 0.3).clip(0),
    "exact": lambda f, rng: f,
}
REPEATS = {
    "doubled": lambda rows, rng: np.tile(rows, 2),
    "bootstrap": lambda rows, rng: rng.choice(rows, len(rows)),
    "some, shuffled": lambda rows, rng: rng.permutation(np.r_[rows, np.tile(rows[:60], 40)]),
    "one, very often": lambda rows, rng: np.r_[rows, [7] * 30_000],
}


def table(count, levels=10**9, target="continuous", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(levels, size=(count, 2)) / (levels - 1)
    return X, TARGETS[target](np.sin(6 * X[:, 0]) + 2 * X[:, 1] ** 2, rng)


def in_chunks(data, rows, count):
    return [(data[0][part], data[1][part]) for part in np.array_split(rows, count)]


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_copies_give_the_model_of_the_distinct_rows(repeat):
    data, rows = table(300), repeat(np.arange(300), np.random.default_rng(1))
    model = fit_streaming(in_chunks(data, rows, 3), Matern32(), 400)
    assert model.num_data == len(set(rows))
    X, y = table(2000, seed=2)
    mean, variance = (np.ravel(part) for part in model.predict_y(X))
    assert np.sqrt(np.mean((mean - y) ** 2)) < 0.115
    assert 0.92 < np.mean(np.abs(mean - y) < 1.96 * np.sqrt(variance)) < 0.98


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize(
    ("levels", "target"), [(10**9, "continuous"), (5, "continuous"), (10**9, "binary")]
)
def test_copies_are_found_across_updates_and_sums(levels, target, repeat, assert_same):
    data, rows = table(300, levels, target), repeat(np.arange(300), np.random.default_rng(1))
    first, second, third = in_chunks(data, rows, 3)
    total = Statistics.from_basis(first, BASIS).update(second) + Statistics.from_basis(third, BASIS)
    assert total.count == len(rows)
    distinct = Statistics.from_basis(in_chunks(data, np.unique(rows), 1), BASIS)
    assert_same(total.without_copies(), distinct)


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
@pytest.mark.parametrize("num_chunks", [1, 40])
def test_copies_among_more_rows_than_the_tally_holds_count_about_once(repeat, num_chunks):
    data, rows = table(40_000), repeat(np.arange(40_000), np.random.default_rng(1))
    total = Statistics.from_basis(in_chunks(data, rows, num_chunks), BASIS)
    assert len(total.tally.keys) <= 2 * 8192
    found, y = total.without_copies(), data[1][np.unique(rows)]
    assert 0.8 * len(y) < found.count < 1.02 * len(y)
    assert found.mean[0] == pytest.approx(y.mean(), abs=0.01)
    assert found.squares[0] / found.count == pytest.approx(y.var(), rel=0.02)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("count", "levels"), [(300, 5), (3000, 20), (40_000, 10)])
def test_rows_that_are_equal_by_chance_all_count(count, levels, target, assert_same):
    once = Statistics.from_basis(table(count, levels, target), BASIS)
    assert_same(once.without_copies(), once)
    assert_same((once + once).without_copies(), once)


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_the_sample_is_the_rows_of_least_key_with_their_true_counts(repeat):
    data, rows = table(20_000), repeat(np.arange(20_000), np.random.default_rng(1))
    keys, counts = np.unique(hashes(data[0][rows], data[1][rows, None]), return_counts=True)
    for num_chunks in (1, 7):
        tally = Statistics.from_basis(in_chunks(data, rows, num_chunks), BASIS).tally
        np.testing.assert_array_equal(tally.keys[:8192], keys[:8192])
        np.testing.assert_array_equal(tally.counts[:8192], counts[:8192])
        np.testing.assert_array_equal(hashes(tally.rows.X, tally.rows.Y), tally.keys)


def test_a_resample_keeps_the_share_of_a_common_value():
    data, rows = table(3000, 10, "often zero"), np.random.default_rng(1).integers(3000, size=3000)
    found = Statistics.from_basis(in_chunks(data, rows, 1), BASIS).without_copies()
    assert found.count == pytest.approx(len(set(rows)), rel=0.1)
    assert found.mean[0] == pytest.approx(data[1].mean(), rel=0.1)
