"""Terms whose columns repeat a few values, as dates, counts and rounded readings do.

Such a term's features are the rows of a small table, Φ = table[codes]. The block of ΦᵀΦ between
two tables A and B is then AᵀCB, where C counts the rows that have each pair of codes. That is
exact, and a row costs the narrower table's width in place of the product of both widths.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csc_array

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ..read.rows import Rows
from .sinusoids import sinusoid_blocks

CELLS = 2**14  # A column has codes if this many equal cells keep its values apart.
MAX_JOINT_CELLS = 2**18
MAX_CODES = 4096  # A table is held whole.
# Below these, BLAS on every row is faster.
MIN_ROWS, MIN_REPEATS, MIN_MEAN_WIDTH = 4096, 4, 16


class Table(NamedTuple):
    features: Array
    """[W]: their places among all M."""
    values: Array
    """[K, W]."""
    codes: Array
    """[N]."""


class Coding(NamedTuple):
    codes: Array
    """[N], from 0 to K − 1."""
    examples: Array
    """[K]: a row that has each code."""


def tabulate(basis: FourierBasis, rows: Rows) -> tuple[list[Table], Array]:
    """Tables of the terms that gain from one, narrowest first, and a mask of the other nodes."""
    sees, is_left, groups = basis.sees, np.ones(len(basis.margins), bool), []
    for term in np.argsort(-sees.sum(1), kind="stable") if len(rows) >= MIN_ROWS else ():
        if is_left[term] and (coding := _coding(rows, tuple(np.flatnonzero(sees[term])))):
            # Terms that see only some of these columns can share the table.
            members = is_left & (sees <= sees[term]).all(1)
            groups.append((members[basis.terms], coding))
            is_left &= ~members
    feature_nodes = basis.feature_nodes
    if np.sum(~is_left[basis.feature_terms]) < MIN_MEAN_WIDTH * len(groups):
        return [], np.ones(len(basis.nodes), bool)
    tables = []
    for is_member, (codes, examples) in groups:
        blocks = sinusoid_blocks(basis.subset(is_member), rows.X[examples])
        values = np.ascontiguousarray(np.vstack([block.T for _, block in blocks]))
        tables.append(Table(np.flatnonzero(is_member[feature_nodes]), values, codes))
    return sorted(tables, key=lambda table: len(table.features)), is_left[basis.terms]


def cross_products(narrow: Table, wide: Table, weights: Array | None) -> Array:
    """The block of Φᵀ diag(weights) Φ with the wide table's features as rows."""
    shape = len(wide.values), len(narrow.values)
    if shape[0] * shape[1] <= len(wide.codes):
        counts = np.bincount(wide.codes * shape[1] + narrow.codes, weights, shape[0] * shape[1])
        return wide.values.T @ (counts.reshape(shape) @ narrow.values)
    weights = np.ones(len(wide.codes)) if weights is None else weights
    return wide.values.T @ (coo_array((weights, (wide.codes, narrow.codes)), shape) @ narrow.values)


class CrossSums:
    """The block of ΦᵀΦ between a table and `width` other features, a few rows at a time."""

    def __init__(self, table: Table, width: int) -> None:
        # With few codes, it is cheaper to add up each code's rows, and multiply once at the end.
        self.table, self.is_by_code = table, len(table.values) < 10 * len(table.features)
        self.sums = np.zeros((table.values.shape[0 if self.is_by_code else 1], width))

    def add(self, rows: slice, others: Array) -> None:
        codes = self.table.codes[rows]
        if self.is_by_code:
            entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
            self.sums += csc_array(entries, (len(self.sums), len(codes))) @ others
        else:
            self.sums += self.table.values[codes].T @ others

    def total(self) -> Array:
        return self.table.values.T @ self.sums if self.is_by_code else self.sums


def pair_forms(narrow: Table, wide: Table, block: Array) -> Array:
    """[N]: for each row, its wide features × `block` × its narrow features."""
    moved, count = wide.values @ block, len(wide.codes)
    if len(moved) * len(narrow.values) <= 16 * count:  # BLAS is that much faster than a gather.
        return (moved @ narrow.values.T)[wide.codes, narrow.codes]
    parts = (slice(start, start + MAX_CODES // 8) for start in range(0, count, MAX_CODES // 8))
    pairs = ((moved[wide.codes[rows]], narrow.values[narrow.codes[rows]]) for rows in parts)
    return np.concatenate([np.einsum("ij,ij->i", *pair) for pair in pairs])


def _coding(rows: Rows, columns: tuple[int, ...]) -> Coding | None:
    """Of the combinations of values in these columns, unless those are too many."""
    if columns and columns not in rows.codings:
        if len(columns) == 1:
            rows.codings[columns] = column_coding(rows.X[:, columns[0]])
        else:
            first = _coding(rows, columns[:-1])
            rows.codings[columns] = first and _joint_coding(first, _coding(rows, columns[-1:]))
    return rows.codings.get(columns)


def column_coding(x: Array) -> Coding | None:
    """Equal cells find the distinct values ten times faster than a sort would."""
    offsets = x - x.min()
    offsets *= CELLS / max(offsets.max(), 1e-300)
    coding = _renumbered(offsets.astype(np.intp))
    return coding if coding and np.array_equal(x[coding.examples].take(coding.codes), x) else None


def _joint_coding(first: Coding, second: Coding | None) -> Coding | None:
    if not second or len(first.examples) * len(second.examples) > MAX_JOINT_CELLS:
        return None
    return _renumbered(first.codes * len(second.examples) + second.codes)


def _renumbered(cells: Array) -> Coding | None:
    """Codes for the cells that hold rows, unless those are too many."""
    examples = np.full(cells.max() + 1, -1)
    examples[cells] = np.arange(len(cells))
    used = np.flatnonzero(examples >= 0)
    if len(used) > min(MAX_CODES, len(cells) / MIN_REPEATS):
        return None
    numbers = np.empty_like(examples)
    numbers[used] = np.arange(len(used))
    return Coding(numbers.take(cells), examples[used])
