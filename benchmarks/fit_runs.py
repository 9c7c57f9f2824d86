"""Our side of the comparisons: a family of features under `fit`, with M from validation rows."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import gpflow
import tensorflow as tf
from check_shapes import disable_check_shapes

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.comparison.families import FAMILIES
from gpflow_nnfeatures.training import history

from .fit_peers import walk
from .fit_tasks import Task
from .timed import remembered

SECONDS = 8
SIZES = (64, 128, 256, 384, 512, 768, 1024)

tf.get_logger().setLevel("ERROR")
on_cpu_clock = mock.patch.object(history, "clock", time.process_time)


@on_cpu_clock
def fitted(build: Callable[[], Any], data: Any, seconds: float, seed: int) -> tuple[Any, Any]:
    """The model that `build` makes, after `fit`, and its steps. The CPU `seconds` cover both."""
    start = time.process_time()
    with disable_check_shapes():
        model = build()
    left = seconds - (time.process_time() - start)
    result = nnf.fit(model, data, seconds=left, seed=seed, progress=False)
    return model, {
        "seconds": time.process_time() - start,
        "steps": int(result.steps.max(initial=0)),
    }


def run(task: Task, name: str, size: int, seconds: float) -> dict[str, float]:
    """A family of `compare`. Unless it learns its prior, it takes the task's kernel."""
    family, data = FAMILIES[name], task.rows()["train"]

    def build() -> Any:
        if not family.is_learned:
            return task.model(lambda X, kernel: family.features(X, kernel, size, seed=0))
        kernel = family.kernel(data[0], size, 0)
        features = family.features(data[0], kernel, size)
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.1), features)

    def compute() -> dict[str, float]:
        model, result = fitted(build, data, seconds, task.split)
        return result | task.scores(model)

    return remembered(f"{task.name} {task.split} {name} {size} {seconds}", compute, "fit")


def best_size(task: Task, family: str, seconds: float) -> int:
    def loss(size: int) -> float:
        return run(task._replace(split=0), family, size, seconds)["validation"]

    return walk(loss, 128 if task.name == "ten classes" else 384, SIZES)
