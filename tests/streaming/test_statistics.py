import pickle

import numpy as np
import pandas as pd
import pytest
from gpflow.kernels import Matern32
from scipy import sparse

from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from gpflow_nnfeatures.streaming import Statistics, collect_statistics
from gpflow_nnfeatures.streaming.read import chunks


def cut(data, *places):
    return list(zip(*(np.split(part, places) for part in data), strict=True))


@pytest.mark.parametrize("rule", ["equispaced", "sobol"])
def test_sums_equal_their_definition(data, kernel, rule):
    X, y = data
    Y = np.hstack([y, 1e9 + y**2])
    basis = QuadratureKernel.from_data(X, kernel, 400, rule, seed=0).basis
    angles = (X - (basis.lower + basis.upper) / 2) @ basis.nodes.T
    Phi = np.hstack([np.cos(angles), np.sin(angles[:, basis.nodes.any(1)])])
    found = Statistics.from_basis(cut((X, Y), 7, 100), basis)
    np.testing.assert_allclose(found.gram, Phi.T @ Phi, atol=1e-10)
    np.testing.assert_allclose(found.feature_sums, Phi.sum(0), atol=1e-10)
    np.testing.assert_allclose(found.mean, Y.mean(0), rtol=1e-14)
    np.testing.assert_allclose(found.projections, Phi.T @ (Y - found.mean), atol=1e-3)
    np.testing.assert_allclose(found.squares, 600 * Y.var(0), rtol=1e-6)


def test_chunk_size_and_order_change_nothing(data, statistics, assert_same):
    for pieces in (cut(data, 300), cut(data, 0, 1, 1, 599)[::-1], [([], []), data]):
        assert_same(Statistics.from_basis(pieces, statistics.basis), statistics)


def test_the_subsample_and_the_nodes_do_not_depend_on_chunks():
    X = np.random.default_rng(0).random((20_000, 1))
    data = X, np.sin(9 * X) + np.random.default_rng(1).normal(size=X.shape)
    whole, pieces, reseeded = (
        collect_statistics(source, Matern32(), 15, seed=seed).basis
        for source, seed in [(data, 3), (cut(data, 5, 9000, 9000), 3), (data, 4)]
    )
    assert whole == pieces
    assert whole != reseeded


def test_repeated_values_give_the_same_nodes_and_sums_however_they_are_cut(kernel, assert_same):
    rng = np.random.default_rng(0)
    X = rng.integers([200, 12, 31], size=(20_000, 3))
    data = X, np.sin(X[:, 0] / 9) + np.cos(X[:, 1] + X[:, 2] / 5) + rng.normal(size=len(X))
    # The long chunks are summed from tables, and the short ones row by row.
    pieces = cut(data, 5, 900, 9000, 17_000)
    assert_same(collect_statistics(pieces, kernel, 80), collect_statistics(data, kernel, 80))


def test_wide_rows_come_in_shorter_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ENTRIES", 1000)
    X = np.zeros((50, 99))
    X[30, 7] = np.nan
    with pytest.raises(ValueError, match=r"X of chunk 2 has nan at row 8, column 7.*row 30 "):
        collect_statistics((X, X[:, 0]), Matern32(active_dims=[0]), 9)


def test_all_containers_give_the_same_statistics(data, kernel, assert_same, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 256)
    X, Y = (np.round(100 * part) for part in data)
    np.save(tmp_path / "X.npy", X)
    labels = np.arange(600.0)[::-1]
    expected = collect_statistics((X, Y), kernel, 60)
    for source in [
        (pd.DataFrame(X, labels), pd.Series(Y[:, 0], labels)),
        [X.tolist(), Y[:, 0].tolist()],
        (X.astype(np.int16), Y.astype(np.float32)),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), Y),
    ]:
        assert_same(collect_statistics(source, kernel, 60), expected)


def test_new_rows_update_without_the_old(data, statistics, assert_same):
    old, new = cut(data, 200)
    first = pickle.loads(pickle.dumps(Statistics.from_basis(old, statistics.basis)))
    assert_same(first.update(iter([new])), statistics)
    assert_same(first + Statistics.from_basis(new, first.basis), statistics)
    assert first.update([]).count == first.count == 200


def test_bounds_leave_room_for_later_rows(data, kernel):
    X, Y = data
    assert collect_statistics(data, kernel, 80, bounds=(-1, 3)).update((X + 2, Y)).count == 1200


def test_nan_names_its_chunk_row_and_column(data, kernel, monkeypatch):
    X, Y = data[0].copy(), data[1]
    X[310, 2] = np.nan
    with pytest.raises(ValueError, match=r"X of chunk 2 has nan at row 10, column 2.*row 310 "):
        collect_statistics(cut((X, Y), 0, 300), kernel, 20)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 256)
    with pytest.raises(ValueError, match=r"Y of chunk 1 has nan at row 54, column 0.*row 310 "):
        collect_statistics((data[0], X[:, 2]), kernel, 20)


class ReadOnce:
    def __init__(self, pieces):
        self.pieces = iter(pieces)

    def __iter__(self):
        return self.pieces


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda X, Y: [(X, Y), (X[:, :2], Y)], "X of chunk 1 has 2 columns where 3"),
        (lambda X, Y: [(X, Y), (X, X)], "Y of chunk 1 has 3 columns where 1"),
        (lambda X, Y: [(X, Y), (X, Y[1:])], "In chunk 1, X has 600 rows and Y has 599"),
        (lambda X, Y: (X, Y[1:]), "X has 600 rows and Y has 599"),
        (lambda X, Y: iter([(X, Y)]), "only once"),
        (lambda X, Y: ReadOnce([(X, Y)]), "600 rows and then 0"),
        (lambda X, Y: (X[:0], Y[:0]), "no rows"),
        (lambda X, Y: (sparse.coo_matrix(X), Y), r"sparse matrix. Pass its `.toarray\(\)`"),
        (lambda X, Y: (np.ma.masked_less(X, -0.9), Y), "masked"),
        (lambda X, Y: X, "must be a pair"),
        (lambda X, Y: (X, None), "must be a pair"),
        (lambda X, Y: None, "must be a pair"),
    ],
)
def test_bad_sources_are_explained(data, kernel, source, message):
    with pytest.raises(ValueError, match=message):
        collect_statistics(source(*data), kernel, 80)


def test_a_failed_update_leaves_the_statistics_intact(data, statistics, assert_same):
    X, Y = data
    before = pickle.loads(pickle.dumps(statistics))
    for bad, message in [
        ((X * [1, 5, 1], Y), r"chunk 1 has .* column 1, outside the range of the nodes.*bounds"),
        ((X, Y * np.nan), "Y of chunk 1 has nan"),
        ((X, X), "Y of chunk 1 has 3 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            statistics.update([data, bad])
    assert_same(statistics, before)


def test_statistics_of_other_nodes_do_not_add(data, kernel, statistics):
    with pytest.raises(ValueError, match="other nodes"):
        statistics + collect_statistics(cut(data, 300)[0], kernel, 80)


@pytest.mark.parametrize("progress", [True, False])
def test_the_progress_bar_can_be_turned_off(data, statistics, progress, capsys, monkeypatch):
    monkeypatch.setattr(chunks, "PROGRESS_DELAY", 0)
    statistics.update(data, progress=progress)
    assert ("600/600" in capsys.readouterr().err) == progress
