"""Every `from_data` makes features for one kernel. This extends that to sums and deep kernels.

The summands of a Sum are independent processes, so each can have inducing variables of its own.
"""

from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from ...expansions.overrides import changes, require_unchanged
from ...inputs import as_matrix, check_count
from ...kernels.anova import SparseANOVA
from ...kernels.base import signals_of
from ...kernels.deep import DeepKernel, top_of
from ...kernels.neuron import NeuronKernel
from ...tensors import require_float64
from ..base import Features
from ..concatenated import ConcatenatedFeatures, Part, covered_by_units, size_of
from ..finite_rank import FiniteRankFeatures

Builder = Callable[[Any, Kernel, int], Features]


def per_summand(
    X: Any,
    kernel: Kernel,
    num_inducing: int,
    build: Builder,
    maximum: float = np.inf,
    on_network: Builder | None = None,
    are_units: bool = False,
) -> Features:
    """Share `num_inducing` among the summands, calling `build(X, summand, count)` for each.

    White needs no features. Constant and Linear are spanned exactly by a few fixed points, and a
    NeuronKernel by its neurons. A kernel that is no Sum gets all of them. Under a DeepKernel, X
    becomes the body's output, and any `on_network` stands in for `build`. Default neurons take a
    sum whole, unless it holds a kernel with network weights.
    """
    require_float64()
    check_count(num_inducing, "num_inducing", 1, maximum)
    if isinstance(kernel, DeepKernel):
        build = on_network if on_network and kernel.has_layers else build
        return per_summand(*top_of(X, kernel), num_inducing, build, maximum, None, are_units)
    if not isinstance(kernel, gpflow.kernels.Sum):
        return build(X, kernel, num_inducing)
    if are_units and (
        changes(kernel) or not any(isinstance(k, DeepKernel | NeuronKernel) for k in kernel.kernels)
    ):
        return build(X, covered_by_units(kernel), num_inducing)
    require_unchanged(kernel)
    columns = np.eye(as_matrix(X).shape[1])
    parts: dict[int, Part] = {}
    others = []
    for index, k in signals_of(kernel).items():
        if type(k) in (gpflow.kernels.Constant, gpflow.kernels.Linear):
            Z = columns[k.active_dims] if isinstance(k, gpflow.kernels.Linear) else columns[:1]
            parts[index] = InducingPoints(Z)
            gpflow.set_trainable(parts[index], False)
        elif isinstance(k, NeuronKernel):
            parts[index] = FiniteRankFeatures(k.rank)
        else:
            others.append(index)
    if not parts and not others:
        raise TypeError(
            "White needs no features. Add a kernel for the signal, such as ZonalMatern."
        )
    remaining = num_inducing - sum(size_of(part) for part in parts.values())
    summands = [kernel.kernels[index] for index in others]
    least = [len(k.columns) if isinstance(k, SparseANOVA) else 1 for k in summands]
    if remaining < sum(least):
        needed = num_inducing - remaining + sum(least)
        raise ValueError(f"This sum of kernels needs num_inducing of at least {needed}.")
    for position, index in enumerate(others):
        share = min(remaining // (len(others) - position), remaining - sum(least[position + 1 :]))
        count = max(share, least[position])
        parts[index] = per_summand(
            X, summands[position], count, build, maximum, on_network, are_units
        )
        remaining -= size_of(parts[index])
    first, *rest = parts.values()
    if isinstance(first, Features) and not rest:
        return first
    return ConcatenatedFeatures([parts[index] for index in sorted(parts)], sorted(parts))
