"""Labels and counts: `fit_streaming` with chosen subsets, beside a stock SVGP and LightGBM.

Each SVGP, at each size, gets ten times as long as choosing the subsets and fitting them took
together. The score is the mean negative log probability of the test targets.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import gpflow
import numpy as np
from gpflow.kernels import Kernel, Matern32
from gpflow.likelihoods import Bernoulli, Poisson
from scipy import stats

import gpflow_nnfeatures as nnf

from .common import Split, print_table, standardise
from .large_data import load_late_flights, load_visits
from .streaming_baselines import boosted_trees, svgp

NUM_FEATURES = 512
SIZES = (128, 256, 512)
HEADERS = ["Model", "Seconds", "Log loss"]


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def loss(model: Any, X: Any, Y: Any) -> float:
    parts = zip(np.array_split(X, 8), np.array_split(Y, 8), strict=True)
    return -float(np.mean(np.concatenate([model.predict_log_density(part) for part in parts])))


def additive(subsets: list[list[int]]) -> Kernel:
    return gpflow.kernels.Sum([Matern32(0.1, np.ones(len(s)), active_dims=s) for s in subsets])


def compare(split: Split, likelihood: Any, categories: Any = "auto") -> None:
    data, is_label = (split.X, split.Y), isinstance(likelihood, Bernoulli)
    options = {"likelihood": likelihood, "progress": False}
    subsets, choosing = timed(nnf.choose_subsets, data, NUM_FEATURES, **options)
    fit = partial(
        nnf.fit_streaming, data, nnf.kernels.SparseANOVA(subsets, Matern32()), NUM_FEATURES
    )
    gaussian, (model, seconds) = timed(fit, progress=False)[1], timed(fit, **options)
    print(f"Chose {subsets} in {choosing:.2f} s. A Gaussian fit of them takes {gaussian:.2f} s.")
    rows = [["fit_streaming", seconds, loss(model, split.X_test, split.Y_test)]]

    objective = "binary" if is_label else "poisson"
    trees, spent = timed(boosted_trees, *data, objective, categories)
    distribution = (stats.bernoulli if is_label else stats.poisson)(trees.predict(split.X_test))
    rows.append(["LightGBM", spent, -distribution.logpmf(split.Y_test[:, 0]).mean()])

    print_table(rows, HEADERS, ".3f")

    X, _, X_test, _ = standardise(split)
    mean = (stats.norm.ppf if is_label else np.log)(split.Y.mean())
    kernels = {
        "one kernel": lambda: Matern32(0.5, np.full(X.shape[1], 2.0)),
        "our subsets": partial(additive, subsets),
    }
    for (name, kernel), size in product(kernels.items(), SIZES):
        times = [10 * (choosing + seconds)]
        ((spent, model),) = svgp(
            X, split.Y, kernel(), size, times, gamma=0.02, likelihood=likelihood, mean=mean
        )
        row = [f"SVGP, {name}, {size} points", spent, loss(model, X_test, split.Y_test)]
        print_table([row], HEADERS, ".3f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {
        "flights": lambda: compare(load_late_flights(), Bernoulli(), [1, 2]),
        "visits": lambda: compare(load_visits(), Poisson()),
    }
    parser.add_argument("name", choices=runs)
    runs[parser.parse_args().name]()
