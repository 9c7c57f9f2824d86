"""The user's kernel as the fit sees it: one vector θ of log hyperparameters, and its limits.

Reading a GPflow Parameter takes longer than a step of a small fit, so each is read once, here.
"""

from typing import NamedTuple

import gpflow
import numpy as np
from gpflow.kernels import Kernel

from ..inputs import Array
from ..kernels.anova import SparseANOVA, parameter_like
from ..kernels.spectral import SpectralMeasure


class Prior(NamedTuple):
    kernel: Kernel
    """A copy without White and with a lengthscale per column, since columns differ in units."""
    measure: SpectralMeasure
    given: Array
    """The θ to keep wherever the data say nothing, as of a constant column."""
    limits: Array
    """The least and greatest θ that the parameters' transforms and trainability allow."""

    @classmethod
    def of(cls, kernel: Kernel, num_columns: int) -> "Prior":
        kernel = _working_copy(kernel, num_columns)
        measure = SpectralMeasure(kernel, num_columns)
        given = np.log(measure.values().numpy())
        return cls(kernel, measure, given, _limits(measure, given))


def _working_copy(kernel: Kernel, num_columns: int) -> Kernel:
    measure = SpectralMeasure(gpflow.utilities.deepcopy(kernel), num_columns)
    for part, terms in measure.parts:
        stock = part.kernel if isinstance(part, SparseANOVA) else part
        width = measure.sees[terms].sum(1).max()
        if width > 1 and getattr(stock.lengthscales, "trainable", False):
            rows = (len(terms),) if isinstance(part, SparseANOVA) and not part.shared else ()
            values = np.broadcast_to(np.reshape(stock.lengthscales, (*rows, -1)), (*rows, width))
            stock.lengthscales = parameter_like(stock.lengthscales, values)
    parts = [part for part, _ in measure.parts]
    return parts[0] if len(parts) == 1 else gpflow.kernels.Sum(parts)


def _limits(measure: SpectralMeasure, given: Array) -> Array:
    limits = np.tile(given, (2, 1))
    limits[:, 0] = -np.inf, np.inf
    for parameter, index in measure.parameters:
        if getattr(parameter, "trainable", False):
            if parameter.prior is not None:
                raise ValueError(
                    "fit_streaming maximises the evidence and would ignore a hyperparameter's "
                    "prior. Remove it, or bound the parameter with a transform."
                )
            ends = parameter.transform.forward(np.outer([-np.inf, np.inf], np.ones(len(index))))
            limits[:, index] = np.log(np.maximum(ends, 1e-300)) + np.array([[1e-9], [-1e-9]])
    return limits
