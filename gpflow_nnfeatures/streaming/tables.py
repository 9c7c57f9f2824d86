"""Terms whose columns repeat a few values, as dates, counts and rounded readings do.

Such a term's features are the rows of a small table, Φ = table[codes]. The block of ΦᵀΦ between
two tables A and B is then AᵀCB, where C counts the rows that have each pair of codes. That is
exact, and a row costs the narrower table's width in place of the product of both widths.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..quadrature.rule import cos_and_sin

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


def tabulate(basis: FourierBasis, X: Array) -> tuple[list[Table], Array]:
    """Tables of the terms that gain from one, narrowest first, and a mask of the other nodes."""
    sees, is_left = basis.margins > 0, np.ones(len(basis.margins), bool)
    of_column, groups = cache(partial(_column_coding, X)), []
    for term in np.argsort(-sees.sum(1), kind="stable") if len(X) >= MIN_ROWS else ():
        if is_left[term] and (coding := _joint_coding(map(of_column, np.flatnonzero(sees[term])))):
            # Terms that see only some of these columns can share the table.
            members = is_left & (sees <= sees[term]).all(1)
            groups.append((members[basis.terms], coding))
            is_left &= ~members
    feature_nodes = basis.feature_nodes
    if np.sum(~is_left[basis.terms[feature_nodes]]) < MIN_MEAN_WIDTH * len(groups):
        return [], np.ones(len(basis.nodes), bool)
    tables = []
    for is_member, (codes, examples) in groups:
        nodes = basis.nodes[is_member]
        cosines, sines = cos_and_sin(nodes @ (X[examples] - basis.centre).T)
        values = np.ascontiguousarray(np.vstack([cosines, sines[nodes.any(1)]]).T)
        tables.append(Table(np.flatnonzero(is_member[feature_nodes]), values, codes))
    return sorted(tables, key=lambda table: len(table.features)), is_left[basis.terms]


def cross_products(narrow: Table, wide: Table) -> Array:
    """The block of ΦᵀΦ with the wide table's features as rows."""
    shape = len(wide.values), len(narrow.values)
    if shape[0] * shape[1] <= len(wide.codes):
        counts = np.bincount(wide.codes * shape[1] + narrow.codes, None, shape[0] * shape[1])
        return wide.values.T @ (counts.reshape(shape) @ narrow.values)
    counts = coo_array((np.ones(len(wide.codes)), (wide.codes, narrow.codes)), shape)
    return wide.values.T @ (counts @ narrow.values)


def _column_coding(X: Array, column: int) -> Coding | None:
    """Equal cells find the distinct values ten times faster than a sort would."""
    x = X[:, column]
    offsets = x - x.min()
    offsets *= CELLS / max(offsets.max(), 1e-300)
    coding = _renumbered(offsets.astype(np.intp))
    return coding if coding and np.array_equal(x[coding.examples].take(coding.codes), x) else None


def _joint_coding(columns: Iterator[Coding | None]) -> Coding | None:
    joint = next(columns)
    for coding in columns:
        if not (joint and coding) or len(joint.examples) * len(coding.examples) > MAX_JOINT_CELLS:
            return None
        joint = _renumbered(joint.codes * len(coding.examples) + coding.codes)
    return joint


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
