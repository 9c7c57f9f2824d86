"""GPflow's `Kuu` and `Kuf` for every family: slicing, checks, batch dimensions and jitter, once."""

import tensorflow as tf
from gpflow.base import TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel, SeparateIndependent

from ..inducing_variables.base import Features
from ..inducing_variables.finite_rank import SharedFiniteRankFeatures
from ..inducing_variables.stock_faults import check_slicing
from ..tensors import as_tensor, do_not_convert, with_shape


@Kuu.register(Features, Kernel)
@do_not_convert
def Kuu_features(features: Features, kernel: Kernel, *, jitter: float = 0.0) -> tf.Tensor:
    """[M, M]."""
    kernel = features.innermost(kernel)
    gram = features.gram(kernel)
    if features.is_orthonormal(kernel):
        return gram  # Jitter would only loosen the bound.
    if isinstance(jitter, float) and not jitter:
        return gram
    return gram + jitter * tf.eye(features.num_inducing, dtype=gram.dtype)


@Kuf.register(Features, Kernel, object)
@do_not_convert
def Kuf_features(features: Features, kernel: Kernel, Xnew: TensorType) -> tf.Tensor:
    """[M, batch..., N]."""
    X = as_tensor(Xnew)
    check_slicing(kernel, X.shape[-1])
    kernel = features.covered(kernel)
    if features.is_last_layer(kernel):
        return Kuf(features, kernel.kernel, kernel.embed(kernel.sliced(X)))
    X = features.slice(kernel, X)
    if X.shape.rank == 2:
        return features.evaluate(kernel, X)
    width = tf.shape(X)[-1] if X.shape[-1] is None else X.shape[-1]
    values = features.evaluate(kernel, tf.reshape(X, [-1, width]))
    values = tf.reshape(values, tf.concat([[features.num_inducing], tf.shape(X)[:-1]], 0))
    return with_shape(values, tf.TensorShape([features.num_inducing]) + X.shape[:-1])


@Kuu.register(SharedFiniteRankFeatures, SeparateIndependent)
def Kuu_shared_weights(
    features: SharedFiniteRankFeatures, kernel: SeparateIndependent, *, jitter: float = 0.0
) -> tf.Tensor:
    """[outputs, M, M]."""
    return tf.stack([Kuu(features.inducing_variable, k) for k in kernel.kernels])
