"""The part of a quadrature kernel that training leaves alone: its sinusoids and where they hold."""

from dataclasses import dataclass, fields, replace

import numpy as np

from ..inputs import Array, Names


@dataclass(frozen=True, eq=False)
class FourierBasis:
    """F nodes ω for the T terms of a kernel on D columns, in the units of the data.

    The basis is cos(ω·(x − centre)) for every node, then the sine for every node but the origins,
    which come first. A node's weight is its volume times the spectral density there.
    """

    nodes: Array
    """[F, D]."""
    terms: Array
    """[F]: the term that each node belongs to."""
    log_volumes: Array
    """[F]."""
    lower: Array
    """[D]. The basis holds in the box from `lower` to `upper`."""
    upper: Array
    margins: Array
    """[T, D]: how far outside the box a term has faded out. Zero in columns it does not see."""
    names: Names = None
    """Of the columns, if they came in a table. Bases that differ only in these are equal."""

    @classmethod
    def from_terms(
        cls,
        nodes: list[Array],
        log_volumes: list[Array],
        lower: Array,
        upper: Array,
        margins: Array,
    ) -> "FourierBasis":
        """From the nodes and volumes of each term."""
        terms = np.repeat(np.arange(len(nodes)), [len(part) for part in nodes])
        stacked, volumes = np.vstack(nodes), np.concatenate(log_volumes)
        order = np.argsort(stacked.any(1), kind="stable")
        return cls(stacked[order], terms[order], volumes[order], lower, upper, margins)

    def arrays(self) -> dict[str, Array]:
        return {
            field.name: getattr(self, field.name) for field in fields(self) if field.name != "names"
        }

    def subset(self, is_kept: Array) -> "FourierBasis":
        """The nodes of a mask [F]. Their features keep their order."""
        names = ("nodes", "terms", "log_volumes")
        return replace(self, **{name: getattr(self, name)[is_kept] for name in names})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FourierBasis) and all(
            map(np.array_equal, self.arrays().values(), other.arrays().values())
        )

    @property
    def centre(self) -> Array:
        return (self.lower + self.upper) / 2

    @property
    def num_origins(self) -> int:
        return int(np.sum(~self.nodes.any(1)))

    @property
    def feature_nodes(self) -> Array:
        """[M]: the node of each feature."""
        return np.r_[: len(self.nodes), self.num_origins : len(self.nodes)]

    @property
    def bandwidths(self) -> Array:
        """[T, D]: the highest frequency of each term in each column."""
        highest = np.zeros(self.margins.shape)
        np.maximum.at(highest, self.terms, np.abs(self.nodes))
        return highest

    def density_arguments(self, is_singular: Array) -> tuple[Array, Array]:
        """The squared frequencies [F, D] and the dimension [F] at which to take each density.

        A density that may be infinite at 0, as flagged by `is_singular` [T], is taken a quarter of
        the way to the nearest node: the origin stands for the mass of its whole cell.
        """
        squares = self.nodes**2
        # In units of the margins, so that the choice does not depend on those of the columns.
        lengths = np.sum(squares * self.margins[self.terms] ** 2, 1)
        for origin in np.flatnonzero((lengths == 0) & is_singular[self.terms]):
            others = (self.terms == self.terms[origin]) & (lengths > 0)
            if others.any():
                squares[origin] = squares[others][lengths[others].argmin()] / 16
        return squares, np.sum(self.bandwidths > 0, 1, dtype=float)[self.terms]
