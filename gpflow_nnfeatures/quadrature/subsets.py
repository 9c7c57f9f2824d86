"""Subsets of columns for sparse ANOVA kernels, Σ_S k(x_S − y_S)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..inputs import Array, check_count

Subsets = tuple[tuple[int, ...], ...]


def check_subsets(subsets: Any, num_columns: int | None = None) -> Subsets:
    """Subsets as tuples of distinct column numbers, or a ValueError that names the fault.

    :param subsets: lists of columns.
    :param num_columns: how many there are, if that is known.
    :return: the same subsets, in the same order.
    """
    if not np.iterable(subsets) or not (subsets := list(subsets)):
        raise ValueError("subsets must hold at least one list of columns, such as [[0], [1, 2]].")
    checked = []
    for i, subset in enumerate(subsets):
        columns = np.array(list(subset) if np.iterable(subset) else [])
        if columns.ndim != 1 or columns.dtype.kind not in "iu" or not columns.size:
            raise ValueError(f"Subset {i} is {subset!r}. It must be a non-empty list of integers.")
        if len(set(columns)) < len(columns):
            raise ValueError(f"Subset {i}, {columns.tolist()}, names a column twice.")
        if columns.min() < 0 or (num_columns is not None and columns.max() >= num_columns):
            last = "" if num_columns is None else f" to {num_columns - 1}"
            raise ValueError(
                f"Subset {i}, {columns.tolist()}, is out of range: columns count from 0{last}."
            )
        checked.append(tuple(columns.tolist()))
    return tuple(checked)


def share_budget(total: int, widths: Array, least: Array | int) -> Array:
    """Each term's part of a budget: its least, and of the rest a share by its width squared.

    :param total: the budget.
    :param widths: the number of columns in each term.
    :param least: what each term gets in any case.
    """
    # The default integer of Windows has 32 bits, which the product below can overflow.
    least, widths = np.broadcast_to(least, len(widths)), widths.astype(np.int64)
    return least + (total - least.sum()) * widths**2 // max(np.sum(widths**2), 1)


def image_patches(
    image_shape: Sequence[int], patch_shape: int | Sequence[int], stride: int = 1
) -> Subsets:
    """The pixels of each patch of a flattened image, as subsets for a convolutional kernel.

    :param image_shape: (height, width) or (height, width, channels). A patch has all channels.
    :param patch_shape: (height, width), or one number for both.
    :param stride: the step between patches, in pixels.
    :return: a tuple of column numbers for each patch, row by row.
    """
    patch: list[Any] = list(patch_shape) if np.iterable(patch_shape) else [patch_shape] * 2
    if len(image_shape) not in (2, 3) or len(patch) != 2:
        raise ValueError(
            "Give the image as (height, width[, channels]), a patch as (height, width)."
        )
    shape = [check_count(size, "A size") for size in (*image_shape, 1)[:3]]
    patch = [check_count(size, "A size") for size in patch]
    if patch[0] > shape[0] or patch[1] > shape[1]:
        raise ValueError(f"A patch or window of {patch} does not fit in {shape[:2]}.")
    stride = check_count(stride, "stride")
    pixels = np.arange(np.prod(shape)).reshape(shape)
    windows = sliding_window_view(pixels, (*patch, shape[2]))[::stride, ::stride]
    return tuple(map(tuple, windows.reshape(-1, patch[0] * patch[1] * shape[2]).tolist()))


def sliding_windows(length: int, width: int, stride: int = 1, channels: int = 1) -> Subsets:
    """The entries of each window over a flattened [length, channels] sequence, as subsets.

    :param length: the number of steps in the sequence.
    :param width: the number of steps in a window.
    :param stride: the number of steps between windows.
    :param channels: the number of values at each step.
    :return: a tuple of column numbers for each window.
    """
    return image_patches((length, 1, channels), (width, 1), stride)
