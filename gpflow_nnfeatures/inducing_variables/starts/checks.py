"""Check that the rows suit a kernel before features are placed on them, and warn if they do not."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ...expansions.ridge import RidgeExpansion, ridge_expansion
from ...inputs import Array
from ...kernels.base import active_columns
from ...kernels.dot_product import ExponentialGrowthKernel


def checked_rows(X: Any, kernel: Kernel) -> tuple[Array, RidgeExpansion]:
    """The kernel's columns of X and its ridge expansion, once they are known to suit each other."""
    X = active_columns(kernel, X)
    expansion = ridge_expansion(kernel, X.shape[1])
    if isinstance(kernel, ExponentialGrowthKernel):
        # Beside a prior variance of e³⁶, float64 cannot see a noise of 1.
        kernel.check_exponents(np.square(X / np.asarray(kernel.lengthscales)).sum(1), 36.0)
    expansion.embed(tf.constant(X))
    if expansion.sphere_dim is None or expansion.is_lifted:
        scaled = expansion.scale(tf.constant(X)).numpy()
        spread, centre = scaled.std(0), np.abs(scaled.mean(0))
        is_off = (spread > 30) | (centre > 10 * np.maximum(spread, 1))
        if 0 < spread.max() < 1e-3:
            is_off = spread > 0
        if is_off.any():
            column = int(np.argmax(is_off))
            warnings.warn(
                f"X needs standardising: in the kernel's lengthscales, column {column} is centred "
                f"{centre[column]:.3g} from zero with spread {spread[column]:.3g}, and training "
                "from there tends to stall. Subtract each column's mean and divide by its spread, "
                "and start the lengthscales near 1.",
                stacklevel=2,
            )
    return X, expansion
