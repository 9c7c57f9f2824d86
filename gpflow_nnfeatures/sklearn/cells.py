"""Tell what the cells of a column hold, and have pandas parse them.

The patterns here only sort text into kinds, so that no number or date can pass for a word. Nothing
guesses a format: text that has two readings, or none, is refused.
"""

import re
from collections import Counter
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..inputs import Array

MAX_NAMES = 24  # With more distinct values than this, text is no short list of choices.
MISSING = ""

_MONTH = (
    r"(jan|feb)(r?uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|(sept?|oct|nov|dec)(ober|ember)?"
)
_DIGITS = r"(?=[.,]?\d)(\d{1,3}([.,'’\s]\d\d\d?)*[.,'’\s]\d{3}|\d*)([.,]\d+)?(e[+-]?\d+)?"
_SIGN, _MONEY = "[+−–-]?", r"([a-z]{0,2}\$|[¢-¥₠-₿])"
_CLOCK = r"\d+:\d\d(:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?\s*([ap]\.?m\.?)?"
DAY_MONTH_YEAR = re.compile(r"(?<![\d:/.-])(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{4}|\d\d)(?![\d/])")
# "amounts" are numbers with a unit, separators or a sign that pandas does not read.
PATTERNS = {
    "dates": rf"(([a-z]+|{_CLOCK})\W+)?({DAY_MONTH_YEAR.pattern}|\d{{8}}T\d"
    r"|[12]\d{3}[^\dA-Z] ?\d\d?[^\dA-Z] ?\d\d?(?!\d)|\d\d?\W+[^\W\d]{3,}\W+\d{4}\b"
    rf"|\d+(st|nd|rd|th)?\W*({_MONTH})(?![a-z])|({_MONTH})\W+\d).*"
    r"|(1[89]|20)\d\d([/-][01]?\d|\W?[QW]\d\d?)|[01]?\d[/-](1[89]|20)\d\d",
    "times": rf"(-?\d+ days?,? \+?)?{_CLOCK}|-?\d+ days",
    "amounts": rf"[(']?{_SIGN}({_MONEY}\s*)?{_SIGN}{_DIGITS}\s*([%‰]|{_MONEY})?\)?"
    rf"|(?-i:[A-Z]{{3}}) {_SIGN}{_DIGITS}(?<=[.,]\d\d)",
}
KINDS = re.compile("|".join(f"(?P<{kind}>{text})" for kind, text in PATTERNS.items()), re.I)
WITH_UNIT = re.compile(rf"{_SIGN}{_DIGITS}\s*(?P<unit>[^\d\s]+\d?)", re.I)
OFFSET = re.compile(r"(:\d\d[\d.]*(?:\s*[AP]M)?)\s*(?:Z|UTC|GMT)?(?:[+-]\d\d(?::?\d\d)?)?$", re.I)
ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
TRUTHS = {"false": "0", "true": "1"}
KINDS_OF_DTYPES = dict.fromkeys("biuf", "numbers") | {"m": "times", "M": "dates"}

_SIGNED = '{}.astype(str).str.replace("[(−–]", "-", regex=True)'
REMEDIES = {
    "amounts": 'Give `read_csv` its `decimal=","` or `thousands`. Or drop units and separators by '
    rf'`pd.to_numeric({_SIGNED}.str.replace(r"[^\d.-]", "", regex=True))`, or with decimal commas '
    rf'`pd.to_numeric({_SIGNED}.str.replace(r"[^\d,-]", "", regex=True).str.replace(",", "."))`',
    "dates": 'Pass `pd.to_datetime({}, format=..., errors="coerce")` with its format',
    "times": "Write hours, minutes and seconds, as in 0:59:30",
}
ONE_KIND = "Give it one kind of value, or NaN, in fit and later, with the columns in the same order"
AS_NAMES = '. If these are names, pass `{}.astype("category")`'


