"""Train any model for a number of CPU seconds, under one schedule, and remember its scores."""

import json
import time
from collections.abc import Callable, Generator
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras

from benchmarks.common import RESULTS, Split, nlpd, rmse

STEPS_PER_CALL = 10
TURN_SECONDS = 0.25
NATURAL_STEP = 0.1


Training = Generator[None, None, dict[str, float]]


def train(*arguments: Any, **keywords: Any) -> dict[str, float]:
    """One `training`, from start to end."""
    return in_turns([training(*arguments, **keywords)])[0]


def in_turns(trainings: list[Training]) -> list[dict[str, float]]:
    """Run these by turns, so that drift in the machine's speed falls on all alike."""
    results: dict[int, dict[str, float]] = {}
    while len(results) < len(trainings):
        for index in set(range(len(trainings))) - set(results):
            try:
                next(trainings[index])
            except StopIteration as end:
                results[index] = end.value
    return [results[index] for index in range(len(trainings))]


def training(
    model: Any,
    split: Split,
    seconds: float,
    rate: float = 0.03,
    batch: int = 512,
    natural: bool = False,
    seed: int = 0,
) -> Training:
    """Adam at `rate`, which falls to zero over the second half. Tracing is timed apart."""
    X, Y = tf.constant(split.X), tf.constant(split.Y)
    optimizer, natural_gradient = (
        tf_keras.optimizers.Adam(rate),
        gpflow.optimizers.NaturalGradient(1),
    )
    q = [model.q_mu, model.q_sqrt] if natural else []
    gpflow.set_trainable(q, False)
    variables, q_variables = model.trainable_variables, [p.unconstrained_variable for p in q]
    optimizer.build(variables)

    @tf.function(autograph=False)
    def step(rows: tf.Tensor, share: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            tape.watch(q_variables)
            loss = model.training_loss((tf.gather(X, rows), tf.gather(Y, rows)))
        gradients, q_gradients = tape.gradient(loss, (variables, q_variables))
        if natural:  # One pass serves both optimizers. GPflow's `minimize` would take a second.
            natural_gradient.gamma = NATURAL_STEP * share
            natural_gradient._natgrad_apply_gradients(*q_gradients, *q)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    rng, steps, start = np.random.default_rng(seed), 0, time.process_time()
    traced = step.get_concrete_function(
        tf.TensorSpec([batch], tf.int64), tf.TensorSpec([], tf.float64)
    )
    traced(tf.constant(rng.integers(len(X), size=batch)), tf.constant(1.0, tf.float64))
    tracing, spent = time.process_time() - start, 0.0
    while spent < seconds:
        yield
        start, end = time.process_time() - spent, min(spent + TURN_SECONDS, seconds)
        while (spent := time.process_time() - start) < end:
            share = min(2 - 2 * spent / seconds, 1.0)
            optimizer.learning_rate.assign(rate * share)
            share = tf.constant(share, tf.float64)
            # Setting the rate takes time, so quick steps share one.
            count = int(np.clip(0.05 * steps / (spent + 1e-9), 1, STEPS_PER_CALL))
            for rows in rng.integers(len(X), size=(count, batch)):
                traced(tf.constant(rows), share)
            steps += count
    return {"steps": steps, "tracing": tracing}


def scores(Y: Any, mean: Any, variance: Any) -> dict[str, float]:
    covered = float(np.mean((Y - mean) ** 2 < 1.96**2 * variance))
    return {"nlpd": nlpd(Y, mean, variance), "rmse": rmse(Y, mean), "coverage": covered}


def remembered(key: str, compute: Callable[[], Any], folder: str = "deep") -> Any:
    """`compute()`, kept in benchmarks/results, so that a long run can stop and go on."""
    path = RESULTS / folder / f"{key}.json"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def validation_split(split: Split) -> Split:
    """The last tenth of the training rows, in place of the test rows."""
    cut = len(split.X) * 9 // 10
    return Split(split.X[:cut], split.Y[:cut], split.X[cut:], split.Y[cut:])
