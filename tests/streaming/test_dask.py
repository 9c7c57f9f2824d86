import itertools
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from gpflow.kernels import Matern32
from gpflow.likelihoods import Poisson

from gpflow_nnfeatures.streaming import Statistics, collect_statistics, fit_streaming


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.slow
def test_dask_arrays_give_the_same_nodes_and_sums(kernel, client, assert_same):
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 3))  # More than the subsample holds.
    y = X.sum(1) + rng.normal(size=len(X))
    lazy = da.from_array(X, (500, 2)), da.from_array(y, 7000)
    expected = collect_statistics((X, y), kernel, 30, seed=5)
    assert_same(collect_statistics(lazy, kernel, 30, client, seed=5), expected)


@pytest.mark.slow
def test_weights_and_dates_may_be_dask_columns_too(data, client, assert_same):
    days = pd.date_range("2020-01-01", periods=600, freq="h")
    table = pd.DataFrame({"day": days, "y": data[1][:, 0], "w": np.arange(600) // 200})
    lazy = dd.from_pandas(table, 4)
    expected = collect_statistics((table[["day"]], table.y, table.w), Matern32(), 20)
    found = collect_statistics((lazy[["day"]], lazy.y, lazy.w), Matern32(), 20, client)
    assert (found.count, found.basis.dates) == (400, (0,))
    assert_same(found, expected)


@pytest.mark.slow
def test_weighted_passes_give_the_model_that_one_process_gives(client):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 10_000)  # More than the subsample holds.
    y = rng.poisson(np.exp(np.sin(x)))
    lazy = da.from_array(x, 3000), da.from_array(y, 4000)
    found, expected = (
        fit_streaming(source, Matern32(), 30, workers, likelihood=Poisson()).predict_f(x[:50])
        for source, workers in [(lazy, client), ((x, y), None)]
    )
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.slow
def test_local_data_go_to_the_workers(data, statistics, client, assert_same):
    pieces = list(zip(*(np.split(part, 12) for part in data), strict=True))
    assert_same(Statistics.from_basis(pieces, statistics.basis, client), statistics)


@pytest.mark.slow
def test_arrays_may_be_held_by_the_workers(data, statistics, client, assert_same):
    held = client.persist([da.from_array(part, (250, -1)) for part in data])
    assert_same(Statistics.from_basis(held, statistics.basis, client), statistics)


@pytest.mark.slow
def test_a_reader_may_refill_one_buffer(data, statistics, client, assert_same):
    def refilled():
        X, Y = np.empty((20, 3)), np.empty((20, 1))
        for X[:], Y[:] in zip(*(np.split(part, 30) for part in data), strict=True):
            yield X, Y

    assert_same(Statistics.from_basis(refilled(), statistics.basis, client), statistics)


@pytest.fixture
def shuffled(data):
    """A loader of half the rows, which gives them in a new order each time."""
    table, seeds = pd.DataFrame(np.hstack(data), columns=list("abcy")), itertools.count()

    def load(half, columns=None):
        rows = table[half::2].sample(frac=1, random_state=next(seeds))
        return rows if columns is None else rows[columns]

    return load


def test_x_and_y_of_one_array_come_from_one_run_of_its_loader(shuffled, statistics, assert_same):
    load = dask.delayed(lambda half: shuffled(half).to_numpy())
    whole = da.concatenate([da.from_delayed(load(half), (300, 4), float) for half in (0, 1)])
    for table in (whole, whole.rechunk((15, 2)), whole[whole[:, 0] < 9]):
        for source in [(table[:, :3], table[:, 3]), [(table[:, :3], table[:, 3])]]:
            assert_same(Statistics.from_basis(source, statistics.basis), statistics)


def test_so_do_those_of_one_table_unless_they_were_parted(shuffled, statistics, assert_same):
    table = dd.from_map(shuffled, [0, 1], meta=shuffled(0)[:0])
    X, y = table[["a", "b", "c"]], table["y"]
    assert_same(Statistics.from_basis((X, y), statistics.basis), statistics)
    with pytest.raises(ValueError, match="do not pair up"):
        Statistics.from_basis((X.values, y.values), statistics.basis)
    table = table.persist()
    source = table[["a", "b", "c"]].values, table["y"].values
    assert_same(Statistics.from_basis(source, statistics.basis), statistics)


@pytest.mark.slow
def test_dask_tables_are_read_by_name(data, kernel, statistics, client, assert_same):
    table = pd.DataFrame(np.hstack(data), columns=list("abcy"))
    X, y = dd.from_pandas(table[["a", "b", "c"]], 3), dd.from_pandas(table["y"], 7)
    found = collect_statistics((X, y), kernel, 80, client)
    assert found.basis.names == ("a", "b", "c")
    assert_same(found, statistics)
    assert_same(found.update((X[["c", "a", "b"]], table["y"])), statistics + statistics)
    for reordered in (table["y"][::-1], dd.from_pandas(table["y"][::-1], 3, sort=False)):
        with pytest.raises(ValueError, match="another order"):
            found.update((X, reordered))


def test_filtered_dask_arrays_work_without_a_client(data, statistics, assert_same):
    X, Y = (da.from_array(np.vstack([part * np.nan, part]), (250, -1)) for part in data)
    is_finite = da.isfinite(Y[:, 0])
    assert_same(Statistics.from_basis((X[is_finite], Y[is_finite]), statistics.basis), statistics)


@pytest.mark.slow
def test_an_error_on_a_worker_names_its_place(data, kernel, client):
    X = data[0].copy()
    X[310, 2] = np.inf
    with pytest.raises(ValueError, match="chunk 3 has inf at row 10, column 2"):
        collect_statistics((da.from_array(X, (100, 3)), data[1]), kernel, 30, client)


@pytest.mark.slow
def test_a_worker_killed_mid_pass_changes_nothing(data, statistics, client, assert_same, tmp_path):
    marker, workers = tmp_path / "killed", set(client.run(os.getpid).values())

    def die_once(block, block_id=None):
        if block_id[0] == 6 and os.getpid() in workers and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    X = da.from_array(data[0], (50, 3)).map_blocks(die_once, meta=data[0][:0])
    assert_same(Statistics.from_basis((X, data[1]), statistics.basis, client), statistics)
    assert int(marker.read_text()) in workers
