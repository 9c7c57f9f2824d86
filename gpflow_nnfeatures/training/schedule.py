"""How fast to train, and when to stop.

The rates stay high while the loss falls, and then decay to zero, which removes the noise of the
batches. The decay starts at the latest when half of the time is gone. Without a deadline nothing
here depends on the clock.
"""

import numpy as np

from ..inputs import Array

PATIENCE = 1.25  # Noise can hide a fall, so the loss must stay flat while the steps grow by this.


class Schedule:
    """It counts steps, and watches a loss that is measured now and then.

    :param tolerance: a fall of the loss that is too small to go on for, in nats for each row, from
        the middle third of the steps to the last. Past 1,000 steps it grows in proportion, so
        that a crawl along a ridge ends.
    :param min_steps: before these, a flat loss may be a saddle.
    :param decay: how long the rates decay, as a multiple of the steps before.
    :param limit: the most steps. They run out as time does.
    """

    def __init__(self, tolerance: float, min_steps: int, decay: float, limit: float) -> None:
        self.tolerance, self.min_steps, self.decay, self.limit = tolerance, min_steps, decay, limit
        self.steps = self._fell_at = 0
        self.flat_since: int | None = None
        self._losses: list[tuple[int, float]] = []

    def observe(self, loss: float) -> None:
        self._losses.append((self.steps, loss))
        steps, losses = np.transpose(self._losses)
        thirds = np.ceil(3 * steps / max(self.steps, 1))
        middle, last = losses[thirds == 2], losses[thirds == 3]
        tolerance = self.tolerance * max(self.steps / 1000, 1)
        if not len(middle) or middle.mean() - last.mean() > tolerance:
            self._fell_at = self.steps
        if self.flat_since is None and self.steps >= max(self.min_steps, PATIENCE * self._fell_at):
            self.flat_since = self.steps

    def shares(self, count: int, time_left: Array) -> Array:
        """The rates of the next steps as shares of the full ones, given the shares of time left."""
        steps = self.steps + np.arange(count)
        shares = np.minimum(2 * np.minimum(time_left, 1 - steps / self.limit), 1)
        if self.flat_since is not None:
            since = steps - self.flat_since
            shares = np.minimum(shares, 1 - since / (self.decay * self.flat_since + 1))
        return np.maximum(shares, 0)

    @property
    def has_converged(self) -> bool:
        return self.flat_since is not None and self.steps >= (1 + self.decay) * self.flat_since
