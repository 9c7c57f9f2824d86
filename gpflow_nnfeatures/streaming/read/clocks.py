"""Times on the wall clock of their zone, which is what daily and weekly habits follow."""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import tensorflow as tf

from ...inputs import Array, Zones

DAY = 86_400
# Seconds since 1970, up to the last year of pandas. No zone changes twice in a week.
WEEKS = range(0, 292 * 365 * DAY, 7 * DAY)


def clock_of(zone: str) -> str:
    """The IANA name in that of a time zone, or "UTC" for a fixed offset, which moves no season."""
    name = zone.rpartition("zoneinfo/")[2].rstrip("')")  # dateutil gives the path of a file.
    try:
        return name and ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError):
        return "UTC"


@cache
def _changes(zone: str) -> tuple[Array, Array]:
    """When a zone's offset changes, and the offset before and after each time, all in days."""
    clock = ZoneInfo(zone)

    def offset(second: int) -> float:
        return (datetime.fromtimestamp(second, clock).utcoffset() or timedelta()).total_seconds()

    def change(week: int) -> int:
        start, old = WEEKS[week], offset(WEEKS[week])
        return start + bisect_left(
            range(start, WEEKS[week + 1]), True, key=lambda t: offset(t) != old
        )

    times = [change(week) for week in np.flatnonzero(np.diff(list(map(offset, WEEKS))))]
    return np.array(times) / DAY, np.array([offset(t) for t in (0, *times)]) / DAY


def on_clocks(X: Any, clocks: Zones) -> Any:
    """An array or tensor [..., D] of days in UTC, with some columns moved to their own clock."""
    for column, zone in clocks.items():
        if zone not in ("", "UTC") and column < X.shape[-1]:
            (times, offsets), days = _changes(zone), X[..., column]
            if tf.is_tensor(X):
                places = tf.searchsorted(times, tf.reshape(days, [-1]), "right")
                shifts = tf.reshape(tf.gather(offsets, places), tf.shape(days))
            else:
                shifts = offsets[np.searchsorted(times, days, "right")]
            X = X + shifts[..., None] * (np.arange(X.shape[-1]) == column)
    return X
