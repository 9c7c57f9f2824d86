"""Periods, slopes, products and dates."""

import pickle
import warnings
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import gpflow
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from gpflow.kernels import RBF, Constant, Cosine, Linear, Matern32, Periodic, RationalQuadratic
from scipy.optimize import approx_fprime
from statsmodels.datasets import co2

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.streaming.read.clocks import on_clocks
from gpflow_nnfeatures.streaming.solve.evidence import Evidence
from gpflow_nnfeatures.streaming.solve.prior import Prior

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("no_shape_checks"),
]
rng = np.random.default_rng(0)
T = np.sort(rng.uniform(0, 20, (300, 1)), 0)
NOISE = 0.1 * rng.normal(size=T.shape)
LATER = np.linspace(20, 25, 30)[:, None]


def season(t, period=1.0):
    return np.exp(np.sin(2 * np.pi * t / period))


def exact_gp(model, data):
    return gpflow.models.GPR(
        data, model.kernel.kernel, model.mean_function, likelihood=model.likelihood
    )


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (lambda: Linear() + Periodic(RBF()), lambda t: t / 2 + season(t)),
        (lambda: RBF() + RBF() * Periodic(RBF()), lambda t: t**2 / 50 + np.cos(t / 9) * season(t)),
        (lambda: (Linear() + Constant()) * Periodic(Matern32()), lambda t: t * season(t) / 9),
        (lambda: Constant() + RBF() * Cosine(), lambda t: np.sin(t / 4) * np.cos(2 * np.pi * t)),
        (lambda: Linear() + Linear() * Linear(), lambda t: (t - 7) ** 2),
    ],
    ids=["line and season", "changing season", "growing season", "beats", "parabola"],
)
def test_evidence_and_forecasts_are_those_of_the_exact_gp(kernel, function):
    data = T, function(T) + NOISE
    model = nnf.fit_streaming(data, kernel(), 200)
    exact = exact_gp(model, data)
    assert float(model.elbo(data)) == pytest.approx(float(exact.log_marginal_likelihood()), abs=0.1)
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.2)
    (mean, variance), (true_mean, true_variance) = model.predict_f(LATER), exact.predict_f(LATER)
    assert np.max(np.abs(mean - true_mean) / np.sqrt(true_variance)) < 0.1
    np.testing.assert_allclose(variance, true_variance, rtol=0.1)


def test_the_gradient_matches_differences_for_every_kind_of_factor():
    X = np.c_[T, T[::-1] ** 2 / 100]
    slow = Matern32(active_dims=[0]) * RationalQuadratic(active_dims=[1])
    kernel = Periodic(RationalQuadratic(active_dims=[0])) * (slow + Linear()) + Constant()
    statistics = nnf.collect_statistics((X, season(T) + NOISE), kernel, 80)
    prior = Prior.of(kernel, statistics.basis.centre)
    theta, evidence = rng.uniform(-1, 0, len(prior.given)), Evidence(statistics, prior)
    expected = approx_fprime(theta, lambda t: evidence(t).posterior.log_evidence, 1e-7)
    np.testing.assert_allclose(evidence(theta).gradient, expected, atol=1e-3)


def test_a_line_fits_alike_from_any_offset_and_a_fixed_one_keeps_its_origin():
    X, y = np.c_[T, season(T)], 3 * T - season(T) + NOISE
    expected = np.c_[X, np.ones(300)] @ np.linalg.lstsq(np.c_[X, np.ones(300)], y, None)[0]
    for raw in (X, X * [3600, 1e-6] + [1.7e9, 0]):
        model = nnf.fit_streaming((raw, y), Linear(), 3)
        np.testing.assert_allclose(model.predict_f(raw)[0], expected, atol=2e-3)
    gpflow.set_trainable(fixed := Linear(2.0), False)
    kernel = nnf.fit_streaming((X, y), fixed, 9).kernel
    np.testing.assert_allclose(kernel(X), fixed(X), rtol=1e-12)


@pytest.mark.parametrize("start", [0.94, 1.0, 1.1])
@pytest.mark.parametrize("is_cosine", [False, True])
def test_a_trainable_period_is_refined_and_statistics_remember_it(start, is_cosine):
    wave = np.log(season(T, 1.03)) if is_cosine else season(T, 1.03)
    kernel = Matern32() + (Cosine(lengthscales=start) if is_cosine else Periodic(RBF(), start))
    statistics = nnf.collect_statistics((T, 5 * np.sin(T / 3) + wave + NOISE), kernel, 100)
    found = nnf.fit_streaming(statistics, kernel).kernel.kernel.kernels[1]
    period = found.lengthscales if is_cosine else found.period
    assert period.numpy() == pytest.approx(1.03, abs=5e-4)


