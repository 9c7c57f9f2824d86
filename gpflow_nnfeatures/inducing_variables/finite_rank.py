"""The weights of a finite-rank kernel's own feature map, as inducing variables."""

import tensorflow as tf
from gpflow.inducing_variables import SharedIndependentInducingVariables
from gpflow.kernels import Kernel

from ..expansions.overrides import require_unchanged
from ..inputs import check_count
from ..kernels.base import FiniteRankKernel
from .base import Features


class FiniteRankFeatures(Features):
    """The weights w of f = φ(x)·w as inducing variables, so that Kuu = I and Kuf = φ(x).

    :param num_inducing: how many of the first entries of φ. With all of them the bound is tight.
    :param name: as for any GPflow module.
    """

    def __init__(self, num_inducing: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self._num_inducing = check_count(num_inducing, "num_inducing")

    @property
    def num_inducing(self) -> int:
        return self._num_inducing

    def _checked(self, kernel: Kernel) -> FiniteRankKernel:
        if not isinstance(kernel, FiniteRankKernel):
            raise TypeError(
                f"These features are the weights of a finite-rank kernel. With "
                f"{type(kernel).__name__} they give no bound: use the kernel they were made for."
            )
        require_unchanged(kernel)
        if kernel.rank < self.num_inducing:
            raise ValueError(
                f"{self.num_inducing} features exceed the kernel's rank, {kernel.rank}. "
                "Make the features from this kernel."
            )
        return kernel

    def is_orthonormal(self, kernel: Kernel) -> bool:
        return True

    def gram(self, kernel: Kernel) -> tf.Tensor:
        self._checked(kernel)
        return tf.eye(self.num_inducing, dtype=tf.float64)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        return tf.transpose(self._checked(kernel).feature_map(X)[:, : self.num_inducing])


class SharedFiniteRankFeatures(SharedIndependentInducingVariables):
    """The same for several outputs. GPflow's own wrapper would add jitter to the identity."""

    def __init__(self, num_inducing: int) -> None:
        super().__init__(FiniteRankFeatures(num_inducing))
