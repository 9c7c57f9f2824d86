"""The baseline for deep neurons: a stock SVGP with inducing points, tuned on validation rows."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import gpflow
import numpy as np
from scipy.cluster.vq import kmeans2

from benchmarks.common import load_uci
from benchmarks.timed import remembered, scores, train, validation_split


class Recipe(NamedTuple):
    kernel: str
    size: int
    natural: bool
    rate: float = 0.03
    batch: int = 512

    def __str__(self) -> str:
        optimizer = "natural gradients" if self.natural else "Adam"
        return (
            f"{self.kernel}, {self.size} points, {optimizer}, rate {self.rate}, batch {self.batch}"
        )


def run(folder: Path, name: str, split: int | None, seconds: float, recipe: Recipe) -> Any:
    """Scores on the test rows of `split`, or for None on the validation rows of split 0."""

    def compute() -> dict[str, float]:
        data = load_uci(folder, name, split or 0)
        data = validation_split(data) if split is None else data
        width = data.X.shape[1]
        model = gpflow.models.SVGP(
            getattr(gpflow.kernels, recipe.kernel)(lengthscales=np.full(width, width**0.5)),
            gpflow.likelihoods.Gaussian(0.1),
            kmeans2(data.X[:5000], recipe.size, minit="points", seed=0)[0],
            num_data=len(data.X),
        )
        run = train(model, data, seconds, recipe.rate, recipe.batch, recipe.natural, split or 0)
        return run | scores(data.Y_test, *model.predict_y(data.X_test))

    return remembered("-".join(map(str, ["points", name, split, seconds, *recipe])), compute)


def tuned(folder: Path, name: str, seconds: float) -> Recipe:
    """Every M, kernel and optimizer at 20 s, then rate and batch, then M again at `seconds`."""

    def best(recipes: list[Recipe], seconds: float) -> Recipe:
        losses = [run(folder, name, None, seconds, recipe)["nlpd"] for recipe in recipes]
        return recipes[np.nanargmin(losses)]

    grid = itertools.product(["Matern32", "SquaredExponential"], [64, 128, 256, 512], [False, True])
    recipe = best([Recipe(*cell) for cell in grid], 20)
    recipe = best([recipe._replace(rate=rate) for rate in (0.01, 0.03, 0.1)], 20)
    recipe = best([recipe._replace(batch=batch) for batch in (256, 512, 1024)], 20)
    if seconds == 20:
        return recipe
    wider = recipe._replace(size=512, batch=1024)
    return best(
        [recipe._replace(size=256), wider, wider._replace(natural=not wider.natural)], seconds
    )
