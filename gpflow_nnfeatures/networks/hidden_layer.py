"""A trained network's hidden units as inducing variables, and the variance that they leave."""

from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel

from .. import activations
from ..batches import array_in_batches
from ..expansions.ridge import ridge_expansion
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array, as_matrix, select_columns, subsample
from ..kernels.base import active_columns, as_tensor
from .dense import DenseNetwork, activate
from .export import as_features
from .from_sklearn import Steps
from .importing import import_network
from .tangent import reciprocal


class LayerActivation(activations.Activation):
    """An imported activation that has no class of its own."""

    def __init__(self, kind: str, negative_slope: float) -> None:
        super().__init__()
        self.kind, self.negative_slope = kind, negative_slope

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return activate(x, self.kind, self.negative_slope)


class ImportedLayer(NamedTuple):
    """Features, and how far each neuron moved: a relative RMS change on X, apart from its scale."""

    features: NeuronFeatures
    lift: Array
    """From σ(w·x + b) to a(x)·σ(w·e(x)), the form that the kernel gives a neuron."""
    truncation: Array
    """From that form to the feature, which keeps only degrees that the kernel has."""


def neurons_from_layer(
    network: Any,
    X: Any,
    kernel: Kernel,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    max_degree: int | None = None,
) -> ImportedLayer:
    """The first layer of `network` as features for `kernel`, at its present lengthscales.

    `network` is a chain of dense layers that `from_network` takes, or one layer [W, b] with W as
    [inputs, units]. It sees the columns of X that the kernel does.
    """
    names = getattr(network, "feature_names_in_", None)
    if names is not None and len(names) == np.shape(X)[-1]:
        X = select_columns(X, tuple(names))
    X = active_columns(kernel, X)
    dense, reader = import_network(network, X, activation, negative_slope)
    if not isinstance(dense, DenseNetwork) or isinstance(reader.steps, Steps):
        raise ValueError(
            "This network is no plain chain of dense layers on X. Pass one dense layer as [W, b] "
            "with its `activation`, and that layer's inputs as X."
        )
    W = dense.weights[0].numpy()
    b = dense.biases[0].numpy() - dense.shift.numpy() @ W
    sigma: activations.Activation = LayerActivation(dense.activations[0], dense.negative_slopes[0])
    if dense.activations[0] in activations.BY_NAME:
        sigma = activations.BY_NAME[dense.activations[0]]()

    kernel = NeuronFeatures(W.T).covered(kernel)
    expansion = ridge_expansion(kernel, X.shape[1])
    column_scales = expansion.scale(as_tensor(np.ones(X.shape[1]))).numpy()
    features = NeuronFeatures(W.T / column_scales, b if b.any() else None, sigma, max_degree)

    rows = as_tensor(subsample(X, 2048, np.random.default_rng(0)))
    e, amplitude, shift = expansion.embed(rows)
    sums = dense.trace(rows)[1][0]
    shrink = e[:, -1:] / expansion.lift_height if expansion.is_lifted else 1.0
    envelope = amplitude if shift is None else amplitude * tf.exp(-shift)
    lifted = envelope[:, None] * sigma(shrink * sums)
    truncated = tf.transpose(features.evaluate(kernel, rows))
    return ImportedLayer(
        features, column_distances(sigma(sums), lifted), column_distances(lifted, truncated)
    )


def column_distances(A: Any, B: Any) -> Array:
    """The sine of the angle between matching columns: 1 where just one of them is zero."""
    a, b = (np.asarray(x) * reciprocal(np.linalg.norm(x, axis=0)) for x in (A, B))
    cosine = np.sum(a * b, 0)
    return np.linalg.norm([a - cosine * b, b - cosine * a], axis=1).max(0)


def nystrom_residual(features: Any, kernel: Kernel, X: Any) -> Array:
    """k(x, x) − Kfu·Kuu⁻¹·Kuf as [N]: the prior variance that the features do not explain.

    It is a lower bound on the predictive variance of any SVGP with these features. It knows nothing
    of where the data lie, so it is no error bar: `from_network` gives those.
    """
    features = as_features(features)
    L = tf.linalg.cholesky(Kuu(features, kernel, jitter=gpflow.default_jitter()))

    def residual(X: tf.Tensor) -> tf.Tensor:
        explained = tf.square(tf.linalg.triangular_solve(L, Kuf(features, kernel, X)))
        return kernel(X, full_cov=False) - tf.reduce_sum(explained, 0)

    return array_in_batches(residual, as_matrix(X))
