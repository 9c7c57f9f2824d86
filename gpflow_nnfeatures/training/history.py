"""The record of a call of `fit`, and the clock and the progress bar that go with it."""

import time
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from ..inputs import Array

PROGRESS_DELAY = 3  # Seconds.
clock = time.perf_counter


@dataclass(frozen=True, repr=False)
class History:
    """What `fit` did. `plotting.plot_history` draws it.

    The arrays have an entry for each round of steps.

    :param seconds: the time since the call began.
    :param steps: the steps taken so far, or under L-BFGS the iterations.
    :param elbo: the ELBO plus any log priors, as the round's batches estimate it.
    :param held_out: the NLPD of the held-out rows, and NaN where they were not scored.
    :param final_elbo: the ELBO of the trained model, in float64. Where `seconds` left no time for
        all rows, it is an estimate from some.
    :param converged: False if time or steps ran out first, or if bad steps kept coming.
    :param undone: how many rounds were bad, and were undone.
    :param precision: "float32" or "float64": that of the last step's large products.
    """

    seconds: Array
    steps: Array
    elbo: Array
    held_out: Array
    final_elbo: float
    converged: bool
    undone: int
    precision: str

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        steps, seconds = self.steps.max(initial=0), self.seconds.max(initial=0)
        return f"History({steps:,} steps in {seconds:.1f} s, {state}, ELBO {self.final_elbo:,.6g})"


class Log:
    """A History in the making. Times count from when it was made."""

    def __init__(self, budget: float | None, max_steps: int | None, progress: bool) -> None:
        self._start, self.budget = clock(), budget or np.inf
        self.max_steps = max_steps or np.inf
        self.rounds: list[tuple[float, int, float, float]] = []
        self.steps, self.undone, self.converged, self.precision = 0, 0, False, "float64"
        layout = "{l_bar}{bar}| {elapsed}<{remaining}" if budget else "{desc}: {elapsed}"
        self.bar = tqdm(
            desc="fit",
            total=budget,
            bar_format=layout + "{postfix}",
            delay=PROGRESS_DELAY,
            disable=not progress,
        )

    def now(self) -> float:
        return clock() - self._start

    def add(self, steps: int, elbo: float, held_out: float = np.nan) -> None:
        self.steps += steps
        self.rounds.append((self.now(), self.steps, elbo, held_out))
        self.bar.set_postfix_str(f"step {self.steps:,}, ELBO {elbo:,.6g}", refresh=False)
        self.bar.update(min(self.now(), self.budget) - self.bar.n)

    def history(self, final_elbo: float) -> History:
        seconds, steps, elbo, held_out = np.reshape(self.rounds, (-1, 4)).T
        outcome = final_elbo, self.converged, self.undone, self.precision
        return History(seconds, steps.astype(int), elbo, held_out, *outcome)
