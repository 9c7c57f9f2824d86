"""Hand over to the prior between the rows, as far as the features are too few for them.

Many rows pin every weight down, also those of functions that lie almost wholly in a gap. What they
pin down there is detail above the highest node, which has τ times the power of white noise. So the
mean swings, with τ times the variance that the model claims. A stock model cannot temper its rows,
and the kernel's window therefore falls with the distance d from them, as

    1 / (1 + (τ − 4)(1 − k(d)²))
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from ...inputs import Array
from ...parameters import fixed
from .structure import Structure

# A kernel does not know the noise. It is taken to be this share of a term's first variance, or
# what the term's nodes leave out if that is more.
NOISE = 0.03
HARMLESS = 4  # Up to this τ, or this many rows to a feature, the mean does not swing.
BALLS_PER_FEATURE, MAX_BALLS = 8, 1024


class Gaps(gpflow.Module):
    """For each term, a few equal balls that cover all rows.

    :param structure: the kernel's terms, whose present lengthscales set the shape of the balls.
    :param X: all the rows.
    :param num_features: of all terms together.
    """

    def __init__(self, structure: Structure, X: Array, num_features: int) -> None:
        super().__init__()
        values, columns = structure.scales.values().numpy(), _columns(structure)
        units = structure.is_windowed / values[structure.lengthscales[:, : X.shape[1]]]
        units = np.take_along_axis(units, columns, 1)
        count = max(min(BALLS_PER_FEATURE * num_features, MAX_BALLS) // len(units), 1)
        covers = [_cover(X[:, own], each, count) for own, each in zip(columns, units, strict=True)]
        self.centres, self.radii = map(fixed, zip(*covers, strict=True))
        self.units, self.num_rows = fixed(units), fixed(len(X))
        self.noises = fixed(NOISE * np.exp(structure.log_variances(np.log(values))))

    def window(
        self, structure: Structure, X: tf.Tensor, log_weights: tf.Tensor, terms: Any
    ) -> tf.Tensor:
        """[..., T]: 1 at every row, and everywhere if the term's last node has little weight."""
        values, count = structure.scales.values(), len(structure.terms)
        last = tf.exp(tf.math.unsorted_segment_min(log_weights, terms, count))
        left_out = last * tf.math.unsorted_segment_sum(tf.ones_like(log_weights), terms, count)
        excess = tf.nn.relu(self.num_rows * last / tf.maximum(left_out, self.noises) - HARMLESS)
        columns = _columns(structure)
        inverses = tf.gather(structure.inverse_squares(values), columns, axis=2, batch_dims=1)
        steps = self._steps(tf.gather(X, columns, axis=-1))
        squares = tf.reduce_sum(steps[..., None, :] ** 2 * inverses, -1)
        return 1 / (1 + excess * (1 - structure.correlations(values, squares) ** 2))

    def _steps(self, X: tf.Tensor) -> tf.Tensor:
        """[..., T, W]: the way from the nearest ball to the rows, which each term sees as X."""
        origins, (count, size, width) = self.centres[:, 0], self.centres.shape
        scaled = (self.centres - origins[:, None]) * self.units[:, None]
        products = tf.einsum("...tw,tkw->...tk", (X - origins) * self.units, scaled)
        nearest = tf.argmin(tf.reduce_sum(scaled**2, -1) - 2 * products, -1)
        centres = tf.reshape(self.centres, [-1, width])
        steps = X - tf.gather(centres, nearest + size * np.arange(count))
        lengths = tf.sqrt(tf.reduce_sum((steps * self.units) ** 2, -1) + 1e-100)
        return steps * tf.nn.relu(1 - self.radii / lengths)[..., None]


def _columns(structure: Structure) -> Array:
    """[T, W]: the columns of each term's stationary factors, filled up with others."""
    width = max(structure.is_windowed.sum(1).max(), 1)
    return np.argsort(~structure.is_windowed, 1, kind="stable")[:, :width]


def _cover(X: Array, units: Array, count: int) -> tuple[Array, float]:
    """Rows that are each the farthest from those before, and the distance that is then left."""
    chosen, squares = [0], np.full(len(X), np.inf)
    for _ in range(count):
        steps = (X - X[chosen[-1]]) * units
        np.minimum(squares, np.einsum("ij,ij->i", steps, steps), out=squares)
        chosen.append(int(squares.argmax()))
    return X[chosen[:-1]], (1 + 1e-9) * np.sqrt(squares.max())
