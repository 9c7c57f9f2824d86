"""The series, against SciPy, the plain recurrence and finite differences."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import eval_chebyt, eval_gegenbauer

from gpflow_nnfeatures.polynomials.recurrences import each_degree
from gpflow_nnfeatures.polynomials.series import series


def operands(rows, columns, degree):
    rng = np.random.default_rng(0)
    t = rng.uniform(-1, 1, (rows, columns))
    t[0, :2] = 1, -1
    shapes = (rows, degree + 1), (columns, degree + 1)
    return [tf.constant(x) for x in (t, *(rng.standard_normal(shape) for shape in shapes))]


def plain(t, dim, rows, columns):
    terms = each_degree(t, dim, rows.shape[1] - 1, 1 + 0 * t)
    return sum(rows[:, n, None] * columns[:, n] * term for n, term in enumerate(terms))


def value_and_gradients(function, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value = function(*inputs)
        loss = tf.reduce_sum(tf.sin(value))
    return [value, *tape.gradient(loss, inputs)]


@pytest.mark.parametrize("dim", [2, 3, 10, 785])
def test_basis_matches_scipy(dim):
    t, order = np.linspace(-1, 1, 11), (dim - 2) / 2
    for n, value in enumerate(each_degree(t, dim, 12, np.ones(11))):
        if dim == 2:
            true = eval_chebyt(n, t)
        else:
            true = eval_gegenbauer(n, order, t) / eval_gegenbauer(n, order, 1.0)
        np.testing.assert_allclose(value, true, atol=1e-12)


@pytest.mark.parametrize("degree", [0, 1, 9])
@pytest.mark.parametrize("dim", [None, 2, 3, 785])
def test_written_gradient_matches_autodiff_of_the_recurrence(dim, degree):
    inputs = operands(4, 5, degree)
    ours = value_and_gradients(lambda t, a, b: series(t, dim, a, b), inputs)
    theirs = value_and_gradients(lambda t, a, b: plain(t, dim, a, b), inputs)
    for found, true in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, true, atol=1e-11)


@pytest.mark.parametrize("with_columns", [False, True])
def test_written_gradient_matches_finite_differences(with_columns):
    inputs = operands(2, 3, 5)[: 2 + with_columns]
    exact, numeric = tf.test.compute_gradient(
        lambda t, *weights: series(t, 4, *weights), inputs, delta=1e-6
    )
    for found, true in zip(exact, numeric, strict=True):
        np.testing.assert_allclose(found, true, atol=1e-7)


def test_what_the_gradient_keeps_does_not_grow_with_the_degree():
    def count_kept_matrices(degree):
        inputs = operands(6, 50, degree)
        traced = tf.function(
            lambda: value_and_gradients(lambda *x: series(x[0], 5, *x[1:]), inputs)
        )
        operations = traced.get_concrete_function().graph.get_operations()
        end = next(i for i, op in enumerate(operations) if op.type == "Sin")
        kept = {x.name for op in operations[end:] for x in op.inputs if x.op in operations[:end]}
        return len(kept)

    assert 0 < count_kept_matrices(16) <= count_kept_matrices(3)
