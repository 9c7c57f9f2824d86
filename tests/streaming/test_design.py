from dataclasses import replace

import numpy as np
import pytest

from gpflow_nnfeatures.kernels.fourier.basis import basis_of_terms
from gpflow_nnfeatures.kernels.fourier.lattices import graded
from gpflow_nnfeatures.quadrature.sampling import lattice, signed_steps
from gpflow_nnfeatures.streaming.accumulate.design import Design
from gpflow_nnfeatures.streaming.accumulate.moments import grid_products, on_a_line
from gpflow_nnfeatures.streaming.accumulate.tables import tabulate
from gpflow_nnfeatures.streaming.read.rows import Rows

ROWS = 6000


def table_of_columns():
    rng = np.random.default_rng(0)

    def count(size):
        return rng.integers(size, size=ROWS)

    columns = {
        "month": 1 + count(12),
        "day": 1 + count(31),
        "minute": count(1440),
        "standardised": (count(900) - 450.3) / 261.7,
        "timestamp": 1.7e9 + 3600 * count(200),
        "constant": np.full(ROWS, 3),
        "continuous": rng.normal(size=ROWS),
        "nearly repeated": count(5) + 1e-9 * count(2),
    }
    return list(columns), np.column_stack(list(columns.values()))


def random_basis(X, subsets, size):
    rng, extent = np.random.default_rng(1), np.ptp(X, axis=0)
    sees = np.array([np.isin(range(X.shape[1]), subset) for subset in subsets], float)
    nodes = [rng.normal(size=(size, len(row))) * row * 9 / (1 + extent) for row in sees]
    for part in nodes:
        part[0] = 0
    return basis_of_terms(
        nodes, [np.zeros(size)] * len(sees), lower=X.min(0), upper=X.max(0), margins=sees
    )


@pytest.mark.parametrize(
    ("subsets", "size", "tables", "terms_left"),
    [
        (["month", "day", "month+day", "minute", "standardised", "timestamp"], 12, 4, []),
        (["continuous", "day", "minute+day", "constant", "day+continuous"], 12, 2, [0, 2, 4]),
        (["nearly repeated", "month+day+constant", "minute+standardised"], 12, 1, [0, 2]),
        (["month", "day", "minute"], 3, 0, [0, 1, 2]),
    ],
    ids=["all repeat", "mixed", "not quite", "too narrow to gain"],
)
def test_tables_give_the_products_of_the_definition(subsets, size, tables, terms_left):
    names, X = table_of_columns()
    basis = random_basis(X, [[names.index(name) for name in s.split("+")] for s in subsets], size)
    rows = Rows(X, X[:, :1], *np.ones((2, ROWS)))
    found, is_left = tabulate(basis, rows)
    assert (len(found), np.unique(basis.terms[is_left]).tolist()) == (tables, terms_left)
    assert_products_of_the_definition(basis, rows)


@pytest.mark.parametrize("column", ["minute", "continuous"])
def test_graded_lattices_with_cycles_and_slopes_give_the_products_of_the_definition(column):
    names, X = table_of_columns()
    X = X[:, [names.index(column), names.index("month")]]
    envelope = graded(signed_steps(31), 1.5, 4, 1)[0] / np.ptp(X[:, 0])
    points = [[[node, 0, k] for node in envelope for k in (1, 2, 3)], [[0, 0, 0]]]
    margins, powers = np.array([[1.0, 0], [0, 0]]), np.array([[0, 1], [2, 0]])
    basis = basis_of_terms(
        points, [np.zeros(93), np.zeros(1)], lower=X.min(0), upper=X.max(0), margins=margins
    )
    basis = replace(basis, fundamentals=np.array([[0.07, 0]]), powers=powers, pivots=0.5 * powers)
    heights = np.c_[X[:, 1] - 0.5, (X[:, 0] - 1) ** 2]
    assert_products_of_the_definition(
        basis, Rows(X, X, *np.ones((2, ROWS))), heights / heights.max(0)
    )


