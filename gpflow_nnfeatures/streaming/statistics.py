"""All that Gaussian regression on a fixed basis needs to know of its rows."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from . import storage
from .chunks import Chunk, reduce_chunks
from .products import sums_of_products


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """Sums over N rows, with Φ [N, M] the unweighted basis and Y [N, P] the targets.

    They do not depend on any hyperparameter, and no method changes them. Sums of Y are taken about
    its mean, or a large offset would cancel all their digits.
    """

    basis: FourierBasis
    count: int
    """N."""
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

    @classmethod
    def from_basis(
        cls, data: Any, basis: FourierBasis, client: Any = None, *, progress: bool = True
    ) -> "Statistics":
        """One pass over `data`, with the `.basis` of other statistics or of a QuadratureKernel."""
        total = reduce_chunks(partial(cls.of_chunk, basis, None), data, client, "Summing", progress)
        if total is None:
            raise ValueError("data has no rows.")
        return total

    @classmethod
    def of_chunk(cls, basis: FourierBasis, num_outputs: int | None, chunk: Chunk) -> "Statistics":
        X, Y = chunk.clean(len(basis.lower), num_outputs)
        outside = ((basis.lower > X) | (basis.upper < X)) & basis.margins.any(0)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"X of chunk {chunk.number} has {X[row, column]:g} at row {row}, column {column}, "
                f"outside the range of the nodes, {basis.lower[column]:g} to "
                f"{basis.upper[column]:g}. Drop such rows, or collect the statistics afresh with "
                "`bounds` that cover all rows to come."
            )
        # Taken about a row, so that a constant y has no spread at all, even from rounding.
        mean = Y[0] + (Y - Y[0]).mean(0)
        sums, size = sums_of_products(basis, X, Y - mean), len(basis.feature_nodes)
        gram, ones, projections = np.split(sums[:size], [size, size + 1], 1)
        return cls(basis, len(X), gram, ones[:, 0], mean, projections, np.diag(sums)[size + 1 :])

    def update(self, data: Any, client: Any = None, *, progress: bool = True) -> "Statistics":
        """New statistics that include the rows of `data` too."""
        reducer = partial(self.of_chunk, self.basis, len(self.mean))
        added = reduce_chunks(reducer, data, client, "Summing", progress)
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
        count, step = self.count + other.count, other.mean - self.mean
        share = other.count / count
        shift = np.outer((1 - share) * other.feature_sums - share * self.feature_sums, step)
        return Statistics(
            self.basis,
            count,
            self.gram + other.gram,
            self.feature_sums + other.feature_sums,
            self.mean + share * step,
            self.projections + other.projections + shift,
            self.squares + other.squares + self.count * share * step**2,
        )

    def output(self, column: int) -> "Statistics":
        """The statistics of one column of Y."""
        sums = {
            name: getattr(self, name)[..., [column]] for name in ("mean", "projections", "squares")
        }
        return replace(self, **sums)

    def __repr__(self) -> str:
        return f"<Statistics of {self.count:,} rows and {len(self.gram):,} features>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` archive to exactly `path`. A failure leaves an earlier file as it was."""
        sums = {name: value for name, value in vars(self).items() if name != "basis"}
        storage.write(path, self.basis.arrays() | sums)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Statistics":
        arrays = storage.read(path)
        basis = FourierBasis(**{name: arrays.pop(name) for name in storage.BASIS_SHAPES})
        return cls(basis, int(arrays.pop("count")), **arrays)
