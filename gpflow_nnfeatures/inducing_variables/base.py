"""The root of our inducing variables.

A feature is a function z in the kernel's RKHS. Its inducing variable u = ⟨f, z⟩ has Kuf = z(x) and
Kuu = ⟨z, z′⟩. Every family scales z to unit norm, so that GPflow's absolute jitter is relative too.
"""

import abc

import gpflow
import tensorflow as tf
from gpflow.kernels import Kernel

from ..checks import require
from ..inputs import check_columns
from ..kernels.base import require_float64
from ..kernels.deep import DeepKernel

MAX_FEATURES = 16_384  # For a Kuu that must be factorised: at this size it takes 2 GiB.


def signals_of(kernel: gpflow.kernels.Sum) -> list[Kernel]:
    """The summands other than White, which needs no features."""
    return [k for k in kernel.kernels if not isinstance(k, gpflow.kernels.White)]


class Features(gpflow.inducing_variables.InducingVariables):
    """A family implements `gram` and `evaluate`; `Kuu` and `Kuf` do the rest.

    Both raise a TypeError or ValueError, with the remedy, for a kernel that they cannot serve.
    """

    def __init__(self, input_dim: int | None = None, name: str | None = None) -> None:
        require_float64()
        super().__init__(name=name)
        self.input_dim = input_dim

    @property
    @abc.abstractmethod
    def num_inducing(self) -> int:
        """M."""

    @property
    def shape(self) -> tuple[int, None, int]:
        # The width stays open, since `active_dims` makes it differ from the data's.
        return self.num_inducing, None, 1

    @abc.abstractmethod
    def gram(self, kernel: Kernel) -> tf.Tensor:
        """⟨z, z′⟩ as [M, M], without jitter."""

    @abc.abstractmethod
    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """z(x) as [M, N], for sliced and finite inputs [N, D]."""

    def is_orthonormal(self, kernel: Kernel) -> bool:
        """Whether `gram` is the identity by construction, so that no model need factorise it."""
        return False

    def cross(self, other: "Features", kernel: Kernel) -> tf.Tensor | None:
        """⟨z, z′⟩ with another family, or None where this one knows no formula."""
        return None

    def for_one_step(self) -> "Features":
        """These features, free to share work between Kuu and Kuf while no parameter changes."""
        return self

    def covered(self, kernel: Kernel) -> Kernel:
        """The part of `kernel` whose RKHS holds these features: k of `k + White`."""
        if not isinstance(kernel, gpflow.kernels.Sum):
            return kernel
        signals = signals_of(kernel)
        if len(signals) != 1:
            raise TypeError(
                f"One {type(self).__name__} cannot cover a sum of {len(signals)} kernels. Call "
                "`from_data` with the sum, or use ConcatenatedFeatures([...], summands=[...])."
            )
        return signals[0]

    def is_last_layer(self, kernel: Kernel) -> bool:
        """Whether `kernel` is a DeepKernel, and these are features of its top kernel."""
        return isinstance(kernel, DeepKernel)

    def innermost(self, kernel: Kernel) -> Kernel:
        """The kernel that `gram` takes: the `covered` one, or that on top of its network."""
        kernel = self.covered(kernel)
        return self.innermost(kernel.kernel) if self.is_last_layer(kernel) else kernel

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """The columns of X that `evaluate` takes, checked."""
        return self.checked(kernel, kernel.slice(X, None)[0])

    def checked(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        """The sliced X, once it is known to be finite and of the right width."""
        check_columns(X.shape[-1], self.input_dim or getattr(kernel, "input_dim", None))
        is_finite = tf.reduce_all(tf.math.is_finite(X))
        require(is_finite, "X has NaN or infinite values, or masked ones. Drop or fill those rows.")
        return X
