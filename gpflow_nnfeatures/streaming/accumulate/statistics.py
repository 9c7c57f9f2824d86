"""All that Gaussian regression on a fixed basis needs to know of its rows."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...inputs import Array, Names
from ...kernels.fourier.basis import FourierBasis, basis_of
from ..read.chunks import Chunk, Source
from ..read.columns import Schema
from . import storage
from .design import Design

_SUMS = ("count", "weight", "gram", "feature_sums", "projections", "squares")


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """A few sums that stand in for any number of rows in a Gaussian regression.

    Get them from `collect_statistics`, add rows with `update`, keep them with `save`, and fit them
    with `fit_streaming`. The sums do not depend on any variance or lengthscale, they hold no rows,
    and no method changes them. Other likelihoods have no such sums, since there a row's weight
    depends on the fit.

    Below, Φ [N, M] is the basis at the rows, Y [N, P] the targets and W the rows' weights. Sums of
    Y are taken about its mean, or a large offset would cancel all their digits.

    :param basis: the nodes.
    :param count: N.
    :param weight: the sum of the weights.
    :param gram: ΦᵀWΦ.
    :param feature_sums: ΦᵀW1.
    :param mean: the weighted mean of Y, as [P].
    :param projections: ΦᵀW(Y − mean).
    :param squares: Σ w·(y − mean)², as [P].
    :param target_names: of Y's columns, if they came in a table. Those of X are `basis.names`.
    :param start: where a fit starts, from the fit that chose the nodes. Each term has a row with
        its lengthscale on each axis, its variance and the noise, both over the variance of y.
    """

    basis: FourierBasis
    count: float
    weight: float
    gram: Array
    feature_sums: Array
    mean: Array
    projections: Array
    squares: Array
    target_names: Names = None
    start: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("tally", None)  # Older pickles hold a sample of the rows, or have no weight.
        vars(self).update({"weight": state["count"]} | state)

    @classmethod
    def from_basis(
        cls, data: Any, basis: FourierBasis, client: Any = None, *, progress: bool = True
    ) -> "Statistics":
        """The statistics of `data` alone, in one pass.

        :param data: as for `collect_statistics`, or an iterator of chunks.
        :param basis: the `.basis` of other statistics or of a QuadratureKernel.
        :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
        :param progress: show a bar once the pass has taken two seconds.
        :return: statistics that can be added to others with the same basis.
        """
        total = sum_rows(Source(data, client, progress), basis, _schema(basis))
        if total is None:
            raise ValueError("data has no rows.")
        return total

    @classmethod
    def of_design(cls, design: Design) -> "Statistics":
        """The sums of rows that are in memory and clean.

        :param design: a basis at some rows.
        :return: their sums.
        """
        rows, mean = design.rows, design.rows.mean
        weights, Y = rows.weights * rows.counts, rows.Y - mean
        columns = np.vstack([weights, weights * Y.T]).T
        gram, sums = design.products(None if np.all(weights == 1) else weights, columns)
        parts = gram, sums[:, 0], mean, sums[:, 1:], weights @ Y**2
        return cls(design.basis, float(rows.counts.sum()), float(weights.sum()), *parts)

    def update(self, data: Any, client: Any = None, *, progress: bool = True) -> "Statistics":
        """New statistics that include more rows, in one pass. These stay as they are.

        :param data: as for `collect_statistics`, or an iterator of chunks.
        :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
        :param progress: show a bar once the pass has taken two seconds.
        :return: the statistics of the old and the new rows together.
        """
        columns = _schema(self.basis, self.target_names, len(self.mean))
        added = sum_rows(Source(data, client, progress), self.basis, columns)
        return self if added is None else self + added

    def scaled(self, factor: float) -> "Statistics":
        """The sums with every row counted several times, or less than once.

        :param factor: how many times.
        :return: new statistics.
        """
        sums = {} if factor == 1 else {name: factor * getattr(self, name) for name in _SUMS}
        return replace(self, **sums)

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        if self.basis != other.basis:
            raise ValueError(
                "These statistics were made with other nodes, so they cannot be added. Use "
                "first.update(data), or Statistics.from_basis(data, first.basis)."
            )
        if len(self.mean) != len(other.mean):
            raise ValueError(
                f"Y has {len(self.mean)} columns in some rows and {len(other.mean)} in others."
            )
        names = _common_names("X", self.basis.names, other.basis.names)
        weight, step = self.weight + other.weight, other.mean - self.mean
        share, dated = other.weight / weight, self.basis if self.basis.dates else other.basis
        shift = np.outer((1 - share) * other.feature_sums - share * self.feature_sums, step)
        return Statistics(
            replace(self.basis, names=names, dates=dated.dates, zones=dated.zones),
            self.count + other.count,
            weight,
            self.gram + other.gram,
            self.feature_sums + other.feature_sums,
            self.mean + share * step,
            self.projections + other.projections + shift,
            self.squares + other.squares + self.weight * share * step**2,
            _common_names("Y", self.target_names, other.target_names),
            other.start if self.start is None else self.start,
        )

    def output(self, column: int) -> "Statistics":
        """The statistics of one column of Y.

        :param column: its position.
        :return: statistics with one target.
        """
        sums = {
            name: getattr(self, name)[..., [column]] for name in ("mean", "projections", "squares")
        }
        return replace(self, target_names=None, **sums)

    def __repr__(self) -> str:
        return f"<Statistics of {self.count:,.0f} rows and {len(self.gram):,} features>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` archive. A failure leaves an earlier file as it was.

        :param path: the file's exact name.
        """
        basis = self.basis
        labels = {"names": basis.names, "target_names": self.target_names, "zones": basis.zones}
        storage.write(
            path,
            basis.arrays()
            | {name: getattr(self, name) for name in ("mean", *_SUMS)}
            | {key: np.array(each or (), str) for key, each in labels.items()}
            | {"is_date": 1 * np.isin(range(len(basis.lower)), basis.dates)}
            | {"start": np.zeros(0) if self.start is None else self.start},
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Statistics":
        """What `save` wrote, in this release or an earlier one.

        :param path: the file's name.
        :return: the statistics as they were saved.
        """
        found = storage.read(path)
        names, targets, zones = (tuple(map(str, found.get(key, ()))) for key in storage.LABELS)
        keys = found.keys() & (storage.BASIS_SHAPES | storage.FACTOR_SHAPES)
        dates = tuple(np.flatnonzero(found.get("is_date", ())).tolist())
        labels = {"names": names or None, "dates": dates, "zones": zones}
        return cls(
            basis_of({key: found[key] for key in keys} | labels),
            **{key: found[key] for key in storage.SUM_SHAPES},
            weight=found.get("weight", found["count"]),
            target_names=targets or None,
            start=found["start"] if len(found.get("start", ())) else None,
        )


def _schema(basis: FourierBasis, names: Names = None, num_outputs: int | None = None) -> Schema:
    """`names` and `num_outputs` are those of Y, where they are known."""
    return Schema(basis.names, names, basis.dates, basis.zones, (len(basis.lower), num_outputs))


def sum_rows(source: Source, basis: FourierBasis, columns: Schema) -> Statistics | None:
    """One pass."""
    return source.reduce(partial(_of_chunk, basis), columns, "Summing")


def _of_chunk(basis: FourierBasis, chunk: Chunk) -> Statistics | None:
    rows, places, columns = chunk.clean()
    if not len(rows):
        return None
    is_outside = (basis.lower > rows.X.min(0)) | (basis.upper < rows.X.max(0))
    for j in np.flatnonzero(is_outside & basis.margins.any(0)):
        is_inside = (basis.lower[j] <= rows.X) & (basis.upper[j] >= rows.X)
        fault = (
            f", outside the range of the nodes, {basis.lower[j]:.12g} to {basis.upper[j]:.12g}"
            f"{' days since 1970' * (j in basis.dates)}. Drop such rows, or collect the statistics "
            "afresh with `bounds` that cover all rows to come."
        )
        chunk.check(is_inside | (np.arange(len(is_outside)) != j), rows.X, "X", fault, places)
    sums = Statistics.of_design(Design(replace(basis, names=columns.X), rows))
    return replace(sums, target_names=columns.Y)


def _common_names(side: str, first: Names, second: Names) -> Names:
    if first and second and first != second:
        raise ValueError(
            f"{side} has the columns {list(first)} in one of these statistics and {list(second)} "
            "in the other, so they cannot be added. first.update(data) reads columns by name."
        )
    return first or second
