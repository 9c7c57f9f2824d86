"""How much of a kernel's prior variance some inducing variables explain.

That part is the diagonal of Qff = Kfu·Kuu⁻¹·Kuf. The ELBO pays for the rest, so a start that
explains more is a better start.
"""

from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel
from scipy.linalg import solve_triangular

from ..batches import array_in_batches
from ..inputs import Array, as_matrix
from .base import Features, as_features


def _explained_by(gram: tf.Tensor) -> Callable[[tf.Tensor], Array]:
    """From Kuu with its jitter, the function from Kuf to the diagonal of Qff."""
    lower = np.linalg.cholesky(gram)
    return lambda values: np.sum(solve_triangular(lower, values, lower=True) ** 2, 0)


def nystrom_residual(features: Any, kernel: Kernel, X: Any) -> Array:
    """The prior variance at each row that the features do not explain:

        k(x, x) − Kfu·Kuu⁻¹·Kuf

    It is a lower bound on the predictive variance of any SVGP with these features. It knows nothing
    of where the data lie, so it is no error bar: `from_network` gives those.

    :param features: any of our families, `InducingPoints`, or an array of centres [M, D].
    :param kernel: a single-output kernel that they serve.
    :param X: the rows, [N, D].
    :return: [N].
    """
    features = as_features(features)
    explained = _explained_by(Kuu(features, kernel, jitter=gpflow.default_jitter()))
    return array_in_batches(
        lambda rows: kernel(rows, full_cov=False) - explained(Kuf(features, kernel, rows)),
        as_matrix(X),
    )


def explained_share(features: Features, kernel: Kernel, X: Any) -> float:
    """tr(Qff)/tr(Kff) on sliced rows."""
    X = tf.convert_to_tensor(X)
    prior = kernel(X, full_cov=False, presliced=True)
    return share_of_prior(features.gram(kernel), features.evaluate(kernel, X), prior)


def share_of_prior(gram: tf.Tensor, values: tf.Tensor, prior: tf.Tensor) -> float:
    """The same from Kuu without its jitter, Kuf and the diagonal of Kff."""
    explained = _explained_by(gram + gpflow.default_jitter() * np.eye(gram.shape[0]))(values)
    return float(explained.sum() / total) if (total := np.sum(prior)) else 1.0
