"""L-BFGS on all rows at once. With few rows and no noise in the loss, it beats Adam."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.optimize import minimize

from ..inputs import Array
from .history import Log
from .minibatches import Batch
from .variables import Variables

ITERATIONS, MAX_ROUNDS = 50, 100
TOLERANCE = 3e-4  # The least gain of a round, in nats for each row.


class _OutOfBudgetError(Exception):
    pass


def minimise(objective: Any, q: Any, rows: Batch, log: Log, deadline: float) -> None:
    """Leaves the model at the best values that it has seen, even if it is interrupted."""
    variables = Variables(objective.variables, objective.model, rows.Y)
    best_values, best = variables.read().numpy(), np.inf
    times: list[float] = []  # When each evaluation began. The first includes tracing.

    @tf.function(autograph=False)
    def loss_at(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        variables.assign(values)
        found = objective.step(q, rows.tensors(), None, 0, tf.float64)
        return found.loss, variables.flat(found.gradients)

    def loss_of(steps: Array) -> tuple[float, Array]:
        nonlocal best_values, best
        times.append(log.now())
        # This evaluation must fit in, and so must the last pass, which costs about as much.
        if times[-1] + 2 * np.diff(times[1:][-2:]).sum() >= deadline or log.steps >= log.max_steps:
            raise _OutOfBudgetError
        values = start + scales * steps
        try:
            loss, gradient = (A.numpy() for A in loss_at(tf.constant(values)))
        except tf.errors.InvalidArgumentError:
            loss = np.nan
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            log.undone += 1
            # The line search backs away from a high value, and would give up at a NaN.
            return best + 1 + abs(best), np.zeros_like(steps)
        if loss < best:
            best_values, best = values, float(loss)
        return float(loss), scales * gradient

    try:
        # Each round measures its steps in the scales that the variables have reached.
        for _ in range(MAX_ROUNDS if len(best_values) else 0):
            start, scales, before = best_values, variables.scales(best_values).numpy(), best
            minimize(
                loss_of,
                np.zeros_like(start),
                jac=True,
                method="L-BFGS-B",
                callback=lambda _: log.add(1, -best * len(rows.X)),
                options={"maxiter": ITERATIONS, "maxcor": 20},
            )
            if not before - best > TOLERANCE:
                break
        log.converged = bool(np.isfinite(best) or not len(best_values))
    except _OutOfBudgetError:
        pass
    finally:
        variables.assign(best_values)
