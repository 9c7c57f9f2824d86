"""What every `from_data` asks of the data: are they in range, and how much prior is explained?"""

import warnings
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from scipy.cluster.vq import kmeans2
from scipy.linalg import solve_triangular

from ..expansions.ridge import RidgeExpansion, ridge_expansion
from ..inputs import Array, subsample
from ..kernels.base import active_columns
from ..kernels.dot_product import ExponentialGrowthKernel
from .base import Features


def checked_rows(X: Any, kernel: Kernel) -> tuple[Array, RidgeExpansion]:
    """The kernel's columns of X and its ridge expansion, once they are known to suit each other."""
    X = active_columns(kernel, X)
    expansion = ridge_expansion(kernel, X.shape[1])
    if isinstance(kernel, ExponentialGrowthKernel):
        # Beside a prior variance of e³⁶, float64 cannot see a noise of 1.
        kernel.check_exponents(np.square(X / np.asarray(kernel.lengthscales)).sum(1), 36.0)
    expansion.embed(tf.constant(X))
    ridge_expansion(kernel, X.shape[1], X)
    if expansion.sphere_dim is None or expansion.is_lifted:
        scaled = expansion.scale(tf.constant(X)).numpy()
        spread, centre = scaled.std(0), np.abs(scaled.mean(0))
        is_off = (spread > 30) | (centre > 10 * np.maximum(spread, 1))
        if 0 < spread.max() < 1e-3:
            is_off = spread > 0
        if is_off.any():
            column = int(np.argmax(is_off))
            warnings.warn(
                f"X needs standardising: in the kernel's lengthscales, column {column} is centred "
                f"{centre[column]:.3g} from zero with spread {spread[column]:.3g}, and training "
                "from there tends to stall. Subtract each column's mean and divide by its spread, "
                "and start the lengthscales near 1.",
                stacklevel=2,
            )
    return X, expansion


def k_means(rows: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """`count` centres of more distinct rows than that, and the cluster of each row."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        return kmeans2(rows, subsample(rows, count, rng), minit="matrix")


def explained_share(features: Features, kernel: Kernel, X: Any) -> float:
    """tr(Qff)/tr(Kff) on sliced rows."""
    X = tf.convert_to_tensor(X)
    prior = kernel(X, full_cov=False, presliced=True)
    return share_of_prior(features.gram(kernel), features.evaluate(kernel, X), prior)


def share_of_prior(gram: tf.Tensor, values: tf.Tensor, prior: tf.Tensor) -> float:
    lower = np.linalg.cholesky(gram + gpflow.default_jitter() * np.eye(gram.shape[0]))
    total = float(np.sum(prior))
    return float(np.sum(solve_triangular(lower, values, lower=True) ** 2)) / total if total else 1.0
