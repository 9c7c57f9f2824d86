"""Read a GPflow kernel as a sum of terms, each a product of simple factors.

Products are multiplied out. A SparseANOVA gives a term for each subset, and Linear one for each
column. A term is then

    variance × stationary factors × cycles × a monomial

A cycle is one column of a Periodic kernel, or a Cosine kernel. Its phase counts as one more
coordinate, so with D columns and C cycles there are D + C *axes*.

Terms hold no values. They hold places in a `Vector`, and so describe scalar, per-column and shared
hyperparameters alike.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow import kernels as stock
from gpflow.kernels import Kernel

from ...inputs import Array
from ...quadrature import Gaussian, Matern, RationalQuadratic, Spectrum, check_subsets
from ..anova import SparseANOVA
from ..base import signals_of, summands
from ..dot_product import Trend

# By exact type, since a subclass may be another kernel altogether.
SPECTRUM_OF: dict[type, Spectrum] = {
    stock.SquaredExponential: Gaussian(),
    stock.Matern12: Matern(0.5),
    stock.Matern32: Matern(1.5),
    stock.Matern52: Matern(2.5),
    stock.RationalQuadratic: RationalQuadratic(),
}
FACTORS = (*SPECTRUM_OF, stock.Periodic, stock.Cosine, stock.Linear, stock.Constant, SparseANOVA)
LINES = (stock.Linear, Trend)


class Vector:
    """Parameters laid end to end. One that two kernels share is laid once."""

    def __init__(self) -> None:
        self.parameters: list[tuple[Any, Array]] = []
        self.size = 0

    def place(self, parameter: Any) -> Array:
        for placed, places in self.parameters:
            if placed is parameter:
                return places
        places = self.size + np.arange(parameter.shape.num_elements())
        self.size += len(places)
        self.parameters.append((parameter, places))
        return places

    def values(self) -> tf.Tensor:
        flat = [tf.reshape(parameter, [-1]) for parameter, _ in self.parameters]
        return tf.concat(flat, 0) if flat else tf.zeros(0, tf.float64)

    def assign(self, values: Array) -> None:
        """The inverse of `values`, for the trainable parameters."""
        for parameter, places in self.parameters:
            if getattr(parameter, "trainable", False):
                parameter.assign(values[places].reshape(parameter.shape))


class Leaf(NamedTuple):
    """A kernel that is no sum or product."""

    kernel: Any
    columns: Array
    """[S, W]: those that it sees in each of its subsets, padded with −1."""
    position: int | None = None
    """For one slope of a Linear kernel or a Trend: which of those columns."""

    @property
    def owner(self) -> Any:
        """The kernel that holds its variance and lengthscales."""
        if isinstance(self.kernel, SparseANOVA):
            return self.kernel.kernel
        return getattr(self.kernel, "base_kernel", self.kernel)

    @property
    def rows(self) -> tuple[int, ...]:
        """The leading axis of its Parameters, if each subset has its own."""
        is_stacked = isinstance(self.kernel, SparseANOVA) and not self.kernel.shared
        return (len(self.columns),) if is_stacked else ()


class Factor(NamedTuple):
    """A stationary kernel on some columns, or a cycle on its own axis."""

    spectrum: Spectrum | None
    """None for a Cosine, which has no lengthscales."""
    axes: Array
    lengthscales: Array
    alpha: int | None

    def spectrum_at(self, values: Any) -> Any:
        return self.spectrum if self.alpha is None else RationalQuadratic(values[self.alpha])


class Cycle(NamedTuple):
    """Its phase is 2π Σ x[columns] / periods."""

    factor: Factor
    columns: Array
    periods: Array


@dataclass
class Term:
    leaves: tuple[Leaf, ...]
    variances: list[int] = field(default_factory=list)
    stationary: list[Factor] = field(default_factory=list)
    cycles: list[Factor] = field(default_factory=list)
    slopes: list[int] = field(default_factory=list)
    """The columns of its monomial."""
    pivot: int | None = None
    """For a Trend, the place of the value at which that is zero."""

    @property
    def name(self) -> str:
        def of(leaf: Leaf) -> str:
            if type(leaf.kernel) in LINES:
                return "Constant" if leaf.position is None else "Linear"
            return type(leaf.owner if type(leaf.kernel) is SparseANOVA else leaf.kernel).__name__

        return " × ".join(map(of, self.leaves))

    @property
    def least_features(self) -> int:
        """A constant, or a cosine and a sine for each Cosine kernel and each feature so far."""
        return 2 ** sum(factor.spectrum is None for factor in self.cycles)


class Terms:
    """The terms of `kernel` on inputs of `num_columns` columns. `White` has none."""

    def __init__(self, kernel: Kernel, num_columns: int) -> None:
        self.num_columns = num_columns
        self.scales, self.periods, self.pivots = Vector(), Vector(), Vector()
        self.summands = list(signals_of(kernel).values())
        self.white = [k for k in summands(kernel) if k not in self.summands]
        for white in self.white:
            _check_known(white, (stock.White,))
        if not self.summands:
            raise TypeError("White alone has no spectral measure. Add a kernel such as Matern32.")
        self.terms: list[Term] = []
        self.runs: list[range] = []
        """The terms of each product: one, or one for each subset."""
        self.cycles: list[Cycle] = []
        self._cycles_of: dict[tuple[int, int], list[Factor]] = {}
        for summand in self.summands:
            for leaves in self._products(summand, (*FACTORS, Trend)):
                self._add(leaves)

    def _products(self, kernel: Any, allowed: tuple[type, ...]) -> list[tuple[Leaf, ...]]:
        if isinstance(kernel, stock.Sum):
            return [leaves for k in summands(kernel) for leaves in self._products(k, FACTORS)]
        if type(kernel) is stock.Product:
            factors = (self._products(k, FACTORS) for k in kernel.kernels)
            return [sum(choice, ()) for choice in product(*factors)]
        _check_known(kernel, allowed)
        leaf = Leaf(kernel, self._columns(kernel))
        if leaf.owner is not kernel:
            _check_known(leaf.owner, tuple(SPECTRUM_OF))
        if type(kernel) not in LINES:
            return [(leaf,)]
        slopes = [(leaf._replace(position=i),) for i in range(leaf.columns.size)]
        return slopes + [(leaf,)] * (type(kernel) is Trend)

    def _columns(self, kernel: Kernel) -> Array:
        dims = kernel.active_dims
        if not isinstance(dims, slice):
            check_subsets([np.where(dims < 0, dims + self.num_columns, dims)], self.num_columns)
        active = np.arange(self.num_columns)[dims]
        if not isinstance(kernel, SparseANOVA):
            return active[None]
        if kernel.columns.max() >= len(active):
            check_subsets(kernel.subsets, len(active))
        return np.where(kernel.columns < 0, -1, active[kernel.columns])

    def _add(self, leaves: tuple[Leaf, ...]) -> None:
        if sum(isinstance(leaf.kernel, SparseANOVA) for leaf in leaves) > 1:
            raise TypeError("A product can hold one SparseANOVA. Give that one wider subsets.")
        terms = [Term(leaves) for _ in range(max(len(leaf.columns) for leaf in leaves))]
        for number, leaf in enumerate(leaves):
            if type(leaf.kernel) in LINES:
                self._add_line(terms, leaf)
                continue
            variances = np.broadcast_to(self.scales.place(leaf.owner.variance), len(terms))
            for term, variance in zip(terms, variances, strict=True):
                term.variances.append(variance)
            if type(leaf.kernel) in (stock.Periodic, stock.Cosine):
                # Products share a kernel's cycles, but a kernel times itself needs two of each.
                key = id(leaf.kernel), sum(k is leaf.kernel for k, *_ in leaves[:number])
                if key not in self._cycles_of:
                    self._cycles_of[key] = self._new_cycles(leaf)
                for term in terms:
                    term.cycles += self._cycles_of[key]
            elif type(leaf.kernel) is not stock.Constant:
                factors = self._stationary(leaf)
                for i, term in enumerate(terms):
                    term.stationary.append(factors[i % len(factors)])
        for term in terms:
            _check_disjoint(term)
        self.runs.append(range(len(self.terms), len(self.terms) + len(terms)))
        self.terms += terms

    def _add_line(self, terms: list[Term], leaf: Leaf) -> None:
        kernel, position = leaf.kernel, leaf.position
        for term in terms:
            if position is None:
                term.variances.append(self.scales.place(kernel.level)[0])
                continue
            term.variances.append(_per_column(self.scales, kernel.variance, leaf)[0, position])
            term.slopes.append(leaf.columns[0, position])
            if type(kernel) is Trend:
                term.pivot = self.pivots.place(kernel.centre)[position]

    def _stationary(self, leaf: Leaf) -> list[Factor]:
        """One for each subset."""
        owner, count = leaf.owner, len(leaf.columns)
        places = _per_column(self.scales, owner.lengthscales, leaf)
        alphas = np.broadcast_to(
            self.scales.place(owner.alpha) if hasattr(owner, "alpha") else np.array(None), count
        )
        return [
            Factor(SPECTRUM_OF[type(owner)], columns[columns >= 0], row[columns >= 0], alpha)
            for columns, row, alpha in zip(leaf.columns, places, alphas, strict=True)
        ]

    def _new_cycles(self, leaf: Leaf) -> list[Factor]:
        first, columns = len(self.cycles), leaf.columns[0]
        axes = self.num_columns + first + np.arange(len(columns))[:, None]
        if type(leaf.kernel) is stock.Cosine:
            periods = _per_column(self.periods, leaf.kernel.lengthscales, leaf)[0]
            factor = Factor(None, axes[0], np.zeros(0, int), None)
            self.cycles.append(Cycle(factor, columns, periods))
            return [factor]
        if len(columns) > 1 and type(leaf.owner) not in (stock.SquaredExponential, stock.Matern12):
            raise TypeError(
                f"Periodic({type(leaf.owner).__name__}) has no known spectrum on {len(columns)} "
                "columns. Give its base kernel one column as `active_dims`, and multiply or add "
                "one such kernel for each column that repeats."
            )
        base, periods = (
            self._stationary(leaf)[0],
            _per_column(self.periods, leaf.kernel.period, leaf),
        )
        for j in range(len(columns)):
            factor = base._replace(axes=axes[j], lengthscales=base.lengthscales[[j]])
            self.cycles.append(Cycle(factor, columns[[j]], periods[0, [j]]))
        return [cycle.factor for cycle in self.cycles[first:]]


def _per_column(vector: Vector, parameter: Any, leaf: Leaf) -> Array:
    """The places [S, W] of a parameter that is a scalar, or has an entry for each column."""
    places = vector.place(parameter).reshape(*(leaf.rows or (1,)), -1)
    if places.shape[1] not in (1, leaf.columns.shape[1]):
        raise ValueError(
            f"X, as {type(leaf.owner).__name__} sees it, has {leaf.columns.shape[1]} columns where "
            f"{places.shape[1]} are expected. Give each hyperparameter one value, or one a column."
        )
    return np.broadcast_to(places, leaf.columns.shape)


def _check_known(kernel: Any, allowed: tuple[type, ...]) -> None:
    name = type(kernel).__name__
    if type(kernel) not in allowed:
        raise TypeError(
            f"No spectral measure is known for {name} in this place. Use "
            f"{', '.join(kind.__name__ for kind in SPECTRUM_OF)}, Periodic or SparseANOVA of one "
            "of those, Cosine, Linear, Constant, or sums and products of any. White may be added."
        )
    if changed := [k for k, v in vars(kernel).items() if callable(v) and hasattr(type(kernel), k)]:
        raise TypeError(
            f"This {name} redefines {', '.join(changed)}, so its spectrum is not known. "
            "Use InducingPoints."
        )


def _check_disjoint(term: Term) -> None:
    columns = [column for factor in term.stationary for column in factor.axes]
    if len(set(columns)) < len(columns):
        raise TypeError(
            f"No spectral measure is known for {term.name}, whose stationary kernels share a "
            "column. Keep one of them, or give each its own `active_dims`."
        )
