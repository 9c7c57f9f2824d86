"""X and Y as a network takes them, turned into the matrices that a GPflow model takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from ..inputs import Array, as_floats, as_matrix, select_columns
from ..models import Reader
from ..tensors import require, with_shape

MAX_DENSE_ENTRIES = 2**29


@dataclass(frozen=True, eq=False)
class NetworkReader(Reader):
    steps: Callable[[Any], Any] | None = None
    """The user's own preprocessing, where it could not be folded into the first layer."""
    row_shape: tuple[int, ...] | None = None
    """Of one input, where that is no vector."""
    classes: Array | None = None
    link: str | None = None

    def inputs(self, X: Any, name: str = "X", first_row: int = 0) -> Any:
        if self.steps is not None and tf.is_symbolic_tensor(X):
            rows = tf.numpy_function(self.inputs, [X], tf.float64, stateful=False)
            return with_shape(rows, [X.shape[0], self.width])
        if self.steps is not None:
            X = self.steps(select_columns(X.numpy() if tf.is_tensor(X) else X, self.names, name))
        if self.row_shape is not None:
            X = self._flattened(X if tf.is_tensor(X) else as_floats(X, name), name)
        return super().inputs(densified(X), name, first_row)

    def _flattened(self, X: Any, name: str) -> Any:
        shapes = X.shape[1:], self.row_shape or ()
        found, expected = ([n for n in shape if n != 1] for shape in shapes)
        if found not in (expected, [self.width]):
            raise ValueError(
                f"{name} has rows of shape {tuple(X.shape[1:])}, where the network takes "
                f"{self.row_shape}. A single input needs a leading axis too."
            )
        return (tf if tf.is_tensor(X) else np).reshape(X, [-1, self.width])

    def targets(self, Y: Any, name: str = "Y") -> Any:
        """For a softmax, a column of class numbers. For anything else, a column for each output."""
        if tf.is_symbolic_tensor(Y):
            return self._symbolic_targets(Y[:, None] if Y.shape.rank == 1 else Y)
        Y = densified(Y.numpy() if tf.is_tensor(Y) else Y)
        if self.classes is not None and np.shape(Y)[1:] in [(), (1,)]:
            return self._class_numbers(np.ravel(np.ma.filled(np.ma.array(Y, object), None)), name)
        if np.ndim(Y) > 2:
            Y = as_floats(Y, name).reshape(len(Y), -1)
        Y = as_matrix(Y, name, names=self.target_names)
        if self.link == "exp" and Y.min() < 0:
            raise ValueError(f'{name} must hold counts, unless task="regression".')
        if self.link in ("softmax", "sigmoid") and (Y.min() < 0 or Y.max() > 1):
            raise ValueError(f'{name} must hold labels or indicators, unless task="regression".')
        if self.classes is None:
            return Y
        if Y.shape[1] != len(self.classes) or not np.allclose(Y.sum(1), 1, atol=1e-3):
            raise ValueError(
                f"{name} must hold one of the {len(self.classes)} classes in each row, as a label "
                "or as indicators that sum to 1."
            )
        return Y.argmax(1)[:, None].astype(float)

    def _class_numbers(self, labels: Array, name: str) -> Array:
        assert self.classes is not None
        numbers = {label: number for number, label in enumerate(self.classes.tolist())}
        if all(isinstance(label, str) for label in numbers):  # Then a number is not ambiguous.
            numbers |= {number: number for number in range(len(numbers))}
        found = np.array([numbers.get(label, -1) for label in labels], float)
        if (found < 0).any():
            raise ValueError(
                f"{name} has the label {labels[found.argmin()]!r}, but the classes are "
                f'{self.classes.tolist()}. Use those, or pass task="regression" to from_network.'
            )
        return found[:, None]

    def _symbolic_targets(self, Y: tf.Tensor) -> tf.Tensor:
        if self.classes is None:
            return tf.cast(Y, tf.float64)
        if Y.shape[-1] == 1 and Y.dtype == tf.string:
            Y = tf.equal(Y, self.classes.astype(str))
        elif Y.shape[-1] == 1:
            is_numeric = self.classes.dtype.kind in "biuf"
            classes = self.classes if is_numeric else np.arange(len(self.classes))
            Y = tf.equal(tf.cast(Y, tf.float64), classes.astype(float))
        Y = tf.cast(Y, tf.float64)
        is_known = tf.reduce_all(tf.reduce_max(Y, -1) > 0)
        require(is_known, "Y has a label that is none of the network's classes.")
        return tf.cast(tf.argmax(Y, -1), tf.float64)[:, None]


def densified(values: Any) -> Any:
    if not sparse.issparse(values):
        return values
    if values.shape[0] * values.shape[1] > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"A sparse table of shape {values.shape} is too large to hold densely: the limit is "
            f"{MAX_DENSE_ENTRIES:,} entries. Pass a random sample of its rows."
        )
    return values.toarray()
