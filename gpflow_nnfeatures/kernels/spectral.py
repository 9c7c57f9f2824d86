"""The spectral measure of a stationary kernel, or of a sum of them, ready to be differentiated.

Such a kernel is a sum of *terms*: one for each stock kernel and for each subset of a SparseANOVA.
A term sees d columns, and its spectral density at ω depends only on q = Σ (ℓⱼωⱼ)²:

    SquaredExponential   exp(−q/2)
    Matérn ν             (1 + q/2ν)^(−ν − d/2)
    RationalQuadratic    Σ over scales g of Gamma(g; α, α) g^(−d/2) exp(−q/2g)

Factors that are constant in ω are left out, since a term's weights are normalised anyway.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from gpflow import kernels

from ..inputs import Array
from ..quadrature import Gaussian, Matern, RationalQuadratic, Spectrum, check_subsets
from .anova import SparseANOVA

# By exact type, since a subclass may be another kernel altogether.
SPECTRA: dict[type, Spectrum] = {
    kernels.SquaredExponential: Gaussian(),
    kernels.Matern12: Matern(0.5),
    kernels.Matern32: Matern(1.5),
    kernels.Matern52: Matern(2.5),
    kernels.RationalQuadratic: RationalQuadratic(),
}


def summands(kernel: kernels.Kernel) -> list[kernels.Kernel]:
    return list(kernel.kernels) if isinstance(kernel, kernels.Sum) else [kernel]


class SpectralMeasure:
    """The T terms of `kernel` on inputs of D columns. `White` has none.

    All hyperparameters are laid end to end in one vector, `values()`. The integer arrays
    `variance` [T], `lengthscales` [T, D] and `alpha` [T] point into it, and so describe shared,
    scalar and per-column ones alike. They point to 0, a spare entry, where a term has none.
    """

    def __init__(self, kernel: kernels.Kernel, num_columns: int) -> None:
        self.parameters: list[tuple[Any, Array]] = []  # Each one and its place in the vector.
        self.parts: list[tuple[kernels.Kernel, Array]] = []  # Each summand and its terms.
        self.kinds: list[Spectrum] = []
        self._size = 1
        tables = [
            self._add(k, num_columns) for k in summands(kernel) if type(k) is not kernels.White
        ]
        if not tables:
            raise TypeError("White alone has no spectral measure. Add a kernel such as Matern32.")
        self.variance, self.lengthscales, self.alpha = map(
            np.concatenate, zip(*tables, strict=True)
        )
        self.sees = self.lengthscales > 0

    def _add(self, part: kernels.Kernel, num_columns: int) -> tuple[Array, Array, Array]:
        stock = part.kernel if isinstance(part, SparseANOVA) else part
        if type(stock) not in SPECTRA:
            raise TypeError(
                f"No spectral measure is known for {type(stock).__name__}. Use "
                f"{', '.join(kind.__name__ for kind in SPECTRA)}, or a sum or SparseANOVA of them."
            )
        if changed := [
            k for k, v in vars(stock).items() if callable(v) and hasattr(type(stock), k)
        ]:
            raise TypeError(
                f"This {type(stock).__name__} redefines {', '.join(changed)}, so its spectral "
                "measure is not known. Use InducingPoints."
            )
        dims = part.active_dims
        if not isinstance(dims, slice):
            check_subsets([np.where(dims < 0, dims + num_columns, dims)], num_columns)
        active = np.arange(num_columns)[dims]
        columns, rows = np.arange(len(active))[None], 1
        if isinstance(part, SparseANOVA):
            if part.columns.max() >= len(active):
                check_subsets(part.subsets, len(active))
            columns, rows = part.columns, 1 if part.shared else len(part.columns)
        count = len(columns)
        self.parts.append((part, len(self.kinds) + np.arange(count)))
        self.kinds += [SPECTRA[type(stock)]] * count

        scales = self._place(stock.lengthscales).reshape(rows, -1)
        if scales.shape[1] not in (1, columns.shape[1]):
            raise ValueError(
                f"X, as {type(stock).__name__} sees it, has {columns.shape[1]} columns where "
                f"{scales.shape[1]} are expected. Give it one lengthscale, or one for each column."
            )
        lengthscales = np.zeros((count, num_columns), int)
        term, position = np.nonzero(columns >= 0)
        scales = np.broadcast_to(scales, columns.shape)
        lengthscales[term, active[columns[term, position]]] = scales[term, position]
        variance = self._place(stock.variance)
        alpha = self._place(stock.alpha) if hasattr(stock, "alpha") else 0
        return np.broadcast_to(variance, count), lengthscales, np.broadcast_to(alpha, count)

    def _place(self, parameter: Any) -> Array:
        for placed, index in self.parameters:
            if placed is parameter:  # Summands may share one.
                return index
        index = self._size + np.arange(parameter.shape.num_elements())
        self._size += len(index)
        self.parameters.append((parameter, index))
        return index

    def values(self) -> tf.Tensor:
        flat = [tf.reshape(parameter, [-1]) for parameter, _ in self.parameters]
        return tf.concat([tf.ones(1, tf.float64), *flat], 0)

    def assign(self, values: Array) -> None:
        """The inverse of `values`, for the trainable parameters."""
        for parameter, index in self.parameters:
            if getattr(parameter, "trainable", False):
                parameter.assign(values[index].reshape(parameter.shape))

    def spectrum(self, term: int, values: Array) -> Spectrum:
        """A term's spectrum at unit lengthscales, for the rules."""
        return RationalQuadratic(values[self.alpha[term]]) if self.alpha[term] else self.kinds[term]

    def log_density(self, terms: Any, q: Any, dim: Any, alpha: Any) -> Any:
        """log Λ up to a constant per term. All four are [F], as arrays or else as tensors."""
        total = 0 * q
        math: Any = np if isinstance(q, np.ndarray) else tf.experimental.numpy
        for kind in dict.fromkeys(self.kinds):
            is_of_kind = math.take(np.array([kind == other for other in self.kinds]), terms)
            spectrum = RationalQuadratic(alpha) if isinstance(kind, RationalQuadratic) else kind
            total = math.where(is_of_kind, spectrum.log_shape(q, dim, math), total)
        return total
