"""The data and the models on which `fit` meets its peers. All sides get the same of both."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gpflow
import numpy as np
from sklearn.datasets import load_digits

from .common import Split, load_uci, standardise

REGRESSION = ("kin40k", "pol", "protein", "elevators")
OTHERS = ("labels", "counts", "ten classes", "coregionalised")


class Task(NamedTuple):
    """A name from `REGRESSION` or `OTHERS`, and the split of its rows."""

    folder: Path
    name: str
    split: int = 0

    @property
    def kernel_name(self) -> str:
        """Of the two, the one with which GPflow's points do better."""
        is_smooth = self.name in ("kin40k", "labels", "counts", "coregionalised")
        return "SquaredExponential" if is_smooth else "Matern32"

    def rows(self) -> dict[str, tuple[Any, Any]]:
        """The last twentieth of the training rows, and at least 200, are for validation."""
        X, Y, *test = _load(self)
        cut = len(X) - max(len(X) // 20, 200)
        return {"train": (X[:cut], Y[:cut]), "validation": (X[cut:], Y[cut:]), "test": (*test,)}

    def model(self, features: Callable[[Any, Any], Any]) -> gpflow.models.SVGP:
        """An untrained SVGP on `features(X, kernel)`."""
        X, likelihoods = self.rows()["train"][0], gpflow.likelihoods
        D = X.shape[1] - (self.name == "coregionalised")
        kernel = getattr(gpflow.kernels, self.kernel_name)(lengthscales=np.full(D, D**0.5))
        likelihood = {
            "labels": likelihoods.Bernoulli(),
            "counts": likelihoods.Poisson(),
            "ten classes": likelihoods.MultiClass(10),
        }.get(self.name, likelihoods.Gaussian(0.1))
        if self.name == "coregionalised":
            kernel.active_dims = list(range(D))
            kernel *= gpflow.kernels.Coregion(2, 1, active_dims=[D])
            likelihood = likelihoods.SwitchedLikelihood([likelihood, likelihoods.Gaussian(0.1)])
        latents = 10 if self.name == "ten classes" else 1
        return gpflow.models.SVGP(
            kernel, likelihood, features(X, kernel), num_latent_gps=latents, num_data=len(X)
        )

    def scores(self, model: gpflow.models.SVGP) -> dict[str, float]:
        """The NLPD of the validation rows and of the test rows."""
        rows = self.rows()
        return {
            part: -float(np.mean(model.predict_log_density(rows[part])))
            for part in ("validation", "test")
        }


@cache
def _load(task: Task) -> Split:
    rng = np.random.default_rng(task.split)
    if task.name == "ten classes":
        return _shuffled(*load_digits(return_X_y=True), rng)
    data = load_uci(task.folder, task.name if task.name in REGRESSION else "kin40k", task.split)
    if task.name == "labels":
        return data._replace(Y=1.0 * (data.Y > 0), Y_test=1.0 * (data.Y_test > 0))
    if task.name == "counts":
        Y, Y_test = (1.0 * rng.poisson(np.exp(1 + Y)) for Y in (data.Y, data.Y_test))
        return data._replace(Y=Y, Y_test=Y_test)
    if task.name == "coregionalised":
        return Split(*_two_outputs(*data[:2], rng), *_two_outputs(*data[2:], rng))
    return data


def _shuffled(X: Any, y: Any, rng: np.random.Generator) -> Split:
    test, train = np.split(rng.permutation(len(X)), [len(X) // 5])
    Y = 1.0 * y[:, None]
    data = standardise(Split(X[train], Y[train], X[test], Y[test]))
    return data._replace(Y=Y[train], Y_test=Y[test])


def _two_outputs(X: Any, Y: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Half of the rows see y, and half a noisy mixture of y and the first column."""
    output = rng.integers(2, size=Y.shape)
    mixture = 0.7 * Y + 0.5 * np.sin(X[:, :1]) + 0.3 * rng.standard_normal(Y.shape)
    return np.c_[X, output], np.c_[np.where(output, mixture, Y), output]
