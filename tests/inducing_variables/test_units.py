"""Default neurons under any kernel: pools of RBF units."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import NeuronFeatures
from tests.contract import assert_valid_bound, lbfgs, randomise, regression_data
from tests.pairs import ANY, FAMILIES, KERNELS, Lookup, Pair

pytestmark = pytest.mark.usefixtures("no_shape_checks")
stock = gpflow.kernels
RADIAL = ["se", "matern12", "matern32", "matern52-short", "zonal-se"]


def by_definition(features, kernel, X):
    """Kuu and Kuf from the kernel's own values, for TensorFlow to differentiate."""
    W = tf.convert_to_tensor(features.W)
    between = kernel(W, W)
    owners = np.repeat(np.eye(features.num_inducing), features.pool_size, 1)
    weights = owners * (features.mixing * tf.math.rsqrt(tf.linalg.diag_part(between)))
    gram = weights @ between @ tf.transpose(weights)
    scales = tf.math.rsqrt(tf.linalg.diag_part(gram))[:, None]
    return gram * scales * tf.transpose(scales), scales * (weights @ kernel(W, X))


@pytest.mark.parametrize("pool_size", [2, 9])
@pytest.mark.parametrize("name", [*RADIAL, *(name for name in ANY if "index" not in name)])
def test_values_and_gradients_are_those_of_the_definition(name, pool_size):
    X, kernel = regression_data(12, 3)[0], KERNELS[name](3)
    W = regression_data(3 * pool_size, 3, seed=1)[0] / 4
    features = NeuronFeatures(W, pool_size=pool_size, mixing=np.linspace(0.5, 2, len(W)))
    X, variables = tf.Variable(X), [*features.trainable_variables, *kernel.trainable_variables]

    def results(function):
        with tf.GradientTape() as tape:
            matrices = function()
            loss = sum(tf.reduce_sum(tf.sin(3 * matrix)) for matrix in matrices)
        gradients = tape.gradient(loss, [X, *variables], unconnected_gradients="zero")
        return [*matrices, *map(tf.convert_to_tensor, gradients)]

    found = results(lambda: (Kuu(features, kernel), Kuf(features, kernel, X)))
    true = results(lambda: by_definition(features, kernel, X))
    for ours, theirs in zip(found, true, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_many_units_are_normalised_a_part_at_a_time():
    X, kernel = regression_data(400, 2)[0], KERNELS["product"](2)
    features = NeuronFeatures.from_data(X, kernel, 131, seed=0, pool_size=3)
    true = by_definition(features, kernel, X)
    np.testing.assert_allclose(Kuu(features, kernel), true[0], atol=1e-6)
    np.testing.assert_allclose(Kuf(features, kernel, X), true[1], atol=1e-6)


def test_rows_far_from_the_origin_lose_no_digits():
    X, kernel = regression_data(20, 2)[0], stock.Matern52(lengthscales=0.3)
    near, far = (NeuronFeatures(X[:8] + shift, pool_size=2) for shift in (0, 1e6))
    np.testing.assert_allclose(Kuf(far, kernel, X + 1e6), Kuf(near, kernel, X), atol=1e-8)


class Rounded(Lookup):
    def indices(self, X):
        return tf.cast(tf.round(X[:, 0]), tf.int32)


class Strict(Lookup):
    def indices(self, X):
        tf.debugging.assert_equal(X, tf.round(X))
        return super().indices(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "index_kernel",
    [stock.Coregion(3, 1, active_dims=[1]), *(k(active_dims=[1]) for k in (Rounded, Strict))],
    ids=lambda kernel: type(kernel).__name__,
)
def test_an_index_keeps_its_values_even_where_another_factor_would_move_it(index_kernel):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 12, 90), rng.integers(0, 3, 90)]).astype(float)
    Y = np.sin(X[:, :1]) * (X[:, 1:] - 0.5)
    kernel = stock.RBF(lengthscales=2.0) * index_kernel + stock.Constant(1e5)
    features = NeuronFeatures.from_data(X, kernel, 12, seed=0)
    start = features.W.numpy()
    assert set(start[:, 1]) == {0, 1, 2}
    model = gpflow.models.SGPR((X, Y), kernel, features)
    lbfgs(model, model.training_loss, 15)
    np.testing.assert_array_equal(features.W[:, 1], start[:, 1])
    assert np.abs(features.W[:, 0] - start[:, 0]).max() > 0.1


def test_centres_start_where_the_kernel_is_defined():
    X = np.random.default_rng(0).exponential(size=(40, 1)) ** 3
    for count in (10, 60):
        W = NeuronFeatures.from_data(X, stock.Matern12() * stock.Linear(), count, seed=0).W.numpy()
        assert X.min() <= W.min() < W.max() <= X.max()
        assert len(np.unique(W)) > count


@pytest.mark.slow
@pytest.mark.parametrize("name", ["product", "nested", "stock-matern52"])
def test_pools_beat_as_many_points(name):
    X, Y = regression_data(150, 2)
    bounds = []
    for pool_size in (1, 2):
        kernel = KERNELS[name](2)
        features = NeuronFeatures.from_data(X, kernel, 4, seed=0, pool_size=pool_size)
        inducing = features if pool_size > 1 else features.W.numpy()
        model = gpflow.models.SGPR((X, Y), kernel, inducing)
        lbfgs(model, model.training_loss, 150)
        bounds.append(float(model.elbo()))
    assert bounds[1] > bounds[0] + 1


@pytest.mark.parametrize("other", ["learned", "relu", "harmonics", "quadrature", "points"])
def test_units_join_any_family(other):
    (X, Y), kernel = regression_data(24, 3), nnf.kernels.ZonalMatern(2, active_dims=[2, 0])
    parts = [FAMILIES[other](X, kernel, 4), randomise(FAMILIES["learned"](X, kernel, 5))]
    assert_valid_bound(gpflow.models.SGPR((X, Y), kernel, nnf.ConcatenatedFeatures(parts)))


@pytest.mark.parametrize("name", ["product", "stock-matern52", "matern32", "se+linear"])
def test_the_mean_exports_as_a_network_and_is_diagnosed(name):
    X, Y = regression_data(24, 2)
    features, kernel = Pair("learned", name).build(X)
    model = gpflow.models.SGPR((X, Y), kernel, randomise(features))
    np.testing.assert_allclose(nnf.to_network(model)(X), model.predict_f(X)[0], atol=1e-9)
    assert 0 < nnf.diagnose(model, X).explained_share < 1


def test_a_multi_output_kernel_is_refused_with_the_remedy():
    kernel = stock.SharedIndependent(stock.Matern32(), 2)
    with pytest.raises(TypeError, match="SeparateIndependentInducingVariables"):
        NeuronFeatures.from_data(regression_data(24, 2)[0], kernel, 4)
