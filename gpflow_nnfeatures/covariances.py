"""GPflow's `Kuu` and `Kuf` for every family: slicing, checks, batch dimensions and jitter, once."""

import tensorflow as tf
from check_shapes import check_shapes
from gpflow.base import TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel

from .inducing_variables.base import Features
from .inputs import check_columns
from .kernels.base import as_tensor


@Kuu.register(Features, Kernel)
@check_shapes("features: [M, ., 1]", "return: [M, M]")
def Kuu_features(features: Features, kernel: Kernel, *, jitter: float = 0.0) -> tf.Tensor:
    kernel = features.covered(kernel)
    gram = features.gram(kernel)
    if features.is_orthonormal(kernel):
        return gram  # Jitter would only loosen the bound.
    return gram + jitter * tf.eye(features.num_inducing, dtype=gram.dtype)


@Kuf.register(Features, Kernel, object)
def Kuf_features(features: Features, kernel: Kernel, Xnew: TensorType) -> tf.Tensor:
    """[M, batch..., N]."""
    kernel = features.covered(kernel)
    X, _ = kernel.slice(as_tensor(Xnew), None)
    check_columns(X.shape[-1], features.input_dim or getattr(kernel, "input_dim", None))
    X = tf.debugging.check_numerics(X, "X has NaN or infinite values. Drop or fill those rows")
    if X.shape.rank == 2:
        return features.evaluate(kernel, X)
    width = tf.shape(X)[-1] if X.shape[-1] is None else X.shape[-1]
    values = features.evaluate(kernel, tf.reshape(X, [-1, width]))
    values = tf.reshape(values, tf.concat([[features.num_inducing], tf.shape(X)[:-1]], 0))
    return tf.ensure_shape(values, tf.TensorShape([features.num_inducing]) + X.shape[:-1])
