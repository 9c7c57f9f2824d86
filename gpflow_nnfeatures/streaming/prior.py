"""The user's kernel as the fit sees it: one vector θ of log hyperparameters, and its limits.

Reading a GPflow Parameter takes longer than a step of a small fit, so each is read once, here.
"""

from typing import Any, NamedTuple

import gpflow
import numpy as np
from gpflow.kernels import Kernel

from ..inputs import Array
from ..kernels.anova import SparseANOVA, parameter_like
from ..kernels.spectral import SpectralMeasure

# Unconstrained values at which a transform shows its range, whichever way it runs.
PROBES = np.outer([-1, 1], [1e-300, 1, 1e300, np.inf]).ravel()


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
    for parameter, index in measure.parameters:
        _check_learnable(parameter)
        if getattr(parameter, "trainable", False):
            _widen(measure, parameter, index)
    parts = [part for part, _ in measure.parts]
    return parts[0] if len(parts) == 1 else gpflow.kernels.Sum(parts)


def _check_learnable(parameter: Any) -> None:
    if isinstance(parameter, gpflow.Parameter):
        if parameter.trainable and parameter.prior is not None:
            raise ValueError(
                "fit_streaming maximises the evidence and would ignore a hyperparameter's prior. "
                "Set its `prior` to None. A transform can keep it within bounds."
            )
        transform: Any = parameter.transform
        if not (parameter.trainable and transform.forward_min_event_ndims):
            return
    elif not getattr(parameter, "trainable", getattr(parameter, "trainable_variables", ())):
        return
    raise ValueError(
        "fit_streaming learns each hyperparameter on its own, so it must be a gpflow.Parameter "
        "whose transform acts on one number at a time. To tie two, give both the same Parameter."
    )


def _widen(measure: SpectralMeasure, parameter: gpflow.Parameter, index: Array) -> None:
    """Make a lengthscale one per column, unless that would untie what the user has tied."""
    users = [(part, t) for part, t in measure.parts if index[0] in measure.lengthscales[t]]
    if not users or index[0] in measure.variance or index[0] in measure.alpha:
        return
    part, terms = users[0]
    width = measure.sees[terms].sum(1).max()
    if width > 1 and all(np.array_equal(measure.sees[t], measure.sees[terms]) for _, t in users):
        rows = (len(terms),) if isinstance(part, SparseANOVA) and not part.shared else ()
        values = np.broadcast_to(parameter.numpy().reshape(*rows, -1), (*rows, width))
        wide = parameter_like(parameter, values)
        for part, _ in users:
            (part.kernel if isinstance(part, SparseANOVA) else part).lengthscales = wide


def _limits(measure: SpectralMeasure, given: Array) -> Array:
    limits = np.tile(given, (2, 1))
    limits[:, 0] = -np.inf, np.inf
    for parameter, index in measure.parameters:
        if getattr(parameter, "trainable", False):
            probes = np.multiply.outer(PROBES, np.ones(parameter.shape))
            values = np.reshape(parameter.transform.forward(probes), (len(PROBES), -1))
            ends = np.log(np.maximum([np.nanmin(values, 0), np.nanmax(values, 0)], 1e-300))
            limits[:, index] = ends + np.array([[1e-9], [-1e-9]])
    return limits
