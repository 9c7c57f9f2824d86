import pickle
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy.special import expit, softmax
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from gpflow_nnfeatures.networks.dense import DenseNetwork
from gpflow_nnfeatures.networks.importing import import_network
from tests.networks.examples import TRAIN, classifier, fit, forward, random_arrays, regressor

X, Y = TRAIN[0][:80], TRAIN[1][:80]
FAR = 5 * TRAIN[0][80:120]
pytestmark = pytest.mark.usefixtures("seeded_keras")
both_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras", "tf_keras"])


def copy_of(source, inputs=X, **options):
    return import_network(source, inputs, **options).network


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
def test_a_deep_regressor_with_two_outputs_is_copied_and_left_alone(activation):
    mlp = fit(regressor((6, 5), activation=activation, max_iter=5), X, np.c_[Y, Y**2])
    before = pickle.dumps(mlp)
    np.testing.assert_allclose(copy_of(mlp)(FAR), mlp.predict(FAR), atol=1e-12)
    assert pickle.dumps(mlp) == before


@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler()],
        [preprocessing.MinMaxScaler()],
        [preprocessing.RobustScaler(), "passthrough", PCA(2)],
    ],
)
def test_scalers_are_folded_without_losing_digits(steps):
    def in_raw_units(X):
        return np.c_[X * [1e-4, 1, 1e3] + [0, 50, 1e9], np.full(len(X), 7.0)]

    pipeline = fit(make_pipeline(*steps, regressor(max_iter=5)), in_raw_units(X), Y)
    ours = copy_of(pipeline, in_raw_units(X))(in_raw_units(FAR))
    np.testing.assert_allclose(ours[:, 0], pipeline.predict(in_raw_units(FAR)), rtol=0, atol=1e-9)


def test_classifiers_give_logits():
    three = fit(classifier(), X, np.digitize(Y, [-0.5, 0.5]))
    np.testing.assert_allclose(softmax(copy_of(three)(X), 1), three.predict_proba(X), atol=1e-12)
    two = fit(classifier(), X, Y > 0)
    np.testing.assert_allclose(expit(copy_of(two)(X)), two.predict_proba(X)[:, 1:], atol=1e-12)


def test_arrays_may_be_flat_paired_or_lists():
    arrays = random_arrays([3, 2, 2, 2])
    pairs = list(zip(arrays[::2], arrays[1::2], strict=True))
    for source in (arrays, pairs, [a.tolist() for a in arrays]):
        ours = copy_of(source, activation="tanh")(FAR)
        np.testing.assert_allclose(ours, forward(arrays, FAR), atol=1e-13)
    ours = copy_of(arrays, activation="leaky_relu", negative_slope=0.1)(FAR)
    np.testing.assert_allclose(ours, forward(arrays, FAR, lambda z: np.maximum(z, 0.1 * z)))


def randomised(model):
    rng = np.random.default_rng(0)
    model.set_weights(
        [
            rng.uniform(0.2, 0.9, w.shape) * rng.choice([-1, 1], w.shape) ** (w.ndim - 1)
            if w.ndim
            else w
            for w in model.get_weights()
        ]
    )
    return model


@both_keras
def test_keras_activations_match_in_float64(k):
    names = "relu tanh sigmoid softplus softsign elu selu gelu swish mish exponential linear"
    layers = [k.layers.Dense(3, name, dtype="float64") for name in names.split()]
    for layer in layers:
        model = randomised(k.Sequential([k.Input((3,), dtype="float64"), layer]))
        ours = copy_of(model, task="regression")(X)
        # Keras rounds the constants of GELU and SELU to float32.
        np.testing.assert_allclose(ours, model(X), rtol=1e-6, atol=1e-7)


@both_keras
def test_a_keras_stack_with_every_kind_of_layer(k):
    L = k.layers
    model = k.Sequential(
        [
            k.Input((3,)),
            L.Normalization(mean=[1.0, 2.0, 3.0], variance=[4.0, 0.5, 2.0]),
            L.Dense(6, use_bias=False),
            L.BatchNormalization(),
            L.LeakyReLU(0.25),
            L.Dropout(0.5),
            k.Sequential([L.Dense(5), L.ReLU(), L.BatchNormalization(center=False)]),
            L.Dense(4),
            L.Activation("tanh"),
            L.ELU(),
            L.Dense(3),
            L.Rescaling(2.0, 1.0),
            L.Softmax(),
        ]
    )
    network, reader = import_network(randomised(model), X)
    assert isinstance(network, DenseNetwork)
    assert reader.link == "softmax"
    np.testing.assert_allclose(softmax(network(FAR), 1), model(FAR), atol=1e-5)


@both_keras
def test_a_loss_on_logits_marks_a_classifier(k):
    model = k.Sequential([k.Input((3,)), k.layers.Dense(4, "relu"), k.layers.Dense(1)])
    assert import_network(model, X).reader.link is None
    model.compile(loss=k.losses.BinaryCrossentropy(from_logits=True))
    assert import_network(model, X).reader.link == "sigmoid"


