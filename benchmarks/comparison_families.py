"""The families and kernels that the comparisons train, and `fit` on the clock of the peers."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import gpflow
import numpy as np
import tensorflow as tf
from check_shapes import set_enable_check_shapes

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.training import history

from .timed import kmeans

FOLDER = "comparison"
TEST_SPLITS = (0, 1)

STOCK = ("Matern32", "SquaredExponential")
ZONAL = ("ZonalMatern", "ZonalSquaredExponential")


class Family(NamedTuple):
    features: Callable[..., Any]
    kernels: tuple[str, ...]
    """Those that it may choose from. With none, it takes the one that points chose."""


def points(X: Any, kernel: Any, M: int) -> Any:
    return gpflow.inducing_variables.InducingPoints(kmeans(X, M))


def neurons(activation: str = "learned", **options: Any) -> Callable[..., Any]:
    return lambda *args: nnf.NeuronFeatures.from_data(*args, activation, 0, **options)


FAMILIES = {
    "points": Family(points, STOCK + ZONAL),
    "neurons": Family(neurons(), ()),
    "harmonics": Family(nnf.SphericalHarmonicFeatures.from_data, ("ZonalSpectrum", *ZONAL)),
    "quadrature": Family(
        lambda *args: nnf.QuadratureFeatures.from_data(*args, seed=0),
        ("SquaredExponential", "ZonalMatern"),
    ),
    "twice the points": Family(lambda X, kernel, M: points(X, kernel, 2 * M), ()),
    "pools of 1": Family(neurons(pool_size=1), ()),
    "pools of 4": Family(neurons(pool_size=4), ()),
    "corrected pools": Family(neurons(max_degree=2), ("SquaredExponential",)),
    "ReLU": Family(neurons("relu"), ("ZonalMatern",)),
    "softplus": Family(neurons("softplus"), ("ZonalMatern",)),
}
MAIN_FAMILIES = ("points", "neurons", "harmonics", "quadrature")


def kernel_for(name: str, X: Any, M: int) -> Any:
    """Per-column lengthscales start at √D, and k(x, x) near 1."""
    D = X.shape[1]
    if name in STOCK:
        return getattr(gpflow.kernels, name)(lengthscales=np.full(D, D**0.5))
    if name in ZONAL:
        return getattr(nnf.kernels, name)(D)
    return nnf.SphericalHarmonicFeatures.with_kernel(X, M)[0]


def kernel_and_features(family: str, name: str, X: Any, M: int) -> tuple[Any, Any]:
    tf.get_logger().setLevel("ERROR")
    set_enable_check_shapes(False)
    warnings.filterwarnings("ignore", ".*neurons explain only|One of the clusters is empty")
    kernel = kernel_for(name, X, M)
    return kernel, FAMILIES[family].features(X, kernel, M)


def fitted(build: Callable[[], Any], data: Any, seconds: float, seed: int) -> tuple[Any, Any]:
    """The model that `build` makes, after `fit`, and its steps. The CPU `seconds` cover both."""
    start = time.process_time()
    model = build()
    with mock.patch.object(history, "clock", time.process_time):
        left = seconds - (time.process_time() - start)
        result = nnf.fit(model, data, seconds=left, seed=seed, progress=False)
    return model, {
        "seconds": time.process_time() - start,
        "steps": int(result.steps.max(initial=0)),
    }
