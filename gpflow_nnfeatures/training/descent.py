"""The loop of `adam`'s steps: it keeps to the time, undoes bad rounds, and guards the precision."""

import copy
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..inputs import Array
from .adam import Adam, State
from .held_out import HeldOut
from .history import Log
from .last_pass import LastPass
from .minibatches import Rows
from .natural import Q
from .schedule import Schedule
from .variables import Variables

MAX_ROUND, MAX_ROUND_ENTRIES = 25, 2**21
MAX_UNDONE = 30
ADAPTING_STEPS = 6
PROBE_ROWS, FIRST_PROBE = 256, 100
ROUNDING_TOLERANCE = 1e-3  # In nats for each row.


class Settings(NamedTuple):
    batch: int
    rate: float
    gamma: float
    warm_up: int
    """The steps over which Adam's rate rises, while q(u) catches up with the data."""
    is_large: bool
    """Whether the products are large enough to gain from float32."""


class Descent:
    """Trains the model of `objective` on `rows`, from `q`, which is None for a `Plain` one."""

    def __init__(
        self,
        objective: Any,
        rows: Rows,
        q: Q | None,
        settings: Settings,
        schedule: Schedule,
        log: Log,
        held_out: HeldOut | None = None,
    ) -> None:
        self.objective, self.rows, self.settings = objective, rows, settings
        self.schedule, self.log, self.held_out = schedule, log, held_out
        self.variables = Variables(objective.variables, objective.model, rows.data.Y)
        self.dtype = tf.float64
        self.state = self.safe = State.at(self.variables, () if q is None else q)
        """The latest state, and the latest that has been seen to have a good loss."""
        self._start = self.state
        self.tracing_seconds = self.step_seconds = 0.0
        self._caution, self._best = 1.0, np.inf

    def prepare(self) -> None:
        """Trace the steps, in float32 if that is safe at the start."""
        is_safe = self.settings.is_large and self._rounding() < ROUNDING_TOLERANCE
        self._trace(tf.float32 if is_safe else tf.float64)

    def run(self, deadline: float, last_pass: LastPass | None) -> None:
        """Until convergence, or until there is just time before `deadline` for any `last_pass`."""
        start, next_probe, schedule = self.log.now(), FIRST_PROBE, self.schedule
        while not schedule.has_converged and schedule.steps < schedule.limit:
            now, per_row = self.log.now(), self.step_seconds / self.settings.batch
            end = deadline - (last_pass.seconds(per_row) if last_pass else 0)
            if now + self.step_seconds >= end:
                break
            count = self._round_length(end - now)
            time_left = np.ones(count)
            if np.isfinite(end):
                time_left = (end - now - self.step_seconds * np.arange(count)) / (end - start)
            is_good = self._round(schedule.shares(count, time_left))
            if self.log.undone >= MAX_UNDONE and not is_good:
                warnings.warn(
                    "fit stopped early, since steps kept making the loss NaN or much worse, even "
                    "in float64 and at lower rates. The model is that of the last good step. Check "
                    "that each Parameter's transform keeps it where the model is defined.",
                    RuntimeWarning,
                    stacklevel=5,
                )
                break
            if self.dtype == tf.float32 and (not is_good or schedule.steps >= next_probe):
                next_probe = 2 * schedule.steps + FIRST_PROBE * (not is_good)
                # A new trace must leave time to use it.
                is_worth = end - self.log.now() > 2 * self.tracing_seconds
                if is_worth and not (is_good and self._rounding() < ROUNDING_TOLERANCE):
                    self._trace(tf.float64)
                    self._caution = 1.0
        self.safe = self.state
        if self.held_out:
            self.scored(self.state.values)
        self.log.converged = schedule.has_converged

    def finish(self) -> Any:
        """Give the model the values of the safe state, or of the best by held-out rows.

        Return that state's q.
        """
        state = self.held_out.best if self.held_out and self.held_out.best else self.safe
        self.variables.assign(state.values)
        return state.q.cast(tf.float64) if state.q else None

    def repeated(self, rows: Rows, steps: int, seconds: float) -> State:
        """The end of another descent from the same start, on other rows, by the traced steps."""
        other = copy.copy(self)
        other.rows, other.held_out, other.log = rows, None, Log(None, None, False)
        other.schedule, other._caution, other._best = Schedule(0, steps, 1, steps), 1.0, np.inf
        start = self._start
        other.state = other.safe = start._replace(q=start.q and start.q.cast(self.dtype))
        self.variables.assign(start.values)
        other.run(seconds, None)
        return other.state

    def _trace(self, dtype: tf.DType) -> None:
        self.dtype, self.log.precision, start = dtype, dtype.name, self.log.now()
        self.state, self.safe = (
            state._replace(q=state.q and state.q.cast(dtype)) for state in (self.state, self.safe)
        )
        example = self.rows.at(slice(self.settings.batch))
        self._adam = Adam(self.objective, self.variables, dtype, self.state, example)
        # TensorFlow optimises a graph at its first call, here one of no steps.
        self._steps(self.state, np.zeros((0, 2)))
        self.tracing_seconds = self.log.now() - start

    def _round_length(self, seconds_left: float) -> int:
        """Short at first, while the cost of a step is unknown and bad ones are likeliest."""
        entries = self.settings.batch * self.rows.data.X.shape[1]
        count: float = min(1 + self.schedule.steps // 2, MAX_ROUND, MAX_ROUND_ENTRIES // entries)
        count = min(count, self.schedule.limit - self.schedule.steps)
        return max(int(min(count, seconds_left / (2 * self.step_seconds + 1e-9))), 1)

    def _round(self, shares: Array) -> bool:
        """Take a step for each share of the rates, and tell whether they were kept."""
        _, rate, gamma, warm_up, _ = self.settings
        count, start, rows, schedule = len(shares), self.log.now(), self.rows, self.schedule
        warmth = np.minimum((schedule.steps + np.arange(count)) / warm_up, 1)
        rates = (self._caution * shares)[:, None] * np.c_[rate * warmth, np.full(count, gamma)]
        try:
            state, losses = self._steps(self.state, rates)
            is_good = _is_finite(losses, state.values, *state.q[:1])
        except tf.errors.InvalidArgumentError:  # A Cholesky or one of our checks has failed.
            is_good = False
        # An average, since one stall of the machine must not cut the decay of the rates short.
        latest = (self.log.now() - start) / count
        self.step_seconds = 0.7 * (self.step_seconds or latest) + 0.3 * latest
        schedule.steps += count
        # The median, since one outlying row can raise the loss of its batch by any amount.
        if not is_good or np.median(losses) > self._best + 1 + abs(self._best):
            self.state, self._caution = self.safe, self._caution / 2
            self.variables.assign(self.state.values)
            self.log.undone += 1
            return False
        self.safe, self.state, self._caution = self.state, state, min(1.05 * self._caution, 1)
        if schedule.steps > warm_up:
            self._best = min(self._best, float(np.median(losses)))
        loss, score = float(losses.mean()), np.nan
        if not self.held_out:
            schedule.observe(loss)
        elif (average := self.held_out.average(state.values, schedule.steps)) is not None:
            score = self.scored(average)
        self.log.add(count, -loss * len(rows), score)
        return True

    def scored(self, values: tf.Tensor) -> float:
        """The held-out NLPD at these values of the variables, once q(u) has adapted to them."""
        assert self.held_out
        state, score = self.state._replace(values=values), np.nan
        self.variables.assign(values)
        with suppress(tf.errors.InvalidArgumentError):
            if state.q:
                rates = np.c_[np.zeros(ADAPTING_STEPS), 2 / (3 + np.arange(ADAPTING_STEPS))]
                state = self._steps(state, self._caution * rates)[0]
            score = self.held_out.score(state)
        self.variables.assign(self.state.values)
        if np.isfinite(score):
            self.schedule.observe(score)
        return score

    def _steps(self, state: State, rates: Array) -> tuple[State, Array]:
        batches = self.rows.batches(len(rates), self.settings.batch)
        return self._adam.run(state, batches, rates, int(self.rows.rng.integers(2**30)))

    def _rounding(self) -> float:
        """How much float32 changes the expected log likelihood of a row, relative to 1 + that."""
        batch = self.rows.at(slice(PROBE_ROWS)).tensors()
        try:
            exact, rounded = (
                self.objective.values(self.state.q.cast(dtype), batch).numpy()
                for dtype in (tf.float64, tf.float32)
            )
        except tf.errors.InvalidArgumentError:
            return np.inf
        with np.errstate(invalid="ignore"):
            return float(np.mean(np.abs(rounded - exact) / (1 + np.abs(exact))))


def _is_finite(*arrays: Any) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
