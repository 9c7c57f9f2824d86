"""Find the columns that a kernel reads as an index, as Coregion does, and not as a coordinate.

A centre must keep a valid value there. Users write such kernels too, so they are known by how they
behave: their values jump somewhere between one whole number and the next.
"""

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from gpflow.kernels.base import ReducingCombination

from ...expansions.pools import call_sliced
from ...expansions.radial import shape_of
from ...inputs import Array

_STEP = 1e-8


def index_columns(kernel: Kernel, rows: Array) -> list[int]:
    """The columns of the sliced `rows` that hold whole numbers, and in which `kernel` jumps."""
    if shape_of(kernel):
        return []
    whole = np.flatnonzero(np.all(rows == np.round(rows), 0))
    # A constant column cannot be probed without leaving its range, and has nothing to teach.
    is_constant = np.ptp(rows[:, whole], axis=0) == 0
    probes = rows[:8].copy()
    probes[:, whole] = rows[:, whole].max(0)
    found = [_with_jumps(part, kernel, probes, whole[~is_constant]) for part in _parts(kernel)]
    return sorted({*whole[is_constant].tolist(), *(j for columns in found for j in columns)})


def _parts(kernel: Kernel) -> list[Kernel]:
    """In a sum or a product, the other parts might hide a jump."""
    if type(kernel).__call__ is ReducingCombination.__call__:
        return [part for k in kernel.kernels for part in _parts(k)]
    return [kernel]


def _with_jumps(part: Kernel, kernel: Kernel, probes: Array, columns: Array) -> list[int]:
    """Those of `columns` in which `part` jumps. They are moved together, and halved if need be."""

    def values(shift: float) -> Array:
        moved = probes.copy()
        moved[:, columns] -= shift
        pair = tf.constant(moved), tf.constant(probes)
        return np.asarray(call_sliced(kernel, *pair) if part is kernel else part(*pair))

    if not len(columns):
        return []
    exact = values(0)
    try:  # Casting to an integer jumps at a whole number, and rounding half way between two.
        jumps = [exact - values(_STEP), values(0.5 - _STEP) - values(0.5 + _STEP)]
        if not np.abs(jumps).max() > 1e-4 * np.abs(exact).max():
            return []
    except (ValueError, tf.errors.InvalidArgumentError):
        pass  # The kernel refuses fractions.
    if len(columns) == 1:
        return columns.tolist()
    halves = np.array_split(columns, 2)
    return [j for half in halves for j in _with_jumps(part, kernel, probes, half)]