class Cells:
    """A column's distinct `values`, which end with None, and each row's place among them.

    Where the dtype settles the kind, that is `typed`, and its numbers need no text.
    """

    def __init__(self, column: pd.Series) -> None:
        self.column, self.typed = column, KINDS_OF_DTYPES.get(column.dtype.kind, "")

    @cached_property
    def _distinct(self) -> tuple[Array, list[Any]]:
        try:
            places, found = pd.factorize(self.column)
        except (TypeError, NotImplementedError):  # Lists and dicts have no hash.
            places, found = pd.factorize(self.column.map(str, na_action="ignore"))
        return places, [*found.tolist(), None]

    places = property(lambda self: self._distinct[0])
    values = property(lambda self: self._distinct[1])

    @cached_property
    def texts(self) -> Array:
        return np.array([spelling(value).strip() for value in self.values], object)

    @cached_property
    def _floats(self) -> Array:
        texts = [TRUTHS.get(text.lower(), text) for text in self.texts]
        return pd.to_numeric(texts, errors="coerce").astype(float)

    @cached_property
    def kinds(self) -> Array:
        """Of each value: "numbers", a key of `PATTERNS`, "words" or `MISSING`."""
        kinds = np.full(len(self.texts), "numbers", object)
        for place in np.flatnonzero(np.isnan(self._floats)):
            found = KINDS.fullmatch(self.texts[place])
            kinds[place] = found.lastgroup if found else "words" if self.texts[place] else MISSING
        words = np.flatnonzero(kinds == "words")
        units = [found and found["unit"] for found in map(WITH_UNIT.fullmatch, self.texts[words])]
        for unit, count in Counter(filter(None, units)).most_common(1):
            if count > max(MAX_NAMES, len(words) / 2):
                kinds[words[np.array(units, object) == unit]] = "amounts"
        return kinds

    def check(self, kinds: Array, allowed: set[str], fact: str) -> None:
        """Refuse any value whose entry in `kinds` is not allowed."""
        for kind in sorted(set(kinds) - allowed - {MISSING}):
            text = self.texts[np.argmax(kinds == kind)]
            fault = self.refusal(f"{fact}, but has {text!r}", ONE_KIND + AS_NAMES)
            raise self._unreadable(text, kind) if kind == "amounts" else fault

    def refusal(self, fault: str, remedy: str) -> ValueError:
        """`remedy` calls the column {}."""
        name = repr(self.column.name)
        return ValueError(f"Column {name} {fault}. {remedy.replace('{}', f'X[{name}]')}.")

    def _unreadable(self, text: str, kind: str) -> ValueError:
        return self.refusal(f"has {text!r}, which pandas cannot read", REMEDIES[kind] + AS_NAMES)

    def _checked(self, seconds: Array, texts: Any, kind: str) -> Array:
        if np.isnan(seconds).any():
            raise self._unreadable(texts[np.argmax(np.isnan(seconds))], kind)
        return seconds

    def numbers(self) -> Array:
        """For each row, with times of day and durations in seconds, and NaN for anything else."""
        if self.typed in ("numbers", "times"):
            column = self.column.dt.total_seconds() if self.typed == "times" else self.column
            return column.to_numpy(float, na_value=np.nan)
        numbers = self._floats.copy()
        if len(texts := self.texts[self.kinds == "times"]):
            seconds = _instants([OFFSET.sub(r"\1", f"1970-01-01 {text}") for text in texts])
            spans = pd.to_timedelta(texts[np.isnan(seconds)], errors="coerce")
            seconds[np.isnan(seconds)] = spans.total_seconds()
            numbers[self.kinds == "times"] = self._checked(seconds, texts, "times")
        return numbers[self.places]

    def dates(self, usual: str) -> tuple[Array, Array, str]:
        """Each row's seconds since 1970 by its own clock, any offset from UTC, and the format."""
        if self.typed == "dates":
            dates = pd.DatetimeIndex(self.column.array)
            clock = epoch_seconds(dates.tz_localize(None))
            return clock, np.round(clock - (epoch_seconds(dates) if dates.tz else np.nan)), ""
        own, (clock, instants) = self.kinds == "dates", np.full((2, len(self.kinds)), np.nan)
        texts, order = self._year_first(self.texts[own], usual)
        naive = np.array([OFFSET.sub(r"\1", text) for text in texts], object)
        clock[own] = self._checked(_instants(naive), self.texts[own], "dates")
        zoned, texts = np.flatnonzero(own)[naive != texts], texts[naive != texts]
        instants[zoned] = self._checked(_instants(texts), self.texts[zoned], "dates")
        return clock[self.places], np.round(clock - instants)[self.places], order

    def _year_first(self, texts: Array, usual: str) -> tuple[Array, str]:
        """Rewrite dates such as 05/06/2024 in the `usual` order, or the only one that reads all."""
        days = sorted({"/".join(x.groups()) for x in map(DAY_MONTH_YEAR.search, texts) if x})
        if not days:
            return texts, ""
        readings = {order: pd.to_datetime(days, format=order, errors="coerce") for order in ORDERS}
        whole = [order for order in ORDERS if not readings[order].hasnans]
        if not whole:
            best = max(readings.values(), key=lambda dates: dates.notna().sum())
            raise self._unreadable(days[best.isna().argmax()], "dates")
        order, *others = [order for order in whole if order[:2] == usual[:2]] or whole
        for other in others:
            for day in np.array(days)[readings[order] != readings[other]][:1]:
                raise self.refusal(
                    f"has dates such as '{day}', which can be read as {order} and as {other}",
                    'Pass `pd.to_datetime({}, format="mixed", dayfirst=True)`, or with '
                    "`dayfirst=False` or `yearfirst=True`" + AS_NAMES,
                )
        iso = dict(zip(days, readings[order].strftime("%Y-%m-%d"), strict=True))
        found = [DAY_MONTH_YEAR.sub(lambda x: iso["/".join(x.groups())], text) for text in texts]
        return np.array(found, object), order


def spelling(value: Any) -> str:
    """The same text for 1, 1.0 and "1"."""
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value) if float(value).is_integer() else float(value))
    return MISSING if value is None else str(getattr(value, "start_time", value))  # Of a period.


def folded(text: str) -> str:
    """The same text for "Ash" and "ASH ", and for 7 and "007"."""
    text = " ".join(text.casefold().split())
    try:
        return str(Decimal(TRUTHS.get(text, text)).normalize())
    except ArithmeticError:
        return text


def epoch_seconds(dates: pd.DatetimeIndex) -> Array:
    """Since 1970 in UTC, or on the dates' own clock if they have no zone."""
    return (dates.values - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _instants(texts: Any) -> Array:
    """`epoch_seconds`, or NaN. ISO 8601 goes first, since the parser of other forms is slow."""
    texts, seconds = np.asarray(texts, object), np.full(len(texts), np.nan)
    for form in ("ISO8601", "mixed"):
        if (is_open := np.isnan(seconds)).any():
            dates = pd.to_datetime(texts[is_open], format=form, errors="coerce", utc=True)
            # pandas puts a date that names no year, such as "Jan-24", in the year 1.
            seconds[is_open] = np.where(dates.year > 1, epoch_seconds(dates), np.nan)
    return seconds
