"""The part of a quadrature kernel that training leaves alone: its sinusoids and where they hold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ...inputs import Array, Names

_PER_NODE = ("nodes", "terms", "log_volumes", "harmonics")


@dataclass(frozen=True, eq=False)
class FourierBasis:
    """F nodes for the T terms of a kernel on D columns with C cycles, in the units of the data.

    You get one from `.basis` of a QuadratureKernel or of Statistics. Each node has the frequency

        ω = node + harmonics · fundamentals

    The basis is cos(ω·(x − centre)) for every node, then the sine for every node but the origins,
    which come first. Each is multiplied by its term's monomial, which is 1 without a Linear kernel.

    :param nodes: [F, D], the frequencies of the stationary factors.
    :param terms: [F], the term that each node belongs to.
    :param log_volumes: [F]. A node's weight is its volume times the spectral density there.
    :param lower: [D], the lower corner of the box in which the basis holds.
    :param upper: [D], its upper corner.
    :param margins: [T, D], how far outside the box a term has faded out. Zero in the columns
        that none of its stationary factors sees.
    :param harmonics: [F, C], whole numbers.
    :param fundamentals: [C, D], 2π over each cycle's period, in the columns that it sees.
    :param powers: [T, D]. A term's monomial is Π (x − pivots)^powers.
    :param pivots: [T, D].
    :param names: of the columns, if they came in a table.
    :param dates: the columns that came as dates.
    :param zones: the time zone on whose clock each of those counts, or "" for naive times. Bases
        that differ only in these three are equal.
    """

    nodes: Array
    terms: Array
    log_volumes: Array
    lower: Array
    upper: Array
    margins: Array
    harmonics: Array
    fundamentals: Array
    powers: Array
    pivots: Array
    names: Names = None
    dates: tuple[int, ...] = ()
    zones: tuple[str, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(basis_of(state)))  # Older pickles have fewer fields.

    def arrays(self) -> dict[str, Array]:
        """The fields that are arrays, by name."""
        labels = ("names", "dates", "zones")
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in labels}

    def subset(self, is_kept: Array) -> "FourierBasis":
        """Some of the nodes. Their features keep their order.

        :param is_kept: [F] booleans.
        :return: a basis with the same box and terms.
        """
        return replace(self, **{name: getattr(self, name)[is_kept] for name in _PER_NODE})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FourierBasis) and all(
            map(np.array_equal, self.arrays().values(), other.arrays().values())
        )

    @property
    def centre(self) -> Array:
        """[D]: the middle of the box."""
        return (self.lower + self.upper) / 2

    @property
    def points(self) -> Array:
        """[F, D + C]: each node on all axes, of which the last are the phases of the cycles."""
        return np.hstack([self.nodes, self.harmonics])

    @property
    def frequencies(self) -> Array:
        """ω, as [F, D]."""
        return self.nodes + self.harmonics @ self.fundamentals

    @property
    def num_origins(self) -> int:
        """The number of nodes of frequency zero, which have no sine."""
        return int(np.sum(~self.nodes.any(1) & ~self.harmonics.any(1)))

    @property
    def feature_nodes(self) -> Array:
        """[M]: the node of each feature."""
        return np.r_[: len(self.nodes), self.num_origins : len(self.nodes)]

    @property
    def feature_terms(self) -> Array:
        """[M]: the term of each feature."""
        return self.terms[self.feature_nodes]

    @property
    def bandwidths(self) -> Array:
        """[T, D + C]: the highest frequency or harmonic of each term on each axis."""
        points = np.abs(self.points)
        highest = np.zeros((len(self.margins), points.shape[1]))
        np.maximum.at(highest, self.terms, points)
        return highest

    @property
    def sees(self) -> Array:
        """[T, D]: the columns on which each term depends."""
        in_cycles = self.bandwidths[:, len(self.lower) :] @ np.abs(self.fundamentals)
        return self.margins + self.powers + in_cycles > 0

    @property
    def sizes(self) -> Array:
        """[T]: the largest size of each term's monomial in the box."""
        return monomial_sizes(self.powers, self.pivots, self.lower, self.upper)


def basis_of(given: dict[str, Any]) -> FourierBasis:
    """From its fields. It has no cycles and no monomials, unless those are given."""
    shape = given["margins"].shape
    plain: dict[str, Any] = {
        "harmonics": np.zeros((len(given["nodes"]), 0)),
        "fundamentals": np.zeros((0, shape[1])),
        "powers": np.zeros(shape, int),
        "pivots": np.zeros(shape),
    }
    return FourierBasis(**plain | given)


def basis_of_terms(
    points: Sequence[Array], log_volumes: Sequence[Array], **others: Any
) -> FourierBasis:
    """From each term's `points` [n, D + C] and volumes [n], and the other fields."""
    terms = np.repeat(np.arange(len(points)), [len(part) for part in points])
    stacked, volumes = np.vstack(points), np.concatenate(log_volumes)
    order = np.argsort(stacked.any(1), kind="stable")
    nodes, harmonics = np.hsplit(stacked[order], [len(others["lower"])])
    return basis_of(
        others | dict(zip(_PER_NODE, (nodes, terms[order], volumes[order], harmonics), strict=True))
    )


def math_for(values: Any) -> Any:
    """NumPy for an array, and its likeness in TensorFlow for a tensor."""
    return np if isinstance(values, np.ndarray) else tf.experimental.numpy


def monomials(X: Any, powers: Array, pivots: Any) -> Any:
    """[..., T]: Π (x − pivots)^powers for each term, from [..., D]."""
    math, left, terms = math_for(X), powers.copy(), np.arange(len(powers))
    total = math.ones_like(X[..., :1]) * np.ones(len(terms))
    while (has_more := left.any(1)).any():
        columns = left.argmax(1)
        pivot = math.take(math.ravel(pivots), terms * powers.shape[1] + columns)
        total *= math.where(has_more, math.take(X, columns, -1) - pivot, 1.0)
        left[terms, columns] -= has_more
    return total


def monomial_sizes(powers: Array, pivots: Array, lower: Array, upper: Array) -> Array:
    """[T]: the largest size of each monomial in a box, or 1 if it is zero there."""
    reach = np.maximum(np.abs(lower - pivots), np.abs(upper - pivots))
    return np.prod(np.where(reach > 0, reach, 1) ** powers, 1)
