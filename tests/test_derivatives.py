"""Sizes that reach the compiled path: its derivatives in every mode, and what it compiles."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf

from gpflow_nnfeatures.polynomials import fusion
from tests.contract import regression_data
from tests.pairs import Pair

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


def wave(rows, shared, data):
    return tf.sin(tf.matmul(rows, data, transpose_b=True) + shared)


@pytest.mark.parametrize("mode", MODES)
def test_second_derivatives_in_every_mode(mode, monkeypatch):
    monkeypatch.setattr(fusion, "MIN_SIZE_EAGER", 0)
    W, X = (tf.constant(regression_data(rows, 2, seed=rows)[0]) for rows in (70, 300))

    def loss(x, over_data, over_rows):
        w = W * x
        values = over_data(wave, w, x[0], X * x[::-1], 1)
        return tf.reduce_sum(values**2) + tf.reduce_sum(over_rows(gram, w, w, 1000) ** 2)

    def plain(x):
        return loss(x, lambda f, *args: f(*args[:-1]), lambda f, *args: f(*args[:-1]))

    x = tf.constant([0.7, 1.2], tf.float64)
    found = MODES[mode](lambda x: loss(x, fusion.fused_over_data, fusion.fused), x)
    np.testing.assert_allclose(found, nested_tapes(plain, x), rtol=1e-10)


def gram(rows, shared):
    return wave(rows, 0.3, shared)


def test_second_derivatives_of_a_bound_match_finite_differences():
    X, Y = regression_data(400, 2)
    features, kernel = Pair("learned", "matern32").build(X, 24)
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


@pytest.mark.parametrize(
    "pair",
    [Pair("learned", "se"), Pair("softplus", "nngp-relu"), Pair("quadrature", "anova-zonal")],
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
        return [values, *map(tf.convert_to_tensor, tape.gradient(loss, [X, *variables]))]

    compiled = tf.function(results, [tf.TensorSpec([None, 2], tf.float64)], autograph=False)
    for count in (0, 1, fusion.CHUNK, 300):
        rows = tf.constant(X[:count])
        for found, true in zip(compiled(rows), results(rows), strict=True):
            np.testing.assert_allclose(found, true, rtol=1e-9, atol=1e-10)


def test_xla_sees_one_shape_whatever_the_number_of_rows():
    X = regression_data(900, 2)[0]
    features, kernel = Pair("learned", "se").build(X, 8)

    def compiled(count):
        spec = tf.TensorSpec([count, 2], tf.float64)
        traced = tf.function(lambda X: tf.gradients(Kuf(features, kernel, X), X), autograph=False)
        library = traced.get_concrete_function(spec).graph.as_graph_def().library
        return {f.signature.name: f for f in library.function if f.attr["_XlaMustCompile"].b}

    functions = compiled(None)
    assert len(functions) == 2
    assert compiled(500).keys() == compiled(777).keys() == functions.keys()
    for f in functions.values():
        inputs = [a.attr["_output_shapes"].list.shape[0] for a in f.arg_attr.values()]
        assert min(dim.size for shape in inputs for dim in shape.dim) > 0
