"""A trained network's hidden units as inducing variables or as a prior, to start an SVGP from."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..expansions.layers import column_distances
from ..expansions.ridge import ridge_expansion
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array, as_matrix, select_columns, subsample
from ..kernels.base import active_columns
from ..kernels.neuron import NeuronKernel
from ..tensors import as_tensor
from .dense import DenseNetwork, activation_of
from .from_sklearn import Steps
from .importing import import_network


class ImportedLayer(NamedTuple):
    """A layer as features, and how far each neuron had to move to enter the kernel's RKHS.

    Both distances are relative RMS changes on X, apart from a neuron's scale.

    :param features: an inducing variable for each unit.
    :param lift: [units], from σ(w·x + b) to a(x)·σ(w·e(x)), the form that the kernel gives it.
    :param truncation: [units], from that form to the feature, which has only the kernel's degrees.
    """

    features: NeuronFeatures
    lift: Array
    truncation: Array


def neurons_from_layer(
    network: Any,
    X: Any,
    kernel: Kernel,
    *,
    activation: str | None = None,
    negative_slope: float = 0.01,
    max_degree: int | None = None,
) -> ImportedLayer:
    """The first layer of a trained network as inducing variables, to start an SVGP from.

    :param network: a chain of dense layers that `from_network` takes, or one layer [W, b] with W as
        [inputs, units]. It sees the columns of X that the kernel does.
    :param X: the training inputs, [N, D].
    :param kernel: a zonal or dot-product kernel, taken at its present lengthscales.
    :param activation: for arrays, the name of the layer's activation.
    :param negative_slope: for arrays, the slope of "leaky_relu".
    :param max_degree: on a zonal kernel, the degree of the polynomial that stands for σ. 10 if left
        out.
    :return: the `features`, and each neuron's `lift` and `truncation` error.
    """
    X = active_columns(kernel, _in_order(network, X))
    W, b, sigma = _first_layer(network, X, activation, negative_slope)
    kernel = NeuronFeatures(W.T).covered(kernel)
    expansion = ridge_expansion(kernel, X.shape[1])
    column_scales = expansion.scale(as_tensor(np.ones(X.shape[1]))).numpy()
    features = NeuronFeatures(W.T / column_scales, b if b.any() else None, sigma, max_degree)

    rows = as_tensor(subsample(X, 2048, np.random.default_rng(0)))
    e, amplitude, shift = expansion.embed(rows)
    sums = rows @ W + b
    shrink = e[:, -1:] / expansion.lift_height if expansion.is_lifted else 1.0
    envelope = amplitude if shift is None else amplitude * tf.exp(-shift)
    lifted = envelope[:, None] * sigma(shrink * sums)
    truncated = tf.transpose(features.evaluate(kernel, rows))
    return ImportedLayer(
        features, column_distances(sigma(sums), lifted), column_distances(lifted, truncated)
    )


def kernel_from_layer(
    network: Any, X: Any, *, activation: str | None = None, negative_slope: float = 0.01
) -> NeuronKernel:
    """The first layer of a trained network as a prior, with each neuron exactly as it is.

    :param network: a chain of dense layers that `from_network` takes, or one layer [W, b] with W as
        [inputs, units].
    :param X: the training inputs, [N, D], with the columns in the network's order.
    :param activation: for arrays, the name of the layer's activation.
    :param negative_slope: for arrays, the slope of "leaky_relu".
    :return: a `NeuronKernel`. `gpflow.set_trainable` on it keeps the layer from training further.
    """
    if _in_order(network, X) is not X:
        raise ValueError(f"A kernel reads by position. Pass X[{list(network.feature_names_in_)}].")
    W, b, sigma = _first_layer(network, X := as_matrix(X), activation, negative_slope)
    return NeuronKernel(X, W.T, b, sigma)


def _in_order(network: Any, X: Any) -> Any:
    names = getattr(network, "feature_names_in_", None)
    if names is None or len(names) != np.shape(X)[-1]:
        return X
    return select_columns(X, tuple(names))


def _first_layer(network: Any, X: Array, activation: Any, slope: float) -> tuple[Array, Array, Any]:
    """W [inputs, units], b and σ, on X in its own units."""
    dense, reader = import_network(network, X, activation, slope)
    if not isinstance(dense, DenseNetwork) or isinstance(reader.steps, Steps):
        raise ValueError(
            "This network is no plain chain of dense layers on X. Pass one dense layer as [W, b] "
            "with its `activation`, and that layer's inputs as X."
        )
    W = dense.weights[0].numpy()
    b = dense.biases[0].numpy() - dense.shift.numpy() @ W
    return W, b, activation_of(dense.activations[0], dense.negative_slopes[0])
