"""Networks go in as people have them, and predict what they predicted before."""

import os
import pickle
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import gpflow
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from scipy import sparse
from scipy.special import softmax
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from gpflow_nnfeatures import from_network, kernels, neurons_from_layer
from gpflow_nnfeatures.networks.importing import import_network
from gpflow_nnfeatures.tensors import as_tensor
from tests.networks.examples import TEST, TRAIN, VALIDATION, fit, regressor

pytestmark = pytest.mark.usefixtures("no_shape_checks", "seeded_keras")
both_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras", "tf_keras"])
X, Y = TRAIN[0][:120], TRAIN[1][:120]
ROOT = Path(__file__).parents[2]
NEW = 3 * TEST[0][:9]


def residual(k):
    inputs = k.Input((3,))
    hidden = k.layers.Dense(6, "hard_sigmoid")(inputs)
    hidden = k.layers.LayerNormalization()(hidden + k.layers.Dense(6, "relu")(hidden))
    return k.Model(inputs, k.layers.Dense(1)(k.layers.Dropout(0.5)(hidden))), X, NEW


def clipped_beyond_all_rows(k):
    inputs = k.Input((3,))
    clip = keras.ops.clip if k is keras else tf.clip_by_value
    return k.Model(inputs, k.layers.Dense(1)(clip(inputs, -2.5, 2.5))), X, NEW


def reused_layer(k):
    inputs, shared = k.Input((3,)), k.layers.Dense(3, "tanh")
    return k.Model({"x": inputs}, k.layers.Dense(1)(shared(shared(inputs)))), X, NEW


def subclassed(k):
    class Gated(k.Model):
        def __init__(self, gate):
            super().__init__()
            self.gate, self.hidden, self.last = gate, k.layers.Dense(4), k.layers.Dense(1)

        def call(self, x):
            return self.last(self.gate(self.hidden(x)))[:, 0]

    model = Gated(lambda z: z * tf.sin(z))
    model(X)
    return model, X, NEW


def recurrent_on_tokens(k):
    layers = [k.layers.Embedding(9, 4), k.layers.GRU(4), k.layers.Dense(1)]
    tokens = np.random.default_rng(0).integers(9, size=(len(X) + 9, 5))
    return k.Sequential([k.Input((5,), dtype="int32"), *layers]), tokens[9:], tokens[:9]


def two_branches(k):
    inputs = k.Input((3,))
    hidden = k.layers.Dense(4, "relu")(k.layers.Dense(5)(inputs))
    joined = k.layers.Concatenate()([hidden, k.layers.BatchNormalization()(inputs)])
    return k.Model(inputs, k.layers.Dense(1)(joined)), X, NEW


