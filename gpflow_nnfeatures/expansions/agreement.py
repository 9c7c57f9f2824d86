"""Check that a kernel which a user has changed still has the values that features assume.

Features are derived from a kernel's type. A subclass, or a method set on an instance, may compute
anything, and the ELBO would then be no bound. Such a kernel is evaluated on probe rows: at its
present hyperparameters, at others, and in its gradients, since training will move them.
"""

import copy
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..inputs import Array
from ..kernels.base import SlicingKernel
from ..tensors import do_not_convert

# Relative to √(k(x, x)·k(x′, x′)). A kernel with a cusp has rounding errors of 1e-8.
TOLERANCE = 1e-7
SLOPE_TOLERANCE = 1e-4
NUM_ROWS = 48
_LIBRARIES = {"abc", "builtins", "gpflow", "gpflow_nnfeatures", "gpflux", "tensorflow"}
_PASSED: WeakKeyDictionary[Kernel, dict[Any, Any]] = WeakKeyDictionary()

Errors = Callable[..., list[tf.Tensor]]


@do_not_convert
def check_agreement(kernel: Kernel, errors: Errors, width: int, rows: Array | None = None) -> None:
    """Raise a TypeError unless the kernel is unchanged, or all `errors` are negligible.

    :param kernel: any kernel.
    :param errors: takes a kernel, `width` and `rows`, and returns tensors of relative errors.
    :param width: the number of columns.
    :param rows: some of the user's data, to probe as well.
    """
    redefined = changes(kernel)
    if not redefined:
        return
    # A new thread is outside the caller's graph and tapes, so a traced step gains no ops.
    with ThreadPoolExecutor(1) as pool:
        agrees = pool.submit(_agrees, kernel, errors, width, rows).result()
    if not agrees:
        raise TypeError(
            f"{type(kernel).__name__} redefines {', '.join(redefined)}, and its values are not "
            "those that these features assume, so they give no bound with it. Use NeuronFeatures "
            "with its default activation and no max_degree, or InducingPoints."
        )


def _is_users(code: Any) -> bool:
    """Whether a class or a function is defined outside the libraries."""
    module = str(getattr(code, "__module__", None))
    name = getattr(code, "__name__", type(code).__name__)
    # A class that `type` makes claims the module of its metaclass.
    return module.partition(".")[0] not in _LIBRARIES or not hasattr(sys.modules[module], name)


def changes(kernel: Kernel) -> list[str]:
    """The names that a user's code has redefined. `tau` counts, though no base class defines it."""
    classes = type(kernel).__mro__
    own = [cls for cls in classes if _is_users(cls)]
    names = {name for cls in own for name in vars(cls)}
    for name, value in vars(kernel).items():
        if callable(value) and (
            hasattr(type(kernel), name) or _is_users(getattr(value, "func", value))
        ):
            names.add(name)
    inherited = {"tau"}.union(*(vars(cls) for cls in classes if cls not in own)) if names else ()
    redefined = [
        name
        for name in sorted(names.intersection(inherited) - {"_abc_impl"})
        if not name.startswith("__") or name in ("__call__", "__getattribute__")
    ]
    return redefined or ["its base classes"] * any(len(cls.__bases__) > 1 for cls in own)


def _agrees(kernel: Kernel, errors: Errors, width: int, rows: Array | None) -> bool:
    if any(map(tf.is_symbolic_tensor, vars(kernel).values())):
        # Hyperparameters that are computed in a graph, as a SparseANOVA's are, get stand-ins.
        kernel = _with(kernel, tf.is_symbolic_tensor, lambda x: tf.constant(1.3, x.dtype, x.shape))
    state = (
        type(kernel),
        [v if isinstance(v, int | float | str) else id(v) for v in vars(kernel).values()],
        [(v.trainable, v.numpy().tobytes()) for v in kernel.variables],
    )
    if rows is None and _PASSED.get(kernel, {}).get((errors, width)) == state:
        return True
    with tf.GradientTape(persistent=True) as tape:
        found = errors(kernel, width, rows)
        totals = [tf.reduce_sum(error) for error in found]
    slopes = [tape.gradient(total, kernel.trainable_variables) for total in totals]
    for other in _elsewhere(kernel):
        with suppress(ValueError, tf.errors.InvalidArgumentError):  # They may be out of its range.
            found += errors(other, width, None)
    if _exceeds(found, TOLERANCE) or _exceeds(slopes, SLOPE_TOLERANCE):
        return False
    _PASSED.setdefault(kernel, {})[errors, width] = state
    return True


