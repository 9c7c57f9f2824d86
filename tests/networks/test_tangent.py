import numpy as np
import pytest

from gpflow_nnfeatures.networks.importing import import_network
from gpflow_nnfeatures.networks.leave_one_out import held_out_errors
from gpflow_nnfeatures.networks.tangent import (
    Gradients,
    TangentAngleKernel,
    TangentKernel,
    products,
)
from gpflow_nnfeatures.tensors import as_tensor
from tests.networks.examples import forward, random_arrays

X = np.random.default_rng(0).normal(size=(30, 3))


def gradients_of(arrays, X=X):
    return Gradients(import_network(arrays, X, "tanh").network, X)


def kernel_by_differences(arrays, X, column_scales):
    """Each layer's tangent kernel by finite differences, scaled to an equal share."""
    # The same function of centred and scaled inputs.
    arrays = [arrays[0] / column_scales[:, None], arrays[1] + X.mean(0) @ arrays[0], *arrays[2:]]
    X = (X - X.mean(0)) * column_scales
    blocks = []
    for array in arrays:
        slopes = []
        for index in np.ndindex(array.shape):
            array[index] += 1e-6
            up = forward(arrays, X)
            array[index] -= 2e-6
            slopes.append((up - forward(arrays, X)) / 2e-6)
            array[index] += 1e-6
        blocks.append(np.hstack(slopes) @ np.hstack(slopes).T)
    layers = [W + b for W, b in zip(blocks[::2], blocks[1::2], strict=True)]
    return sum(K / K.diagonal().mean() for K in layers) / len(layers)


@pytest.mark.parametrize("widths", [[3, 5, 4, 1], [3, 6, 2]])
def test_the_tangent_kernel_matches_finite_differences(widths):
    arrays = random_arrays(widths)
    arrays[-2] /= forward(arrays, X).std(0)
    gradients = gradients_of(arrays)
    expected = kernel_by_differences(arrays, X, gradients.column_scales.numpy())
    kernel = TangentKernel(gradients, X, 1000)
    np.testing.assert_allclose(kernel(X), expected, atol=1e-7)
    np.testing.assert_allclose(kernel(X, full_cov=False), expected.diagonal(), atol=1e-7)
    np.testing.assert_allclose(products(gradients(as_tensor(X))), expected, atol=1e-7)


def test_a_sample_of_gradients_approximates_them_all():
    gradients = gradients_of(random_arrays([3, 60, 60, 1]))
    kernel = TangentKernel(gradients, X, 400)
    exact = products(gradients(as_tensor(X))).numpy()
    assert kernel.rank == 400
    assert np.linalg.norm(kernel(X) - exact) < 0.1 * np.linalg.norm(exact)


def test_the_angle_kernel_holds_its_features():
    arrays = random_arrays([3, 5, 1])
    gradients = gradients_of(arrays)
    K = kernel_by_differences(arrays, X, gradients.column_scales.numpy())
    kernel = TangentAngleKernel(gradients, X, 10)
    np.testing.assert_allclose(
        kernel(X), K**4 / np.outer(K.diagonal(), K.diagonal()) ** 2, atol=1e-6
    )
    features = kernel.feature_map(as_tensor(X)).numpy()
    np.testing.assert_allclose(features.T @ features, np.diag(kernel.power), atol=1e-9)
    remainder = np.linalg.eigvalsh(kernel(X) - features @ features.T)
    assert remainder.min() > -1e-10
    assert np.sum(remainder < 2e-6) >= 10


def test_held_out_errors_match_refitting_a_ridge_regression():
    K = np.exp(-np.sum((X[:, None] - X) ** 2, -1) / 4)
    Y = np.sin(X[:, :1]) + 0.2 * np.random.default_rng(1).normal(size=(30, 1))
    Y -= Y.mean()
    noisy = K + 0.1001 * np.eye(30)
    errors = Y - K @ np.linalg.solve(noisy, Y)
    refitted = np.zeros_like(Y)
    for i in range(30):
        rest = np.arange(30) != i
        refitted[i] = Y[i] - K[i, rest] @ np.linalg.solve(noisy[rest][:, rest], Y[rest])
    np.testing.assert_allclose(held_out_errors(K, Y, errors, 30), refitted, atol=1e-3)
