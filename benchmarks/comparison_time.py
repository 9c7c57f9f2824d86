"""Each family at equal time, in a stock SVGP, with settings that validation rows choose."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf

from .comparison_families import (
    FAMILIES,
    FOLDER,
    TEST_SPLITS,
    VALIDATION_SPLIT,
    kernel_and_features,
    rows_of,
)
from .timed import Training, in_turns, remembered, scores, training

RIVALS = ("points", "neurons")
RATES = (0.003, 0.01, 0.03, 0.1, 0.3)
BATCHES = (256, 512, 1024, 2048)
SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048)


class Recipe(NamedTuple):
    family: str
    kernel: str
    size: int = 128
    natural: bool = True
    rate: float = 0.03
    batch: int = 512

    def __str__(self) -> str:
        optimizer = "natural" if self.natural else "Adam"
        return f"{self.kernel}, {self.size}, {optimizer}, {self.rate}, {self.batch}"


class Task(NamedTuple):
    folder: Path
    name: str
    seconds: float


def race(task: Task, split: int, recipes: Sequence[Recipe]) -> list[dict[str, float]]:
    """The scores of these recipes, which train by turns in one process."""

    def entrant(recipe: Recipe) -> Training:
        data = rows_of(task.folder, task.name, split)
        kernel, features = kernel_and_features(recipe.family, recipe.kernel, data.X, recipe.size)
        likelihood = gpflow.likelihoods.Gaussian(0.1)
        model = gpflow.models.SVGP(kernel, likelihood, features, num_data=len(data.X))
        settings = recipe.rate, recipe.batch, recipe.natural, split
        try:
            run = yield from training(model, data, task.seconds, *settings)
            return run | scores(data.Y_test, *model.predict_y(data.X_test))
        except (tf.errors.InvalidArgumentError, ValueError):
            return {"nlpd": np.nan}  # It diverged.

    key = " ".join(map(str, [task.name, task.seconds, split, *(x for r in recipes for x in r)]))
    return remembered(key, lambda: in_turns([entrant(recipe) for recipe in recipes]), FOLDER)


def loss(task: Task, recipe: Recipe) -> float:
    return float(np.nan_to_num(race(task, VALIDATION_SPLIT, [recipe])[0]["nlpd"], nan=np.inf))


def best(task: Task, recipe: Recipe, field: str, values: Sequence[Any]) -> Recipe:
    return min((recipe._replace(**{field: v}) for v in values), key=lambda r: loss(task, r))


def walk(task: Task, recipe: Recipe, field: str, values: Sequence[Any]) -> Recipe:
    """Step up `values` while that helps, and if the first step does not, step down."""
    start = values.index(getattr(recipe, field))
    for onward in (values[start + 1 :], values[:start][::-1]):
        current = recipe
        for value in onward:
            if loss(task, other := recipe._replace(**{field: value})) >= loss(task, current):
                break
            current = other
        if current != recipe:
            return current
    return recipe


@cache
def tuned(task: Task, family: str, budgets: tuple[float, ...]) -> Recipe:
    """Every setting at the shortest of `budgets`. Each longer one goes on from the one before."""
    kernels = FAMILIES[family].kernels or (tuned(task, "points", budgets).kernel,)
    stage = budgets.index(task.seconds)
    if stage == 0:
        recipe = best(task, Recipe(family, kernels[0]), "kernel", kernels)
        for field, values in (("size", SIZES), ("rate", RATES), ("batch", BATCHES)):
            recipe = walk(task, recipe, field, values)
        return best(task, recipe, "natural", (True, False))

    before = task._replace(seconds=budgets[stage - 1])
    recipe = tuned(before, family, budgets)
    if stage == 1:
        # Smooth kernels gain most from time, so they get a second chance.
        finalists = [k for k in kernels if k in (recipe.kernel, "SquaredExponential")]
        recipe = best(task, recipe, "kernel", finalists or kernels)
    # More time never calls for a smaller model or a higher rate.
    recipe = walk(task, recipe, "size", SIZES[SIZES.index(recipe.size) :])
    if stage == 1 and family in RIVALS:
        recipe = walk(task, recipe, "rate", RATES[: RATES.index(recipe.rate) + 1])
    return best(task, recipe, "natural", (True, False))


def chosen(task: Task, family: str, budgets: tuple[float, ...]) -> Recipe:
    """A search of one setting at a time can stall, so each rival also tries the other's result."""
    sources = RIVALS if family in RIVALS else (family,)
    recipes = [tuned(task, source, budgets)._replace(family=family) for source in sources]
    return min(recipes, key=lambda recipe: loss(task, recipe))


def tuned_last_layer(task: Task, family: str) -> Recipe:
    """On `DeepKernel.from_data`, under Adam: M, and for harmonics the top kernel."""
    recipe = Recipe(family, "deep ZonalMatern", 32, natural=False)
    if family == "harmonics":
        recipe = best(task, recipe, "kernel", ("deep ZonalMatern", "deep ZonalSpectrum"))
    return walk(task, recipe, "size", SIZES)


def tested(task: Task, recipes: Sequence[Recipe], setting: str) -> list[dict[str, Any]]:
    """A row of test scores for each recipe and split."""
    return [
        {"setting": setting, "set": task.name, "seconds": task.seconds, "split": split}
        | {"family": recipe.family, "recipe": str(recipe), **result}
        for split in TEST_SPLITS
        for recipe, result in zip(recipes, race(task, split, recipes), strict=True)
    ]


def shallow(
    task: Task, families: Sequence[str], budgets: tuple[float, ...]
) -> list[dict[str, Any]]:
    return tested(task, [chosen(task, family, budgets) for family in families], "shallow")


def last_layer(task: Task, families: Sequence[str]) -> list[dict[str, Any]]:
    return tested(task, [tuned_last_layer(task, family) for family in families], "last layer")
