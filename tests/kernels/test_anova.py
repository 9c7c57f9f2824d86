import copy
import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.kernels import Linear, Matern12, Matern32, RationalQuadratic, SquaredExponential

from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.dot_product import ExpDotProduct, PowerSeries
from gpflow_nnfeatures.kernels.neural import NTK
from gpflow_nnfeatures.kernels.zonal import ZonalMatern, ZonalSpectrum
from gpflow_nnfeatures.quadrature.subsets import image_patches

RAGGED = [[0], [3, 1], [1, 2], [2]]
X, X2 = np.random.default_rng(0).normal(size=(2, 6, 4))


def separate_pair(kind):
    """A SparseANOVA with different hyperparameters in each subset, and the same as a stock Sum."""
    rng = np.random.default_rng(1)
    variances, lengthscales = rng.uniform(0.5, 2, 4), rng.uniform(0.5, 2, (4, 2))
    kernel = SparseANOVA(RAGGED, kind(lengthscales=[1.0, 1.0]))
    kernel.kernel.variance.assign(variances)
    kernel.kernel.lengthscales.assign(lengthscales)
    parts = zip(variances, lengthscales, RAGGED, strict=True)
    return kernel, gpflow.kernels.Sum([kind(v, ls[: len(s)], active_dims=s) for v, ls, s in parts])


@pytest.mark.parametrize("kind", [SquaredExponential, Matern32, RationalQuadratic])
def test_equals_a_sum_of_stock_kernels_with_batch_dimensions(kind):
    kernel, reference = separate_pair(kind)
    A, B = X.reshape(2, 3, 4), X2.reshape(3, 2, 4)
    np.testing.assert_allclose(kernel(X, X2), reference(X, X2), atol=1e-12)
    np.testing.assert_allclose(kernel(A), reference(A), atol=1e-12)
    np.testing.assert_allclose(kernel(A, B), reference(A, B), atol=1e-12)
    np.testing.assert_allclose(kernel.K_diag(A), reference(A, full_cov=False), atol=1e-12)


def test_shared_hyperparameters_stay_scalars():
    kernel = SparseANOVA(RAGGED, Matern12(0.5, 2.0), shared=True)
    assert [p.shape for p in kernel.trainable_parameters] == [(), ()]
    expected = sum(Matern12(0.5, 2.0, active_dims=s)(X, X2) for s in RAGGED)
    np.testing.assert_allclose(kernel(X, X2), expected, atol=1e-12)


def test_padding_leaves_inner_products_alone():
    expected = sum(X[:, s] @ X2[:, s].T for s in RAGGED)
    np.testing.assert_allclose(SparseANOVA(RAGGED, Linear())(X, X2), expected, atol=1e-12)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_compiled_gradients_match_the_stock_sum(jit_compile):
    kernel, reference = separate_pair(Matern32)

    def gradients(k, A):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(k(A, X2) ** 2)
        return tape.gradient(loss, k.trainable_variables)

    compiled = tf.function(
        lambda A: [tf.convert_to_tensor(g) for g in gradients(kernel, A)],
        input_signature=[tf.TensorSpec([None, 4], tf.float64)],
        jit_compile=jit_compile,
    )
    lengthscales, variances = compiled(X)
    expected = gradients(reference, X)
    np.testing.assert_allclose(variances, expected[1::2])
    np.testing.assert_allclose(lengthscales[kernel.columns >= 0], np.concatenate(expected[::2]))


@pytest.mark.parametrize(
    "make",
    [
        ExpDotProduct,
        lambda: PowerSeries([1, 2, 3]),
        lambda: NTK(2),
        lambda: ZonalMatern(2),
        lambda: ZonalSpectrum(2, 4),
    ],
    ids=["exp", "series", "ntk", "matern", "spectrum"],
)
def test_our_kernels_are_sub_kernels_too(make):
    subsets = [[0, 1], [3, 1]]
    kernel, parts = SparseANOVA(subsets, make()), [make(), make()]
    for stacked, second in zip(
        kernel.trainable_variables, parts[1].trainable_variables, strict=True
    ):
        second.assign(second + 0.3)
        stacked[1].assign(second)

    def value_and_gradients(function, variables):
        with tf.GradientTape() as tape:
            K = function()
        return K, tape.gradient(K, variables)

    K, gradients = tf.function(value_and_gradients)(lambda: kernel(X), kernel.trainable_variables)
    expected, expected_gradients = value_and_gradients(
        lambda: sum(part(X[:, s]) for part, s in zip(parts, subsets, strict=True)),
        [part.trainable_variables for part in parts],
    )
    np.testing.assert_allclose(K, expected)
    for found, *rows in zip(gradients, *expected_gradients, strict=True):
        np.testing.assert_allclose(found, np.stack(rows), rtol=1e-6)


def test_the_graph_does_not_grow_with_the_subsets():
    def size(side):
        kernel = SparseANOVA(image_patches((side, side), 3), SquaredExponential())
        spec = tf.TensorSpec([None, side * side], tf.float64)
        graph = tf.function(kernel.K).get_concrete_function(spec).graph.as_graph_def()
        return len(graph.node) + sum(len(f.node_def) for f in graph.library.function)

    assert size(28) == size(4)


def test_subsets_count_among_the_active_columns():
    kernel = SparseANOVA([[0], [1]], Matern32(), active_dims=[1, 3])
    expected = Matern32(active_dims=[1])(X, X2) + Matern32(active_dims=[3])(X, X2)
    np.testing.assert_allclose(kernel.K(X, X2), expected, atol=1e-12)


def test_training_leaves_the_users_kernel_and_frozen_parameters_alone():
    template = Matern32()
    gpflow.set_trainable(template.variance, False)
    model = gpflow.models.GPR((X, np.sin(X[:, :1])), SparseANOVA(RAGGED, template))
    gpflow.optimizers.Scipy().minimize(
        model.training_loss, model.trainable_variables, options={"maxiter": 3}
    )
    assert template.lengthscales.numpy() == 1
    assert len(set(model.kernel.kernel.lengthscales.numpy())) == 4
    np.testing.assert_allclose(model.kernel.kernel.variance, np.ones(4))


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, gpflow.utilities.freeze, lambda k: pickle.loads(pickle.dumps(k))]
)
def test_copies_give_the_same_values(clone):
    kernel, reference = separate_pair(Matern32)
    np.testing.assert_allclose(clone(kernel)(X, X2), reference(X, X2), atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SparseANOVA([[0], []], Matern32()), "non-empty"),
        (lambda: SparseANOVA([[0], [4]], Matern32())(X), "out of range"),
        (lambda: SparseANOVA([[2]], Matern32(), active_dims=[0, 1]), "out of range"),
        (lambda: SparseANOVA([[0]], Matern32(active_dims=[0])), "active_dims"),
        (lambda: SparseANOVA([[0], [1]], Matern32(lengthscales=[1, 2])), "one per position"),
        (lambda: SparseANOVA([[0]], Matern32() + Linear()), "holds other kernels"),
        (lambda: SparseANOVA([[0], [1, 2]], NTK(2)), "for each width"),
        (lambda: SparseANOVA([[0]], Matern32), "kernel object"),
    ],
)
def test_mistakes_are_explained(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