def attention(k):
    inputs = k.Input((3, 2))
    mixed = k.layers.MultiHeadAttention(2, 2)(inputs, inputs)
    model = k.Model(inputs, k.layers.Dense(1)(k.layers.Flatten()(mixed)))
    return model, np.stack([X, X**2], -1), np.stack([NEW, NEW**2], -1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The network predicts", "ignore:The structure of")
@pytest.mark.filterwarnings("ignore:This model cannot be copied")
@pytest.mark.parametrize(
    "build",
    [
        residual,
        clipped_beyond_all_rows,
        reused_layer,
        subclassed,
        recurrent_on_tokens,
        attention,
        two_branches,
    ],
)
@both_keras
def test_any_keras_model_keeps_its_predictions(k, build):
    network, rows, new = build(k)
    validation = (rows[100:], Y[100:]) if build is recurrent_on_tokens else None
    model = from_network(network, (rows[:100], Y[:100]), validation, max_rank=50)
    mean, variance = model.predict_y(new)
    np.testing.assert_allclose(mean[:, 0], np.ravel(network(new)), rtol=1e-5, atol=1e-5)
    assert np.all(np.isfinite(variance) & (variance > 0))
    np.testing.assert_allclose(model.predict_y(new[2:3])[1], variance[2:3], rtol=1e-3)
    assert len(model.trainable_variables) == 2


@pytest.mark.filterwarnings("ignore:The network predicts")
def test_a_model_in_half_precision_is_not_taken_for_a_random_one():
    layers = [keras.layers.Dense(width, "gelu", dtype="mixed_bfloat16") for width in (32, 1)]
    network = keras.Sequential([keras.Input((3,)), *layers])
    true = tf.cast(network(NEW), tf.float64)
    mean = from_network(network, (X, Y), max_rank=20).predict_f(NEW)[0]
    np.testing.assert_allclose(mean, true, atol=0.03 * np.abs(true).max())


@both_keras
def test_traced_layers_give_the_gradient_in_each_weight(k):
    network, rows, _ = residual(k)
    traced = import_network(network, rows).network
    with tf.GradientTape() as tape:
        output = network(rows[:1])
    true = tape.gradient(
        output, [layer.kernel for layer in network.layers if hasattr(layer, "units")]
    )
    found = [np.outer(a, g) for a, g in traced.factors(as_tensor(rows[:1]))]
    scale = found[-1][0] / true[-1][0].numpy()
    for ours, theirs in zip(found, true, strict=True):
        np.testing.assert_allclose(ours / scale, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@both_keras
def test_a_cnn_takes_images_is_copied_and_can_be_stored(k, tmp_path):
    images = np.random.default_rng(0).random((60, 12, 12, 1))
    layers = [k.layers.Conv2D(4, 3, activation="relu"), k.layers.Flatten()]
    network = k.Sequential([k.Input((12, 12, 1)), *layers, k.layers.Dense(3, "softmax")])
    network.layers[-1].kernel.assign(300 * network.layers[-1].kernel.numpy())
    true = network(images[:5]).numpy()
    model = from_network(network, (images, np.argmax(network(images), 1)), max_rank=30)
    network.set_weights([0 * weight for weight in network.get_weights()])
    logits, epistemic = model.predict_f(images[:5])
    np.testing.assert_allclose(softmax(logits, 1), true, atol=1e-4)
    assert np.ptp(logits) > 110  # Past what a logarithm of float32 probabilities could recover.

    module = tf.Module()
    module.model, signature = model, [tf.TensorSpec([None, 12, 12, 1], tf.float64)]
    module.predict_f = tf.function(model.predict_f, signature, autograph=False)
    tf.saved_model.save(module, tmp_path)
    for stored in (pickle.loads(pickle.dumps(model)), tf.saved_model.load(tmp_path)):
        np.testing.assert_allclose(stored.predict_f(images[:5])[1], epistemic, rtol=1e-4)
    with pytest.raises(ValueError, match="leading axis"):
        model.predict_f(images[0])
    with pytest.raises(ValueError, match=r"Pass one dense layer as \[W, b\]"):
        neurons_from_layer(residual(k)[0], X, kernels.NTK(3))


@pytest.mark.parametrize("first", ["Embedding", "GRU"])
@both_keras
def test_validation_is_asked_for_where_training_rows_cannot_show_overfitting(k, first):
    layers = [k.layers.Embedding(9, 4), k.layers.Flatten()]
    layers = layers if first == "Embedding" else [k.layers.Reshape((3, 1)), k.layers.GRU(3)]
    network = k.Sequential([k.Input((3,)), *layers, k.layers.Dense(1)])
    with pytest.raises(ValueError, match=r"Pass `validation=\(X, Y\)`"):
        from_network(network, (np.floor(X + 2), Y), max_rank=10)


class Penalty(keras.regularizers.Regularizer):
    def __call__(self, weights):
        return tf.reduce_sum(weights**4)


class DescribedPenalty(Penalty):
    def get_config(self):
        return {}


def with_tensorflows_functions(k):
    inputs, options = k.Input((3,)), {"bias_regularizer": DescribedPenalty()}
    hidden = k.layers.Dense(4, tf.nn.relu, kernel_regularizer=Penalty(), **options)(inputs)
    hidden = hidden if k is keras else tf.cast(hidden, tf.float32)
    return k.Model(inputs, k.layers.Dense(3, tf.nn.log_softmax)(hidden))


@both_keras
def test_tensorflows_functions_and_custom_regularizers_are_copied(k):
    network = with_tensorflows_functions(k)
    true = np.exp(network(NEW))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "This model cannot be copied")
        model = from_network(network, (X, np.arange(len(X)) % 3), max_rank=10)
    network.set_weights([0 * weight for weight in network.get_weights()])
    assert isinstance(network.layers[1].kernel_regularizer, Penalty)
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(softmax(each.predict_f(NEW)[0], 1), true, atol=1e-5)


def test_a_model_that_cannot_be_copied_is_not_held_in_silence():
    with pytest.warns(UserWarning, match="cannot be copied.*get_config"):
        import_network(subclassed(keras)[0], X)


@pytest.mark.slow
def test_both_versions_of_keras_go_in_where_tf_keras_is_the_legacy_one():
    code = """
from tests.networks.test_any_network import *
assert tf.keras.Model is tf_keras.Model
for k in (keras, tf_keras):
    test_tensorflows_functions_and_custom_regularizers_are_copied(k)
"""
    environment = os.environ | {"TF_USE_LEGACY_KERAS": "1"}
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def normalising(k, rows):
    normalization = k.layers.Normalization()
    normalization.adapt(rows)
    layers = [normalization, k.layers.Dense(4), k.layers.LayerNormalization(), k.layers.Dense(1)]
    return k.Sequential([k.Input((3,)), *layers])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The network predicts")
@both_keras
def test_a_checkpoint_restores_into_a_model_of_other_data(k, tmp_path):
    model, blank = (from_network(normalising(k, A), (A, Y), max_rank=10) for A in (X, 5 * X + 3))
    blank.predict_y(NEW)
    path = tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(blank).read(path).assert_consumed()
    np.testing.assert_allclose(blank.predict_y(NEW), model.predict_y(NEW), rtol=1e-6)


@both_keras
def test_a_restored_body_normalises_as_the_stored_one_did(k, tmp_path):
    kernel, blank = (
        kernels.DeepKernel(normalising(k, A), gpflow.kernels.RBF()) for A in (X, 5 * X + 3)
    )
    traced = tf.function(blank.K, autograph=False).get_concrete_function(tf.constant(NEW))
    tf.train.Checkpoint(blank).read(tf.train.Checkpoint(kernel).write(str(tmp_path / "kernel")))
    for found in (traced(tf.constant(NEW)), blank(NEW)):
        np.testing.assert_allclose(found, kernel(NEW), rtol=1e-5)
    np.testing.assert_allclose(blank.body(NEW), kernel.body(NEW))


@pytest.mark.parametrize(
    "first", [SimpleImputer(), preprocessing.MinMaxScaler(), preprocessing.Normalizer()]
)
def test_steps_on_a_wide_table_need_no_matrix_of_all_pairs_of_columns(first):
    rows = np.random.default_rng(0).normal(3, 2, (20, 3000))
    mlp = regressor((2,), max_iter=2)
    pipeline = fit(make_pipeline(first, preprocessing.StandardScaler(), mlp), rows, Y[:20])
    tracemalloc.start()
    network, reader = import_network(pipeline, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 5
    found = network(reader.inputs(2 * rows))[:, 0]
    np.testing.assert_allclose(found, pipeline.predict(2 * rows), atol=1e-9)


def table(X):
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "up", "down"), "c": X[:, 2]})
    return frame.assign(c=frame.c.where(frame.c < 1.5), flag=X[:, 1] > 1)


