"""One rule says which equal rows are duplicates. Here it is, alone and in a streaming fit."""

import pickle

import numpy as np
import pytest
from gpflow.kernels import Matern32
from gpflow.likelihoods import Bernoulli
from statsmodels.datasets import fair

from gpflow_nnfeatures.duplicates import has_duplicates
from gpflow_nnfeatures.streaming import Statistics, collect_statistics, fit_streaming

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
TARGETS = {
    "continuous": lambda f, rng: rng.normal(f, 0.1),
    "rounded": lambda f, rng: rng.normal(f, 0.1).round(2),
    "coarse": lambda f, rng: rng.normal(300 * f, 0.4).round(),
    "binary": lambda f, rng: 1.0 * (rng.normal(f) > 0.5),
    "settled": lambda f, rng: 1.0 * (f > 0.5),
    "counts": lambda f, rng: rng.poisson(np.exp(f)) * 1.0,
    "often zero": lambda f, rng: rng.normal(f - 1, 0.3).clip(0),
    "rare claims": lambda f, rng: (rng.random(len(f)) < 0.01) * rng.exponential(size=len(f)),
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
    return X, TARGETS[target](np.sin(6 * X[:, 0]) + 2 * X[:, 1] ** 2, rng)[:, None]


def in_chunks(data, rows, count):
    return [(data[0][part], data[1][part]) for part in np.array_split(rows, count)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("count", "levels"), [(300, 5), (3000, 20), (40_000, 10), (8000, 1000)])
def test_rows_that_are_equal_by_chance_are_no_duplicates(count, levels, target):
    assert not has_duplicates(*table(count, levels, target))


@pytest.mark.parametrize("target", ["continuous", "rounded", "often zero"])
@pytest.mark.parametrize("repeat", ["doubled", "bootstrap"])
def test_a_copied_table_shows_it_even_if_many_values_of_y_recur(target, repeat):
    (X, Y), rows = (
        table(1000, target=target),
        REPEATS[repeat](np.arange(1000), np.random.default_rng(1)),
    )
    assert has_duplicates(X[rows], Y[rows])


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_duplicates_give_the_model_of_the_distinct_rows(repeat):
    data, rows = table(300), repeat(np.arange(300), np.random.default_rng(1))
    model = fit_streaming(in_chunks(data, rows, 3), Matern32(), 400)
    assert model.num_data == len(set(rows))
    X, y = table(2000, seed=2)
    mean, variance = model.predict_y(X)
    assert np.sqrt(np.mean((mean - y) ** 2)) < 0.115
    assert 0.92 < np.mean(np.abs(mean - y) < 1.96 * np.sqrt(variance)) < 0.98


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_duplicates_among_more_rows_than_the_sample_count_exactly_once(repeat):
    data, rows = table(40_000), repeat(np.arange(40_000), np.random.default_rng(1))
    found = collect_statistics(in_chunks(data, rows, 7), Matern32(), 60)
    distinct = Statistics.from_basis(in_chunks(data, np.unique(rows), 1), found.basis)
    assert found.count == distinct.count
    for name in ("gram", "mean", "projections", "squares"):
        np.testing.assert_allclose(getattr(found, name), getattr(distinct, name), atol=1e-6)


def test_a_small_noise_free_grid_counts_in_full():
    X, _ = table(2000, 3)
    assert not has_duplicates(X, X @ [[1], [np.pi]])


def test_a_survey_counts_in_full():
    survey = fair.load_pandas().data
    X = survey[["rate_marriage", "age", "yrs_married"]]
    model = fit_streaming((X, survey.affairs), Matern32(), 100)
    assert model.num_data == 6366
    assert np.mean(model.predict_y(X)[0]) == pytest.approx(survey.affairs.mean(), abs=0.01)


def test_labels_count_in_full_and_so_do_updates():
    X, y = table(200, target="binary")
    assert fit_streaming([(X, y)] * 2, Matern32(), 20, likelihood=Bernoulli()).num_data == 400
    assert collect_statistics(table(200), Matern32(), 60).update(table(200)).count == 400


def test_statistics_hold_no_rows(tmp_path):
    X, Y = table(300)
    statistics = collect_statistics([(X, Y)] * 2, Matern32(), 60).update((X, Y))
    statistics.save(tmp_path / "sums")
    for stored in (pickle.dumps(statistics), (tmp_path / "sums").read_bytes()):
        assert not any(value.tobytes() in stored for value in np.c_[X, Y].flat)
