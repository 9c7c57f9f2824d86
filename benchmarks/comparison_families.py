"""The families and kernels that the comparison trains, and the rows that it trains them on."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from check_shapes import set_enable_check_shapes
from scipy.cluster.vq import kmeans2

import gpflow_nnfeatures as nnf

from .common import Split, load_uci

FOLDER = "comparison"
TEST_SPLITS = (0, 1)
VALIDATION_SPLIT = 2

STOCK = ("Matern32", "SquaredExponential")
ZONAL = ("ZonalMatern", "ZonalSquaredExponential")


class Family(NamedTuple):
    features: Callable[..., Any]
    kernels: tuple[str, ...]
    """Those that it may choose from. With none, it takes the one that points chose."""


def points(X: Any, kernel: Any, M: int) -> Any:
    centres = kmeans2(X[: max(5000, 20 * M)], M, minit="points", seed=0)[0]
    return gpflow.inducing_variables.InducingPoints(centres)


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
    D, with_kernel = X.shape[1], nnf.SphericalHarmonicFeatures.with_kernel
    if name in STOCK:
        return getattr(gpflow.kernels, name)(lengthscales=np.full(D, D**0.5))
    if name in ZONAL:
        return getattr(nnf.kernels, name)(D)
    if name == "ZonalSpectrum":
        return with_kernel(X, M)[0]
    deep = nnf.kernels.DeepKernel.from_data(X, seed=0)
    if name == "deep ZonalMatern":
        return deep
    top = with_kernel(deep.embed(tf.constant(X[:100])), M, on_sphere=True)[0]
    return nnf.kernels.DeepKernel(deep.body, top, X)


def kernel_and_features(family: str, name: str, X: Any, M: int) -> tuple[Any, Any]:
    tf.get_logger().setLevel("ERROR")
    set_enable_check_shapes(False)
    warnings.filterwarnings("ignore", ".*neurons explain only|One of the clusters is empty")
    kernel = kernel_for(name, X, M)
    return kernel, FAMILIES[family].features(X, kernel, M)


def rows_of(folder: Path, name: str, split: int, max_rows: int | None = None) -> Split:
    """A standardised split. That for validation leaves out the test rows of all the others."""
    return load_uci(folder, name, split, max_rows, TEST_SPLITS if split == VALIDATION_SPLIT else ())
