"""The families that `compare` trains, each with the kernel that suits it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gpflow
import numpy as np
from gpflow.kernels import Kernel, Matern32, SquaredExponential

from ..inducing_variables.harmonics import SphericalHarmonicFeatures
from ..inducing_variables.neurons import NeuronFeatures
from ..inducing_variables.waves import QuadratureFeatures
from ..inputs import Array, Seed
from ..kernels import DeepKernel, NeuronKernel, ZonalMatern

LAST_LAYER = 32  # Under a network, more features only cost steps.


class Family(NamedTuple):
    kernel: Callable[[Array, int, Seed], Kernel]
    """From X, M and a seed."""
    features: Callable[..., Any]
    """A `from_data`."""
    is_learned: bool = False
    """Whether the kernel has network weights. The user's own kernel does not replace such a one."""


def _stationary(kind: Any, X: Array, *_: Any) -> Kernel:
    return kind(lengthscales=np.full(X.shape[1], X.shape[1] ** 0.5))


def _points(X: Array, kernel: Kernel, count: int, seed: Seed) -> Any:
    # Pools of one start at k-means centres. Under a product, those have all of X's columns.
    pools: Any = NeuronFeatures.from_data(
        X, gpflow.kernels.Product([kernel]), count, seed=seed, pool_size=1
    )
    return gpflow.inducing_variables.InducingPoints(pools.W.numpy())


def _deep(X: Array, count: int, seed: Seed) -> Kernel:
    kernel = DeepKernel.from_data(X, seed)
    if not kernel.has_layers:
        raise ValueError("A network would overfit so few rows, for this many columns.")
    return kernel


def _last_layer(X: Array, kernel: Kernel, count: int, seed: Seed) -> Any:
    return NeuronFeatures.from_data(X, kernel, min(count, LAST_LAYER), seed=seed)


def _neuron_prior(activation: str) -> Family:
    def kernel(X: Array, count: int, seed: Seed) -> Kernel:
        return NeuronKernel.from_data(X, count, activation, seed)

    return Family(kernel, NeuronFeatures.from_data, True)


FAMILIES = {
    "points": Family(partial(_stationary, Matern32), _points),
    "neurons": Family(partial(_stationary, Matern32), NeuronFeatures.from_data),
    "relu": Family(
        lambda X, *_: ZonalMatern(X.shape[1]),
        partial(NeuronFeatures.from_data, activation="relu"),
    ),
    "quadrature": Family(partial(_stationary, SquaredExponential), QuadratureFeatures.from_data),
    "harmonics": Family(
        lambda X, count, _: SphericalHarmonicFeatures.with_kernel(X, count)[0],
        SphericalHarmonicFeatures.from_data,
    ),
    "relu prior": _neuron_prior("relu"),
    "cos prior": _neuron_prior("cos"),
    "deep": Family(_deep, _last_layer, True),
}
