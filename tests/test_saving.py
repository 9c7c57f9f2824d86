import copy
import subprocess
import sys
from pathlib import Path

import gpflow
import numpy as np
import pytest

from tests import stored, stored_fits

ROOT = Path(__file__).parents[1]


def test_a_trained_model_copies_prints_and_opens_in_a_new_process(tmp_path):
    model = stored.trained()
    true = model.predict_y(stored.X)
    assert np.std(true[0]) > 0.01
    for duplicate in (copy.deepcopy, gpflow.utilities.deepcopy, gpflow.utilities.freeze):
        np.testing.assert_allclose(duplicate(model).predict_y(stored.X), true, atol=1e-12)
    summary = gpflow.utilities.tabulate_module_summary(model)
    assert "parts[0].corrections" in summary
    assert "chordal_lengthscale" in summary

    stored.write(model, tmp_path)
    command = [sys.executable, "-m", "tests.stored", "check", str(tmp_path)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("version", ["v1"])
def test_files_of_every_release_still_open(version):
    stored.check(ROOT / "tests/fixtures" / version)


@pytest.mark.parametrize("name", stored_fits.MODELS | stored_fits.OTHERS)
def test_fitted_objects_of_every_release_still_open(name):
    folder = ROOT / "tests/fixtures/v1_fits"
    expected = np.load(folder / "outputs.npz")[name]
    for opened in stored_fits.opened(folder, name):
        np.testing.assert_allclose(stored_fits.outputs(opened), expected, rtol=1e-7, atol=1e-9)
