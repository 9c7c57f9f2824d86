"""The one reader of a user's columns: for chunks, for bounds, and for the fitted model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...inputs import (
    Array,
    Names,
    Zones,
    as_matrix,
    check_entries,
    column_names,
    dates_as_days,
    select_columns,
    shape_of,
)
from ...models import Reader
from .clocks import on_clocks
from .rows import Support


class Schema(NamedTuple):
    """How X and Y are read. The first table to come sets the names and the columns of dates."""

    X: Names = None
    Y: Names = None
    dates: tuple[int, ...] | None = None
    """The columns of X that may hold dates, once that is known."""
    zones: tuple[str, ...] = ()
    """The clock of each of those, or "" for naive times. Stored models and sums may lack them."""
    widths: tuple[int | None, int | None] = (None, None)
    support: Support | None = None
    duplicates: tuple[Array, Array] | None = None
    """The rising hashes of the rows that are to count once, and how often each comes."""

    @property
    def clocks(self) -> Zones:
        return dict(zip(self.dates or (), self.zones, strict=False))

    def meeting(self, X: Any, Y: Any, *_: Any) -> "Schema":
        return self._replace(X=self.X or column_names(X), Y=self.Y or column_names(Y))

    def read(self, X: Any, name: str, **options: Any) -> tuple[Array, "Schema"]:
        """X as a matrix, and the schema as now known. The first table's times stay in UTC."""
        table, zones = dates_as_days(select_columns(X, self.X, name))
        matrix = as_matrix(table, name, columns=self.widths[0], **options)
        if self.dates is None:
            return matrix, self._replace(dates=tuple(zones), zones=tuple(zones.values()))
        self.check(zones, name)
        return on_clocks(matrix, self.clocks), self

    def check(self, zones: Zones, name: str) -> None:
        """Numbers in a column of dates are days in UTC. Any other change has two readings."""
        for column, zone in zones.items():
            if column not in (self.dates or ()):
                raise ValueError(
                    f"{name} has dates in column {column}, where the first rows had numbers. Pass "
                    "the same kind throughout: `as_days` gives days since 1970."
                )
            if bool(self.clocks.get(column, zone)) != bool(zone):
                kinds = ["naive times", "times with a zone"][:: -1 if zone else 1]
                raise ValueError(
                    f"{name} has {kinds[0]} in column {column}, where the first rows had "
                    f"{kinds[1]}. Pass the same kind throughout: in pandas, `tz_localize(zone)` "
                    "adds a zone, and `tz_localize(None)` keeps only the wall clock."
                )


@dataclass(frozen=True)
class StreamReader(Reader):
    """Reads X as the fit did, and refuses targets that the likelihood cannot have."""

    dates: tuple[int, ...] = ()
    support: Support | None = None
    zones: tuple[str, ...] = ()

    def inputs(self, X: Any, name: str = "X", first_row: int = 0) -> Any:
        schema = Schema(self.names, None, self.dates, self.zones, (self.width, None))
        if tf.is_tensor(X):
            return on_clocks(super().inputs(X), schema.clocks)
        if len(shape_of(X)) > 2:
            return super().inputs(X, name)
        return schema.read(X, name, first_row=first_row, allow_empty=True)[0]

    def targets(self, Y: Any, name: str = "Y") -> Any:
        Y = super().targets(Y, name)
        if self.support and isinstance(Y, np.ndarray) and Y.ndim == 2:
            is_allowed, fault = self.support(Y)
            check_entries(is_allowed, Y, name, fault)
        return Y
