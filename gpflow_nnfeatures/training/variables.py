"""A model's trainable variables as one vector, with the size of a natural step in each entry.

An optimizer's cost for each variable would outweigh a small model's step. And Adam moves every
entry by about its rate, which suits only entries whose own scale is 1.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.inducing_variables import InducingPoints
from scipy.spatial.distance import cdist

from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array
from ..kernels.deep import DeepKernel
from ..parameters import SlowSoftplus
from .axes import Layers

MIN_WEIGHT = 0.03  # The scale of a network's weights that start at zero.


class Variables:
    """`variables` belong to `model`, whose targets are Y."""

    def __init__(self, variables: Sequence[tf.Variable], model: Any, Y: Array) -> None:
        self.variables, self.sizes = variables, [int(np.prod(v.shape)) for v in variables]
        self.layers = Layers(variables, model.kernel)
        known = {p.unconstrained_variable.ref(): scale for p, scale in _scales(model, Y)}
        parameters = {p.unconstrained_variable.ref(): p for p in model.parameters}
        scales, is_positive = [np.zeros(0)], [np.zeros(0)]
        for variable, size in zip(variables, self.sizes, strict=True):
            parameter = parameters.get(variable.ref())
            if parameter is None:  # A weight of the user's own network.
                scale = max(np.sqrt(np.mean(np.square(variable))), MIN_WEIGHT)
            elif isinstance(parameter.transform, tfp.bijectors.Identity):
                scale = known.get(variable.ref(), 1.0)
            else:
                scale = 1.0
            scales.append(np.broadcast_to(scale, variable.shape).ravel())
            is_positive.append(np.full(size, parameter is not None and _is_softplus(parameter)))
        self._scales, self._is_positive = np.concatenate(scales), np.concatenate(is_positive)

    def scales(self, values: tf.Tensor) -> tf.Tensor:
        """Softplus is linear above 1, so steps there grow with the value, as in its logarithm."""
        return tf.maximum(values * self._is_positive, self._scales)

    def flat(self, tensors: Sequence[Any]) -> tf.Tensor:
        """One vector from a tensor for each variable, or None for zeros."""
        parts = [
            tf.zeros([size], tf.float64) if A is None else tf.cast(tf.reshape(A, [-1]), tf.float64)
            for A, size in zip(tensors, self.sizes, strict=True)
        ]
        return tf.concat(parts, 0) if parts else tf.zeros([0], tf.float64)

    def read(self) -> tf.Tensor:
        return self.flat(self.variables)

    def assign(self, values: Any) -> None:
        parts = tf.split(values, self.sizes) if self.sizes else []
        for variable, part in zip(self.variables, parts, strict=True):
            value = tf.cast(tf.reshape(part, variable.shape), variable.dtype)
            variable.assign(value, read_value=False)


def _is_softplus(parameter: gpflow.Parameter) -> bool:
    bijectors = getattr(parameter.transform, "bijectors", [parameter.transform])
    return any(isinstance(b, tfp.bijectors.Softplus | SlowSoftplus) for b in bijectors)


def _scales(model: Any, Y: Array) -> Iterator[tuple[gpflow.Parameter, Any]]:
    """The Parameters that are in the units of X or of Y, with their scales."""
    if isinstance(model.likelihood, gpflow.likelihoods.Gaussian | gpflow.likelihoods.StudentT):
        size = Y[:: 1 + len(Y) // 4096].std(0).mean() or 1.0
        yield from ((parameter, size) for parameter in model.mean_function.parameters)
    for part in model.submodules:
        if isinstance(part, InducingPoints) and isinstance(part.Z, gpflow.Parameter):
            yield part.Z, _spacing(part.Z.numpy())
        elif isinstance(part, NeuronFeatures) and part.are_units:
            is_on_network = isinstance(model.kernel, DeepKernel) and model.kernel.has_layers
            if not (is_on_network and part.is_last_layer(model.kernel)):
                yield part.W, _spacing(part.W.numpy()[:: part.pool_size])


def _spacing(centres: Array) -> Array:
    """For each column, the usual distance between neighbouring centres, up to their spread."""
    spreads = centres.std(0)
    spreads = np.where(spreads > 1e-9 * np.abs(centres).max(0), spreads, 1.0)
    distances = cdist(centres[:: 1 + len(centres) // 256] / spreads, centres / spreads)
    return spreads * min(np.median(np.where(distances > 0, distances, np.inf).min(1)), 1.0)
