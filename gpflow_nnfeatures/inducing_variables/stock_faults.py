"""Refuse the calls that GPflow would get wrong.

Some of GPflow's models call a kernel's `K`, which in a stock kernel ignores `active_dims`. Their
Kff then belongs to other columns than our Kuf. They dispatch on stock types alone, and the same
features and kernel are right in other models, so only the call stack can tell the two cases apart.
It is read while a step is traced, and only for a stock kernel that drops columns.
"""

import inspect
from typing import Any

import numpy as np
from gpflow import kernels as stock
from gpflow.inducing_variables import SharedIndependentInducingVariables
from gpflow.kernels import Kernel
from gpflow.models import CGLB
from gpflow.posteriors import FallbackIndependentLatentPosterior, IndependentPosteriorMultiOutput

from ..kernels.base import SlicingKernel

_METHODS = ("_common_calculation", "_conditional_fused", "_conditional_with_precompute")


def unsliced_parts(kernel: Kernel, width: int | None) -> list[Kernel]:
    """The parts of `kernel` that drop some of `width` columns, though not in their `K`."""
    if isinstance(kernel, stock.Combination):
        return [part for k in kernel.kernels for part in unsliced_parts(k, width)]
    dims = kernel.active_dims
    if isinstance(kernel, SlicingKernel | stock.Static):
        return []
    if isinstance(dims, slice) and dims == slice(None):
        return []
    is_whole = width is not None and np.array_equal(np.arange(width)[dims], np.arange(width))
    return [] if is_whole else [kernel]


def check_slicing(kernel: Kernel, width: int | None) -> None:
    """Raise a ValueError if the model that asks for Kuf is about to compute a wrong Kff."""
    parts = unsliced_parts(kernel, width)
    frame = inspect.currentframe() if parts else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name.endswith(_METHODS):  # AutoGraph adds a prefix.
            _check_caller(frame.f_code.co_name, frame.f_locals, parts)


def _check_caller(method: str, arguments: dict[str, Any], parts: list[Kernel]) -> None:
    caller = arguments.get("self")
    if isinstance(caller, CGLB):
        raise ignores_active_dims("CGLB", parts[0], "Use SGPR")
    is_fallback = isinstance(caller, FallbackIndependentLatentPosterior)
    is_looped = (
        isinstance(caller, IndependentPosteriorMultiOutput)
        and method.endswith("fused")
        and not (
            isinstance(caller.kernel, stock.SharedIndependent)
            and isinstance(caller.X_data, SharedIndependentInducingVariables)
        )
    )
    if not (is_fallback or is_looped):
        return
    # A stationary kernel's diagonal is the same on any columns.
    if varying := [part for part in parts if not isinstance(part, stock.Stationary)]:
        remedy = (
            "Use a kernel from gpflow_nnfeatures.kernels: PowerSeries stands in for Linear and "
            "Polynomial, and NNGP for ArcCosine"
        )
        raise ignores_active_dims("This multi-output model", varying[0], remedy)
    if arguments.get("full_cov"):
        remedy = "Call `model.posterior().predict_f`" + is_fallback * ", with no Fallback wrapper"
        raise ignores_active_dims("With full_cov, this multi-output model", parts[0], remedy)


def ignores_active_dims(culprit: str, kernel: Kernel, remedy: str) -> ValueError:
    return ValueError(
        f"{culprit} ignores the active_dims of a stock {type(kernel).__name__}, so its covariances "
        f"would be wrong. {remedy}. Or leave active_dims out, and pass only those columns."
    )
