"""Sparse ANOVA kernels: k(x, x′) = Σ_S k_S(x_S, x′_S), over chosen subsets S of the columns.

Each term sees few columns, so it can have an accurate low-dimensional rule however wide x is.

Hyperparameters are stacked along a leading axis and one term is traced for all of them, by
`tf.vectorized_map`. The graph is then as small for a thousand subsets as for two.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import gpflow
import numpy as np
import tensorflow as tf
from check_shapes import disable_check_shapes
from gpflow.kernels import Kernel
from gpflow.kernels.base import ActiveDims

from ..parameters import parameter_like
from ..quadrature.subsets import Subsets, check_subsets
from .base import SlicingKernel

Index: TypeAlias = int | tf.Tensor


class SparseANOVA(SlicingKernel):
    """A sum of copies of one kernel, each on a few of the columns: an additive model.

    It needs far fewer rows and features than one kernel on all columns, and each term can be drawn:

        k(x, x′) = Σ_S k_S(x_S, x′_S)

    where x_S holds the columns of the subset S. `choose_subsets` finds subsets from the data.

    :param subsets: lists of columns, counted among those that `active_dims` leaves.
    :param kernel: a stationary, dot-product or zonal kernel, which is copied. A vector of
        lengthscales has one entry for each position in the widest subset.
    :param shared: one set of hyperparameters for all subsets, as suits the patches of an image.
        Otherwise each Parameter of `self.kernel` gains a leading axis with a row per subset.
    :param active_dims: as for any GPflow kernel.
    :param name: likewise.
    """

    def __init__(
        self,
        subsets: Any,
        kernel: Kernel,
        shared: bool = False,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(active_dims=active_dims, name=name)
        dims = self.active_dims
        subsets = check_subsets(subsets, None if isinstance(dims, slice) else len(dims))
        widths = {len(subset) for subset in subsets}
        _check_sub_kernel(kernel, widths)
        # [S, W]. Short subsets are padded with −1, a column of zeros, which changes no distance
        # and no inner product.
        self.columns = np.array([s + (-1,) * (max(widths) - len(s)) for s in subsets])
        self.shared = shared
        self.kernel = gpflow.utilities.deepcopy(kernel)
        self._stacked = []
        stacks: dict[int, gpflow.Parameter] = {}  # Two attributes may share one Parameter.
        for attribute, value in list(vars(self.kernel).items()):
            if isinstance(value, gpflow.Parameter) and not shared:
                rows = np.repeat(value.numpy()[None], len(subsets), 0)
                stack = stacks.setdefault(id(value), parameter_like(value, rows))
                setattr(self.kernel, attribute, stack)
                self._stacked.append(attribute)

    @property
    def subsets(self) -> Subsets:
        """The columns of each term."""
        return tuple(tuple(row[row >= 0].tolist()) for row in self.columns)

    def term(self, index: Index) -> Kernel:
        """The kernel of one subset.

        :param index: the number of the subset.
        :return: a kernel that shares this one's hyperparameters, and takes `inputs`.
        """
        term: Any = copy.copy(self.kernel)
        for attribute in self._stacked:
            rows = tf.convert_to_tensor(getattr(self.kernel, attribute))
            term.__dict__[attribute] = tf.gather(rows, index)
        return term

    def inputs(self, X: tf.Tensor, index: Index) -> tf.Tensor:
        """The columns of one subset.

        :param X: [..., D], after `active_dims`.
        :param index: the number of the subset.
        :return: [..., W], padded with zeros to the width of the widest subset.
        """
        if X.shape[-1] is not None and X.shape[-1] <= self.columns.max():
            check_subsets(self.subsets, X.shape[-1])
        columns = tf.gather(self.columns, index)
        return tf.gather(X, tf.maximum(columns, 0), axis=-1) * tf.cast(columns >= 0, X.dtype)

    def map_terms(self, function: Callable[[Index], tf.Tensor]) -> tf.Tensor:
        """Apply a function to every subset, in a graph that does not grow with their number.

        :param function: from the number of a subset to a tensor.
        :return: its results, stacked as [subsets, ...].
        """
        if not tf.executing_eagerly():
            return tf.vectorized_map(function, tf.range(len(self.columns)))
        # Tracing at every eager call would cost more than the loop, and so would shape checks.
        with disable_check_shapes():
            return tf.stack([function(index) for index in range(len(self.columns))])

    def term_K(self, index: Index, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        """The covariance of one subset.

        :param index: the number of the subset.
        :param X: [..., N, D], after `active_dims`.
        :param X2: [N2, D] likewise, or None for X itself.
        :return: [..., N, N2].
        """
        X2 = None if X2 is None else self.inputs(X2, index)
        return self.term(index)(self.inputs(X, index), X2)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        return tf.reduce_sum(self.map_terms(lambda index: self.term_K(index, X, X2)), 0)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        terms = self.map_terms(lambda index: self.term(index).K_diag(self.inputs(X, index)))
        return tf.reduce_sum(terms, 0)


def _check_sub_kernel(kernel: Kernel, widths: set[int]) -> None:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel object, such as Matern32(), not {kernel!r}.")
    if any(isinstance(part, Kernel) for part in kernel.submodules):
        raise TypeError(
            f"The sub-kernel cannot be a {type(kernel).__name__}, which holds other kernels. "
            "Add up one such kernel for each subset, with the subset as its `active_dims`."
        )
    if not isinstance(kernel.active_dims, slice) or kernel.active_dims != slice(None):
        raise ValueError("The subsets choose the sub-kernel's columns: leave its active_dims out.")
    input_dim = getattr(kernel, "input_dim", None)
    if input_dim is not None and widths != {input_dim}:
        raise ValueError(
            f"The sub-kernel has input_dim={input_dim}, but subsets have {sorted(widths)} columns. "
            "Make a SparseANOVA for each width, and add those."
        )
    shape = np.shape(getattr(kernel, "lengthscales", 1.0))
    if shape not in ((), (1,), (max(widths),)):
        raise ValueError(
            f"The sub-kernel has {shape[0]} lengthscales, but the widest subset has {max(widths)} "
            "columns. Give one, or one per position. To set each subset's own, leave `shared` off "
            "and assign a row for each to `.kernel.lengthscales` afterwards."
        )
