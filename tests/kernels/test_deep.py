"""A DeepKernel is its top kernel on the body's output, for every kind of body."""

import pickle

import gpflow
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy.stats import norm

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.kernels import DeepKernel
from tests.contract import finite_gradients, regression_data
from tests.pairs import Tanh

pytestmark = pytest.mark.usefixtures("no_shape_checks", "seeded_keras")
stock = gpflow.kernels
X, Y = regression_data(20, 4)


def keras_body(k, dtype):
    L, kind = k.layers, {"dtype": dtype}
    layers = [L.Conv2D(3, 1, **kind), L.BatchNormalization(**kind), L.Dropout(0.5, **kind)]
    return k.Sequential(
        [k.Input((2, 2, 1), **kind), *layers, L.Flatten(**kind), L.Dense(2, **kind)]
    )


class HoldsKeras(tf.Module):
    def __init__(self):
        super().__init__()
        self.inner = keras_body(keras, "float32")

    def __call__(self, X, training=True):
        return self.inner(tf.reshape(X, [-1, 2, 2, 1]), training=training)


BODIES = {
    "keras-32": lambda: keras_body(keras, "float32"),
    "keras-64": lambda: keras_body(keras, "float64"),
    "tf_keras-32": lambda: keras_body(tf_keras, "float32"),
    "module": HoldsKeras,
}


def svgp(kernel):
    features = nnf.NeuronFeatures.from_data(X, kernel, 5, seed=0)
    return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=np.ones((5, 1)))


@pytest.mark.parametrize("name", BODIES)
def test_a_body_trains_in_place_in_inference_mode_and_can_be_frozen(name):
    body, top = BODIES[name](), stock.Matern52()
    model, inner = svgp(DeepKernel(body, top)), getattr(body, "inner", body)
    h = np.array(inner(X.reshape(-1, 2, 2, 1), training=False), float)
    np.testing.assert_allclose(model.kernel(X[:7], X), top(h[:7], h), atol=1e-6)
    assert len(model.kernel.trainable_variables) == 2 + 6
    variables, before = model.trainable_variables, inner.get_weights()
    gradients = finite_gradients(lambda: model.training_loss((X, Y)), variables)
    tf_keras.optimizers.Adam(0.1).apply_gradients(zip(gradients, variables, strict=True))
    moved = [not np.array_equal(*pair) for pair in zip(before, inner.get_weights(), strict=True)]
    assert moved[:6] == [True, True, True, True, False, False]  # Not the moving statistics.
    inner.trainable = False
    assert len(model.kernel.trainable_variables) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras-32", "tf_keras-32"])
def test_a_model_with_a_keras_body_is_stored_in_every_way(name, tmp_path):
    model, *blanks = (svgp(DeepKernel(BODIES[name](), stock.RBF(), X)) for _ in range(3))
    true = model.predict_f(2 * X)
    gpflow.utilities.multiple_assign(blanks[0], gpflow.utilities.parameter_dict(model))
    path = tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(blanks[1]).read(path).assert_consumed()
    module = tf.Module()
    module.model, signature = model, [tf.TensorSpec([None, 4], tf.float64)]
    module.predict_f = tf.function(model.predict_f, signature, autograph=False)
    tf.saved_model.save(module, tmp_path)
    copies = [pickle.loads(pickle.dumps(model)), gpflow.utilities.freeze(model)]
    network = nnf.to_network(model)
    for variable in model.trainable_variables:
        variable.assign(0 * variable)
    for stored in (*blanks, *copies, tf.saved_model.load(tmp_path)):
        np.testing.assert_allclose(stored.predict_f(2 * X), true, atol=1e-5)
    np.testing.assert_allclose(network(2 * X), true[0], atol=1e-5)


def test_kernels_that_share_a_body_still_do_when_copied():
    body = BODIES["keras-32"]()
    total = DeepKernel(body, stock.RBF()) + DeepKernel(body, stock.Linear())
    for twin in (pickle.loads(pickle.dumps(total)), gpflow.utilities.deepcopy(total)):
        assert twin.kernels[0].body is twin.kernels[1].body is not body


def test_the_variance_grows_outside_the_range_in_any_units():
    unit, offset = np.array([1e-4, 1, 50, 1e5]), np.array([0, 1e3, -7, 1e9])
    rows = regression_data(1200, 4)[0]
    new = np.vstack([rows[:5], rows.max(0) + np.array([2, 0, 0, 0]) * rows.std(0)])
    plain, raw = DeepKernel.from_data(rows, 0), DeepKernel.from_data(rows * unit + offset, 0)
    np.testing.assert_allclose(raw(new * unit + offset), plain(new), atol=1e-8)
    np.testing.assert_allclose(plain(new, full_cov=False), [1] * 5 + [1 + (0.75 * 2) ** 2])
    np.testing.assert_allclose(np.diag(plain(new)), plain(new, full_cov=False))


