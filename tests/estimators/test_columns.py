"""Text is read right, or is refused with the column's name and a remedy that works."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from gpflow_nnfeatures.sklearn import NeuronGPRegressor
from gpflow_nnfeatures.sklearn.columns import Columns

rng = np.random.default_rng(0)
NUMBERS = pd.Series(rng.normal(900, 700, 60).round(1))
TIMES = pd.Series(
    pd.Timestamp("2021-01-01 09:00") + pd.to_timedelta(rng.integers(900, size=60), "D")
)
ZONED = TIMES.dt.tz_localize("America/New_York")
MONTHS = pd.Series(pd.date_range("2020", periods=60, freq="MS"))
TO_COMMAS = str.maketrans(".,", ",.")


def read(column, new=None):
    columns = Columns(pd.DataFrame({"a": column}))
    return columns(pd.DataFrame({"a": column if new is None else new}))


def remedied(column, new=None, **names):
    """A function that runs one of the refusal's pieces of code, by its place."""
    with pytest.raises(ValueError, match="Column 'a'") as caught:
        read(column, new)
    pieces = re.findall(r"`((?:pd\.|X\[).*?)`", str(caught.value))
    names |= {"pd": pd, "X": pd.DataFrame({"a": column if new is None else new})}
    return lambda place, *change: eval(pieces[place].replace(*change or ("", "")), names)


@pytest.mark.parametrize("commas", [False, True])
@pytest.mark.parametrize("form", ["{:,}", "${:.2f}", "{}%", "{:,} €", "{} kg", "USD {:.2f}"])
def test_decorated_numbers_are_refused_in_fit_and_in_predict(form, commas):
    text = NUMBERS.map(form.format).str.translate(TO_COMMAS if commas else {}).mask(NUMBERS < -500)
    for run in (remedied(text), remedied(NUMBERS, text), remedied(NUMBERS.astype(str), text)):
        np.testing.assert_allclose(run(commas), NUMBERS.mask(NUMBERS < -500))
    assert len(np.unique(read(remedied(text)(2)[:20]))) == 20


def test_other_signs_keep_their_meaning_under_the_remedy():
    for form in ("({})", "−{}"):
        text = NUMBERS.astype(str).mask(NUMBERS < 0, NUMBERS.abs().map(form.format))
        np.testing.assert_allclose(remedied(text)(0), NUMBERS)


@pytest.mark.parametrize(
    ("dates", "form", "argument"),
    [
        (MONTHS, "%d/%m/%Y", "dayfirst=True"),
        (MONTHS, "%m/%d/%Y", "dayfirst=False"),
        (TIMES, "%d.%m.%y %H:%M", "dayfirst=True"),
        (TIMES, "%y-%m-%d %H:%M", "yearfirst=True"),
    ],
)
def test_dates_with_two_readings_are_refused(dates, form, argument):
    text = dates.dt.strftime(form)
    for run in (remedied(text), remedied(dates.astype(str), text)):
        np.testing.assert_array_equal(read(run(0, "dayfirst=True", argument)), read(dates))


@pytest.mark.parametrize("form", ["%b-%y", "%Y年%m月%d日", "%d. März %Y"])
def test_dates_that_pandas_cannot_read_are_refused(form):
    dates = remedied(MONTHS.dt.strftime(form))(0, "...", repr(form))
    assert dates.dt.year.equals(MONTHS.dt.year)


def test_no_one_value_settles_the_form_of_dates():
    for seed in range(4):
        times = (TIMES + pd.Timedelta("6h")).sample(frac=1, random_state=seed)
        for form in ("%m/%d/%Y %I:%M %p", "%d/%m/%Y %I:%M %p"):
            np.testing.assert_array_equal(read(times.dt.strftime(form)), read(times))
    with pytest.raises(ValueError, match="cannot read"):
        read(["25/01/2024", "01/25/2024"])


def test_new_dates_are_read_in_the_order_of_the_fit_unless_they_show_another():
    day_first, clean = TIMES.dt.strftime("%d/%m/%Y %H:%M"), read(TIMES)
    np.testing.assert_array_equal(read(TIMES.astype(str), day_first), clean)
    np.testing.assert_array_equal(read(day_first, TIMES.dt.strftime("%m/%d/%Y %H:%M")), clean)
    np.testing.assert_array_equal(read(day_first, ["01/02/2022"]), read(TIMES, ["2022-02-01"]))


