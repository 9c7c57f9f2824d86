"""Expectations of default neurons over Gaussian inputs, which `BayesianGPLVM` needs.

A pool is z(x) = Σₖ aₖ k(wₖ, x), so its expectations are weighted sums of those of points at its
centres, for which GPflow has closed forms. On a NotImplementedError, GPflow uses quadrature.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from gpflow import kernels as stock
from gpflow.expectations.dispatch import expectation
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel
from gpflow.probability_distributions import DiagonalGaussian, Gaussian

from ..expansions.overrides import changes
from ..expansions.pools import seen_columns
from ..inducing_variables.neurons import NeuronFeatures
from ..tensors import do_not_convert

INPUTS = Gaussian, DiagonalGaussian
NOTHING = type(None)


class Centres(InducingPoints):
    """Points at a tensor. GPflow's own would copy it to a new variable, and lose its gradient."""

    def __init__(self, Z: tf.Tensor) -> None:
        tf.Module.__init__(self)
        self.Z = Z


def _as_points(p: Any, kernel: Kernel, features: NeuronFeatures) -> tuple[Kernel, Any, tf.Tensor]:
    """The kernel of the units, their centres as inducing points, and their weights [M, K]."""
    kernel, width = features.covered(kernel), p.mu.shape[-1]
    columns = seen_columns(kernel, width)
    # GPflow would take a Polynomial for a Linear, and a changed kernel for its base class.
    parts = (k for k in (kernel, *kernel.submodules) if isinstance(k, Kernel))
    is_known = not any(isinstance(k, stock.Polynomial) or changes(k) for k in parts)
    is_known &= isinstance(kernel, stock.SquaredExponential | stock.Linear | stock.Combination)
    if not (is_known and features.are_units and len(set(columns)) == features.input_dim):
        raise NotImplementedError
    centres, weights = features.units(kernel)
    return kernel, Centres(centres @ np.eye(width)[columns]), weights


def _pooled(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[N, ..., M·K] to [N, ..., M]."""
    spread = tf.repeat(tf.eye(weights.shape[0], dtype=tf.float64), weights.shape[1], 0)
    return tf.tensordot(values, spread * tf.reshape(weights, [-1, 1]), 1)


@expectation.register(INPUTS, Kernel, NeuronFeatures, NOTHING, NOTHING)
@do_not_convert
def psi1(p: Any, kernel: Kernel, features: NeuronFeatures, *_: None, nghp: Any = None) -> tf.Tensor:
    """E[z(x)], as [N, M]."""
    kernel, points, weights = _as_points(p, kernel, features)
    return _pooled(expectation(p, kernel, points, None, None, nghp=nghp), weights)


@expectation.register(INPUTS, Kernel, NeuronFeatures, Kernel, NeuronFeatures)
@do_not_convert
def psi2(
    p: Any, kernel: Kernel, features: NeuronFeatures, *other: Any, nghp: Any = None
) -> tf.Tensor:
    """E[z(x) z(x)ᵀ], as [N, M, M]."""
    if other[0] is not kernel or other[1] is not features:
        raise NotImplementedError
    kernel, points, weights = _as_points(p, kernel, features)
    half = _pooled(expectation(p, kernel, points, kernel, points, nghp=nghp), weights)
    return _pooled(tf.linalg.matrix_transpose(half), weights)