@both_keras
def test_the_loss_tells_the_link_however_it_was_given(k):
    binary = k.losses.BinaryCrossentropy(from_logits=True)
    sparse = k.losses.SparseCategoricalCrossentropy(from_logits=True)
    for last, loss, link in [
        (None, binary, "sigmoid"),
        (None, [binary], "sigmoid"),
        (None, {"out": sparse}, "softmax"),
        (None, partial(k.losses.categorical_crossentropy, from_logits=True), "softmax"),
        ("exponential", "poisson", "exp"),
        ("softplus", k.losses.Poisson(), "exp"),
        ("exponential", "mse", None),
        ("sigmoid", "mse", None),
        ("sigmoid", "mape", None),
        ("sigmoid", "msle", None),
        ("sigmoid", k.losses.Huber(), None),
        ("sigmoid", k.losses.LogCosh(), None),
        ("sigmoid", "poisson", "exp"),
        (None, tf.nn.sigmoid_cross_entropy_with_logits, "sigmoid"),
        (None, tf.nn.softmax_cross_entropy_with_logits, "softmax"),
        (None, tf.nn.sparse_softmax_cross_entropy_with_logits, "softmax"),
        (None, partial(tf.nn.weighted_cross_entropy_with_logits, pos_weight=2), "sigmoid"),
    ]:
        inputs = k.Input((3,))
        model = k.Model(inputs, k.layers.Dense(3, last, name="out")(inputs))
        model.compile(loss=loss)
        network, reader = import_network(model, X, Y=expit(X))
        assert reader.link == link
        linked = np.exp(network(X)) if link == "exp" else network(X)
        np.testing.assert_allclose(linked, model(X), rtol=1e-5, atol=1e-6)


@both_keras
def test_an_unknown_loss_asks_for_the_task_and_each_remedy_works(k):
    def poisson(y, log_rate):
        return tf.nn.log_poisson_loss(y, log_rate)

    model = k.Sequential([k.Input((3,)), k.layers.Dense(1)])
    for loss in ("hinge", poisson):
        model.compile(loss=loss)
        with pytest.raises(ValueError, match='task="regression"'):
            import_network(model, X, Y=Y)
    for task, link in [("regression", None), ("classification", "sigmoid")]:
        assert import_network(model, X, task=task, Y=Y > 0).reader.link == link
    model.compile(loss=tf.nn.log_poisson_loss)
    network, reader = import_network(model, X, Y=Y)
    assert reader.link == "exp"
    np.testing.assert_allclose(network(X), model(X), atol=1e-5)


@both_keras
def test_keras_refusals_name_the_cause(k):
    class AlwaysDropping(k.layers.Dropout):
        def call(self, inputs):
            return super().call(inputs, training=True)

    first, second = k.Input((3,)), k.Input((3,))
    output = k.layers.Dense(1)(first)
    text = [k.layers.Hashing(4), k.layers.Embedding(4, 1)]
    for model, message in [
        (k.Sequential([k.layers.Dense(1)]), "no weights"),
        (k.Sequential([k.Input((5,)), k.layers.Dense(1)]), "3 columns"),
        (k.Model([first, second], k.layers.Add()([output, second])), "several inputs"),
        (k.Sequential([k.Input((3,), dtype="string"), *text]), "takes text"),
        (k.Model(first, [output, k.layers.Dense(1)(first)]), "several outputs"),
        (k.Sequential([k.Input((3,)), AlwaysDropping(0.5), k.layers.Dense(1)]), "random"),
    ]:
        with pytest.raises(ValueError, match=message):
            import_network(model, X)


def test_sklearn_refusals_name_the_cause():
    mlp = fit(regressor(max_iter=2), X, Y)
    with pytest.raises(ValueError, match="not fitted"):
        import_network(make_pipeline(preprocessing.StandardScaler(), regressor()), X)
    with pytest.raises(TypeError, match="Ridge"):
        import_network(Ridge().fit(X, Y), X)
    with pytest.raises(ValueError, match="2 columns where 3"):
        import_network(mlp, X[:, :2])
    mlp.predict = lambda X: X[:, 0]
    with pytest.raises(ValueError, match="does not reproduce"):
        import_network(mlp, X)


def test_array_refusals_name_the_cause():
    W1, b1, W2, b2 = random_arrays([3, 4, 1])
    for source, activation, message in [
        ([W1, b1, W2, b2], None, "activation"),
        ([W1, b1, W2, b2], "sine", "'sine'"),
        ([W1, b1, W2], "relu", "in turn"),
        ([W1.T, b1, W2.T, b2], "relu", "transpose"),
        ([W1, b1, W2[:3], b2], "relu", "Layer 1 takes 3 columns and gets 4"),
        ([np.ones((3, 3, 1, 4)), b1, W2, b2], "relu", "Pass a Keras model itself"),
        ([W1, b1 * np.nan, W2, b2], "relu", "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            import_network(source, X, activation)
    with pytest.raises(TypeError, match="state_dict"):
        import_network({"0.weight": W1.T}, X)
