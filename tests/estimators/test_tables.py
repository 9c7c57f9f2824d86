"""A table as users have it gives the predictions of the same table in clean form."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context

from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor
from gpflow_nnfeatures.sklearn.encoding import encode
from gpflow_nnfeatures.sklearn.splits import grouped_rows, held_out_split

pytestmark = pytest.mark.usefixtures("no_shape_checks")
rng = np.random.default_rng(0)
N = 80
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(N) % 9 == 0, np.nan, rng.normal(size=N).round(3)),
        "colour": rng.choice(["blue", "green", "red"], N),
        "is_new": rng.random(N) < 0.5,
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9000, size=N), "h"),
        "wait": rng.integers(1000, size=N).astype(float),
    }
)
y = TABLE["size"].fillna(1) + 2 * (TABLE.colour == "red") + 0.1 * rng.normal(size=N)


def predictions(X, y=y, new=None, weights=None):
    model = NeuronGPRegressor(0).fit(X, y, weights)
    return np.array(model.predict(X if new is None else new, return_std=True))


def encoded(table):
    return encode(table, y.to_numpy()[:, None], np.random.default_rng(0))[1]


FORMS = {
    "nullable": lambda T: T.convert_dtypes(),
    "objects": lambda T: T.astype(object),
    "categories": lambda T: T.assign(
        colour=pd.Categorical(T.colour, ["red", "x", "green", "blue"])
    ),
    "intervals": lambda T: T.assign(colour=pd.cut(T.colour.rank(method="dense"), 3)),
    "lists": lambda T: T.assign(colour=T.colour.map(lambda colour: [colour])),
    "arrow": lambda T: T.convert_dtypes(dtype_backend="pyarrow"),
    "sparse": lambda T: T.astype({"size": "Sparse[float]", "is_new": "Sparse[bool]"}),
    "coded": lambda T: T.assign(colour=pd.Categorical(T.colour.rank(method="dense"))),
    "zoned": lambda T: T.assign(sold=T.sold.dt.tz_localize("Asia/Tokyo")),
    "periods": lambda T: T.assign(sold=T.sold.dt.to_period("h")),
    "iso text": lambda T: T.assign(sold=T.sold.astype(str)),
    "day first": lambda T: T.assign(sold=T.sold.dt.strftime("%d/%m/%Y %H:%M")),
    "some times": lambda T: T.assign(
        sold=T.sold.dt.strftime("%m/%d/%Y %I:%M %p").str.removesuffix(" 12:00 AM")
    ),
    "short years": lambda T: T.assign(sold=T.sold.dt.strftime("%m/%d/%y %H:%M")),
    "month names": lambda T: T.assign(sold=T.sold.dt.strftime("%a, %d %b %Y %H:%M")),
    "offsets": lambda T: T.assign(sold=T.sold.dt.tz_localize("Asia/Tokyo").astype(str)),
    "times of day": lambda T: T.assign(wait=pd.to_datetime(T.wait, unit="m").dt.time),
    "times as text": lambda T: T.assign(
        wait=pd.to_datetime(T.wait, unit="m").dt.strftime("%I:%M%p")
    ),
    "durations as text": lambda T: T.assign(wait=pd.to_timedelta(T.wait - 500, "h").astype(str)),
    "padded words": lambda T: T.assign(colour=T.colour.mask(T.is_new, T.colour + " ")),
    "truths as text": lambda T: T.assign(is_new=T.is_new.astype(str).str.upper()),
    "durations": lambda T: T.assign(wait=pd.to_timedelta(T.wait, "min")),
    "duration objects": lambda T: T.assign(wait=pd.to_timedelta(T.wait, "min").astype(object)),
    "decimals": lambda T: T.assign(wait=T.wait.map(Decimal)),
    "numbers as text": lambda T: T.assign(size=T["size"].map(str).replace("nan", " ")),
    "infinities": lambda T: T.fillna({"size": np.inf}),
    "units": lambda T: T.assign(size=1e-200 * T["size"], wait=1e200 * (T.wait + 1000)),
    "idle columns": lambda T: T.assign(a=np.nan, b=None, c="same", d=3, e=pd.NaT),
    "identifiers": lambda T: T.assign(id=[f"row {i}" for i in range(N)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_column_does_not_matter(form):
    np.testing.assert_allclose(encoded(FORMS[form](TABLE)), encoded(TABLE), atol=1e-9)


def test_the_form_of_the_table_and_the_units_of_y_do_not_matter():
    clean = predictions(TABLE)
    assert np.sqrt(np.mean((clean[0] - y) ** 2)) < 0.15
    for X in (TABLE.to_numpy(), TABLE.to_numpy().tolist()):
        np.testing.assert_allclose(predictions(X), clean, atol=1e-6)
    with config_context(transform_output="pandas"):
        np.testing.assert_allclose(predictions(TABLE), clean)
    for unit in (1e-200, 1e200):
        np.testing.assert_allclose(predictions(TABLE, unit * y) / unit, clean, atol=1e-6)
    mixed = predictions(FORMS["zoned"](TABLE), new=FORMS["iso text"](FORMS["nullable"](TABLE)))
    np.testing.assert_allclose(mixed, clean, atol=1e-6)


def test_copies_and_rows_without_weight_change_nothing():
    table, rows = FORMS["identifiers"](TABLE), np.tile(np.arange(N), 3)
    clean = predictions(table)
    np.testing.assert_allclose(predictions(table.iloc[rows], y.iloc[rows], table), clean)
    np.testing.assert_allclose(predictions(table, weights=np.full(N, 1e6)), clean)
    junk = pd.concat([table, table.assign(colour="pink", wait=1e9)])
    weights = np.repeat([1, 0], N)
    np.testing.assert_allclose(predictions(junk, np.r_[y, y + 50], table, weights), clean)


def test_a_large_table_keeps_one_of_each_copy():
    rows, X = rng.integers(40_000, size=90_000), np.arange(40_000.0)[:, None]
    y = rng.normal(size=40_000)[rows]
    kept = grouped_rows(X[rows], y, np.ones(len(rows)), False, False, rng)
    places = kept.X[:, 0].astype(int)
    assert sorted(places) == sorted(set(rows))
    np.testing.assert_allclose(kept.weights / kept.weights.min(), np.bincount(rows)[places])


@pytest.mark.parametrize("case", ["labels", "labels on a grid", "rounded y", "a running number"])
def test_copies_stay_on_one_side_of_the_split(case):
    X, y = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    X[:, 0] = np.arange(3000) + 0.5 * (case == "labels")
    X, y = np.tile(X.round(), (3, 1)) if "grid" in case else np.tile(X, (3, 1)), np.tile(y, 3)
    X[:, 1] = np.arange(9000) if case == "a running number" else X[:, 1]
    y = y if case == "a running number" else y.round() if case == "rounded y" else 1.0 * (y > 0)
    is_label = "labels" in case
    train, held = held_out_split(grouped_rows(X, y, np.ones(9000), is_label, False, rng), is_label)
    assert not set(train.X[:, 0]) & set(held.X[:, 0])
    assert len(set(held.X[:, 0])) >= 300 and len(set(train.X[:, 0])) >= 2600


def test_a_survey_and_its_many_zeros_all_count_on_both_sides_of_the_split():
    X, y = (
        1.0 * rng.integers(3, size=(6000, 2)),
        rng.exponential(size=6000) * (rng.random(6000) < 0.2),
    )
    train, held = held_out_split(grouped_rows(X, y, np.ones(6000), False, False, rng), False)
    assert (len(train.y), len(held.y)) == (5400, 600)
    assert np.mean(held.y == 0) == pytest.approx(0.8, abs=0.05)


def test_a_common_value_of_y_is_split_by_rows_and_a_wide_join_by_y():
    X, y = rng.normal(size=(5000, 2)), np.maximum(rng.normal(size=5000), -0.5)
    _, held = held_out_split(grouped_rows(X, y, np.ones(5000), False, False, rng), False)
    assert np.mean(held.y == -0.5) == pytest.approx(np.mean(y == -0.5), abs=0.06)
    X, y = np.c_[np.repeat(X[:50, 0], 100), X[:, 1]], np.repeat(X[:50, 1], 100)
    train, held = held_out_split(grouped_rows(X, y, np.ones(5000), False, False, rng), False)
    assert len(held.y) == 500 and not set(train.y) & set(held.y)


def test_flags_that_mostly_agree_on_a_label_all_count():
    own = np.random.default_rng(0)
    X = own.integers(2, size=(900, 5))
    inside = X[:, :3].all(1)
    labels = inside & (own.random(900) < 0.2)
    found = NeuronGPClassifier(0).fit(X, labels).predict_proba(X)[:, 1]
    assert found[inside].mean() == pytest.approx(labels[inside].mean(), abs=0.04)
    assert found[~inside].mean() < 0.01


def test_rows_that_are_equal_by_chance_all_count():
    X, labels, counts = [["a"], ["a"], ["b"], ["b"]], [0, 1, 0, 1], [90, 10, 30, 70]
    repeated = NeuronGPClassifier(0).fit(np.repeat(X, counts, 0), np.repeat(labels, counts))
    weighted = NeuronGPClassifier(0).fit(X, labels, counts)
    np.testing.assert_allclose(repeated.predict_proba(X)[1:3, 1], [0.1, 0.7], atol=0.03)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))
    settled = NeuronGPClassifier(0).fit([["a"], ["b"], ["c"]] * 30, [0, 1, 2] * 30)
    assert np.diag(settled.predict_proba([["a"], ["b"], ["c"]])).min() > 0.9


def test_what_was_never_seen_gives_the_spread_of_what_was():
    model = NeuronGPRegressor(0).fit(TABLE, y)
    by_colour = [model.predict(TABLE.assign(colour=c), True) for c in ("blue", "green", "red")]
    means, sds = np.swapaxes(by_colour, 0, 1)
    for unseen in ("pink", None, np.nan):
        mean, sd = model.predict(TABLE.assign(colour=unseen), return_std=True)
        assert np.all((means.min(0) < mean) & (mean < means.max(0)) & (sd > sds.max(0)))
        assert np.median(sd) == pytest.approx(y.groupby(TABLE.colour).mean().std(ddof=0), rel=0.4)
    assert np.all(model.predict(TABLE.assign(wait=np.nan), True)[1] >= 0.8 * sds.min(0))


def test_a_word_among_numbers_is_a_level():
    dose = pd.Series(rng.uniform(size=N), dtype=object).mask(np.arange(N) % 8 == 0, "none")
    dose = dose.mask(np.arange(N) % 8 == 1, "max")
    target = dose.replace({"none": -3, "max": 4}).astype(float)
    mean = predictions(dose.to_frame(), target, [["none"], ["max"], [0.3]])[0]
    np.testing.assert_allclose(mean, [-3, 4, 0.3], atol=0.05)


def test_many_levels_do_not_leak_their_own_targets():
    table = pd.DataFrame({"level": rng.integers(1000, size=2000).astype(str)}, dtype="category")
    noise, effect = rng.normal(size=(2000, 1)), np.sin(table.to_numpy(float))
    for Y, low, high in [(noise, -0.1, 0.1), (effect + 0.01 * noise, 0.7, 1)]:
        Z = encode(table, Y, rng)[1]
        assert Z.shape[1] < 5
        assert low < np.corrcoef(Z[:, -1], Y[:, 0])[0, 1] < high


def test_every_row_of_a_long_table_informs_its_level():
    levels = np.arange(140_000) % 40_000
    Y = np.where(levels < 20_000, 1.0, -1.0)[:, None]
    encoder, _ = encode(pd.DataFrame({"level": levels}, dtype="category"), Y, rng)
    Z = encoder.transform(pd.DataFrame({"level": np.arange(40_000)}))
    assert np.array_equal(np.sign(Z[:, -1:]), Y[:40_000])


def test_a_label_that_only_a_level_explains_is_learnt():
    own, rates = np.random.default_rng(0), np.tile([0.1, 0.9], 20)
    levels = own.integers(40, size=1600)
    X = [[f"shop {level}"] for level in levels]
    found = NeuronGPClassifier(0).fit(X, own.random(1600) < rates[levels]).predict_proba(X)
    assert np.mean(np.abs(found[:, 1] - rates[levels])) < 0.05


def test_one_year_of_a_rising_series_goes_on_rising():
    days = pd.DataFrame({"day": pd.date_range("2024", periods=366 + 31)})
    trend = 0.01 * np.arange(len(days))
    mean, sd = predictions(days[:366], trend[:366] + 0.3 * rng.normal(size=366), days[366:])
    assert np.abs(mean - trend[366:]).max() < 0.3
    np.testing.assert_allclose(sd, 0.3, rtol=0.25)


def test_skew_and_outliers_hide_nothing():
    logs = rng.normal(size=300)
    X = np.c_[np.exp(4 * logs), np.where(np.arange(300) % 50, rng.normal(size=300), 1e12)]
    target = logs + np.minimum(X[:, 1], 0)
    assert NeuronGPRegressor(0).fit(X[:200], target[:200]).score(X[200:], target[200:]) > 0.97


def test_degenerate_tables_give_the_plain_answer():
    for constant in (0.0, -7e9):
        mean, sd = predictions(TABLE, np.full(N, constant))
        np.testing.assert_allclose(mean, constant, atol=1e-12)
        assert np.all((sd > 0) & (sd < 1e-3))
    mean, sd = predictions(np.ones((N, 2)))
    np.testing.assert_allclose([mean[0], sd[0]], [y.mean(), y.std()], rtol=0.2)
    assert predictions(TABLE[:1], y[:1], TABLE)[0] == pytest.approx(y[0])


def test_a_trend_goes_on_within_its_error_bars():
    x, new = np.linspace(-2, 2, N)[:, None], np.array([[3.0], [5.0], [-8.0]])
    mean, sd = predictions(x, 3 * x[:, 0] + np.random.default_rng(0).normal(0, 0.01, N), new)
    assert np.all(np.abs(mean - 3 * new[:, 0]) < 3 * sd)
    assert sd[0] < 0.3 and np.all(np.diff(sd) > 0)
