"""The predictive mean of a sparse GP, as the one-hidden-layer network that it is.

With q(u) = N(Kuu·a, S) the mean is Σ aₘzₘ(x): the features are the hidden units, and a holds the
output weights. Its squared norm in the kernel's RKHS is aᵀKuu·a.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel

from ..batches import in_batches
from ..expansions.layers import ClosedFormLayer
from ..expansions.ridge import Embedding, ridge_expansion
from ..expansions.ridge_functions import RidgeLayer, Ridges, Space, flatten, ridge_values
from ..inducing_variables.base import as_features
from ..inducing_variables.finite_rank import FiniteRankFeatures
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array, as_data, column_names
from ..kernels.deep import is_deep
from ..kernels.neuron import NeuronKernel
from ..models import Reader
from ..parameters import fixed
from ..tensors import as_tensor


class FeatureNetwork(gpflow.functions.MeanFunction):
    """The mean of a sparse GP as a network with one hidden layer. `to_network` makes one.

        f(x) = hidden(x)·output_weights + mean_function(x)

    With inducing points it is an RBF network. `squared_norm` holds each output's ‖f‖² in the RKHS.

    :param features: M inducing variables.
    :param kernel: their kernel.
    :param mean_function: what is added to the output.
    :param weights: a = Kuu⁻¹·E[u], as [M, outputs].
    """

    reader: Reader | None = None
    """Reads X as the model did that this came from."""

    def __init__(self, features: Any, kernel: Kernel, mean_function: Any, weights: Array) -> None:
        super().__init__()
        self.features, self.kernel, self.mean_function = features, kernel, mean_function
        self.output_weights = fixed(weights)
        self.squared_norm = fixed(np.sum(weights * (Kuu(features, kernel).numpy() @ weights), 0))

    def _read(self, X: Any) -> tf.Tensor:
        return as_tensor(X if self.reader is None else self.reader.inputs(X))

    def hidden(self, X: TensorType) -> tf.Tensor:
        """The values of the hidden units.

        :param X: [N, D], in any form that the model took.
        :return: [N, units].
        """
        return self._hidden(self._read(X))

    def _hidden(self, X: tf.Tensor) -> tf.Tensor:
        return tf.transpose(Kuf(self.features, self.kernel, X))

    def __call__(self, X: TensorType) -> tf.Tensor:
        """The network's prediction.

        :param X: [..., N, D], in any form that the model took.
        :return: [..., N, outputs].
        """
        X = self._read(X)
        rows = tf.reshape(X, [-1, X.shape[-1]])
        output = in_batches(lambda part: self._hidden(part) @ self.output_weights, rows, size=8192)
        shape = tf.concat([tf.shape(X)[:-1], self.output_weights.shape[1:]], 0)
        return tf.reshape(output, shape) + self.mean_function(X)


class RidgeActivation(gpflow.Module):
    """γτ(t) + Σ sₙBₙ(t), with its own γ and s for each unit: [N, units] to [N, units]."""

    def __init__(self, layer: RidgeLayer) -> None:
        super().__init__()
        z = flatten(layer.unit_ridges())
        self.sphere_dim, self.tau = layer.space.dim, layer.space.profile
        self.gamma, self.shift = (None if x is None else fixed(x) for x in (z.gamma, z.shift))
        self.coefficients = None if z.beta is None else fixed(layer.space.c * z.beta)

    def __call__(self, t: tf.Tensor, decay: Any = None) -> tf.Tensor:
        ridges = Ridges(None, self.gamma, self.shift, self.coefficients)
        space = Space(self.sphere_dim, self.tau, 1.0)
        return tf.transpose(ridge_values(space, ridges, tf.transpose(t), decay))


class NeuronNetwork(FeatureNetwork):
    """A `FeatureNetwork` in feed-forward form, with a hidden unit for each neuron of a pool:

        hidden(x) = a(x) · activation(e(x)·hidden_weights + hidden_biases)

    where e(x) is the kernel's scaled or lifted row, and a(x) is its envelope.

    :param features: M inducing variables.
    :param kernel: their kernel.
    :param mean_function: what is added to the output.
    :param weights: a = Kuu⁻¹·E[u], as [M, outputs].
    """

    def __init__(self, features: Any, kernel: Kernel, mean_function: Any, weights: Array) -> None:
        super().__init__(features, features.covered(kernel), mean_function, weights)
        layer = features.ridge_layer(self.kernel)
        self.activation: Any
        if isinstance(layer, ClosedFormLayer):
            z, self.activation = flatten(layer.neurons), layer.activation
            shift = layer.neurons.shift.numpy()
            with np.errstate(divide="ignore"):
                log_scales = np.log(layer.scales())[:, None] + shift[:, :1] - shift
            w, b, gains = z.w, z.b, z.mixing.numpy() * np.exp(log_scales).ravel()
        else:
            w, self.activation = flatten(layer.ridges).w, RidgeActivation(layer)
            b, gains = np.zeros(len(w)), np.ones(len(w))
        self.hidden_weights, self.hidden_biases = fixed(np.transpose(w)), fixed(b)
        self.output_weights = fixed(gains[:, None] * np.repeat(weights, features.pool_size, 0))

    def embed(self, X: TensorType) -> Embedding:
        """The scaling that comes before the hidden layer.

        :param X: [N, D], in any form that the model took.
        :return: e(x) as [N, columns], and an amplitude and a shift [N] with a(x) =
            amplitude·exp(−shift). The shift is None unless the kernel is exponential.
        """
        X = self.features.slice(self.kernel, self._read(X))
        return ridge_expansion(self.kernel, self.features.input_dim).embed(X)

    def _hidden(self, X: tf.Tensor) -> tf.Tensor:
        e, amplitude, shift = self.embed(X)
        t = e @ self.hidden_weights + self.hidden_biases
        if isinstance(self.activation, RidgeActivation):
            return amplitude[:, None] * self.activation(t, shift)
        return (amplitude * tf.exp(-shift))[:, None] * self.activation(t)


class ExactNetwork(FeatureNetwork):
    """The mean under a `NeuronKernel`: a plain hidden layer, on X in its own units.

        hidden(x) = activation(x·hidden_weights + hidden_biases)

    :param features: the kernel's neurons, from `NeuronFeatures.from_data`.
    :param kernel: a `NeuronKernel`, or a sum of one and `White`.
    :param mean_function: what is added to the output.
    :param weights: E[u], as [M, outputs].
    """

    def __init__(self, features: Any, kernel: Kernel, mean_function: Any, weights: Array) -> None:
        super().__init__(features, layer := features.covered(kernel), mean_function, weights)
        kept = getattr(features, "kept", None)
        units = np.arange(len(weights)) if kept is None else kept.numpy().astype(int)
        W, b = (A.numpy()[units] for A in layer.layer())
        self.hidden_weights, self.hidden_biases = fixed(W.T), fixed(b)
        self.activation, self.output_weights = layer.activation, fixed(layer.height * weights)

    def _hidden(self, X: tf.Tensor) -> tf.Tensor:
        X = self.features.slice(self.kernel, X)
        return self.activation(X @ self.hidden_weights + self.hidden_biases)


def to_network(model: gpflow.models.GPModel) -> FeatureNetwork:
    """The mean of `model.predict_f` as a network, which needs no solve and no training data.

    It is a copy, and does not follow later training. A `NeuronKernel` gives an `ExactNetwork`.
    NeuronFeatures give a `NeuronNetwork` if the kernel is a function of a dot product, and an RBF
    network if not. Under a DeepKernel, `hidden` runs the body and then the last layer.

    :param model: a trained SVGP or SGPR with a single-output kernel.
    :return: a `FeatureNetwork`, callable from [N, D] to [N, outputs].
    """
    is_sgpr = type(model) is gpflow.models.SGPR
    if not is_sgpr and not isinstance(model, gpflow.models.SVGP):
        raise TypeError(f"to_network takes an SVGP or an SGPR, not a {type(model).__name__}.")
    if isinstance(
        model.inducing_variable, gpflow.inducing_variables.MultioutputInducingVariables
    ) or isinstance(model.kernel, gpflow.kernels.MultioutputKernel):
        raise TypeError(
            "A model with a multi-output kernel is several networks. Give the outputs one kernel, "
            "with `num_latent_gps`, to have them share a hidden layer, or fit one at a time."
        )
    weights, *cache = model.posterior().cache
    if is_sgpr:
        L, (LB, c) = weights, cache
        weights = tf.linalg.triangular_solve(LB, c, adjoint=True)
        weights = tf.linalg.triangular_solve(L, weights, adjoint=True)
    parts = gpflow.utilities.deepcopy([model.inducing_variable, model.kernel, model.mean_function])
    gpflow.set_trainable(parts, False)
    network = _kind_of(parts[0], parts[1])(parts[0], parts[1], parts[2], weights.numpy())
    network.reader = getattr(model, "reader", None)
    return network


def _kind_of(features: Any, kernel: Kernel) -> type[FeatureNetwork]:
    if isinstance(features, FiniteRankFeatures) and type(features.covered(kernel)) is NeuronKernel:
        return ExactNetwork
    is_shallow = isinstance(features, NeuronFeatures) and not is_deep(kernel)
    has_ridges = is_shallow and features.has_ridges(features.covered(kernel))
    return NeuronNetwork if has_ridges else FeatureNetwork


def kernel_ridge(features: Any, kernel: Kernel, data: Any, penalty: float) -> FeatureNetwork:
    """The network on these units that minimises Σ(y − f(x))² + penalty·‖f‖², in the kernel's RKHS.

    NeuronFeatures give a feed-forward network. InducingPoints, or an array of centres, give an RBF
    network. Either is the mean of an SGPR whose noise variance is the penalty.

    :param features: the hidden units: any of our families, `InducingPoints`, or centres [M, D].
    :param kernel: a kernel that they serve.
    :param data: the pair (X, Y), as [N, D] and [N, P].
    :param penalty: a positive number. A larger one gives a smoother fit.
    :return: a `FeatureNetwork`, callable from [N, D] to [N, P].
    """
    if not 0 < penalty < np.inf:
        raise ValueError(f"penalty must be positive and finite, not {penalty}.")
    likelihood = gpflow.likelihoods.Gaussian(float(penalty), variance_lower_bound=0.0)
    model = gpflow.models.SGPR(as_data(data), kernel, as_features(features), likelihood=likelihood)
    network = to_network(model)
    network.reader = Reader(model.data[0].shape[1], column_names(data[0]))
    return network
