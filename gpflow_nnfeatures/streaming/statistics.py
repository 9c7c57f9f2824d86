"""All that Gaussian regression on a fixed basis needs to know of its rows."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..inputs import Array, Names
from ..kernels.fourier.basis import FourierBasis, basis_of
from . import storage
from .chunks import Chunk, Schema, Source
from .copies import Tally, sample_size
from .design import Design
from .rows import Rows

_SUMS = ("count", "weight", "gram", "feature_sums", "projections", "squares")


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """A few sums that stand in for any number of rows in a Gaussian regression.

    Get them from `collect_statistics`, add rows with `update`, keep them with `save`, and fit them
    with `fit_streaming`. They do not depend on any variance or lengthscale, and no method changes
    them. Other likelihoods have no such sums, since there a row's weight depends on the fit.

    Below, Φ [N, M] is the basis at the rows, Y [N, P] the targets and W the rows' weights. Sums of
    Y are taken about its mean, or a large offset would cancel all their digits.

    :param basis: the nodes.
    :param count: N. It is a whole number, unless copies of rows have been discounted.
    :param weight: the sum of the weights.
    :param gram: ΦᵀWΦ.
    :param feature_sums: ΦᵀW1.
    :param mean: the weighted mean of Y, as [P].
    :param projections: ΦᵀW(Y − mean).
    :param squares: Σ w·(y − mean)², as [P].
    :param target_names: of Y's columns, if they came in a table. Those of X are `basis.names`.
    :param tally: some of the rows themselves, by which a fit tells how many of all are copies.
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
    tally: Tally | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"weight": state["count"]} | state)  # Older pickles have no weight.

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
        total = sum_rows(Source(data, client, progress), basis)
        if total is None:
            raise ValueError("data has no rows.")
        return total

    @classmethod
    def of_rows(cls, basis: FourierBasis, rows: Rows) -> "Statistics":
        """The sums of rows that are in memory and clean.

        :param basis: the nodes.
        :param rows: X, Y and weights as arrays.
        :return: their sums.
        """
        return cls.of_design(Design(basis, rows))

    @classmethod
    def of_design(cls, design: Design) -> "Statistics":
        """As `of_rows`.

        :param design: a basis at some rows.
        :return: their sums.
        """
        rows, mean = design.rows, design.rows.mean
        weights, Y = rows.weights, rows.Y - mean
        columns = np.vstack([weights, weights * Y.T]).T
        gram, sums = design.products(weights if rows.is_weighted else None, columns)
        parts = gram, sums[:, 0], mean, sums[:, 1:], weights @ Y**2
        return cls(design.basis, len(rows), float(weights.sum()), *parts)

    def update(self, data: Any, client: Any = None, *, progress: bool = True) -> "Statistics":
        """New statistics that include more rows, in one pass. These stay as they are.

        :param data: as for `collect_statistics`, or an iterator of chunks.
        :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
        :param progress: show a bar once the pass has taken two seconds.
        :return: the statistics of the old and the new rows together.
        """
        added = sum_rows(
            Source(data, client, progress), self.basis, self.target_names, len(self.mean)
        )
        return self if added is None else self + added

    def scaled(self, factor: float) -> "Statistics":
        """The sums with every row counted several times, or less than once. They hold no rows.

        :param factor: how many times.
        :return: new statistics.
        """
        sums = {} if factor == 1 else {name: factor * getattr(self, name) for name in _SUMS}
        return replace(self, tally=None, **sums)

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
        share, dates = other.weight / weight, self.basis.dates or other.basis.dates
        shift = np.outer((1 - share) * other.feature_sums - share * self.feature_sums, step)
        return Statistics(
            replace(self.basis, names=names, dates=dates),
            self.count + other.count,
            weight,
            self.gram + other.gram,
            self.feature_sums + other.feature_sums,
            self.mean + share * step,
            self.projections + other.projections + shift,
            self.squares + other.squares + self.weight * share * step**2,
            _common_names("Y", self.target_names, other.target_names),
            self.tally + other.tally if self.tally and other.tally else self.tally or other.tally,
        )

    def without_copies(self) -> "Statistics":
        """The sums with each row counted once, however often it was given."""
        if self.tally is None:
            return self
        total = self.tally.once(self, partial(self.of_rows, self.basis))
        return replace(total, target_names=self.target_names)

    def output(self, column: int) -> "Statistics":
        """The statistics of one column of Y.

        :param column: its position.
        :return: statistics with one target. They hold no rows.
        """
        sums = {
            name: getattr(self, name)[..., [column]] for name in ("mean", "projections", "squares")
        }
        return replace(self, target_names=None, tally=None, **sums)

    def __repr__(self) -> str:
        return f"<Statistics of {self.count:,.0f} rows and {len(self.gram):,} features>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` archive. A failure leaves an earlier file as it was.

        :param path: the file's exact name.
        """
        basis, width = self.basis, len(self.basis.lower)
        names = {"names": basis.names, "target_names": self.target_names}
        tally = self.tally or Tally.empty(width, len(self.mean))
        parts = {name: getattr(tally, name) for name in ("size", "total", "keys", "counts")}
        parts |= {name: getattr(tally.rows, name) for name in ("X", "Y", "weights")}
        storage.write(
            path,
            basis.arrays()
            | {name: getattr(self, name) for name in ("mean", *_SUMS)}
            | {key: np.array(labels or (), str) for key, labels in names.items()}
            | {f"tally_{name}": value for name, value in parts.items()}
            | {"is_date": 1 * np.isin(range(width), basis.dates)},
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Statistics":
        """What `save` wrote, in this release or an earlier one.

        :param path: the file's name.
        :return: the statistics as they were saved.
        """
        found = storage.read(path)
        names, targets = (
            tuple(map(str, found.get(key, ()))) or None for key in storage.NAME_SHAPES
        )
        keys = found.keys() & (storage.BASIS_SHAPES | storage.FACTOR_SHAPES)
        dates = tuple(np.flatnonzero(found.get("is_date", ())).tolist())
        basis = basis_of({key: found[key] for key in keys} | {"names": names, "dates": dates})
        tally = None
        if found.get("tally_total"):
            size, total, row_keys, counts, X, Y = (found[key] for key in storage.TALLY_SHAPES)
            rows = Rows(X, Y, found.get("tally_weights", np.ones(len(X))))
            tally = Tally(size, total, row_keys, counts, rows)
        sums = {key: found[key] for key in storage.SUM_SHAPES}
        weight = found.get("weight", found["count"])
        return cls(basis, **sums, weight=weight, target_names=targets, tally=tally)


def sum_rows(
    source: Source, basis: FourierBasis, names: Names = None, num_outputs: int | None = None
) -> Statistics | None:
    """One pass. `names` and `num_outputs` are those of Y, where they are known."""
    columns = Schema(basis.names, names, basis.dates, (len(basis.lower), num_outputs))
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
    sums = Statistics.of_rows(replace(basis, names=columns.X), rows)
    return replace(sums, target_names=columns.Y, tally=Tally.of(rows, sample_size(len(sums.gram))))


def _common_names(side: str, first: Names, second: Names) -> Names:
    if first and second and first != second:
        raise ValueError(
            f"{side} has the columns {list(first)} in one of these statistics and {list(second)} "
            "in the other, so they cannot be added. first.update(data) reads columns by name."
        )
    return first or second