def test_a_period_that_is_fixed_or_right_is_kept():
    data = T, season(T) + NOISE
    statistics = nnf.collect_statistics(data, Periodic(RBF()), 30)
    assert statistics.basis.fundamentals[0, 0] == pytest.approx(2 * np.pi, rel=1e-14)
    gpflow.set_trainable((fixed := Periodic(RBF(), 1.002)).period, False)
    assert nnf.fit_streaming(data, fixed, 30).kernel.kernel.period.numpy() == fixed.period.numpy()
    with pytest.raises(ValueError, match=r"taken with the periods \[1.0"):
        nnf.fit_streaming(statistics, fixed)
    with pytest.raises(ValueError, match="same subsets and factors"):
        nnf.fit_streaming(statistics, Cosine())


def test_a_period_is_refined_only_within_its_transform():
    kernel = Periodic(RBF())
    kernel.period = gpflow.Parameter(1.0, transform=gpflow.utilities.positive(lower=0.999))
    found = nnf.fit_streaming((T, season(T, 0.998) + NOISE), kernel, 30).kernel.kernel
    assert found.period.numpy() == pytest.approx(0.999, abs=1e-5)


@pytest.mark.slow
def test_co2_is_forecast_from_its_dates():
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    readings = co2.load_pandas().data.dropna().co2
    past, future = readings[:"1995"], readings["1996":]
    year = nnf.as_days(pd.Timedelta(days=365.2425))
    kernel = RBF() + Periodic(RBF(), year) + RBF() * Periodic(RBF(), year) + Matern32()
    model = pickle.loads(pickle.dumps(nnf.fit_streaming((past.index, past), kernel, 256)))
    mean, variance = model.predict_y(future.index)
    exact = exact_gp(model, (nnf.as_days(past.index)[:, None], past.to_numpy()[:, None]))
    true_mean, true_variance = exact.predict_y(nnf.as_days(future.index)[:, None])
    assert np.max(np.abs(mean - true_mean) / np.sqrt(true_variance)) < 0.5
    np.testing.assert_allclose(variance, true_variance, rtol=0.2)


