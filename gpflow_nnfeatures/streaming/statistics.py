"""All that Gaussian regression on a fixed basis needs to know of its rows."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..inputs import Array, Names
from ..kernels.fourier_basis import FourierBasis
from . import storage
from .chunks import Chunk, Columns, reduce_chunks
from .copies import Tally, sample_size
from .products import sums_of_products


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """Sums over N rows, with Φ [N, M] the unweighted basis and Y [N, P] the targets.

    They do not depend on any hyperparameter, and no method changes them. Sums of Y are taken about
    its mean, or a large offset would cancel all their digits.
    """

    basis: FourierBasis
    count: float
    """N. It is a whole number, unless rows have weights."""
    gram: Array
    """ΦᵀΦ."""
    feature_sums: Array
    """Φᵀ1."""
    mean: Array
    """Σy / N, as [P]."""
    projections: Array
    """Φᵀ(Y − mean)."""
    squares: Array
    """Σ(y − mean)², as [P]."""
    target_names: Names = None
    """Of Y's columns, if they came in a table. Those of X are `basis.names`."""
    tally: Tally | None = None
    """Some of the rows themselves, by which a fit tells how many of all are copies."""

    @classmethod
    def from_basis(
        cls, data: Any, basis: FourierBasis, client: Any = None, *, progress: bool = True
    ) -> "Statistics":
        """The statistics of `data` alone, in one pass.

        :param data: as for `collect_statistics`, or an iterator of chunks.
        :param basis: the `.basis` of other statistics or of a QuadratureKernel.
        :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
        :param progress: show a bar once the pass has taken two seconds.
        """
        reducer, columns = partial(cls.of_chunk, basis, None), Columns(basis.names)
        total = reduce_chunks(reducer, data, columns, client, "Summing", progress)
        if total is None:
            raise ValueError("data has no rows.")
        return total

    @classmethod
    def of_chunk(cls, basis: FourierBasis, num_outputs: int | None, chunk: Chunk) -> "Statistics":
        X, Y = chunk.clean(len(basis.lower), num_outputs)
        outside = ((basis.lower > X.min(0)) | (basis.upper < X.max(0))) & basis.margins.any(0)
        if outside.any():
            row, column = np.argwhere(((basis.lower > X) | (basis.upper < X)) & outside)[0]
            raise ValueError(
                f"X of chunk {chunk.number} has {X[row, column]:g} at row {row}, column {column}, "
                f"outside the range of the nodes, {basis.lower[column]:g} to "
                f"{basis.upper[column]:g}. Drop such rows, or collect the statistics afresh with "
                "`bounds` that cover all rows to come."
            )
        sums = cls.of_rows(replace(basis, names=chunk.columns.X), X, Y)
        tally = Tally.of(X, Y, sample_size(len(sums.gram)))
        return replace(sums, target_names=chunk.columns.Y, tally=tally)

    @classmethod
    def of_rows(cls, basis: FourierBasis, X: Array, Y: Array, weight: float = 1) -> "Statistics":
        # Taken about a row, so that a constant y has no spread at all, even from rounding.
        mean = Y[0] + (Y - Y[0]).mean(0)
        sums, size = sums_of_products(basis, X, Y - mean), len(basis.feature_nodes)
        sums *= weight
        gram, ones, projections = np.split(sums[:size], [size, size + 1], 1)
        squares = np.diag(sums)[size + 1 :]
        return cls(basis, weight * len(X), gram, ones[:, 0], mean, projections, squares)

    def update(self, data: Any, client: Any = None, *, progress: bool = True) -> "Statistics":
        """New statistics that include the rows of `data` too. The arguments are `from_basis`'s."""
        reducer = partial(self.of_chunk, self.basis, len(self.mean))
        columns = Columns(self.basis.names, self.target_names)
        added = reduce_chunks(reducer, data, columns, client, "Summing", progress)
        return self if added is None else self + added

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
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / count
        shift = np.outer((1 - share) * other.feature_sums - share * self.feature_sums, step)
        return Statistics(
            replace(self.basis, names=names),
            count,
            self.gram + other.gram,
            self.feature_sums + other.feature_sums,
            self.mean + share * step,
            self.projections + other.projections + shift,
            self.squares + other.squares + self.count * share * step**2,
            _common_names("Y", self.target_names, other.target_names),
            self.tally + other.tally if self.tally and other.tally else self.tally or other.tally,
        )

    def without_copies(self) -> "Statistics":
        """The sums with each row counted once, however often it was given."""
        if (tally := self.tally) is None:
            return self
        common, extra = tally.weights()
        if not common and tally.total < self.count:  # Sums from an old file have no tally.
            common, extra = 1, extra - tally.counts
        sums = ("count", "gram", "feature_sums", "projections", "squares")
        scaled = {} if common == 1 else {name: common * getattr(self, name) for name in sums}
        total = replace(self, tally=None, **scaled) if common else None
        for weight in np.unique(extra[np.abs(extra) > 1e-12])[::-1]:
            rows = extra == weight
            part = self.of_rows(self.basis, tally.X[rows], tally.Y[rows], weight)
            total = part if total is None else total + part
        assert total is not None
        return replace(total, target_names=self.target_names)

    def output(self, column: int) -> "Statistics":
        """The statistics of one column of Y."""
        sums = {
            name: getattr(self, name)[..., [column]] for name in ("mean", "projections", "squares")
        }
        return replace(self, target_names=None, tally=None, **sums)

    def __repr__(self) -> str:
        return f"<Statistics of {self.count:,.0f} rows and {len(self.gram):,} features>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` archive to exactly `path`. A failure leaves an earlier file as it was."""
        sums = {name: getattr(self, name) for name in storage.SUM_SHAPES}
        names = {"names": self.basis.names, "target_names": self.target_names}
        tally = self.tally or Tally.empty(len(self.basis.lower), len(self.mean))
        storage.write(
            path,
            self.basis.arrays()
            | sums
            | {key: np.array(labels or (), str) for key, labels in names.items()}
            | {f"tally_{name}": value for name, value in vars(tally).items()},
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Statistics":
        """What `save` wrote to `path`, in this release or an earlier one."""
        found = storage.read(path)
        names, targets = (
            tuple(map(str, found.get(key, ()))) or None for key in storage.NAME_SHAPES
        )
        basis = FourierBasis(**{key: found[key] for key in storage.BASIS_SHAPES}, names=names)
        tally = None
        if found.get("tally_total"):
            tally = Tally(*(found[key] for key in storage.TALLY_SHAPES))
        sums = {key: found[key] for key in storage.SUM_SHAPES}
        return cls(basis, **sums, target_names=targets, tally=tally)


def _common_names(side: str, first: Names, second: Names) -> Names:
    if first and second and first != second:
        raise ValueError(
            f"{side} has the columns {list(first)} in one of these statistics and {list(second)} "
            "in the other, so they cannot be added. first.update(data) reads columns by name."
        )
    return first or second