def test_a_pipeline_takes_its_raw_table():
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["kind", "flag"]),
        (SimpleImputer(), ["a", "c"]),
        sparse_threshold=1,
    )
    pipeline = fit(make_pipeline(columns, regressor()), table(TRAIN[0]), TRAIN[1])
    pairs = [(table(X), y) for X, y in (TRAIN, VALIDATION)]
    model = pickle.loads(pickle.dumps(from_network(pipeline, *pairs)))
    test = table(TEST[0])
    mean, variance = model.predict_y(test[test.columns[::-1]])
    np.testing.assert_allclose(mean[:, 0], pipeline.predict(test), atol=1e-12)
    assert 0.93 < np.mean((mean[:, 0] - TEST[1]) ** 2 < 1.96**2 * variance[:, 0]) < 0.98


@pytest.mark.parametrize("rows_with_holes", [0, 2])
@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(missing_values=-999), preprocessing.StandardScaler(copy=False)],
        [preprocessing.StandardScaler(copy=False)],
        [preprocessing.MinMaxScaler(clip=True)],
        [preprocessing.PolynomialFeatures()],
    ],
    ids=["imputer", "in place", "clip", "products"],
)
def test_steps_that_touch_few_rows_or_none_still_apply(steps, rows_with_holes):
    rows, new = X.copy(), NEW.copy()
    rows[1 : 1 + rows_with_holes, 0] = new[0, 1] = -999
    pipeline = fit(make_pipeline(*steps, regressor(max_iter=20)), rows.copy(), Y)
    given = rows.copy()
    model = from_network(pipeline, (given, Y), max_rank=20)
    np.testing.assert_array_equal(given, rows)
    true = pipeline.predict(new.copy())
    traced = tf.function(model.predict_y, autograph=False)
    for mean, _ in (model.predict_y(new), model.predict_f(as_tensor(new)), traced(new)):
        np.testing.assert_allclose(mean[:, 0], true, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"transformer": preprocessing.StandardScaler()}, {"func": np.log, "inverse_func": np.exp}],
    ids=["affine", "logarithm"],
)
def test_transformed_targets_are_predicted_in_their_own_units(options):
    train, validation, (rows, y) = [(X, 100 * np.exp(y)) for X, y in (TRAIN, VALIDATION, TEST)]
    network = fit(TransformedTargetRegressor(regressor(), **options), *train)
    mean, variance = from_network(network, train, validation).predict_y(rows)
    np.testing.assert_allclose(mean[:, 0], network.predict(rows), rtol=1e-9)
    assert 0.92 < np.mean((mean[:, 0] - y) ** 2 < 1.96**2 * variance[:, 0]) < 0.98


def test_a_search_and_sparse_rows_go_in_too():
    search = fit(GridSearchCV(regressor(max_iter=20), {"alpha": [1.0]}, cv=2), X, Y)
    model = from_network(search, (sparse.coo_matrix(X), Y))
    mean = model.predict_f(sparse.csr_array(NEW))[0]
    np.testing.assert_allclose(mean[:, 0], search.predict(NEW), atol=1e-12)
