"""Written-out gradients leave higher derivatives right in every mode, and compile nothing."""

import copy

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf
from gpflow.posteriors import create_posterior

from tests.contract import regression_data
from tests.pairs import Pair, product

pytestmark = pytest.mark.usefixtures("no_shape_checks")


def gradient(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f(x)
    return tape.gradient(value, x)


def jacobian(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = f(x)
    return tape.jacobian(value, x)


def forward_over_reverse(f, x):
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        slope = gradient(f, x)
    return accumulator.jvp(slope)


def nested_tapes(f, x):
    return gradient(lambda x: gradient(f, x), x)


def traced(mode, **options):
    return lambda f, x: tf.function(lambda x: mode(f, x), autograph=False, **options)(x)


# Each gives the sums of the Hessian's rows.
MODES = {
    "eager": nested_tapes,
    "traced": traced(nested_tapes),
    "tapes outside": lambda f, x: nested_tapes(tf.function(f, autograph=False), x),
    "jit": traced(nested_tapes, jit_compile=True),
    "hessians": traced(lambda f, x: tf.reduce_sum(tf.hessians(f(x), x)[0], 0)),
    "jacobian": traced(lambda f, x: tf.reduce_sum(jacobian(lambda x: gradient(f, x), x), 0)),
    "forward": traced(forward_over_reverse),
    "eager forward": forward_over_reverse,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "mode"),
    [
        *((Pair("unpooled", "stock-matern52"), mode) for mode in MODES),
        *((Pair("learned", "users-kernel"), mode) for mode in ("jit", "jacobian")),
        *((Pair("polynomial", "linear"), mode) for mode in ("traced", "jacobian", "forward")),
    ],
    ids=str,
)
def test_second_derivatives_in_every_mode(pair, mode):
    X, Y = regression_data(30, 2)
    features, kernel = gpflow.utilities.freeze(pair.build(X, 3))
    q_sqrt = tf.constant(np.tril(np.random.default_rng(0).uniform(0.2, 1, (2, 3, 3))))

    def loss(x):
        """x moves the neurons, the rows and q(u)."""
        moved = copy.copy(features)
        moved.W = features.W * x
        q = X[:3] * x, q_sqrt * x[0]
        posterior = create_posterior(kernel, moved, *q, True, precompute_cache=None)
        mean, variance = posterior.fused_predict_f(X * x[::-1])
        return tf.reduce_sum((mean - Y) ** 2 + tf.math.log(variance))

    x = tf.constant([0.7, 1.2], tf.float64)
    true = (gradient(loss, x + 1e-5) - gradient(loss, x - 1e-5)) / 2e-5
    np.testing.assert_allclose(MODES[mode](loss, x), true, rtol=1e-6)


@pytest.mark.slow
def test_second_derivatives_of_a_bound_match_finite_differences():
    X, Y = regression_data(60, 2)
    features, kernel = Pair("learned", "matern32").build(X, 8)
    model = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)
    variables, rng = model.trainable_variables, np.random.default_rng(0)
    direction = [rng.standard_normal(variable.shape) for variable in variables]

    def slopes():
        with tf.GradientTape() as tape:
            elbo = model.elbo()
        return tape.gradient(elbo, variables)

    @tf.function(autograph=False)
    def curvatures():
        with tf.GradientTape() as tape:
            along = sum(tf.reduce_sum(g * d) for g, d in zip(slopes(), direction, strict=True))
        return tape.gradient(along, variables)

    found, sides = curvatures(), []
    for step in (1e-6, -2e-6):
        for variable, d in zip(variables, direction, strict=True):
            variable.assign_add(step * d)
        sides.append(slopes())
    for value, above, below in zip(found, *sides, strict=True):
        true = (above - below) / 2e-6
        np.testing.assert_allclose(value, true, atol=1e-4 * np.abs(true).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [
        *product(["learned"], ["se", "nested"]),
        Pair("softplus", "nngp-relu"),
        Pair("quadrature", "anova-zonal"),
    ],
    ids=str,
)
def test_any_number_of_rows_gives_the_plain_values_and_gradients(pair):
    X = regression_data(300, 2)[0]
    features, kernel = pair.build(X, 6)
    variables = [*features.trainable_variables, *kernel.trainable_variables]

    def results(X):
        with tf.GradientTape() as tape:
            tape.watch(X)
            values = Kuf(features, kernel, X)
            loss = tf.reduce_sum(tf.sin(values))
        slopes = tape.gradient(loss, [X, *variables], unconnected_gradients="zero")
        return [values, *map(tf.convert_to_tensor, slopes)]

    compiled = tf.function(results, [tf.TensorSpec([None, 2], tf.float64)], autograph=False)
    for count in (0, 1, 300):
        rows = tf.constant(X[:count])
        for found, true in zip(compiled(rows), results(rows), strict=True):
            np.testing.assert_allclose(found, true, rtol=1e-9, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["learned", "corrected", "softplus"])
def test_a_large_step_compiles_nothing(family):
    X, Y = regression_data(900, 2)
    features, kernel = Pair(family, "matern32").build(X, 64)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)
    step = tf.function(
        lambda: tf.gradients(model.elbo((X, Y)), model.trainable_variables), autograph=False
    )
    assert not step.get_concrete_function().graph.as_graph_def().library.function
