import gpflow
import numpy as np
import pandas as pd
import pytest
from gpflow.likelihoods import Gaussian
from scipy import stats

from gpflow_nnfeatures.streaming import Statistics, collect_statistics, fit_streaming

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NOISE = np.random.default_rng(1).uniform(0.1, 1, 600) ** 4


@pytest.fixture(scope="module")
def weighted(data):
    errors = np.random.default_rng(2).normal(0, np.sqrt(NOISE))
    return data[0], np.sin(3 * data[0][:, 0]) + data[0][:, 1] * data[0][:, 2] + errors, 1 / NOISE


def test_known_noise_gives_the_gp_with_that_noise_at_its_maximum(weighted, kernel):
    gpflow.set_trainable(known := Gaussian(1.0), False)
    model, (X, y, _) = fit_streaming(weighted, kernel, 120, likelihood=known), weighted
    assert model.likelihood.variance.numpy() == pytest.approx(1, rel=1e-12)
    y, K = y - model.mean_function.c.numpy(), model.kernel(X).numpy()
    gain = K @ np.linalg.inv(K + np.diag(NOISE))
    mean, variance = model.predict_f(X)
    np.testing.assert_allclose(mean[:, 0] - model.mean_function.c, gain @ y, atol=1e-5)
    np.testing.assert_allclose(variance[:, 0], np.diag(gain) * NOISE, rtol=1e-3)
    evidence = [
        stats.multivariate_normal(cov=s * K + np.diag(NOISE)).logpdf(y) for s in (1, 0.7, 1.4)
    ]
    assert np.argmax(evidence) == 0


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_weights_are_relative_when_the_noise_is_learned(weighted, kernel, unit):
    X, y, weights = weighted
    model = fit_streaming((X, y, unit * weights), kernel, 120, likelihood=Gaussian())
    assert model.num_data == 600
    assert model.likelihood.variance.numpy() == pytest.approx(unit, rel=0.15)


def test_weighted_sums_add_and_save(weighted, statistics, assert_same, tmp_path):
    X, y, weights = weighted
    whole = Statistics.from_basis(weighted, statistics.basis)
    angles = (X - whole.basis.centre) @ whole.basis.nodes.T
    np.testing.assert_allclose(whole.feature_sums[: angles.shape[1]], weights @ np.cos(angles))
    assert whole.mean[0] == pytest.approx(np.average(y, weights=weights))
    pieces = [tuple(side[rows] for side in weighted) for rows in np.split(np.arange(600), 3)]
    Statistics.from_basis(pieces[1:], whole.basis).save(tmp_path / "sums")
    found = Statistics.load(tmp_path / "sums").update(pieces[0])
    assert found.count == 600
    for name in ("weight", "gram", "mean", "projections", "squares"):
        np.testing.assert_allclose(getattr(found, name), getattr(whole, name), 1e-9, 1e-8)
    assert_same(
        Statistics.from_basis((*weighted[:2], None), whole.basis),
        Statistics.from_basis((X, y, np.ones(600)), whole.basis),
    )


def test_rows_of_weight_zero_are_left_out(data, kernel, statistics, assert_same):
    X, Y = data
    ignored = 1e3 * X[:50], Y[:50], np.zeros(50)
    mixed = [np.concatenate(sides) for sides in zip((X, Y, np.ones(600)), ignored, strict=True)]
    assert_same(collect_statistics([mixed, ignored], kernel, 80), statistics)
    assert_same(statistics.update(ignored), statistics)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.where(np.arange(600) == 7, -1, 1), "weights of chunk 0 has -1 at row 7.*not negative"),
        (np.full(600, np.nan), "weights of chunk 0 has nan at row 0"),
        (np.ones(599), "X has 600 rows and weights has 599"),
        (np.ones((600, 2)), "2 columns where 1"),
        (pd.Series(np.ones(600))[::-1], "index of weights"),
    ],
)
def test_bad_weights_are_explained_and_change_nothing(data, statistics, weights, message):
    before = statistics.gram.copy()
    with pytest.raises(ValueError, match=message):
        statistics.update((pd.DataFrame(data[0]), data[1], weights))
    np.testing.assert_array_equal(statistics.gram, before)


def test_three_short_lists_are_rows_and_not_chunks(statistics):
    X, Y = np.zeros((3, 3)).tolist(), [[1.0], [2.0], [3.0]]
    assert Statistics.from_basis((X, Y), statistics.basis).count == 3
    assert Statistics.from_basis((X, Y, [1, 2, 3]), statistics.basis).weight == 6
