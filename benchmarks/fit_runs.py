"""Our side of the comparisons: a family of features under `fit`, with M from validation rows."""

from typing import Any

import gpflow

from .comparison_families import FAMILIES, fitted, kernel_and_features
from .fit_peers import walk
from .fit_tasks import Task
from .timed import remembered

SECONDS = 8
SIZES = (64, 128, 256, 384, 512, 768, 1024)


def run(task: Task, family: str, size: int, seconds: float) -> dict[str, float]:
    """Points and neurons take the task's kernel, and another family the first that it names."""

    def build() -> Any:
        if family in ("points", "neurons"):
            return task.model(lambda X, kernel: FAMILIES[family].features(X, kernel, size))
        kernel, features = kernel_and_features(family, FAMILIES[family].kernels[0], data[0], size)
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.1), features)

    def compute() -> dict[str, float]:
        model, result = fitted(build, data, seconds, task.split)
        return result | task.scores(model)

    data = task.rows()["train"]
    return remembered(f"{task.name} {task.split} {family} {size} {seconds}", compute, "fit")


def best_size(task: Task, family: str, seconds: float) -> int:
    def loss(size: int) -> float:
        return run(task._replace(split=0), family, size, seconds)["validation"]

    return walk(loss, 128 if task.name == "ten classes" else 384, SIZES)