def test_the_calendar_is_that_of_pandas():
    times = TIMES + pd.to_timedelta(rng.integers(-(10**8), 0, 60), "min")
    parts = times.map(pd.Timestamp.timestamp), times.dt.dayofyear, times.dt.day, times.dt.weekday
    true = np.transpose([*parts, times.dt.hour + times.dt.minute / 60])
    np.testing.assert_allclose(read(times), true, rtol=1e-12)


def test_times_keep_the_clock_on_the_wall():
    stored = pd.read_csv(io.StringIO(ZONED.rename("a").to_csv())).a
    for column, new in [
        (ZONED, stored),
        (stored, stored),
        (stored, ZONED),
        (ZONED, ZONED.dt.tz_convert("Asia/Tokyo").astype(str)),
        (ZONED.astype(object), ZONED.dt.tz_convert("UTC")),
    ]:
        np.testing.assert_array_equal(read(column, new), read(TIMES))
    for column in (TIMES, stored):
        run = remedied(column, ZONED.dt.tz_convert("UTC").astype(str), zone="America/New_York")
        np.testing.assert_array_equal(read(column, run(0)), read(TIMES))


def test_a_level_is_known_in_another_spelling():
    assert read(["Ash", "Elm"], ["ASH", "Ash ", " elm", "Oak"])[:, 0].tolist() == [0, 0, 1, -1]
    assert read(["007", "012", "x", "y", "z"], [7, 12.0, 5])[:, 0].tolist() == [0, 1, -1]
    assert read(["007", "012"], [7, 12]).tolist() == [[7, 0], [12, 1]]
    assert read(pd.Categorical([True, False]), ["TRUE", "0"])[:, 0].tolist() == [1, 0]
    assert read(["AA", "Aa", "aa"], ["aa ", "Aa", "AA", "aA"])[:, 0].tolist() == [2, 1, 0, -1]


@pytest.mark.parametrize(
    ("column", "new"),
    [
        (NUMBERS, TIMES),
        (NUMBERS.astype(str), TIMES.astype(str)),
        (NUMBERS, ["14:30"]),
        (NUMBERS.astype(str), ["12 kg"]),
        (TIMES.astype(str), [45_000]),
        (TIMES, ["Monday"]),
        (["no", "yes"], [True]),
        (["1.5", "2.5", "3.5", "4-Mar"], None),
    ],
)
def test_a_value_of_another_kind_is_refused(column, new):
    with pytest.raises(ValueError, match=r"Column 'a' .* but has"):
        read(column, new)


def test_a_column_with_nothing_in_it_is_missing_under_any_reading():
    for column in (NUMBERS, TIMES, ZONED, TIMES.astype(str), TIMES.dt.time):
        for new in ([np.nan], [None], [pd.NaT], [" "]):
            assert np.isnan(read(column, new)).all()


@pytest.mark.parametrize(
    "form", ["{0}-{0}9", "E{}.9", "10.0.0.{}", "Market {}", "{} months", "{}th"]
)
def test_names_with_digits_are_levels(form):
    assert read([form.format(number) for number in range(4, 9)])[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_the_summary_says_how_each_column_was_read():
    table = pd.DataFrame({"id": [f"row {i}" for i in range(60)], "empty": None, "constant": 3})
    table = table.assign(
        day=TIMES.dt.strftime("%d.%m.%Y"), recent=pd.date_range("2024", periods=60)
    )
    table = table.assign(
        town=["Ash", "Elm"] * 30, dose=NUMBERS.astype(object).mask(NUMBERS < 0, "low")
    )
    summary = NeuronGPRegressor(0, effort=0.1).fit(table, NUMBERS).column_summary_
    assert summary.used.to_dict() == {name: place > 2 for place, name in enumerate(table)}
    assert summary["read as"].tolist() == [
        "identifiers",
        "missing values",
        "numbers",
        "dates, as %d/%m/%Y, cycles of year/month/week/day",
        "dates, cycles of month/week/day",
        "words, 2 levels",
        "numbers, 2 levels",
    ]