@pytest.mark.parametrize("is_graded", [False, True])
@pytest.mark.parametrize(
    ("spacings", "count", "way"),
    [
        ([0.7, 0, 0], 70, "line"),
        ([0, 0.3, 0], 70, "line"),
        ([0.4, 0, 1], 100, "line"),
        ([0.7, 0.3, 0], 150, "grid"),
        ([0, 0.4, 1], 200, "grid"),
        ([0.4, 0.5, 1], 900, "grid"),
        ([0.7, 0.3, 0], 8, "rows"),
    ],
    ids=["a column", "the second", "its cycle", "two", "another's cycle", "three axes", "too few"],
)
def test_moments_give_the_products_of_the_definition(spacings, count, way, is_graded):
    X, spacings = np.random.default_rng(0).uniform(-3, 4, (ROWS, 2)), np.array(spacings)
    points = np.zeros((count, 3))
    points[:, spacings > 0] = lattice(spacings[spacings > 0], count)
    points[:, :2] -= is_graded * np.tanh(points[:, :2]) / 2
    margins = spacings[None, :2]
    basis = basis_of_terms(
        [points], [np.zeros(count)], lower=X.min(0), upper=X.max(0), margins=margins
    )
    basis, rows = replace(basis, fundamentals=np.array([[2.3, 0]])), Rows(X, X, *np.ones((2, ROWS)))
    is_line, is_grid = on_a_line(basis, X, X.T), grid_products(basis, X, rows.weights, X)
    assert ("line" if is_line else "grid" if is_grid else "rows") == way
    assert_products_of_the_definition(basis, rows)


def test_the_pixels_of_a_map_give_the_products_of_the_definition():
    X = np.random.default_rng(0).integers([90, 170], size=(ROWS, 2)) / 20
    box = {"lower": X.min(0), "upper": X.max(0), "margins": np.ones((1, 2))}
    basis = basis_of_terms([lattice(np.array([0.7, 0.3]), 150)], [np.zeros(150)], **box)
    rows = Rows(X, X, *np.ones((2, ROWS)))
    assert grid_products(basis, X, rows.weights, X)
    assert not tabulate(basis, rows)[0]
    assert_products_of_the_definition(basis, rows)


def test_slopes_on_one_column_give_the_products_of_the_definition():
    X, nodes = np.random.default_rng(0).uniform(-3, 4, (ROWS, 1)), np.arange(9.0)[:, None]
    box = {"lower": X.min(0), "upper": X.max(0), "margins": np.ones((2, 1))}
    basis = basis_of_terms([nodes] * 2, [np.zeros(9)] * 2, **box, powers=np.array([[0], [3]]))
    assert on_a_line(basis, X, X.T)
    assert_products_of_the_definition(
        basis, Rows(X, X, *np.ones((2, ROWS))), np.c_[X**0, (X / X.max()) ** 3]
    )


def assert_products_of_the_definition(basis, rows, heights=None):
    frequencies = basis.nodes + basis.harmonics @ basis.fundamentals
    rng, angles = np.random.default_rng(2), (rows.X - basis.centre) @ frequencies.T
    Phi = np.hstack([np.cos(angles), np.sin(angles[:, frequencies.any(1)])])
    if heights is not None:
        Phi *= heights[:, basis.terms[basis.feature_nodes]]
    design, Y, w = Design(basis, rows), rng.normal(size=(ROWS, 2)), rng.normal(size=(len(Phi.T), 2))
    for weights in (None, 0.3 + rng.normal(size=ROWS)):
        gram, sums = design.products(weights, Y)
        expected = Phi.T @ Phi if weights is None else Phi.T * weights @ Phi
        np.testing.assert_allclose(gram, expected, rtol=0, atol=1e-9)
        np.testing.assert_allclose(sums, Phi.T @ Y, rtol=0, atol=1e-9)
    np.testing.assert_allclose(design.times(w), Phi @ w, rtol=0, atol=1e-12)
    np.testing.assert_allclose(design.forms(w @ w.T), np.sum((Phi @ w) ** 2, 1), atol=1e-10)