@pytest.mark.parametrize(
    ("rows", "copies", "columns", "units"),
    [(999, 3, 4, None), (1200, 1, 300, None), (1200, 1, 4, 8), (10**5, 1, 4, 64)],
)
def test_the_network_is_sized_for_the_distinct_rows(rows, copies, columns, units):
    kernel = DeepKernel.from_data(np.tile(regression_data(rows, columns)[0], (copies, 1)), 0)
    assert kernel.body.shapes[:, 1].tolist() == ([units, units, 4] if units else [])
    if units:
        weights = kernel.body.weights.numpy()
        assert len(weights) <= rows / 8
        model = gpflow.models.GPR((X, Y), kernel)
        assert float(model.log_prior_density()) == pytest.approx(norm.logpdf(weights).sum())


def test_too_few_rows_give_the_model_of_the_top_kernel_alone():
    kernel, rows = DeepKernel.from_data(X), (X - X.mean(0)) / X.std(0)
    elbos = [
        gpflow.models.SGPR((A, Y), k, nnf.NeuronFeatures.from_data(A, k, 5, seed=0)).elbo()
        for A, k in [(X, kernel), (rows, kernel.kernel)]
    ]
    np.testing.assert_allclose(*elbos, rtol=1e-9)


def test_the_diagonal_is_that_of_the_matrix_at_a_large_variance():
    kernel = DeepKernel.from_data(regression_data(1200, 4)[0], 0)
    kernel.kernel.variance.assign(1e8)
    np.testing.assert_allclose(kernel(X, full_cov=False), np.diag(kernel(X)), rtol=1e-14)


def test_sinusoids_are_waves_of_each_column_that_stop_at_its_range():
    rows = np.c_[regression_data(200, 2)[0], np.arange(200) % 2]
    body = DeepKernel.from_data(rows, 0, sinusoids=True, column_scales=True, units=5).body
    assert DeepKernel.from_data(rows, 0).body.sinusoids is None
    body.column_scales.assign([0.5, 2, 3])
    new, waves = 3 * rows[:9], body.sinusoids
    x, inside = (
        (A - rows.mean(0)) / rows.std(0) for A in (new, new.clip(rows.min(0), rows.max(0)))
    )
    angles = np.tile(inside[:, :2], 16) * waves.frequencies.numpy() + waves.phases.numpy()
    h = np.c_[x * [0.5, 2, 3], np.tile([0.5, 2], 16) * np.cos(angles)]
    for layer, (W, b) in enumerate(body.layers()):
        h = (h / (1 + np.exp(-h)) if layer else h) @ W.numpy() + b.numpy()
    h = np.c_[h, np.ones(9)]
    np.testing.assert_allclose(body(tf.constant(new)), h / np.linalg.norm(h, axis=1)[:, None])


class Broken(tf.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def __call__(self, X):
        return self.function(X)


def test_bad_bodies_are_refused_with_the_cause():
    inputs = [keras.Input((2,)), keras.Input((2,))]
    for body, message in [
        (Broken(tf.math.log), "not finite"),
        (Broken(lambda X: tf.reduce_mean(X, 0, True)), "one row of outputs for each input row"),
        (Broken(tf.transpose), "one row of outputs for each input row"),
        (Broken(lambda X: tf.nn.dropout(X, 0.5)), "random or depends on the batch"),
        (Broken(lambda X: X - tf.reduce_mean(X, 0)), "random or depends on the batch"),
        (Tanh(3), "cannot take rows of 4 columns"),
        (keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), "4 columns where 3"),
        (keras.Model(inputs, inputs[0] + inputs[1]), "several inputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            svgp(DeepKernel(body, stock.RBF()))
    with pytest.raises(ValueError, match="cannot take rows of 3 columns"):
        svgp(DeepKernel(Tanh(4), stock.RBF())).predict_f(X[:, :3])
    with pytest.raises(TypeError, match=r"tf\.Module"):
        DeepKernel(tf.tanh, stock.RBF())


def test_weights_that_do_not_exist_yet_are_not_missed_in_silence():
    kernel = DeepKernel(keras.Sequential([keras.layers.Dense(2)]), stock.RBF())
    with pytest.raises(ValueError, match="no weights yet"):
        _ = kernel.trainable_variables
    kernel(X)
    assert len(kernel.trainable_variables) == 4
