"""Training rows in batches."""

import numpy as np

from ..inputs import Array


class Rows:
    """The rows of X and Y at `places`, or all, in an order that `rng` draws anew for each epoch."""

    def __init__(
        self, X: Array, Y: Array, rng: np.random.Generator, places: Array | None = None
    ) -> None:
        self.X, self.Y, self.rng = X, Y, rng
        self.order = rng.permutation(len(X) if places is None else places)
        self._next = 0

    def __len__(self) -> int:
        return len(self.order)

    def at(self, part: slice) -> tuple[Array, Array]:
        return self.X[self.order[part]], self.Y[self.order[part]]

    def batches(self, count: int, size: int) -> tuple[Array, Array]:
        """The next `count` batches, as [count, size, columns]."""
        places = np.empty((count, size), int)
        for batch in places:
            if self._next + size > len(self):
                self.rng.shuffle(self.order)
                self._next = 0
            batch[:] = self.order[self._next : self._next + size]
            self._next += size
        return self.X[places], self.Y[places]
