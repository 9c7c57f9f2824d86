"""Features of a DeepKernel are features of its top kernel, applied to the body's output.

Kuu does not involve the body at all. The posterior runs it once, and then is the top kernel's own.
"""

from typing import Any

import tensorflow as tf
from gpflow.base import MeanAndVariance, TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.inducing_variables import MultioutputInducingVariables
from gpflow.kernels import MultioutputKernel
from gpflow.posteriors import BasePosterior, create_posterior, get_posterior_class

from ..inducing_variables.base import Features
from ..kernels.deep import DeepKernel
from ..tensors import do_not_convert, inner
from .posteriors import BatchedPosterior, DensePosterior


class DeepPosterior(BatchedPosterior):
    """The top kernel's posterior at h(x), plus the variance outside the training range."""

    def _top(self) -> Any:
        parts = self.kernel.kernel, self.X_data, self.q_mu, self.q_sqrt, self.whiten
        return create_posterior(*parts, precompute_cache=None)

    def _precompute(self) -> Any:
        return self._top()._precompute()

    @do_not_convert
    def _conditional_fused(
        self, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        return self._through_body(self._top()._conditional_fused, Xnew, full_cov, full_output_cov)

    @do_not_convert
    def _conditional_with_precompute(
        self, cache: Any, Xnew: TensorType, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        def predict(*arguments: Any) -> MeanAndVariance:
            return self._top()._conditional_with_precompute(cache, *arguments)

        return self._through_body(predict, Xnew, full_cov, full_output_cov)

    def _through_body(
        self, predict: Any, X: TensorType, full_cov: bool, full_output_cov: bool
    ) -> MeanAndVariance:
        X = self.kernel.sliced(X)
        mean, cov = predict(self.kernel.embed(X), full_cov, full_output_cov)
        r, identity = self.kernel.outside(X), tf.eye(tf.shape(mean)[-1], dtype=tf.float64)
        if not full_cov:
            growth = tf.reduce_sum(r * r, -1, keepdims=True)
            return mean, cov + (growth[..., None] * identity if full_output_cov else growth)
        if full_output_cov:
            return mean, cov + inner(r, None)[..., None, :, None] * identity[:, None]
        return mean, cov + inner(r, None)[..., None, :, :]


@get_posterior_class.register(DeepKernel, (Features, MultioutputInducingVariables))
def posterior_class_of_last_layer(kernel: DeepKernel, features: Any) -> type[BasePosterior]:
    if isinstance(kernel.kernel, MultioutputKernel) == isinstance(features, Features):
        raise TypeError(
            "A multi-output kernel on top of a DeepKernel needs its features in a multi-output "
            "wrapper, such as SharedIndependentInducingVariables, and any other needs them bare."
        )
    if isinstance(features, Features) and not features.is_last_layer(kernel):
        return DensePosterior
    return DeepPosterior


@Kuu.register(MultioutputInducingVariables, DeepKernel)
def Kuu_of_latents(features: Any, kernel: DeepKernel, *, jitter: float = 0.0) -> tf.Tensor:
    return Kuu(features, kernel.kernel, jitter=jitter)


@Kuf.register(MultioutputInducingVariables, DeepKernel, object)
def Kuf_of_latents(features: Any, kernel: DeepKernel, Xnew: TensorType) -> tf.Tensor:
    return Kuf(features, kernel.kernel, kernel.embed(kernel.sliced(Xnew)))
