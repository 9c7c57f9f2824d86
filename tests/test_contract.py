"""Every accepted pair gives a true bound, and the published recipes do not."""

import inspect

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from multipledispatch.conflict import ambiguities

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.activations import BY_NAME
from gpflow_nnfeatures.inducing_variables.base import Features
from gpflow_nnfeatures.polynomials.recurrences import each_degree, projection
from tests.contract import (
    assert_valid_bound,
    evaluated,
    lbfgs,
    nystrom,
    prior_covariance,
    randomise,
    regression_data,
)
from tests.pairs import ANY, KERNELS, PAIRS, REPRESENTATIVES, UNIT_PAIRS, Pair, product

pytestmark = pytest.mark.usefixtures("no_shape_checks")


def least_share(pair, columns):
    """Of the prior variance, for six features to explain. Kuf = 0 would give a true bound too."""
    if pair.kernel == "white":
        return -1
    if pair.family == "weights" or (columns, pair.kernel) == (784, "matern52-short"):
        return 0  # Any six of a kernel's weights, or six bumps that are far too narrow.
    # No feature explains the variance outside a network's range, where these rows lie.
    has_range = any(word in pair.kernel for word in ("deep", "layer", "traced"))
    return {1: 0.05, 784: 0.001}[columns] if has_range else {1: 0.1, 784: 0.01}[columns]


@pytest.mark.parametrize("columns", [1, 784])
@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_bound_holds_before_and_after_training(pair, columns):
    X, Y = regression_data(24, columns + pair.on_sphere * (columns == 1), 0, pair.on_sphere)
    X = pair.rows(X)
    features, kernel = pair.build(X)
    model = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.05)
    variables = model.trainable_variables
    with tf.GradientTape() as tape:
        before = evaluated(model)
        elbo = before.elbo()
    assert_valid_bound(before)
    explained = np.trace(nystrom(before.inducing_variable, kernel, X))
    assert explained > least_share(pair, columns) * np.trace(prior_covariance(kernel, X))
    gradients = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(elbo, variables)]
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    # One long step uphill moves every parameter further than a short run of an optimizer.
    for variable, gradient in zip(variables, gradients, strict=True):
        variable.assign_add(0.4 * gradient / (np.abs(gradient).max() + 1e-6))
    if pair == Pair("relu+points", "arccosine1") and np.isnan(kernel(features.parts[1].Z)).any():
        pytest.xfail("GPflow's own ArcCosine rounds to NaN at these inducing points.")
    assert_valid_bound(model)


@pytest.mark.slow
@pytest.mark.parametrize("pair", REPRESENTATIVES, ids=str)
def test_an_optimizer_finds_no_way_above_the_evidence(pair):
    X, Y = regression_data(30, 3)
    features, kernel = pair.build(X, 10)
    model = gpflow.models.SGPR((X, Y), kernel, features)
    before = float(model.elbo())
    lbfgs(model, model.training_loss, 150)
    assert float(model.elbo()) > before + 1
    assert_valid_bound(model)


@pytest.mark.parametrize(
    "pair",
    [
        *product(["learned", "corrected", "cos"], ["se", "spectrum"]),
        *product(["pooled-cos"], ["se"]),
    ],
    ids=str,
)
def test_neurons_have_the_unit_norm_that_their_kuu_claims(pair):
    # The kernel's interpolant of z at ever more points approaches the norm of z from below.
    X = np.linspace(-8, 8, 400)[:, None]
    features, kernel = pair.build(regression_data(30, 1)[0] / 2)
    values = Kuf(randomise(features), kernel, X).numpy()
    inverse = np.linalg.pinv(kernel(X), 1e-12, hermitian=True)
    np.testing.assert_allclose(values @ inverse @ values.T, Kuu(features, kernel), atol=1e-4)


