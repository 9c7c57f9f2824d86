"""The base classes of our kernels, and how to read any GPflow kernel's columns and summands."""

import abc
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorData, TensorType
from gpflow.kernels.base import ActiveDims

from ..inputs import Array, as_matrix, check_columns
from ..parameters import SlowSoftplus, positive_parameter
from ..tensors import as_tensor, do_not_convert, inner, require_float64

LARGE_VARIANCE = 1e3
NUGGET = 1e-10


def active_columns(kernel: gpflow.kernels.Kernel, X: Any) -> Array:
    """The columns of the user's data that `kernel` sees, as a clean matrix."""
    X = as_matrix(X)
    dims = kernel.active_dims
    for column in () if isinstance(dims, slice) else (np.max(dims), np.min(dims)):
        if not -X.shape[1] <= column < X.shape[1]:
            raise ValueError(f"active_dims names column {column}, but X has {X.shape[1]}.")
    X = X[:, dims]
    check_columns(X.shape[1], getattr(kernel, "input_dim", None))
    return X


def summands(kernel: gpflow.kernels.Kernel) -> list[gpflow.kernels.Kernel]:
    """Those of a Sum. Any other kernel is its own only summand."""
    return list(kernel.kernels) if isinstance(kernel, gpflow.kernels.Sum) else [kernel]


def signals_of(kernel: gpflow.kernels.Kernel) -> dict[int, gpflow.kernels.Kernel]:
    """The summands other than White, which needs no features, by their index."""
    return {i: k for i, k in enumerate(summands(kernel)) if not isinstance(k, gpflow.kernels.White)}


class SlicingKernel(gpflow.kernels.Kernel):
    """A kernel whose `K` and `K_diag` apply `active_dims` too.

    GPflow slices in `__call__` alone, yet its multi-output posteriors call `K` directly.
    Subclasses implement `_K` and `_K_diag`, which get sliced float64 tensors.
    """

    def __init__(
        self,
        input_dim: int | None = None,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        require_float64()
        super().__init__(active_dims, name)
        self.input_dim = input_dim
        if not isinstance(self.active_dims, slice):
            check_columns(len(self.active_dims), input_dim, "active_dims")

    @abc.abstractmethod
    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        """[batch..., N, batch2..., N2], or [batch..., N, N] without X2."""

    @abc.abstractmethod
    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        """[batch..., N]."""

    def _prepare(self, X: TensorType, presliced: bool) -> tf.Tensor:
        tensor = as_tensor(X) if presliced else self.slice(as_tensor(X), None)[0]
        check_columns(tensor.shape[-1], self.input_dim)
        return tensor

    @do_not_convert
    def __call__(
        self,
        X: TensorType,
        X2: TensorType | None = None,
        *,
        full_cov: bool = True,
        presliced: bool = False,
    ) -> tf.Tensor:
        """The covariance between rows, as for any GPflow kernel.

        :param X: [batch..., N, D], as a tensor, an array or a table.
        :param X2: [batch2..., N2, D]. X itself if left out.
        :param full_cov: False for only k(x, x), and then without X2.
        :param presliced: whether `active_dims` has been applied already.
        :return: [batch..., N, batch2..., N2]. Without X2, [batch..., N, N], or its diagonal.
        """
        X = self._prepare(X, presliced)
        if X2 is None:
            return self._with_nugget(self._K(X, None) if full_cov else self._K_diag(X), full_cov)
        if not full_cov:
            raise ValueError("`full_cov=False` gives the diagonal of K(X, X): leave X2 out.")
        return self._K(X, self._prepare(X2, presliced))

    def _with_nugget(self, K: tf.Tensor, full_cov: bool) -> tf.Tensor:
        return K

    def K(self, X: TensorType, X2: TensorType | None = None) -> tf.Tensor:
        """The same as a call. Unlike GPflow's `K`, it applies `active_dims`.

        :param X: [batch..., N, D].
        :param X2: [batch2..., N2, D]. X itself if left out.
        :return: [batch..., N, batch2..., N2], or [batch..., N, N] without X2.
        """
        return self(X, X2)

    def K_diag(self, X: TensorType) -> tf.Tensor:
        """The prior variance k(x, x).

        :param X: [batch..., N, D].
        :return: [batch..., N].
        """
        return self(X, full_cov=False)


class ScaledKernel(SlicingKernel):
    """A kernel with GPflow's `variance` and `lengthscales`, whose k(x, x) has no upper limit.

    Rounding in a large k(x, x) outgrows GPflow's absolute jitter. Choleskys then fail, and an
    optimizer climbs the rounding error. So the part above `LARGE_VARIANCE` gets white noise.
    """

    def __init__(
        self,
        input_dim: int | None,
        variance: TensorData,
        lengthscales: TensorData | None,
        active_dims: ActiveDims | None,
        name: str | None,
    ) -> None:
        if lengthscales is not None and np.ndim(lengthscales) > 0:
            check_columns(np.shape(lengthscales)[0], input_dim, "lengthscales")
            input_dim = np.shape(lengthscales)[0]
        super().__init__(input_dim, active_dims, name)
        self.variance = positive_parameter(variance, "variance")
        self.lengthscales: Any = None
        if lengthscales is not None:
            self.lengthscales = positive_parameter(
                lengthscales, "lengthscales", transform=SlowSoftplus()
            )

    def scale(self, X: tf.Tensor) -> tf.Tensor:
        """Rows in units of the lengthscales.

        :param X: [..., N, D], after `active_dims`.
        :return: x/ℓ, in the same shape.
        """
        return X if self.lengthscales is None else X / self.lengthscales

    def _with_nugget(self, K: tf.Tensor, full_cov: bool) -> tf.Tensor:
        diagonal = tf.linalg.diag_part(K) if full_cov else K
        diagonal += NUGGET * tf.nn.relu(diagonal - LARGE_VARIANCE)
        return tf.linalg.set_diag(K, diagonal) if full_cov else diagonal


class FiniteRankKernel(SlicingKernel):
    """A kernel with an explicit feature map: k(x, x′) = φ(x)·φ(x′).

    The weights of φ are independent standard normals under the prior. As inducing variables they
    have Kuu = I and Kuf = φ(x), exactly. Our own subclasses may add a positive semi-definite
    remainder to `_K` and `_K_diag`.
    """

    @property
    @abc.abstractmethod
    def rank(self) -> int:
        """The length R of φ(x)."""

    @abc.abstractmethod
    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        """The features φ(x), whose inner products make the kernel.

        :param X: the columns that `active_dims` leaves, as [batch..., N, D].
        :return: [batch..., N, rank].
        """

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return inner(self.feature_map(X), None if X2 is None else self.feature_map(X2))

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(self.feature_map(X)), -1)
