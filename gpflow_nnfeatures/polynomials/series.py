"""Sum a polynomial series over a whole Kuu or Kuf, with a written-out gradient.

Under autodiff a recurrence keeps one matrix per degree for the backward pass. Here the backward
pass runs the recurrence again, so memory does not depend on the degree.
"""

from typing import Any

import tensorflow as tf

from .recurrences import derivative, each_degree


def _sum(t: tf.Tensor, dim: int | None, rows: tf.Tensor, columns: tf.Tensor | None) -> tf.Tensor:
    total = tf.zeros_like(t)
    for n, term in enumerate(each_degree(t, dim, rows.shape[-1] - 1)):
        weight = rows[..., :, n, None]
        total += term * (weight if columns is None else weight * columns[..., None, :, n])
    return total


def series(
    t: tf.Tensor, dim: int | None, rows: tf.Tensor, columns: tf.Tensor | None = None
) -> tf.Tensor:
    """Σₙ rows[i, n]·columns[j, n]·Bₙ(t[i, j]), with any leading axes. `columns` defaults to 1."""
    degree = rows.shape[-1] - 1
    slope_dim, factors = derivative(dim, degree)

    @tf.custom_gradient
    def with_gradient(t: tf.Tensor, rows: tf.Tensor, *given: tf.Tensor) -> tuple[tf.Tensor, Any]:
        columns = given[0] if given else None

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            shifted = None if columns is None else columns[..., 1:]
            slope = _sum(t, slope_dim, rows[..., 1:] * factors, shifted)
            ones = tf.ones(tf.concat([tf.shape(t)[:-2], tf.shape(t)[-1:]], 0), t.dtype)
            by_row, by_column = [], []
            for n, term in enumerate(each_degree(t, dim, degree, upstream)):
                by_row.append(tf.linalg.matvec(term, ones if columns is None else columns[..., n]))
                if columns is not None:
                    by_column.append(tf.linalg.matvec(term, rows[..., n], transpose_a=True))
            return [upstream * slope] + [tf.stack(x, -1) for x in (by_row, by_column) if x]

        return _sum(t, dim, rows, columns), gradient

    return with_gradient(t, rows, *([] if columns is None else [columns]))