@pytest.mark.parametrize("pair", [*UNIT_PAIRS, Pair("learned", "matern12")], ids=str)
def test_bound_holds_with_an_ill_conditioned_kuu(pair):
    """More features than rows, in tight clumps, and pools that cancel to varying degrees."""
    X, Y = regression_data(24, 2)
    X = pair.rows(np.repeat(X[:4], 6, 0) + 1e-4 * X)
    features, kernel = pair.build(X, 24)
    if getattr(features, "pool_size", 1) > 1:
        mixing = np.resize([1.0, -1.0], features.mixing.shape)
        mixing[::2] += np.geomspace(1e-12, 1, len(mixing[::2]))
        features.mixing.assign(mixing)
    X[::2] = pair.rows(regression_data(24, 2, seed=1)[0])[::2]
    assert_valid_bound(gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.05))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [
        *product(["learned"], [*ANY, "se", "zonal-se"]),
        *product(["unpooled", "pools-of-9"], ["stock-matern32"]),
        *product(["converted"], ["se", "index:product"]),
    ],
    ids=str,
)
def test_bound_holds_after_long_training_on_noise_free_data(pair):
    X = pair.rows(regression_data(40, 2)[0])
    features, kernel = pair.build(X, 12)
    model = gpflow.models.SGPR((X, np.sin(X.sum(1, keepdims=True))), kernel, features)
    lbfgs(model, model.training_loss, 600)
    assert_valid_bound(model)
    assert np.min(model.predict_f(X)[1]) > 0


def test_every_public_kernel_activation_and_family_is_listed():
    X, _ = regression_data(24, 2)
    modules = [make(2) for make in KERNELS.values()]
    modules += [module for pair in REPRESENTATIVES for module in pair.build(X)]
    modules += [BY_NAME[pair.family]() for pair in PAIRS if pair.family in BY_NAME]
    listed = {t for m in modules for part in (m, *m.submodules) for t in type(part).__mro__}
    public = {getattr(nnf.kernels, name) for name in nnf.kernels.__all__}
    public |= {cls for _, cls in inspect.getmembers(nnf.activations, inspect.isclass)}
    public |= {cls for _, cls in inspect.getmembers(nnf, inspect.isclass)}
    ours = {
        cls
        for cls in public
        if inspect.isclass(cls)
        and issubclass(cls, (gpflow.kernels.Kernel, Features, nnf.activations.Activation))
    }
    assert ours | {nnf.activations.Learned} <= listed
    assert {pair.kernel for pair in PAIRS} == set(KERNELS)
    assert set(REPRESENTATIVES) <= set(PAIRS)


@pytest.mark.parametrize(
    "dispatcher",
    [Kuu, Kuf, gpflow.posteriors.get_posterior_class, gpflow.kullback_leiblers.prior_kl],
    ids=lambda dispatcher: dispatcher.name,
)
def test_our_signatures_are_never_ambiguous(dispatcher):
    assert any(Features in signature for signature in dispatcher.funcs)
    assert not [pair for pair in ambiguities(dispatcher.funcs) if Features in pair[0] + pair[1]]


class LiteralRecipe(Features):
    """As published: the exact ReLU in Kuf, and a truncated series in Kuu."""

    num_inducing = 20

    def __init__(self, W):
        super().__init__()
        self.W = W

    def gram(self, kernel):
        nodes, weights, _ = projection(3, 4)
        s, c = weights @ np.maximum(nodes, 0), kernel.coefficients(4).numpy()
        terms = zip(s, c, each_degree(self.W @ self.W.T, 3, 4), strict=True)
        return tf.constant(sum(s_n**2 / c_n * P for s_n, c_n, P in terms if c_n > 0))

    def evaluate(self, kernel, X):
        return tf.nn.relu(tf.matmul(self.W, X, transpose_b=True))


def test_the_papers_literal_recipe_fails_the_contract():
    X, Y = regression_data(40, 3, on_sphere=True)
    W, _ = regression_data(20, 3, seed=1, on_sphere=True)
    kernel = nnf.kernels.NNGP(3, on_sphere=True)
    literal = gpflow.models.SGPR((X, Y), kernel, LiteralRecipe(W))
    with pytest.raises(AssertionError):
        assert_valid_bound(literal)
    assert np.min(literal.predict_f(X)[1]) < 0
    ours = nnf.NeuronFeatures(W, activation="relu", max_degree=4)
    assert_valid_bound(gpflow.models.SGPR((X, Y), kernel, ours))
