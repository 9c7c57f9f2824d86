"""Any stock sparse model as independent latent GPs, which `whitened` can work on.

Latents with the same features and kernel form a group, and share a Kuu. Either all are in one
group, or each has its own.
"""

from collections.abc import Callable
from typing import Any

import gpflow
import tensorflow as tf
from gpflow import inducing_variables as stock
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel, LinearCoregionalization, MultioutputKernel
from gpflow.posteriors import get_posterior_class

from ..expansions.pools import sliced, units_of
from ..expansions.radial import shape_of
from ..inducing_variables.base import Features, latents
from ..inducing_variables.finite_rank import SharedFiniteRankFeatures
from ..kernels.neuron import NeuronKernel
from ..plugin.last_layer import DeepPosterior
from ..tensors import with_shape

INDEPENDENT = (
    gpflow.kernels.SharedIndependent,
    gpflow.kernels.SeparateIndependent,
    LinearCoregionalization,
)
Cross = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class Latents:
    """The structure of a model. It holds no values, so it stays true as the model trains."""

    def __init__(self, model: Any) -> None:
        self.model, features, kernel = model, model.inducing_variable, model.kernel
        posterior_class = get_posterior_class(kernel, features)
        self.deep = kernel if posterior_class is DeepPosterior else None
        self.kernel = kernel = kernel.kernel if self.deep else kernel
        is_wrapped = isinstance(features, stock.MultioutputInducingVariables)
        is_multioutput = isinstance(kernel, MultioutputKernel)
        self.is_joint = is_multioutput and type(features) is stock.InducingPoints
        self.is_mixed = is_wrapped and isinstance(kernel, LinearCoregionalization)
        is_independent = is_wrapped and type(kernel) in INDEPENDENT
        self.groups = latents(features, kernel) if is_independent else [(features, kernel)]
        is_builtin = posterior_class.__module__.startswith("gpflow")  # Or of this package.
        self.is_known = is_builtin and (is_independent or self.is_joint or not is_multioutput)
        # GPflow's own wrappers add jitter even to an identity.
        self.is_orthonormal = (
            not is_wrapped or isinstance(features, SharedFiniteRankFeatures)
        ) and all(
            isinstance(part, Features) and part.is_orthonormal(part.innermost(k))
            for part, k in self.groups
        )
        self.count = model.q_mu.shape[1] if hasattr(model, "q_mu") else model.num_latent_gps
        self.size = model.q_mu.shape[0] if self.is_joint else int(features.num_inducing)

    def prior(self, dtype: tf.DType) -> tuple[tf.Tensor | None, Cross]:
        """Kuu [groups, M, M] in float64, or None for the identity, and a function of rows.

        That gives Kuf [groups, M, N] in the precision `dtype`, and k(x, x) as [groups, N].
        """
        make = self._joint if self.is_joint else self._group
        grams, crosses = zip(
            *(make(part, kernel, dtype) for part, kernel in self.groups), strict=True
        )

        def at(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            H = self.deep.embed(self.deep.sliced(X)) if self.deep else X
            values, diagonals = zip(*(cross(H) for cross in crosses), strict=True)
            values = tf.stack([tf.cast(value, dtype) for value in values])
            return with_shape(values, [len(crosses), self.size, None]), tf.stack(diagonals)

        if self.is_orthonormal:
            return None, at
        K = with_shape(tf.stack(grams), [len(grams), self.size, self.size])
        return K + gpflow.default_jitter() * tf.eye(self.size, dtype=tf.float64), at

    def _group(self, features: Any, kernel: Kernel, dtype: tf.DType) -> tuple[Any, Cross]:
        def diagonal(X: tf.Tensor) -> tf.Tensor:
            return kernel(X, full_cov=False)

        is_combination = isinstance(kernel, gpflow.kernels.Combination)
        if type(features) is stock.InducingPoints and (is_combination or shape_of(kernel)):
            Z = sliced(kernel, tf.convert_to_tensor(features.Z))
            units, ones = units_of(kernel, Z[:, None]), tf.ones([self.size, 1], tf.float64)
            if is_combination:  # Only the kernel itself knows of any white noise in it.
                gram = Kuu(features, kernel)
            else:
                gram = tf.linalg.set_diag(units.at_members(ones, slice(1)), diagonal(features.Z))
            return gram, lambda X: (units.at_rows(ones, sliced(kernel, X), dtype), diagonal(X))
        if type(kernel) is NeuronKernel and self.is_orthonormal and self.size == kernel.rank:
            return None, lambda X: kernel.at_rows(sliced(kernel, X), dtype)
        if isinstance(features, Features):
            features = features.for_one_step(dtype)
        gram = None if self.is_orthonormal else Kuu(features, kernel)
        return gram, lambda X: (Kuf(features, kernel, X), diagonal(X))

    def _joint(self, points: Any, kernel: Any, dtype: tf.DType) -> tuple[Any, Cross]:
        """Bare points hold every output, so this is one GP on pairs of a row and an output."""

        def cross(X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            diagonal = kernel(X, full_cov=False, full_output_cov=False)
            return tf.reshape(Kuf(points, kernel, X), [self.size, -1]), tf.reshape(diagonal, [-1])

        return tf.reshape(Kuu(points, kernel), [self.size, self.size]), cross

    def outputs(self, X: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tuple[Any, Any]:
        """What `predict_f` gives, from the marginals [latents, N] of the latents."""
        if self.is_joint:
            mean, variance = (tf.reshape(A, [tf.shape(X)[0], -1]) for A in (mean, variance))
        else:
            mean, variance = tf.transpose(mean), tf.transpose(variance)
        if self.is_mixed:
            W = tf.transpose(self.kernel.W)
            mean, variance = mean @ W, variance @ tf.square(W)
        if self.deep:
            outside = self.deep.outside(self.deep.sliced(X))
            variance += tf.reduce_sum(tf.square(outside), -1, keepdims=True)
        return mean + self.model.mean_function(X), variance
