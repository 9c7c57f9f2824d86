import pickle

import numpy as np
import pandas as pd
import pytest

from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from gpflow_nnfeatures.streaming import Statistics, collect_statistics, fit_streaming


@pytest.fixture(scope="module")
def tables(data):
    X, y = data
    return pd.DataFrame(X, columns=list("abc")), pd.DataFrame(np.c_[y, -y], columns=list("uv"))


@pytest.fixture(scope="module")
def named(tables, kernel):
    return collect_statistics(tables, kernel, 80)


def flipped(tables, rows=slice(None)):
    return tuple(table.iloc[rows, ::-1] for table in tables)


def test_chunks_are_read_by_the_names_of_the_first_table(tables, named, kernel, assert_same):
    X, Y = tables
    pieces = [(X.values[:9], Y.values[:9]), (X[9:99], Y[9:99]), flipped(tables, slice(99, None))]
    assert_same(collect_statistics(pieces, kernel, 80), named)


def test_names_outlive_saving_and_reach_every_reader(tables, named, kernel, assert_same, tmp_path):
    (X, Y), backwards = tables, flipped(tables)
    named.save(tmp_path / "sums")
    for stored in (Statistics.load(tmp_path / "sums"), pickle.loads(pickle.dumps(named))):
        assert_same(stored.update(backwards), named + named)
        assert_same(Statistics.from_basis((backwards[0], Y), stored.basis), named)
    model = pickle.loads(pickle.dumps(fit_streaming(Statistics.load(tmp_path / "sums"), kernel)))
    expected = model.predict_log_density((X.values, Y.values))
    np.testing.assert_array_equal(model.predict_log_density(backwards), expected)
    assert model.kernel.kernels[0].basis.names == ("a", "b", "c")
    assert QuadratureKernel.from_data(X, kernel, 20, "sobol", 0).basis.names == ("a", "b", "c")


def test_bounds_are_read_by_name(tables, kernel):
    upper = pd.Series({"c": 50.0, "b": 1.0, "a": 1.0})
    basis = collect_statistics(tables, kernel, 400, bounds=(-1, upper)).basis
    assert (basis.upper > 2).tolist() == [False, False, True]


def test_labels_that_disagree_are_refused(tables, named, statistics, kernel):
    X, Y = tables
    with pytest.raises(ValueError, match=r"\['d', 'b', 'c'\], where \['a', 'b', 'c'\]"):
        named.update((X.rename(columns={"a": "d"}), Y))
    for source in [(X, Y[::-1]), [(X, Y[::-1])]]:
        with pytest.raises(ValueError, match="another order"):
            collect_statistics(source, kernel, 80)
    with pytest.raises(ValueError, match=r"Y has the columns \['u', 'v'\] in one"):
        named + Statistics.from_basis(flipped(tables), named.basis)
    first, second = (
        Statistics.from_basis((table, Y), statistics.basis) for table in (X, X.iloc[:, ::-1])
    )
    with pytest.raises(ValueError, match=r"X has the columns \['a', 'b', 'c'\] in one"):
        first + second


def test_boolean_and_nullable_columns_predict_as_numbers(data, kernel):
    X, y = data
    table = pd.DataFrame({"a": pd.array(X[:, 0], "Float64"), "b": X[:, 1] > 0, "c": X[:, 2]})
    model = fit_streaming((table, y), kernel, 80)
    np.testing.assert_array_equal(model.predict_y(table), model.predict_y(table.to_numpy(float)))
