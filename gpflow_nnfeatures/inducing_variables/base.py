"""What every family of our inducing variables shares.

An inducing point reads f at one place. More generally, an inducing variable can be u = ⟨f, z⟩ for
any function z in the kernel's RKHS: the space of sums of k(x, ·), with ⟨k(x, ·), z⟩ = z(x). We call
such a z a feature. It has Kuf = z(x) and Kuu = ⟨z, z′⟩, and GPflow needs nothing else. Every family
scales z to unit norm, so that GPflow's absolute jitter is relative too.
"""

import abc
import copy
from typing import Any

import gpflow
import tensorflow as tf
from gpflow.kernels import Kernel

from ..expansions.overrides import require_unchanged
from ..inputs import as_matrix, check_columns
from ..kernels.base import signals_of
from ..kernels.deep import DeepKernel
from ..tensors import require, require_float64

MAX_FEATURES = 16_384  # For a Kuu that must be factorised: at this size it takes 2 GiB.


class Features(gpflow.inducing_variables.InducingVariables):
    """A family implements `gram` and `evaluate`; `Kuu` and `Kuf` do the rest.

    Both raise a TypeError or ValueError, with the remedy, for a kernel that they cannot serve.

    :param input_dim: the number of columns that the kernel sees, if that is fixed.
    :param name: as for any GPflow module.
    """

    _precision = tf.float64

    def __init__(self, input_dim: int | None = None, name: str | None = None) -> None:
        require_float64()
        super().__init__(name=name)
        self.input_dim = input_dim

    @property
    @abc.abstractmethod
    def num_inducing(self) -> int:
        """M, the number of inducing variables."""

    @property
    def shape(self) -> tuple[int, None, int]:
        """(M, None, 1). The width stays open, since `active_dims` makes it differ from X's."""
        return self.num_inducing, None, 1

    @abc.abstractmethod
    def gram(self, kernel: Kernel) -> tf.Tensor:
        """Kuu without its jitter: the inner products ⟨z, z′⟩.

        :param kernel: the `innermost` kernel.
        :return: [M, M].
        """

    @abc.abstractmethod
    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """Kuf: the value z(x) of each feature at each row.

        :param kernel: the `innermost` kernel.
        :param X: [N, D], the result of `slice`.
        :return: [M, N].
        """

    def is_orthonormal(self, kernel: Kernel) -> bool:
        """Whether a model may skip the Cholesky factorisation of Kuu.

        :param kernel: the `innermost` kernel.
        :return: True if `gram` is the identity by construction.
        """
        return False

    def cross(self, other: "Features", kernel: Kernel) -> tf.Tensor | None:
        """The inner products ⟨z, z′⟩ with another family, by which the two can be joined.

        :param other: M′ features of the same kernel.
        :param kernel: the `innermost` kernel.
        :return: [M, M′], or None where this family knows no formula.
        """
        return None

    def for_one_step(self, precision: tf.DType = tf.float64) -> "Features":
        """These features, free to share work between Kuu and Kuf while no parameter changes.

        :param precision: the least that Kuf needs. A family may give it in this, or in float64.
        :return: features with the same values.
        """
        view = copy.copy(self)
        view.__dict__.update(_precision=precision)  # Plain assignment would be tracked.
        return view

    def covered(self, kernel: Kernel) -> Kernel:
        """The part of a kernel whose RKHS holds these features.

        :param kernel: the model's kernel.
        :return: k of `k + White`, and any kernel that is no sum as it is.
        """
        if not isinstance(kernel, gpflow.kernels.Sum):
            return kernel
        require_unchanged(kernel)
        signals = list(signals_of(kernel).values())
        if len(signals) != 1:
            raise TypeError(
                f"One {type(self).__name__} cannot cover a sum of {len(signals)} kernels. Call "
                "`from_data` with the sum, or use ConcatenatedFeatures([...], summands=[...])."
            )
        return signals[0]

    def is_last_layer(self, kernel: Kernel) -> bool:
        """Whether these features act on a network's output, and not on X.

        :param kernel: the model's kernel.
        :return: True if it is a DeepKernel, and these are features of its top kernel.
        """
        return isinstance(kernel, DeepKernel)

    def innermost(self, kernel: Kernel) -> Kernel:
        """The kernel that `gram` and `evaluate` take.

        :param kernel: the model's kernel.
        :return: the `covered` kernel, or that on top of its network.
        """
        kernel = self.covered(kernel)
        return self.innermost(kernel.kernel) if self.is_last_layer(kernel) else kernel

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """The columns of X that `evaluate` takes.

        :param kernel: the `innermost` kernel.
        :param X: [..., N, D], with all columns.
        :return: [..., N, columns], known to be finite.
        """
        return self._checked_rows(kernel, kernel.slice(X, None)[0])

    def _checked_rows(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """The sliced X, once it is known to be finite and of the right width."""
        check_columns(X.shape[-1], self.input_dim or getattr(kernel, "input_dim", None))
        is_finite = tf.reduce_all(tf.math.is_finite(X))
        require(is_finite, "X has NaN or infinite values, or masked ones. Drop or fill those rows.")
        return X


def as_features(features: Any) -> gpflow.inducing_variables.InducingVariables:
    """Inducing variables as they are, and an array as inducing points."""
    if isinstance(features, gpflow.inducing_variables.InducingVariables):
        return features
    return gpflow.inducing_variables.InducingPoints(as_matrix(features, "The centres"))


def latents(wrapper: Any, kernel: gpflow.kernels.MultioutputKernel) -> list[tuple[Any, Kernel]]:
    """The inducing variables and the kernel of each latent GP. Either may be shared by all."""
    parts, kernels = wrapper.inducing_variables, kernel.latent_kernels
    count = max(len(parts), len(kernels))
    return [(parts[i % len(parts)], kernels[i % len(kernels)]) for i in range(count)]
