"""What a model's features look like, as arrays. `diagnose` and `plotting` both read these."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from .activations import Learned
from .expansions.layers import column_distances, polar, sphere_series
from .expansions.ridge import ridge_expansion
from .expansions.ridge_functions import flatten, gamma_of
from .inducing_variables.base import Features, latents
from .inducing_variables.concatenated import ConcatenatedFeatures
from .inducing_variables.neurons import NeuronFeatures
from .inputs import Array
from .kernels.base import active_columns
from .kernels.deep import DeepKernel


def leaves(inducing: Any, kernel: Kernel, X: Any = None) -> Iterator[tuple[Any, Kernel, Any]]:
    """Each single family in a model, the single kernel that it covers, and X as that sees it."""
    is_wrapper = isinstance(inducing, gpflow.inducing_variables.MultioutputInducingVariables)
    if isinstance(inducing, Features):
        kernel = inducing.covered(kernel)
    if isinstance(kernel, DeepKernel) and (
        is_wrapper or (isinstance(inducing, Features) and inducing.is_last_layer(kernel))
    ):
        h = None if X is None else kernel.embed(tf.constant(active_columns(kernel, X))).numpy()
        yield from leaves(inducing, kernel.kernel, h)
    elif is_wrapper:
        for part, latent in latents(inducing, kernel):
            yield from leaves(part, latent, X)
    elif isinstance(inducing, ConcatenatedFeatures):
        for part, (_, summand) in zip(inducing.parts, inducing.part_kernels(kernel), strict=True):
            yield from leaves(part, summand, X)
    else:
        yield inducing, kernel, X


class DegreeSizes(NamedTuple):
    kernel: Array
    """cₙ."""
    activation: Array
    """The RMS of sₙ over the neurons, each scaled so that Σ|sₙ| = 1, before degrees are dropped."""


def degree_sizes(neurons: NeuronFeatures, kernel: Kernel, degree: int) -> DegreeSizes:
    expansion = ridge_expansion(kernel, neurons.W.shape[1])
    c = expansion.coefficients(degree).numpy()
    w, b, mixing = neurons.weights(expansion)
    b = 0 * mixing if b is None else b
    if isinstance(neurons.activation, Learned):
        z = flatten(neurons.ridge_layer(kernel).padded_ridges(degree + 1))  # type: ignore[union-attr]
        s = c * np.asarray(z.beta + gamma_of(z))
    elif expansion.sphere_dim is not None:
        s = sphere_series(neurons.activation, polar(w)[1], b, expansion.sphere_dim, degree).numpy()
    else:
        # Taylor coefficients, from a polynomial through σ near b.
        t = np.cos(np.linspace(0, np.pi, 128))
        values = neurons.activation(tf.reshape(b, [-1]) + t[:, None])
        s = np.polynomial.polynomial.polyfit(t, values, max(degree, 16))[: degree + 1].T
    s = s.reshape(-1, degree + 1)
    return DegreeSizes(
        c, np.sqrt(np.mean((s / (np.abs(s).sum(1, keepdims=True) + 1e-300)) ** 2, 0))
    )


def profiles(neurons: NeuronFeatures, kernel: Kernel, t: Array) -> Array:
    """[T, neurons]: each neuron as Kuf uses it, at t = w·e(x), apart from a(x) and a scale."""
    rows = tf.constant(np.tile(t, (neurons.W.shape[0], 1)))
    return neurons.ridge_layer(kernel).activations(rows).numpy().T


def truncation_errors(neurons: NeuronFeatures, kernel: Kernel) -> Array:
    """For each neuron, the relative RMS distance from σ to what Kuf uses, over t in [−1, 1]."""
    expansion = ridge_expansion(kernel, neurons.W.shape[1])
    if isinstance(neurons.activation, Learned) or expansion.sphere_dim is None:
        return np.zeros(neurons.W.shape[0])
    t = np.linspace(-1, 1, 201)
    w, b, _ = neurons.weights(expansion)
    inputs = t[:, None] * np.ravel(polar(w)[1]) + (0.0 if b is None else np.ravel(b))
    return column_distances(neurons.activation(tf.constant(inputs)), profiles(neurons, kernel, t))
