"""A NeuronKernel is Bayesian linear regression on a hidden layer, and is safe under `fit`."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from sklearn.neural_network import MLPRegressor

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.kernels import NeuronKernel
from tests.contract import regression_data
from tests.pairs import Swish

pytestmark = pytest.mark.usefixtures("no_shape_checks")
X, Y = regression_data(40, 3)
UNITS, SHIFT = np.array([1e-4, 1.0, 1e5]), np.array([0.0, -40.0, 3e6])


def features_of(X, kernel):
    return nnf.NeuronFeatures.from_data(X, kernel, kernel.rank)


def test_it_is_the_sum_over_the_given_neurons_and_its_bound_is_tight():
    rng = np.random.default_rng(0)
    W, b = rng.standard_normal((7, 3)), rng.standard_normal(7)
    kernel, hidden = NeuronKernel(X, W, b, "tanh", variance=3.0), np.tanh(X @ W.T + b)
    np.testing.assert_allclose(kernel(X), 6 / 7 * hidden @ hidden.T, atol=1e-12)
    sparse = gpflow.models.SGPR((X, Y), kernel, features_of(X, kernel))
    exact = gpflow.models.GPR((X, Y), kernel)
    assert float(sparse.elbo()) == pytest.approx(float(exact.log_marginal_likelihood()))
    np.testing.assert_allclose(sparse.predict_f(X / 2), exact.predict_f(X / 2), atol=1e-9)


def test_many_cosines_make_a_squared_exponential():
    rows = np.random.default_rng(0).standard_normal((20_000, 2))
    kernel = NeuronKernel.from_data(rows, 16_000, "cos", seed=0)
    true = gpflow.kernels.SquaredExponential(lengthscales=2**0.5)
    np.testing.assert_allclose(kernel(rows[:20]), true(rows[:20]), atol=0.04)


def test_the_units_of_x_do_not_matter():
    raw = X * UNITS + SHIFT
    plain, other = (NeuronKernel.from_data(A, 9, seed=0) for A in (X, raw))
    np.testing.assert_allclose(other(3 * X * UNITS + SHIFT), plain(3 * X), atol=1e-8)


@pytest.mark.parametrize("count", [4, 9])
def test_the_mean_is_a_plain_hidden_layer_in_the_units_of_x(count):
    raw = np.c_[X * UNITS + SHIFT, np.ones(len(X)), Y]
    kernel = NeuronKernel.from_data(raw, 9, seed=0, active_dims=[0, 1, 2, 3])
    features = nnf.NeuronFeatures.from_data(raw, kernel, count)
    model = gpflow.models.SGPR((raw, Y), kernel + gpflow.kernels.White(0.1), features)
    network, new = nnf.to_network(model), raw[::-1] * 1.01
    W, b, a = network.hidden_weights, network.hidden_biases, network.output_weights
    by_hand = np.maximum(new[:, :4] @ W.numpy() + b.numpy(), 0) @ a.numpy()
    np.testing.assert_allclose([by_hand, network(new)], [model.predict_f(new)[0]] * 2, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_trained_layer_is_taken_exactly():
    mlp = MLPRegressor(hidden_layer_sizes=(8,), max_iter=20, random_state=0).fit(X + 5, Y[:, 0])
    kernel = nnf.kernel_from_layer(mlp, X + 5)
    hidden = np.maximum((3 * X + 5) @ mlp.coefs_[0] + mlp.intercepts_[0], 0)
    np.testing.assert_allclose(kernel.feature_map(tf.constant(3 * X + 5)), hidden / 2, atol=1e-12)
    assert kernel.can_overfit
    gpflow.set_trainable(kernel, False)
    assert not kernel.can_overfit


def test_in_a_sum_it_gets_all_of_its_neurons_and_the_other_summand_the_rest():
    kernel = gpflow.kernels.Matern32() + NeuronKernel.from_data(X, 9, seed=0)
    parts = nnf.NeuronFeatures.from_data(X, kernel, 13, seed=0).parts
    assert [part.num_inducing for part in parts] == [4, 9]
    with pytest.raises(ValueError, match="at least 10"):
        nnf.NeuronFeatures.from_data(X, kernel, 9)


@pytest.mark.parametrize(
    "activation", [*sorted(set(nnf.activations.BY_NAME) - {"learned"}), Swish()]
)
def test_a_training_step_has_the_kernels_own_values_in_float32(activation):
    kernel, new = NeuronKernel.from_data(X, 5, activation, seed=0), tf.constant(1.5 * X)
    Kuf, diagonal = kernel.at_rows(new, tf.float32)
    np.testing.assert_allclose(Kuf, tf.transpose(kernel.feature_map(new)), 1e-4, 1e-5)
    np.testing.assert_allclose(diagonal, np.diag(kernel(new)), 1e-4, 1e-5)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="fixed activation"):
        NeuronKernel.from_data(X, 4, "learned")
    with pytest.raises(ValueError, match="num_neurons is at most"):
        NeuronKernel.from_data(X, 10**6)
    with pytest.raises(ValueError, match="b has 2 entries"):
        NeuronKernel(X, np.eye(3), [0, 0])
    with pytest.raises(ValueError, match="pass it to NeuronKernel"):
        nnf.NeuronFeatures.from_data(X, NeuronKernel.from_data(X, 4), 4, "cos")


@pytest.mark.slow
@pytest.mark.parametrize("activation, unit", [("relu", 1.0), ("cos", 1e3)])
def test_it_is_honest_on_few_rows_with_idle_columns_and_far_from_them(activation, unit):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2300, 8))
    rows[1300:, 0] += 8
    targets = unit * (np.sin(2 * rows[:, :1]) + 0.3 * rng.standard_normal((len(rows), 1)))
    kernel = NeuronKernel.from_data(rows[:300], 64, activation, seed=0)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features_of(rows, kernel))
    nnf.fit(model, (rows[:300], targets[:300]), steps=600)
    mean, variance = map(np.asarray, model.predict_y(rows[300:]))
    errors = mean - targets[300:]
    near, far = np.split(errors**2 < 1.96**2 * variance, 2)
    assert min(near.mean(), far.mean()) > 0.9
    assert errors[:1000].std() < 0.45 * unit
