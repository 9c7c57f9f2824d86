"""trieste needs an older TensorFlow than the other tests get, so `make test-lowest` runs these."""

import copy
import re
import runpy
from pathlib import Path

import gpflow
import numpy as np
import pytest
import tensorflow as tf

import gpflow_nnfeatures as nnf
from tests import stored_fits
from tests.contract import regression_data

trieste = pytest.importorskip("trieste")
ours = pytest.importorskip("gpflow_nnfeatures.trieste")
pytestmark = pytest.mark.usefixtures("no_shape_checks")
ROOT = Path(__file__).parents[1]
X, Y = map(tf.constant, regression_data(30, 2))
DATA = trieste.data.Dataset(X, Y)
NAMES = ["SparseGaussianProcessRegression", "SparseVariational"]


def with_points(name):
    kernel, Z = gpflow.kernels.Matern52(), X[:6]
    if name == "SparseVariational":
        q = {"q_mu": Y[:6].numpy(), "q_sqrt": 0.3 * np.tri(6)[None]}
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), Z, **q, num_data=10)
    return gpflow.models.SGPR((X[:10], Y[:10]), kernel, Z, noise_variance=0.1)


@pytest.mark.parametrize("name", NAMES)
def test_neurons_made_from_points_update_and_predict_as_triestes_own_wrapper(name):
    found = getattr(ours, name)(nnf.to_neurons(with_points(name)))
    true = getattr(trieste.models.gpflow, name)(with_points(name))
    for wrapper in (found, true):
        wrapper.update(DATA)
    found, batches = copy.deepcopy(found), tf.reshape(X, [10, 3, 2])
    assert float(found.model.num_data) == 30
    np.testing.assert_allclose(found.predict(X), true.predict(X), atol=1e-6)
    covariance = found.covariance_between_points(batches, X[:4])
    np.testing.assert_allclose(
        covariance[1], true.covariance_between_points(batches[1], X[:4]), atol=1e-4
    )
    with pytest.raises(ValueError, match="columns"):
        found.update(trieste.data.Dataset(tf.tile(X, [1, 2]), Y))


@pytest.mark.parametrize("name", NAMES)
def test_a_trajectory_is_a_fixed_posterior_draw_for_each_place_in_a_batch(name):
    tf.random.set_seed(0)
    wrapper = getattr(ours, name)(nnf.to_neurons(with_points(name)), encoder=lambda x: x / 2)
    trajectory, (mean, variance) = wrapper.trajectory_sampler().get_trajectory(), wrapper.predict(X)
    wrapper.model.kernel.variance.assign(100.0)
    batch = tf.repeat(X[:3, None], 300, 1)
    values = tf.function(trajectory)(batch)
    np.testing.assert_allclose(trajectory(batch[1:]), values[1:], atol=1e-10)
    scores = (values - mean[:3, None]) / variance[:3, None] ** 0.5
    np.testing.assert_allclose([np.mean(scores, 1), np.std(scores, 1) - 1], 0, atol=0.2)
    with pytest.raises(ValueError, match="batches of 300"):
        trajectory(X[:, None])


def test_a_fitted_model_takes_a_step_of_batch_thompson_sampling():
    data = trieste.data.Dataset(tf.constant(stored_fits.X), tf.reshape(stored_fits.Y, [-1, 1]))
    model = stored_fits.quietly(nnf.fit_streaming, data.astuple(), gpflow.kernels.RBF(), 15)
    before = float(model.elbo(data.astuple()))
    wrapper, space = ours.SparseVariational(model), trieste.space.Box([-1.0, -1.0], [1.0, 1.0])
    wrapper.update(data)
    assert float(model.elbo(data.astuple())) == pytest.approx(before)
    builder = trieste.acquisition.ParallelContinuousThompsonSampling()
    rule = trieste.acquisition.rule.EfficientGlobalOptimization(builder, num_query_points=3)
    points = rule.acquire_single(space, wrapper, data)
    assert points.shape == (3, 2)
    assert np.all(space.contains(points))


def test_the_notebooks_loops_run(monkeypatch, capsys):
    monkeypatch.setenv("CI", "true")
    runpy.run_path(str(ROOT / "notebooks/with_trieste/optimisation.py"))
    lines = capsys.readouterr().out.splitlines()
    assert sum("median regret" in line and "nan" not in line for line in lines) == 4


def test_the_example_in_the_docs_runs():
    blocks = re.findall(r"```py\w*\n(.*?)```", (ROOT / "docs/draws.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert names["next_point"][0] in names["space"]
