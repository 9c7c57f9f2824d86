"""What all of our kernels share: float64, and `active_dims` honoured on every path."""

import abc
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import TensorData, TensorType
from gpflow.kernels.base import ActiveDims
from scipy import sparse

from ..inputs import Array, as_floats, as_matrix, check_columns
from .transforms import SlowSoftplus

# Our code never branches on a tensor in Python, and AutoGraph's rewriting would cost seconds.
do_not_convert = tf.autograph.experimental.do_not_convert

LARGE_VARIANCE = 1e3
NUGGET = 1e-10


def require_float64() -> None:
    if gpflow.default_float() != np.float64:
        raise TypeError(
            "gpflow_nnfeatures needs float64: in float32, rounding in Kuu exceeds the jitter and "
            "the bound fails. Call gpflow.config.set_default_float(np.float64) first."
        )


def as_tensor(X: Any) -> tf.Tensor:
    """Any dense array or table in float64, with NaN for each missing or masked value."""
    if isinstance(X, tf.SparseTensor):
        raise ValueError("X is a sparse tensor. Pass `tf.sparse.to_dense(X)`.")
    if not _is_tensorflows(X):
        X = as_floats(X)
    return tf.cast(tf.convert_to_tensor(X, dtype_hint=tf.float64), tf.float64)


def _is_tensorflows(X: Any) -> bool:
    """Tensors, lists that hold any, and whatever only TensorFlow converts, as GPflux's draws."""
    if isinstance(X, list | tuple):
        return any(map(tf.is_tensor, tf.nest.flatten(X)))
    return not (isinstance(X, np.ndarray) or hasattr(X, "to_numpy") or sparse.issparse(X))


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
        X = self._prepare(X, presliced)
        if X2 is None:
            return self._with_nugget(self._K(X, None) if full_cov else self._K_diag(X), full_cov)
        if not full_cov:
            raise ValueError("`full_cov=False` gives the diagonal of K(X, X): leave X2 out.")
        return self._K(X, self._prepare(X2, presliced))

    def _with_nugget(self, K: tf.Tensor, full_cov: bool) -> tf.Tensor:
        return K

    def K(self, X: TensorType, X2: TensorType | None = None) -> tf.Tensor:
        return self(X, X2)

    def K_diag(self, X: TensorType) -> tf.Tensor:
        return self(X, full_cov=False)


def inner(A: tf.Tensor, B: tf.Tensor | None) -> tf.Tensor:
    """Inner products of rows, in the shape that GPflow expects of `K`."""
    return tf.matmul(A, A, transpose_b=True) if B is None else tf.tensordot(A, B, [[-1], [-1]])


def outer(a: tf.Tensor, b: tf.Tensor | None) -> tf.Tensor:
    """Products of one number per row, in the shape that GPflow expects of `K`."""
    return inner(a[..., None], None if b is None else b[..., None])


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
            values = _positive(lengthscales, "lengthscales")
            self.lengthscales = gpflow.Parameter(values, transform=SlowSoftplus())

    def scale(self, X: tf.Tensor) -> tf.Tensor:
        return X if self.lengthscales is None else X / self.lengthscales

    def _with_nugget(self, K: tf.Tensor, full_cov: bool) -> tf.Tensor:
        diagonal = tf.linalg.diag_part(K) if full_cov else K
        diagonal += NUGGET * tf.nn.relu(diagonal - LARGE_VARIANCE)
        return tf.linalg.set_diag(K, diagonal) if full_cov else diagonal


def fixed(value: Any) -> gpflow.Parameter:
    """State that checkpoints save and optimisers leave alone."""
    return gpflow.Parameter(np.array(value, np.float64), trainable=False)


def positive_parameter(value: TensorData, name: str, trainable: bool = True) -> gpflow.Parameter:
    transform = gpflow.utilities.positive()
    return gpflow.Parameter(_positive(value, name), transform=transform, trainable=trainable)


def _positive(value: TensorData, name: str) -> Array:
    array = np.asarray(value, float)
    if not np.all((array > 0) & np.isfinite(array)):
        raise ValueError(f"{name} must be positive and finite, not {value}.")
    return array