def _exceeds(tensors: Any, limit: float) -> bool:
    """NaN does not: it is loud anyway, and the stock ArcCosine gives it for equal rows."""
    values = (tf.convert_to_tensor(x) for x in tf.nest.flatten(tensors) if x is not None)
    return any(np.any(np.abs(x) > limit) for x in values)


def _elsewhere(kernel: Kernel) -> Iterator[Kernel]:
    """Copies with other hyperparameters, unless a method is tied to the original."""
    if any(callable(v) and hasattr(type(kernel), name) for name, v in vars(kernel).items()):
        return
    for shift in (-5.0, 20.0):

        def moved(p: gpflow.Parameter, shift: float = shift) -> tf.Tensor:
            value = p.unconstrained_variable + shift
            return value if p.transform is None else p.transform.forward(value)

        yield _with(kernel, lambda p: isinstance(p, gpflow.Parameter) and p.trainable, moved)


def _with(kernel: Kernel, is_chosen: Callable[[Any], bool], replace: Callable[..., Any]) -> Kernel:
    other: Any = copy.copy(kernel)
    other.__dict__.update({name: replace(v) for name, v in vars(kernel).items() if is_chosen(v)})
    return other


def probe_rows(width: int, longest: float) -> Array:
    """Close pairs of rows, in random directions and with lengths up to about `longest`."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((2, NUM_ROWS // 2, width))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    rows = np.geomspace(0.03, longest, NUM_ROWS // 2)[:, None] * directions[0]
    return np.vstack([rows, rows + rng.uniform(0.01, 1, (len(rows), 1)) * directions[1]])


def errors_from(kernel: Kernel, X: Array, expected: Callable[[tf.Tensor], Any]) -> list[tf.Tensor]:
    """Relative errors of each way to call the kernel on sliced rows X, from `expected(X)`."""
    whole = _unsliced(kernel, X)
    sliced = tf.constant(X) if whole is None else kernel.slice(whole, None)[0]
    true = expected(sliced)
    if whole is None:
        errors = errors_of_calls(partial(kernel, presliced=True), sliced, true)
    else:
        errors = errors_of_calls(kernel, whole, true)

    def direct(*rows: tf.Tensor, full_cov: bool = True) -> tf.Tensor:  # As some stock models call.
        return kernel.K(*rows) if full_cov else kernel.K_diag(*rows)

    rows = whole if isinstance(kernel, SlicingKernel) else sliced
    return errors if rows is None else errors + errors_of_calls(direct, rows, true)


def errors_of_calls(kernel: Callable[..., Any], X: tf.Tensor, true: tf.Tensor) -> list[tf.Tensor]:
    """Relative errors from `true` of the whole matrix, of a block of it and of its diagonal."""
    diagonal, half = tf.linalg.diag_part(true), len(X) // 2
    scale = tf.stop_gradient(tf.math.rsqrt(tf.abs(diagonal) + 1e-200))
    return [
        (kernel(X) - true) * scale[:, None] * scale,
        (kernel(X[:half], X[half:]) - true[:half, half:]) * scale[:half, None] * scale[half:],
        (kernel(X, full_cov=False) - diagonal) * scale**2,
    ]


def _unsliced(kernel: Kernel, X: Array) -> tf.Tensor | None:
    """Rows that the kernel slices to X, or None if that cannot be told."""
    dims, width = kernel.active_dims, X.shape[1]
    if "slice" in changes(kernel):
        return None
    if isinstance(dims, slice):
        ends = abs(dims.start or 0) + abs(dims.stop or 0)
        totals = range(width, ends + width * abs(dims.step or 1) + 1)
        total = next((n for n in totals if len(range(n)[dims]) == width), None)
    else:
        total = 2 * int(np.abs(dims).max()) + 1 if len(dims) == width else None
    if total is None:
        return None
    whole = np.random.default_rng(0).standard_normal((len(X), total))
    whole[:, dims] = X
    return tf.constant(whole)