DAYS = pd.date_range("2020-01-01", periods=60)
FORMS = [
    DAYS,
    pd.Series(DAYS.as_unit("s")),
    DAYS.to_numpy("M8[D]"),
    DAYS.to_period(),
    list(DAYS.date),
    pd.DataFrame({"day": DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")}),
    pd.DataFrame({"day": DAYS.date}),
    pd.DataFrame({"day": DAYS}).convert_dtypes(dtype_backend="pyarrow"),
    pl.Series(DAYS.to_numpy()),
    pl.DataFrame({"day": list(DAYS.date)}),
    pl.from_pandas(pd.DataFrame({"day": DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")})),
    pa.table({"day": DAYS}),
    pa.chunked_array([DAYS.date]),
]


def test_dates_and_spans_of_every_kind_are_days():
    for form in FORMS:
        np.testing.assert_array_equal(np.ravel(nnf.as_days(form)), 18262 + np.arange(60))
    noon = datetime(1970, 1, 2, 13, tzinfo=timezone(timedelta(hours=1)))
    for value in [noon, pd.Timestamp(noon), timedelta(1.5), np.timedelta64(36, "h")]:
        assert nnf.as_days(value) == 1.5
    assert np.isnan(nnf.as_days([None, date(1970, 1, 2), pd.NaT])).tolist() == [True, False, True]


def test_date_columns_reach_bounds_updates_files_and_predictions(tmp_path):
    table = pd.DataFrame({"price": NOISE[:60, 0], "day": DAYS})
    y = season(np.arange(60), 7) + np.arange(60) / 30 + NOISE[60:120, 0]
    weekly = Periodic(RBF(active_dims=[1]), nnf.as_days(pd.Timedelta(weeks=1)))
    kernel, bounds = weekly + Matern32(active_dims=[1]), (table.min(), table.max())
    nnf.collect_statistics((table[:40], y[:40]), kernel, 40, bounds=bounds).save(tmp_path / "sums")
    statistics = nnf.Statistics.load(tmp_path / "sums").update((table[40:], y[40:]))
    model = nnf.fit_streaming(statistics, kernel)
    mean = model.predict_f(table[["day", "price"]])[0]
    np.testing.assert_array_equal(mean, model.predict_f(nnf.as_days(table))[0])
    np.testing.assert_allclose(mean[:, 0], y, atol=0.35)
    assert table.day.dtype.kind == "M"
    assert nnf.kernels.QuadratureKernel.from_data(table, weekly, 20).basis.dates == (1,)
    with pytest.raises(ValueError, match=r"row 0, column 1.*days since 1970"):
        statistics.update((table.assign(day=DAYS + timedelta(400)), y))


@pytest.mark.parametrize(
    "form",
    [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas],
    ids=["polars", "table", "batch"],
)
def test_other_libraries_tables_are_read_as_those_of_pandas(form):
    table = pd.DataFrame({"day": DAYS, "flag": NOISE[:60, 0] > 0, "wait": DAYS[::-1] - DAYS[0]})
    y = pd.DataFrame({"y": season(np.arange(60), 7) + NOISE[60:120, 0]})
    kernel = Periodic(RBF(active_dims=[0]), 7.0) + Linear(active_dims=[1, 2])
    expected, found = (
        nnf.fit_streaming(d, kernel, 30) for d in [(table, y), (form(table), form(y))]
    )
    assert found.reader == expected.reader
    backwards = form(table.iloc[:, ::-1])
    np.testing.assert_allclose(found.predict_y(backwards), expected.predict_y(table), atol=1e-9)
    with pytest.raises(ValueError, match="convert dates"):
        nnf.NeuronFeatures.from_data(backwards, RBF(), 3)


HOURS = pd.date_range("2023-01-01", periods=24 * 320, freq="h", tz="Europe/London")


def test_seasons_of_zoned_times_follow_their_own_clock(tmp_path):
    y = season(HOURS.hour.to_numpy(), 24) + np.resize(NOISE, len(HOURS))
    past, later, kernel = slice(24 * 200), slice(24 * 200, None), Periodic(RBF())
    nnf.collect_statistics((HOURS[past], y[past]), kernel, 20).save(tmp_path / "sums")
    model = nnf.fit_streaming(nnf.Statistics.load(tmp_path / "sums"), kernel)
    assert model.kernel.kernel.period.numpy() == pytest.approx(1, abs=1e-12)
    mean = model.predict_f(HOURS[later])[0]
    assert np.std(mean[:, 0] - y[later]) < 0.11
    days = nnf.as_days(HOURS[later])
    for form in (HOURS[later].tz_convert("Asia/Tokyo"), pl.Series(HOURS[later].to_series()), days):
        np.testing.assert_array_equal(model.predict_f(form)[0], mean)
    np.testing.assert_allclose(tf.function(model.predict_f)(tf.constant(days))[0], mean, atol=1e-9)
    with pytest.raises(ValueError, match=r"naive times in column 0.*tz_localize"):
        model.predict_y(HOURS.tz_localize(None))
    with pytest.raises(ValueError, match=r"chunk 1 has times with a zone"):
        nnf.fit_streaming([(DAYS, y[:60]), (HOURS, y)], kernel, 20)


@pytest.mark.parametrize("zone", ["Europe/London", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_the_wall_clock_is_that_of_pandas(zone):
    clock = ZoneInfo(zone)  # By name, an old pandas would use the tables of pytz.
    times = pd.date_range("1995", "2035", freq="1410min", tz="UTC").append(HOURS.tz_convert("UTC"))
    times = times.tz_convert(clock)
    found = on_clocks(nnf.as_days(times)[:, None], {0: zone})[:, 0]
    np.testing.assert_allclose(found, nnf.as_days(times.tz_localize(None)), rtol=0, atol=1e-9)


def test_a_period_that_the_rows_never_repeat_is_kept():
    days = np.arange(300.0)
    model = nnf.fit_streaming((days, np.sin(days / 53) + NOISE[:, 0]), Periodic(RBF(), 365.25), 20)
    assert model.kernel.kernel.period.numpy() == pytest.approx(365.25)


def test_mistakes_with_dates_are_explained():
    y = season(np.arange(60), 7) + NOISE[:60, 0]
    with pytest.raises(ValueError, match=r"period of 1 cannot show.*count in days"):
        nnf.fit_streaming((DAYS, y), Periodic(RBF()), 20)
    with pytest.raises(ValueError, match="nan at row 3"):
        nnf.fit_streaming((DAYS.insert(3, pd.NaT)[:60], y), RBF(), 20)
    with pytest.raises(ValueError, match="dates in column 0, where the first rows had numbers"):
        nnf.fit_streaming((np.arange(60), y), Periodic(RBF(), 7), 20).predict_y(DAYS)
