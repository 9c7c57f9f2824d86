"""The one training loop and the one k-means start of all baselines, and a store for results."""

import ast
import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.keras import tf_keras
from scipy.cluster.vq import kmeans2

from benchmarks.common import RESULTS, Split, nlpd, rmse

NATURAL_STEP = 0.1
BENCHMARKS = Path(__file__).parent
ALL_CODE = (*BENCHMARKS.glob("*.py"), *(BENCHMARKS.parent / "gpflow_nnfeatures").rglob("*.py"))

Schedule = Callable[[int, float], tuple[float, float]]
"""From the steps and seconds so far to Adam's rate and the natural gradient's step size."""


def kmeans(X: Any, count: int, seed: int = 0) -> Any:
    """Where a baseline's inducing points start."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        return kmeans2(X[: max(5000, 20 * count)], count, minit="points", seed=seed)[0]


def gpflow_step(model: Any, natural: bool) -> Callable[[Any, Any, float, float], None]:
    """Adam, with natural gradients on q(u) if `natural`. It takes X, Y and the two step sizes."""
    q = [model.q_mu, model.q_sqrt] if natural else []
    gpflow.set_trainable(q, False)
    variables, q_variables = model.trainable_variables, [p.unconstrained_variable for p in q]
    adam_rate = tf.Variable(0.0, dtype=tf.float64)
    adam = tf_keras.optimizers.legacy.Adam(adam_rate)
    natural_gradient = gpflow.optimizers.NaturalGradient(1)

    @tf.function(autograph=False)
    def step(X: tf.Tensor, Y: tf.Tensor, rates: tf.Tensor) -> None:
        adam_rate.assign(rates[0])
        with tf.GradientTape() as tape:
            tape.watch(q_variables)
            loss = model.training_loss((X, Y))
        gradients, q_gradients = tape.gradient(loss, (variables, q_variables))
        if natural:  # One pass serves both optimizers. GPflow's `minimize` would take a second.
            natural_gradient.gamma = rates[1]
            natural_gradient._natgrad_apply_gradients(*q_gradients, *q)
        adam.apply_gradients(zip(gradients, variables, strict=True))

    return lambda X, Y, *rates: step(tf.constant(X), tf.constant(Y), tf.constant(np.array(rates)))


def training(
    model: Any,
    data: tuple[Any, Any],
    times: Sequence[float],
    schedule: Schedule,
    batch: int,
    natural: bool,
    seed: int = 0,
) -> Iterator[tuple[float, int]]:
    """Yields the CPU seconds and steps so far, at each of `times`. Tracing is not counted."""
    (X, Y), rng, step = data, np.random.default_rng(seed), gpflow_step(model, natural)

    def take_step() -> None:
        rows = rng.integers(len(X), size=batch) if batch < len(X) else slice(None)
        step(X[rows], Y[rows], *schedule(steps, spent))

    steps, spent = 0, 0.0
    take_step()
    for limit in times:
        start = time.process_time() - spent
        while (spent := time.process_time() - start) < limit:
            steps += 1
            take_step()
        yield spent, steps


def falling(rate: float, seconds: float) -> Schedule:
    """Both step sizes fall to zero over the second half of the time."""

    def schedule(steps: int, spent: float) -> tuple[float, float]:
        share = min(2 - 2 * spent / seconds, 1.0)
        return rate * share, NATURAL_STEP * share

    return schedule


def train(
    model: Any,
    split: Split,
    seconds: float,
    rate: float = 0.03,
    batch: int = 512,
    natural: bool = False,
    seed: int = 0,
) -> dict[str, float]:
    """One `training` under the `falling` schedule."""
    run = training(model, split[:2], [seconds], falling(rate, seconds), batch, natural, seed)
    return {"steps": next(run)[1]}


def scores(Y: Any, mean: Any, variance: Any) -> dict[str, float]:
    covered = float(np.mean((Y - mean) ** 2 < 1.96**2 * variance))
    return {"nlpd": nlpd(Y, mean, variance), "rmse": rmse(Y, mean), "coverage": covered}


def remembered(
    key: str, compute: Callable[[], Any], folder: str = "deep", code: Sequence[Path] = ALL_CODE
) -> Any:
    """`compute()`, kept in benchmarks/results until a file of `code` changes.

    So a long run can stop and go on. A peer names its own files, and outlasts changes to ours.
    """
    path = RESULTS / folder / fingerprint(tuple(code)) / f"{key}.json"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


@cache
def fingerprint(code: tuple[Path, ...]) -> str:
    """Of these files but for comments and layout, and of the libraries under them."""
    trees = [ast.dump(ast.parse(path.read_bytes())) for path in sorted(code)]
    libraries = [version(name) for name in ("gpflow", "tensorflow", "numpy")]
    return hashlib.sha256(repr([trees, libraries]).encode()).hexdigest()[:12]


def validation_split(split: Split) -> Split:
    """The last tenth of the training rows, in place of the test rows."""
    cut = len(split.X) * 9 // 10
    return Split(split.X[:cut], split.Y[:cut], split.X[cut:], split.Y[cut:])
