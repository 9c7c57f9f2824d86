"""Import this to draw whole functions from our features with GPflux's `efficient_sample`.

A draw is f(x) = Kfu·Kuu⁻¹·u + r(x), with u from q(u) and r from a GP of covariance Kff − Qff. The
first term is a network. The residual r is drawn exactly, where it is asked for: rows at which it is
still uncertain become anchors, and between anchors it is interpolated. So a draw agrees with itself
from call to call, has a gradient, and costs O(M + anchors) a row once the anchors are dense.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel
from gpflux.sampling import KernelWithFeatureDecomposition, efficient_sample
from gpflux.sampling.sample import Sample
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from .expansions.overrides import require_unchanged
from .inducing_variables.base import Features
from .inducing_variables.stock_faults import ignores_active_dims, unsliced_parts
from .inputs import Array
from .tensors import as_tensor, do_not_convert

# The share of k(x, x) that may stay undrawn.
TOLERANCE = 1e-9
MAX_ANCHORS = 8192
_BATCH = 1024


class FunctionSample(Sample):
    """One function, [N, D] to [N, P]. It holds a copy of the model and ignores later training."""

    def __init__(
        self, features: Features, kernel: Kernel, q_mu: Any, q_sqrt: Any, whiten: bool
    ) -> None:
        self.features, self.kernel = gpflow.utilities.deepcopy([features, kernel])
        self.Luu = tf.linalg.cholesky(Kuu(features, kernel, jitter=gpflow.default_jitter()))
        u, noise = tf.convert_to_tensor(q_mu), tf.random.normal(q_mu.shape, dtype=tf.float64)
        if q_sqrt is not None and len(q_sqrt.shape) == 2:
            u += q_sqrt * noise
        elif q_sqrt is not None:
            u += tf.einsum("pij,jp->ip", tf.linalg.band_part(q_sqrt, -1, 0), noise)
        self.whitened_u = u if whiten else tf.linalg.triangular_solve(self.Luu, u)
        self.rng = np.random.default_rng(int(tf.random.uniform([], maxval=2**62, dtype=tf.int64)))
        self.anchors: Array | None = None
        self.anchor_features = np.zeros((u.shape[0], 0))
        self.factor = np.zeros((0, 0))  # The Cholesky factor of Kff − Qff at the anchors.
        self.innovations = np.zeros((0, u.shape[1]))

    def _whitened_features(self, X: TensorType) -> tf.Tensor:
        return tf.linalg.triangular_solve(self.Luu, Kuf(self.features, self.kernel, X))

    @do_not_convert
    def __call__(self, X: TensorType) -> tf.Tensor:
        X = as_tensor(X)
        features = self._whitened_features(X)
        state = tf.numpy_function(self._cover, [X, features], [tf.float64] * 3)
        anchors, on_anchors, on_features = map(tf.stop_gradient, state)
        anchors.set_shape([None, X.shape[-1]])
        on_anchors.set_shape([None, self.whitened_u.shape[1]])
        on_features.set_shape(self.whitened_u.shape)
        network = tf.matmul(features, on_features, transpose_a=True)
        return network + self.kernel(X, anchors) @ on_anchors

    def _cover(self, X: Array, features: Array) -> tuple[Array, Array, Array]:
        """Draw the residual at X. Returns the anchors, their weights and those of the features."""
        if self.anchors is None:
            self.anchors = X[:0]
        for start in range(0, len(X), _BATCH):
            self._add_anchors(
                self.anchors, X[start : start + _BATCH], features[:, start : start + _BATCH]
            )
        weights = _solve(self.factor, self.innovations, trans="T")
        return self.anchors, weights, self.whitened_u.numpy() - self.anchor_features @ weights

    def _add_anchors(self, anchors: Array, X: Array, features: Array) -> None:
        rows = tf.constant(X)
        # With two arguments a White summand is zero: a function has no noise.
        own, cross = self.kernel(rows, rows).numpy(), self.kernel(anchors, rows).numpy()
        known = _solve(self.factor, cross - self.anchor_features.T @ features)
        scale = np.sqrt(np.diag(own)) + 1e-150
        unknown = (own - features.T @ features - known.T @ known) / np.outer(scale, scale)
        if np.diag(unknown).max() <= TOLERANCE:
            return
        # A small nugget keeps the factor sound when later rows fall very near an anchor.
        factor, order, rank, _ = dpstrf(unknown + TOLERANCE / 100 * np.eye(len(X)), TOLERANCE, 1)
        new = order[:rank] - 1
        if len(anchors) + rank > MAX_ANCHORS:
            raise ValueError(
                f"This draw would need more than {MAX_ANCHORS} anchors. Take a new draw, and "
                f"evaluate it at no more than {MAX_ANCHORS} distinct rows in all."
            )
        corner = scale[new, None] * np.tril(factor[:rank, :rank])
        self.factor = np.block(
            [[self.factor, np.zeros((len(anchors), rank))], [known[:, new].T, corner]]
        )
        self.anchors = np.vstack([anchors, X[new]])
        self.anchor_features = np.hstack([self.anchor_features, features[:, new]])
        fresh = self.rng.standard_normal((rank, self.innovations.shape[1]))
        self.innovations = np.vstack([self.innovations, fresh])


def _solve(lower: Array, right: Array, trans: str = "N") -> Array:
    return solve_triangular(lower, right, trans, lower=True) if len(lower) else right


@efficient_sample.register(Features, (Kernel, KernelWithFeatureDecomposition), object)
def sample_function(
    features: Features, kernel: Kernel, q_mu: Any, *, q_sqrt: Any = None, whiten: bool = False
) -> Sample:
    return FunctionSample(features, kernel, q_mu, q_sqrt, whiten)


@Kuu.register(Features, KernelWithFeatureDecomposition)
def Kuu_decomposed(features: Features, kernel: Any, *, jitter: float = 0.0) -> tf.Tensor:
    """GPflux's own sampler needs this wrapper. Ours does not, and looks through it."""
    return Kuu(features, kernel._kernel, jitter=jitter)


@Kuf.register(Features, KernelWithFeatureDecomposition, object)
@do_not_convert
def Kuf_decomposed(features: Features, kernel: Any, Xnew: TensorType) -> tf.Tensor:
    X = kernel.slice(as_tensor(Xnew), None)[0]
    if parts := unsliced_parts(kernel._kernel, X.shape[-1]):
        remedy = "Pass the kernel itself, since our features need no decomposition"
        raise ignores_active_dims(type(kernel).__name__, parts[0], remedy)
    require_unchanged(kernel)
    return Kuf(features, kernel._kernel, X)
