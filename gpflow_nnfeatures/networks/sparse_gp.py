"""A trained SVGP with a DeepKernel, as a network that lacks error bars for its weights."""

from typing import Any

import gpflow
import tensorflow as tf

from ..inputs import Array
from ..kernels.base import FiniteRankKernel
from ..kernels.deep import is_deep
from .traced import TracedNetwork


class SparseGPNetwork(TracedNetwork):
    """The predictive mean of a frozen copy of `model`, whose training rows are X."""

    def __init__(self, model: Any, X: Array) -> None:
        if not (isinstance(model, gpflow.models.SVGP) and is_deep(model.kernel)):
            raise TypeError(
                f"Of GPflow's models, only an SVGP with a DeepKernel can be imported, and this is "
                f"a {type(model).__name__} with a {type(model.kernel).__name__}. Use its own "
                "`predict_y`."
            )
        super().__init__(X.shape[1], model.kernel.variables)
        self.model = gpflow.utilities.deepcopy(model)
        gpflow.set_trainable(self.model, False)
        self.survey(X)

    def forward(self, X: tf.Tensor) -> tf.Tensor:
        return self.model.predict_f(X)[0]


class WithPosterior(FiniteRankKernel):
    """`kernel` plus the covariance that `model` predicts, averaged over its outputs."""

    def __init__(self, kernel: FiniteRankKernel, model: gpflow.models.SVGP) -> None:
        super().__init__(kernel.input_dim)
        self.kernel, self.model = kernel, model

    @property
    def rank(self) -> int:
        return self.kernel.rank

    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        return self.kernel.feature_map(X)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        rows = X if X2 is None else tf.concat([X, X2], -2)
        covariance = tf.reduce_mean(self.model.predict_f(rows, full_cov=True)[1], -3)
        if X2 is not None:
            covariance = covariance[..., : tf.shape(X)[-2], tf.shape(X)[-2] :]
        return self.kernel(X, X2) + covariance

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return self.kernel.K_diag(X) + tf.reduce_mean(self.model.predict_f(X)[1], -1)
