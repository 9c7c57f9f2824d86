import copy
import pickle
import subprocess
import sys
from pathlib import Path

import gpflow
import numpy as np
import pytest
import tensorflow as tf

import gpflow_nnfeatures as nnf
from tests import stored, stored_fits
from tests.contract import regression_data

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("version", stored.BUILDS)
def test_a_trained_model_copies_prints_and_opens_in_a_new_process(version, tmp_path):
    model, folder = stored.trained(version), tmp_path / version
    true = model.predict_y(stored.X)
    assert np.std(true[0]) > 0.01
    for duplicate in (copy.deepcopy, gpflow.utilities.deepcopy, gpflow.utilities.freeze):
        np.testing.assert_allclose(duplicate(model).predict_y(stored.X), true, atol=1e-12)
    summary = gpflow.utilities.tabulate_module_summary(model)
    assert "parts[0].mixing" in summary
    assert "chordal_lengthscale" in summary

    folder.mkdir()
    stored.write(model, folder)
    command = [sys.executable, "-m", "tests.stored", "check", str(folder)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("version", stored.BUILDS)
def test_files_of_every_release_still_open(version):
    stored.check(ROOT / "tests/fixtures" / version)


@pytest.mark.parametrize(
    "defaults", [{"learned": {}}, {"learned": {"pool_size": 4}}, {"fixed": {}}], ids=str
)
def test_files_of_other_defaults_fail_loudly_without_the_upgrade_step(defaults):
    folder, model = ROOT / "tests/fixtures/v1", stored.build(**defaults)
    with pytest.raises(ValueError, match=r"max_degree=2|incompatible tensor with shape"):
        tf.train.Checkpoint(model=model).read(str(folder / "checkpoint"))
    with pytest.raises((ValueError, KeyError), match=r"corrections|shape"):
        gpflow.utilities.multiple_assign(model, dict(np.load(folder / "parameters.npz")))


def test_kinked_neurons_of_the_lowest_degree_need_the_upgrade_step(tmp_path):
    def build(seed, **options):
        kernel = nnf.kernels.ZonalMatern(2)
        features = nnf.NeuronFeatures.from_data(stored.X, kernel, 5, "relu", seed, **options)
        return gpflow.models.SGPR((stored.X, stored.Y), kernel, features)

    old, new = (build(seed, max_degree="lowest") for seed in (0, 1))
    path = tf.train.Checkpoint(model=old).write(str(tmp_path / "old"))
    with pytest.raises(ValueError, match="incompatible tensor with shape"):
        tf.train.Checkpoint(model=build(1)).read(path)
    with pytest.raises(ValueError, match="shape"):
        gpflow.utilities.multiple_assign(build(1), gpflow.utilities.read_values(old))
    tf.train.Checkpoint(model=new).read(path).assert_consumed()
    assert new.elbo() == old.elbo()


def test_a_checkpoint_with_a_part_for_each_summand_needs_the_upgrade_step_too(tmp_path):
    def checkpoint(seed, **options):
        kernel = gpflow.kernels.RBF() + gpflow.kernels.Linear()
        features = nnf.NeuronFeatures.from_data(stored.X, kernel, 5, seed=seed, **options)
        return tf.train.Checkpoint(model=gpflow.models.SGPR((stored.X, stored.Y), kernel, features))

    old, new = (checkpoint(seed, **stored.LEARNED_V1) for seed in (0, 1))
    path = old.write(str(tmp_path / "old"))
    with pytest.raises(ValueError, match="pool_size=4, max_degree=2"):
        checkpoint(1).read(path)
    new.read(path).assert_consumed()
    assert new.model.elbo() == old.model.elbo()


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version, names in stored_fits.FOLDERS.items() for name in names],
)
def test_fitted_objects_of_every_release_still_open(version, name):
    if name == "deep_classifier":
        pytest.importorskip("pandas", "3", reason="It was pickled with the strings of pandas 3.")
    folder, rtol = ROOT / "tests/fixtures" / version, 1e-7
    expected = np.load(folder / "outputs.npz")[name]
    if name == "keras_classes":  # It runs in float32, whose rounding varies with TensorFlow.
        rtol = 1e-4
    for opened in stored_fits.opened(folder, name):
        np.testing.assert_allclose(stored_fits.outputs(opened, name), expected, rtol, 1e-9)


def deep_kernel(num_rows, seed):
    return nnf.kernels.DeepKernel.from_data(regression_data(num_rows, 2)[0], seed, units=4)


def test_a_perceptron_is_restored_with_its_gain(tmp_path):
    kernel, blanks = deep_kernel(9000, 0), [deep_kernel(100, 1) for _ in range(2)]
    path = tf.train.Checkpoint(kernel).write(str(tmp_path / "kernel"))
    tf.train.Checkpoint(blanks[0]).read(path).assert_consumed()
    gpflow.utilities.multiple_assign(blanks[1], gpflow.utilities.parameter_dict(kernel))
    module = tf.Module()
    module.kernel = gpflow.utilities.freeze(kernel)
    module.K = tf.function(module.kernel.K, [tf.TensorSpec([None, 2], tf.float64)], autograph=False)
    tf.saved_model.save(module, tmp_path)
    for opened in (*blanks, tf.saved_model.load(tmp_path)):
        np.testing.assert_allclose(opened.K(stored.X), kernel(stored.X), atol=1e-7)


def test_cached_posteriors_of_the_second_release_still_open():
    stored_posteriors = pickle.loads(
        (ROOT / "tests/fixtures/posteriors/cached.pickle").read_bytes()
    )
    assert len({type(posterior) for posterior, *_ in stored_posteriors}) == 3
    for posterior, X, expected in stored_posteriors:
        np.testing.assert_allclose(posterior.predict_f(X), expected, atol=1e-9)
