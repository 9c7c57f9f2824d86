"""The cheapest neurons: RBF units k(w, ·), which lie in the RKHS of any kernel.

They are the default last layer of a DeepKernel. The layers below give the flexibility there, so
pools and corrections would only cost steps.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..inputs import Array, as_matrix, check_columns, subsample
from .base import Features
from .starts import k_means


class RBFUnits(Features):
    """z(x) = k(w, x)/√k(w, w) for each row w of `W`.

    :param W: [M, H], in the space that the kernel sees: under a DeepKernel, the body's output.
    """

    def __init__(self, W: Any) -> None:
        W = as_matrix(W, "W")
        super().__init__(W.shape[1])
        self.W = gpflow.Parameter(W)

    @classmethod
    def at_centres(cls, H: Array, count: int, rng: np.random.Generator) -> "RBFUnits":
        """`count` units at k-means centres of the rows H."""
        rows = np.unique(subsample(H, max(5000, 20 * count), rng), axis=0)
        if len(rows) <= count:  # Units that start together would never part.
            steps = 0.1 * (rows.std() or 1) * rng.standard_normal((count - len(rows), H.shape[1]))
            return cls(np.vstack([rows, np.resize(rows, steps.shape) + steps]))
        return cls(k_means(rows, count, rng)[0])

    @property
    def num_inducing(self) -> int:
        return self.W.shape[0]

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        check_columns(X.shape[-1], self.input_dim)
        return X  # The kernel slices both arguments.

    def _centres_and_scales(self, kernel: Kernel) -> tuple[tf.Tensor, tf.Tensor]:
        W = tf.convert_to_tensor(self.W)
        if getattr(kernel, "on_sphere", False):
            W = tf.nn.l2_normalize(W, -1, 1e-100)
        return W, tf.math.rsqrt(kernel(W, full_cov=False) + 1e-100)

    def gram(self, kernel: Kernel) -> tf.Tensor:
        W, scales = self._centres_and_scales(kernel)
        return kernel(W) * (scales[:, None] * scales)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        W, scales = self._centres_and_scales(kernel)
        return kernel(W, X) * scales[:, None]

    def cross(self, other: Features, kernel: Kernel) -> tf.Tensor:
        # The reproducing property: ⟨k(w, ·), z⟩ = z(w).
        W, scales = self._centres_and_scales(kernel)
        return tf.transpose(gpflow.covariances.Kuf(other, kernel, W)) * scales[:, None]
