"""The path for orthonormal features: with Kuu = I, an SVGP needs no Cholesky and no solve."""

import tensorflow as tf
from check_shapes import inherit_check_shapes
from gpflow.base import MeanAndVariance, TensorType
from gpflow.covariances import Kuf
from gpflow.inducing_variables import InducingVariables
from gpflow.kernels import Kernel
from gpflow.kullback_leiblers import gauss_kl, prior_kl
from gpflow.posteriors import BasePosterior, IndependentPosteriorSingleOutput, get_posterior_class

from .inducing_variables.base import Features

MIN_BLOCK = 128


class OrthonormalPosterior(IndependentPosteriorSingleOutput):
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
            width = max(MIN_BLOCK, -(-size // 4))
            for start in range(0, size, width):
                block = lower[:, start:, start : start + width]
                cov += gram(tf.matmul(block, A[..., None, start:, :], transpose_a=True))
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
    return IndependentPosteriorSingleOutput


@prior_kl.register(Features, Kernel, object, object)
def prior_kl_of_features(
    features: Features, kernel: Kernel, q_mu: TensorType, q_sqrt: TensorType, whiten: bool = False
) -> tf.Tensor:
    if features.is_orthonormal(features.innermost(kernel)):
        return gauss_kl(q_mu, q_sqrt)
    dense = prior_kl.dispatch_or_raise(InducingVariables, Kernel, object, object)
    return dense(features, kernel, q_mu, q_sqrt, whiten)
