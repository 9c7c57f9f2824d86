"""The one pass gives GPflow's own loss, gradient and natural-gradient step."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.optimizers import NaturalGradient

from gpflow_nnfeatures.training.minibatches import Batch
from gpflow_nnfeatures.training.natural import Q, Sites
from gpflow_nnfeatures.training.objectives import OnePass
from gpflow_nnfeatures.training.stages import Quarter
from tests.training.examples import MODELS, example, points, pools, regression, svgp

pytestmark = pytest.mark.usefixtures("no_shape_checks")


def with_some_q(model, count):
    """Its objective and a random q, which the model then holds too."""
    objective, rng = OnePass(model, count), np.random.default_rng(1)
    latents, size = objective.latents.count, objective.latents.size
    R = rng.standard_normal((latents, size, size)) / size**0.5
    mean = tf.constant(rng.standard_normal((latents, size)) / 2)
    q = Q.of(mean, tf.constant(np.eye(size) + R @ R.swapaxes(1, 2)))
    objective.form.write(q, model, objective.prior().factor)
    return objective, q


def step(objective, q, X, Y, gamma=0.0, dtype=tf.float64):
    gamma = None if gamma is None else tf.constant(gamma, tf.float64)
    return objective.step(q.cast(dtype), Batch(X, Y, np.ones(len(X))).tensors(), gamma, 0, dtype)


def assert_same_gradients(found, true, tolerance):
    for ours, theirs in zip(found, true, strict=True):
        ours, theirs = (0.0 if g is None else tf.convert_to_tensor(g) for g in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=tolerance * (1e-3 + np.abs(theirs).max()))


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith(("unwh", "sep"))])
def test_loss_and_gradient_are_gpflows(name):
    model, X, Y = example(name)
    assert OnePass.serves(model)
    objective, q = with_some_q(model, len(X))
    found = step(objective, q, X[:40], Y[:40])
    with tf.GradientTape() as tape:
        loss = model.training_loss((X[:40], Y[:40])) / len(X)
    assert float(found.loss) == pytest.approx(float(loss), rel=1e-9)
    assert_same_gradients(found.gradients, tape.gradient(loss, objective.variables), 1e-7)


@pytest.mark.parametrize(
    "name", ["unwhitened", "unwhitened q_diag", "q_diag", "separate", "separate features", "joint"]
)
def test_at_the_best_q_gpflow_has_no_gradient_in_it_and_ours_in_the_rest(name):
    """Away from there, a whitened and an unwhitened q give different gradients."""
    model, X, Y = example(name)
    objective, q = with_some_q(model, len(X))
    found = step(objective, q, X, Y, None)
    objective.form.write(found.q, model, objective.prior().factor)
    own = [model.q_mu.unconstrained_variable, model.q_sqrt.unconstrained_variable]
    with tf.GradientTape() as tape:
        loss = model.training_loss((X, Y)) / len(X)
    of_q, of_rest = tape.gradient(loss, (own, objective.variables))
    assert float(found.loss) == pytest.approx(float(loss), rel=1e-9)
    assert max(np.abs(g).max() for g in of_q) < 1e-9
    assert_same_gradients(found.gradients, of_rest, 1e-7)
    again = objective.form.read(model, objective.prior().factor)
    assert float(step(objective, again, X, Y).loss) == pytest.approx(float(loss), rel=1e-9)


@pytest.mark.parametrize("name", ["pools", "unwhitened", "counts", "mixed"])
def test_the_step_in_q_is_gpflows_natural_gradient(name):
    model, X, Y = example(name)
    objective, q = with_some_q(model, len(X))
    twin = gpflow.utilities.deepcopy(model)
    NaturalGradient(0.01).minimize(lambda: twin.training_loss((X, Y)), [(twin.q_mu, twin.q_sqrt)])
    objective.form.write(step(objective, q, X, Y, 0.01).q, model, objective.prior().factor)
    np.testing.assert_allclose(model.q_mu, twin.q_mu, atol=1e-8)
    np.testing.assert_allclose(model.q_sqrt, twin.q_sqrt, atol=1e-8)


@pytest.mark.parametrize("features", [pools, points])
def test_float32_by_blocks_agrees_with_float64(features):
    X, Y = regression(400)
    model = svgp(X, None, gpflow.kernels.Matern32(lengthscales=0.2), features, 261)
    objective, q = with_some_q(model, len(X))
    exact, rounded = (step(objective, q, X, Y, 0.3, dtype) for dtype in (tf.float64, tf.float32))
    assert rounded.q.precision.dtype == tf.float32
    assert float(rounded.loss) == pytest.approx(float(exact.loss), rel=1e-4)
    np.testing.assert_allclose(rounded.q.mean, exact.q.mean, atol=2e-3)
    assert_same_gradients(rounded.gradients, exact.gradients, 1e-2)


def test_convex_rows_leave_the_precision_positive_and_count_in_full_when_they_can():
    q, slope = Q.prior(1, 3), tf.zeros([1, 3], tf.float64)
    mild, vast = (tf.constant(size * np.diag([1.0, 0.5, 0])[None]) for size in (0.2, 100))
    np.testing.assert_allclose(
        q.stepped(Sites(slope, mild, mild), 0.5).precision, q.precision - mild / 2
    )
    assert np.linalg.eigvalsh(q.stepped(Sites(slope, vast, vast), 0.5).precision).min() > 0.5


@pytest.mark.parametrize("features", [pools, points])
def test_the_other_features_join_a_quarter_without_changing_its_predictions(features):
    X, _ = regression()
    model = svgp(X, features=features, size=14)
    quarter = Quarter(model)
    small = svgp(X, kernel=model.kernel, features=lambda *_: quarter.features)
    quarter.features.trainable_parameters[0].assign(quarter.features.trainable_parameters[0] + 0.1)
    objective, q = OnePass(model, len(X)), with_some_q(small, len(X))[1]
    joined = quarter.join(q, X, np.random.default_rng(0))
    objective.form.write(joined, model, objective.prior().factor)
    np.testing.assert_allclose(model.predict_f(X), small.predict_f(X), atol=1e-8)


def test_only_features_that_from_data_placed_are_placed_again():
    X, _ = regression()
    fresh, by_hand, with_points = svgp(X, size=8), svgp(X, size=8), svgp(X, None, None, points, 8)
    by_hand.inducing_variable.W.assign(X[:16])
    for model, may_move in [(fresh, True), (by_hand, False), (with_points, False)]:
        centres = model.inducing_variable.trainable_parameters[0]
        before = centres.numpy()
        Quarter(model).join(Q.prior(1, 2), X, np.random.default_rng(1))
        assert np.array_equal(centres, before) != may_move


@pytest.mark.filterwarnings("ignore:X needs standardising")
def test_there_is_no_first_stage_where_a_quarter_cannot_resolve_the_prior():
    X = np.linspace(-1, 1, 1000)[:, None]
    short, long = (gpflow.kernels.SquaredExponential(lengthscales=size) for size in (0.015, 0.2))
    assert Quarter.of(svgp(X, None, short, size=200), X) is None
    assert Quarter.of(svgp(X, None, long, size=200), X) is not None
