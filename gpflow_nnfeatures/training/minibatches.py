"""Training rows in batches."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..inputs import Array


class Batch(NamedTuple):
    """Rows, as arrays or tensors. A row's weight multiplies its log likelihood."""

    X: Any
    Y: Any
    weights: Any

    def take(self, places: Any) -> "Batch":
        return Batch(*(A[places] for A in self))

    def tensors(self) -> "Batch":
        return Batch(*map(tf.constant, self))


class Rows:
    """The rows of `data` at `places`, or all, in an order that `rng` draws anew for each epoch."""

    def __init__(self, data: Batch, rng: np.random.Generator, places: Array | None = None) -> None:
        self.data, self.rng = data, rng
        self.order = rng.permutation(len(data.X) if places is None else places)
        self._next = 0

    def __len__(self) -> int:
        return len(self.order)

    def at(self, part: slice) -> Batch:
        return self.data.take(self.order[part])

    def batches(self, count: int, size: int) -> Batch:
        """The next `count` batches, along a first axis."""
        places = np.empty((count, size), int)
        for batch in places:
            if self._next + size > len(self):
                self.rng.shuffle(self.order)
                self._next = 0
            batch[:] = self.order[self._next : self._next + size]
            self._next += size
        return self.data.take(places)
