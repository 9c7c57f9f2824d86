import itertools
import os
import pickle
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gpflow.kernels import RBF, Linear, Periodic

from gpflow_nnfeatures.streaming import Statistics, fit_streaming

# Written once, by the first release. Never regenerate it: add a file for each new version.
VERSION_1 = Path(__file__).parent / "fixtures" / "statistics_v1.npz"
VERSION_2 = VERSION_1.with_name("statistics_v2.npz")  # Of `stored_rows` as tables, with 50 copies.
VERSION_3 = VERSION_1.with_name("statistics_v3.npz")  # Of `dated_rows`, for `dated_kernel`.
VERSION_4 = VERSION_1.with_name("statistics_v4.npz")  # The same, in New York.


def stored_rows():
    i = np.arange(200)
    X = np.stack([i / 199, i * 0.618 % 1, i * 0.755 % 1], 1)
    return X, (10 + np.sin(4 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * np.cos(i**2))[:, None]


def dated_rows():
    i = np.arange(200)
    y = i / 50 + np.sin(2 * np.pi * i / 7) * np.cos(i / 90) + 0.1 * np.cos(i**2)
    return pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200)}), y, 1.0 + i % 3


def dated_kernel():
    return Linear() + RBF() * Periodic(RBF(), 7.0)


def test_a_version_3_file_still_knows_its_dates_weights_and_periods(assert_same):
    stored, rows = Statistics.load(VERSION_3), dated_rows()
    assert_same(stored, Statistics.from_basis(rows, stored.basis))
    model = fit_streaming(stored.update(rows), dated_kernel())
    assert model.num_data == 400
    np.testing.assert_allclose(model.predict_f(rows[0])[0][:, 0], rows[1], atol=0.2)


def test_a_version_4_file_still_knows_its_clock_and_its_start(assert_same):
    stored, (table, *rest) = Statistics.load(VERSION_4), dated_rows()
    zoned = table.day.dt.tz_localize("America/New_York").dt.tz_convert("UTC")
    assert_same(stored, Statistics.from_basis((zoned, *rest), stored.basis))
    assert stored.start.shape == (3, 4)
    np.testing.assert_allclose(
        fit_streaming(stored, dated_kernel()).predict_f(zoned)[0][:, 0], rest[0], atol=0.2
    )


def test_a_version_1_file_still_means_the_same(kernel, assert_same):
    stored, (X, Y) = Statistics.load(VERSION_1), stored_rows()
    assert_same(stored, Statistics.from_basis((X, Y), stored.basis))
    model = fit_streaming(stored.update((X, Y)), kernel)
    assert model.num_data == 400
    np.testing.assert_allclose(model.predict_f(X)[0], Y, atol=0.2)


def test_a_version_2_file_still_knows_its_names_and_leaves_its_rows_behind(assert_same):
    stored, (X, Y) = Statistics.load(VERSION_2), stored_rows()
    assert (stored.count, stored.target_names) == (250, ("y",))
    again = stored.update((pd.DataFrame(X[50:, ::-1], columns=["c", "b", "a"]), Y[50:]))
    assert_same(again, Statistics.from_basis([(X, Y)] * 2, stored.basis))


def test_older_statistics_lose_the_rows_that_they_held():
    tallied = Path(__file__).parents[1] / "fixtures/v3_fits/tallied_statistics.pickle"
    for stored in (pickle.loads(tallied.read_bytes()), Statistics.load(VERSION_3)):
        assert b"Rows" not in pickle.dumps(stored)
        assert set(vars(stored)) <= set(asdict(stored))


def test_saving_keeps_every_bit_and_the_exact_name(statistics, tmp_path):
    statistics.save(tmp_path / "sums")
    loaded = Statistics.load(str(tmp_path / "sums"))
    np.testing.assert_equal(asdict(loaded), asdict(statistics))
    assert os.listdir(tmp_path) == ["sums"]


def test_a_failed_save_leaves_the_earlier_file(statistics, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    statistics.save(tmp_path / "sums.npz")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        (statistics + statistics).save(tmp_path / "sums.npz")
    assert Statistics.load(tmp_path / "sums.npz").count == statistics.count
    assert os.listdir(tmp_path) == ["sums.npz"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 5}, "version 5.*Upgrade"),
        ({"format": "other"}, "not a file that Statistics.save wrote"),
        ({"gram": np.eye(3)}, "wrong shape"),
        ({"mean": [np.nan]}, "not finite"),
        ({"mean": np.array([{}])}, "damaged"),  # It could be read only with pickle.
    ],
)
def test_other_archives_are_refused(change, message, tmp_path):
    with np.load(VERSION_1) as arrays:
        np.savez(tmp_path / "changed.npz", **dict(arrays) | change)
    with pytest.raises(ValueError, match=message):
        Statistics.load(tmp_path / "changed.npz")


@pytest.mark.parametrize("length", [0, 3, 2000])
def test_a_truncated_file_is_refused(length, tmp_path):
    (tmp_path / "cut.npz").write_bytes(VERSION_1.read_bytes()[:length])
    with pytest.raises(ValueError, match="damaged"):
        Statistics.load(tmp_path / "cut.npz")


def test_no_flipped_bit_changes_a_number_or_escapes_as_another_error(statistics, tmp_path):
    path = tmp_path / "sums.npz"
    statistics.save(path)
    whole = path.read_bytes()
    gram, directory = whole.index(b"gram.npy") - 30, whole.rindex(b"gram.npy") - 46
    places = [*range(gram, gram + 72), *range(directory, directory + 54), *range(-22, 0)]
    for place, bit in itertools.product(places, [1, 2, 16, 128]):
        flipped = bytearray(whole)
        flipped[place] ^= bit
        path.write_bytes(flipped)
        try:
            loaded = Statistics.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            np.testing.assert_array_equal(loaded.gram, statistics.gram)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(statistics, tmp_path, mode):
    path = tmp_path / "sums.npz"
    path.touch()
    usual = path.stat().st_mode
    path.chmod(mode)
    statistics.save(path)
    assert path.stat().st_mode & 0o777 == mode
    statistics.save(tmp_path / "new.npz")
    assert (tmp_path / "new.npz").stat().st_mode == usual
