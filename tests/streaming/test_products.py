import numpy as np
import pytest

from gpflow_nnfeatures.kernels.fourier_basis import FourierBasis
from gpflow_nnfeatures.streaming.products import sums_of_products, weighted_sum
from gpflow_nnfeatures.streaming.tables import tabulate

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
    return FourierBasis.from_terms(nodes, [np.zeros(size)] * len(sees), X.min(0), X.max(0), sees)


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
    found, is_left = tabulate(basis, X)
    assert (len(found), np.unique(basis.terms[is_left]).tolist()) == (tables, terms_left)

    rng, angles = np.random.default_rng(2), (X - basis.centre) @ basis.nodes.T
    Phi = np.hstack([np.cos(angles), np.sin(angles[:, basis.nodes.any(1)])])
    Y, weights = rng.normal(size=(ROWS, 2)), rng.normal(size=(Phi.shape[1], 2))
    Z = np.column_stack([Phi, np.ones(ROWS), Y])
    np.testing.assert_allclose(sums_of_products(basis, X, Y), Z.T @ Z, rtol=0, atol=1e-9)
    np.testing.assert_allclose(weighted_sum(basis, X, weights), Phi @ weights, rtol=0, atol=1e-12)
