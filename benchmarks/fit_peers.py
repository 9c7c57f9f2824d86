"""The peers of `fit`: SVGPs with inducing points in GPflow and GPyTorch, tuned for each task.

Their clocks leave out k-means, tracing and scoring.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .fit_tasks import REGRESSION, Task
from .timed import BENCHMARKS, falling, kmeans, remembered, training

SHORT = 8
RATES = (0.01, 0.03, 0.1, 0.3)
SIZES = (32, 64, 128, 256, 512, 1024)
CODE = [
    BENCHMARKS / f"{name}.py"
    for name in ("common", "timed", "fit_tasks", "fit_peers", "gpytorch_peer")
]


class Recipe(NamedTuple):
    peer: str
    seconds: float
    size: int
    rate: float = 0.03
    natural: bool = True

    @property
    def batch(self) -> int:
        return 1024 if self.size >= 256 else 512

    @property
    def times(self) -> list[float]:
        return [self.seconds / share for share in (8, 4, 2, 1)]


def curve(task: Task, recipe: Recipe) -> list[dict[str, float]]:
    """The scores at each of the recipe's times, in one run."""
    run = _gpflow if recipe.peer == "GPflow" else _gpytorch
    key = " ".join(map(str, [task.name, task.split, *recipe]))
    return remembered(key, lambda: run(task, recipe), "fit", CODE)


def _gpflow(task: Task, recipe: Recipe) -> list[dict[str, float]]:
    def points(X: Any, kernel: Any) -> Any:
        Z = kmeans(X, recipe.size)
        if task.name == "coregionalised":
            Z[:, -1] = Z[:, -1].round()
        return Z

    model, schedule = task.model(points), falling(recipe.rate, recipe.seconds)
    run = training(
        model, task.rows()["train"], recipe.times, schedule, recipe.batch, recipe.natural
    )
    try:
        return [{"seconds": spent, "steps": steps} | task.scores(model) for spent, steps in run]
    except tf.errors.InvalidArgumentError:  # It diverged.
        return [{"validation": np.nan, "test": np.nan}]


def _gpytorch(task: Task, recipe: Recipe) -> list[dict[str, float]]:
    """In a process of its own, since torch may crash beside TensorFlow."""
    rows = task.rows()
    arrays = {
        f"{side}_{part}": A for part in rows for side, A in zip("XY", rows[part], strict=True)
    }
    settings = {"kernel": task.kernel_name, "rate": recipe.rate, "batch": recipe.batch}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "task.npz"
        Z = kmeans(rows["train"][0], recipe.size)
        np.savez(path, Z=Z, times=recipe.times, **settings, **arrays)
        command = [os.environ.get("GPYTORCH_PYTHON", sys.executable), CODE[-1], path]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def walk(loss: Callable[[Any], float], start: Any, values: Sequence[Any]) -> Any:
    """Step up `values` while the loss falls, and if the first step does not help, step down."""
    place = values.index(start)
    for onward in (values[place + 1 :], values[:place][::-1]):
        best = start
        for value in onward:
            if not loss(value) < np.nan_to_num(loss(best), nan=np.inf):
                break
            best = value
        if best != start:
            return best
    return start


def tuned(task: Task, peer: str, seconds: float) -> Recipe:
    """The optimizer, the rate and M in short runs, then M again, by split 0's validation rows."""

    def best(recipe: Recipe, field: str, values: Sequence[Any]) -> Recipe:
        def loss(value: Any) -> float:
            return curve(task._replace(split=0), recipe._replace(**{field: value}))[-1][
                "validation"
            ]

        return recipe._replace(**{field: walk(loss, getattr(recipe, field), values)})

    recipe = Recipe(peer, SHORT, 64 if task.name == "ten classes" else 128)
    if task.name not in REGRESSION:  # In regression, natural gradients have always won.
        recipe = best(recipe, "natural", (True, False))
    recipe = best(best(recipe, "rate", RATES), "size", SIZES)
    if seconds == SHORT:
        return recipe
    # More time never calls for a smaller model.
    largest = max(512 if peer == "GPflow" else 1024, recipe.size)
    sizes = [size for size in SIZES if recipe.size <= size <= largest]
    return best(recipe._replace(seconds=seconds, size=sizes[:2][-1]), "size", sizes)
