"""Bring the variances of an untrained regression model to the scale of Y.

From a start that is wrong by orders of magnitude, q(u) would make up the difference, and training
would crawl along the ridge between it and the kernel's variance.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeGuard

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import kernels as stock

from ..inputs import Array
from .latents import Latents

MAX_RATIO = 30.0  # Of variances. Within it, a few dozen steps do as well.


def match_scale(model: Any, X: Array, Y: Array, may_shrink: bool) -> None:
    """X and Y are a sample of the rows. Only trainable Parameters change.

    A trained kernel can have far more variance than Y, so only an untrained one `may_shrink`.
    """
    likelihood, mean = model.likelihood, model.mean_function
    if type(likelihood) is not gpflow.likelihoods.Gaussian:
        return
    noise = np.mean(likelihood.variance_at(X))
    prior = noise + np.mean(Latents(model).prior(tf.float64)[1](tf.constant(X))[1])
    residuals = Y - np.asarray(mean(X))
    if may_shrink / MAX_RATIO <= np.mean(residuals**2) / prior <= MAX_RATIO:
        return
    levels = {gpflow.functions.Constant: "c", gpflow.functions.Linear: "b"}
    if _is_free(level := getattr(mean, levels.get(type(mean), ""), None)):
        shift = residuals.mean(0 if np.size(level) == Y.shape[1] else None)
        level.assign(level + np.reshape(shift, level.shape))
        residuals = residuals - shift
    size = np.mean(residuals**2)
    scale_kernel(model.kernel, size / prior)
    # Too little noise is the worse start, so it shrinks only to the size of Y.
    _multiply(likelihood.variance, size / prior if size > prior else min(size / noise / 2, 1))


def scale_kernel(kernel: Any, factor: float) -> None:
    """Multiply a kernel by `factor`, as far as its trainable variances can."""
    # Parts of a kernel may share one Parameter.
    for variance in {id(p): p for p in _variances(kernel)}.values():
        _multiply(variance, factor)


def _multiply(parameter: Any, factor: float) -> None:
    # A transform may set limits, and `assign` refuses a value beyond them.
    if _is_free(parameter):
        with suppress(tf.errors.InvalidArgumentError):
            parameter.assign(factor * parameter)


def _is_free(parameter: Any) -> TypeGuard[gpflow.Parameter]:
    return isinstance(parameter, gpflow.Parameter) and parameter.trainable


def _variances(kernel: Any) -> Iterator[gpflow.Parameter]:
    """Parameters that scale the kernel, if all are multiplied by one factor."""
    if isinstance(kernel, stock.Product):
        yield from next(filter(None, (list(_variances(k)) for k in kernel.kernels)), [])
    elif isinstance(kernel, stock.Combination):
        yield from (variance for k in kernel.kernels for variance in _variances(k))
    elif inner := getattr(kernel, "base_kernel", None) or getattr(kernel, "kernel", None):
        yield from _variances(inner)
    elif _is_free(variance := getattr(kernel, "variance", None)):
        yield variance
