"""An SVGP's posterior with our features, which gives GPflow's numbers in less time.

With Kuu = I it needs no Cholesky and no solve. With any other Kuu, a training step takes the
short cut in `whitened`.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from check_shapes import inherit_check_shapes
from gpflow.base import MeanAndVariance, TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel
from gpflow.kullback_leiblers import gauss_kl, prior_kl
from gpflow.posteriors import BasePosterior, IndependentPosteriorSingleOutput, get_posterior_class

from ..batches import even_slices, in_batches
from ..inducing_variables.base import Features
from ..tensors import as_tensor, do_not_convert, with_shape
from .whitened import marginals, unwhitened_kl

MIN_BLOCK = 128
BATCH_ROWS = 8192


class BatchedPosterior(BasePosterior):
    """Predicts the marginals of many rows in batches, so that memory does not grow with N·M."""

    @do_not_convert
    def fused_predict_f(
        self, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        return self._by_rows(super().fused_predict_f, Xnew, full_cov, full_output_cov)

    @do_not_convert
    def predict_f(
        self, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        return self._by_rows(super().predict_f, Xnew, full_cov, full_output_cov)

    def _by_rows(self, predict: Any, X: Any, full_cov: bool, outputs: bool) -> MeanAndVariance:
        # In a graph the rows are a training batch, and a loop would only slow their gradient.
        if full_cov or not tf.executing_eagerly() or len(getattr(X, "shape", ())) != 2:
            return predict(X, full_cov, outputs)
        X = X if isinstance(X, np.ndarray) else as_tensor(X)
        return in_batches(lambda rows: predict(rows, full_cov, outputs), X, size=BATCH_ROWS)


class DensePosterior(BatchedPosterior, IndependentPosteriorSingleOutput):
    """`marginals` for the variances of a matrix of rows, and GPflow's own code for the rest."""

    @do_not_convert
    def _conditional_fused(
        self, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        Xnew = as_tensor(Xnew)
        if full_cov or self.q_sqrt is None or Xnew.shape.rank != 2:
            return super()._conditional_fused(Xnew, full_cov, full_output_cov)
        features = self.X_data.for_one_step()
        is_diagonal = self.whiten and len(self.q_sqrt.shape) == 2
        mean, change = marginals(
            _jittered_gram(features, self.kernel),
            Kuf(features, self.kernel, Xnew)[None],
            tf.transpose(self.q_mu),
            tf.transpose(self.q_sqrt) if is_diagonal else lower_root(self.q_sqrt),
            self.whiten,
        )
        mean, variance = map(tf.transpose, (mean, self.kernel(Xnew, full_cov=False) + change))
        return self._post_process_mean_and_cov(mean, variance, full_cov, full_output_cov)


def lower_root(q_sqrt: TensorType) -> tf.Tensor:
    """[latents, M, M] from either of GPflow's two layouts."""
    if len(q_sqrt.shape) == 2:
        return tf.linalg.diag(tf.transpose(q_sqrt))
    return tf.linalg.band_part(q_sqrt, -1, 0)


def _jittered_gram(features: Features, kernel: Kernel) -> tf.Tensor:
    """[1, M, M]."""
    size = features.num_inducing
    return with_shape(Kuu(features, kernel, jitter=gpflow.default_jitter()), [size, size])[None]


class OrthonormalPosterior(BatchedPosterior, IndependentPosteriorSingleOutput):
    """mean = Kfu·m and covariance = Kff − Kfu·Kuf + Kfu·S·Kuf, whitened or not."""

    @inherit_check_shapes
    def _conditional_fused(
        self, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        A = Kuf(self.X_data, self.kernel, Xnew)
        if A.shape.rank > 2:
            A = tf.experimental.numpy.moveaxis(A, 0, -2)  # [batch..., M, N]
        mean = tf.matmul(A, self.q_mu, transpose_a=True)

        def gram(B: tf.Tensor) -> tf.Tensor:
            return tf.matmul(B, B, transpose_a=True) if full_cov else tf.reduce_sum(B * B, -2)

        latent_axis = -3 if full_cov else -2
        cov = tf.expand_dims(self.kernel(Xnew, full_cov=full_cov) - gram(A), latent_axis)
        if self.q_sqrt is None:
            cov = tf.repeat(cov, tf.shape(self.q_mu)[-1], latent_axis)
        elif self.q_sqrt.shape.rank == 3:
            lower = tf.linalg.band_part(self.q_sqrt, -1, 0)
            # A few blocks of columns skip most of the zeros above the diagonal.
            size = self.X_data.num_inducing
            for span in even_slices(size, size // MIN_BLOCK):
                block = lower[:, span.start :, span]
                cov += gram(tf.matmul(block, A[..., None, span.start :, :], transpose_a=True))
        elif full_cov:
            cov += gram(tf.transpose(self.q_sqrt)[:, :, None] * A[..., None, :, :])
        else:
            cov += tf.matmul(tf.square(self.q_sqrt), A * A, transpose_a=True)
        if not full_cov:
            cov = tf.linalg.matrix_transpose(cov)
        return self._post_process_mean_and_cov(mean, cov, full_cov, full_output_cov)


@get_posterior_class.register(Kernel, Features)
def posterior_class_of_features(kernel: Kernel, features: Features) -> type[BasePosterior]:
    if features.is_orthonormal(features.innermost(kernel)):
        return OrthonormalPosterior
    return DensePosterior


@prior_kl.register(Features, Kernel, object, object)
def prior_kl_of_features(
    features: Features, kernel: Kernel, q_mu: TensorType, q_sqrt: TensorType, whiten: bool = False
) -> tf.Tensor:
    if whiten or features.is_orthonormal(features.innermost(kernel)):
        return gauss_kl(q_mu, q_sqrt)
    return unwhitened_kl(_jittered_gram(features, kernel), tf.transpose(q_mu), lower_root(q_sqrt))
