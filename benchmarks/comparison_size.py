"""Each family at equal M, after equally many steps of L-BFGS, under each kernel it may choose."""

import time
from pathlib import Path
from typing import Any

import gpflow
import numpy as np
from sklearn.datasets import load_digits

from .common import Split, load_uci, nlpd, rmse, standardise
from .comparison_families import FAMILIES, FOLDER, TEST_SPLITS, kernel_and_features
from .timed import remembered

CLASSIFICATION = "digits"
MAX_ROWS = 1000
STEPS = {48: 150, 210: 600}  # Of L-BFGS, by M.


def load(folder: Path, name: str, split: int) -> Split:
    if name != CLASSIFICATION:
        return load_uci(folder, name, split, MAX_ROWS)
    X, digit = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    train, test = order[order % 10 != split][:MAX_ROWS], order[order % 10 == split]
    Y = 1.0 * (digit[:, None] >= 5)
    data = standardise(Split(X[train], Y[train], X[test], Y[test]))
    return data._replace(Y=Y[train], Y_test=Y[test])


def cell(folder: Path, name: str, split: int, size: int, family: str, kernel: str) -> Any:
    def compute() -> dict[str, float]:
        data, start = load(folder, name, split), time.process_time()
        prior, features = kernel_and_features(family, kernel, data.X, size)
        if name == CLASSIFICATION:
            model = gpflow.models.SVGP(prior, gpflow.likelihoods.Bernoulli(), features)
            loss = model.training_loss_closure((data.X, data.Y), compile=False)
        else:
            model = gpflow.models.SGPR((data.X, data.Y), prior, features, noise_variance=0.1)
            loss = model.training_loss
        options = {"options": {"maxiter": STEPS[size]}, "tf_fun_args": {"autograph": False}}
        gpflow.optimizers.Scipy().minimize(loss, model.trainable_variables, **options)
        result = {"seconds": time.process_time() - start, "elbo": -float(loss()) / len(data.X)}
        mean, variance = (value.numpy() for value in model.predict_y(data.X_test))
        if name == CLASSIFICATION:
            return result | {"nlpd": -np.log(np.where(data.Y_test, mean, 1 - mean)).mean()}
        return result | {"nlpd": nlpd(data.Y_test, mean, variance), "rmse": rmse(data.Y_test, mean)}

    labels = {"set": name, "split": split, "size": size, "family": family, "kernel": kernel}
    return labels | remembered(" ".join(map(str, ["size", *labels.values()])), compute, FOLDER)


def equal_size(folder: Path, name: str, size: int, families: list[str]) -> list[dict[str, Any]]:
    """A row for each family, kernel and split. Neurons try every kernel that points do."""
    rows = []
    for split in TEST_SPLITS:
        by_points = [
            cell(folder, name, split, size, "points", k) for k in FAMILIES["points"].kernels
        ]
        theirs = max(by_points, key=lambda row: row["elbo"])["kernel"]
        for family in families:
            kernels = FAMILIES["points" if family == "neurons" else family].kernels or (theirs,)
            rows += [cell(folder, name, split, size, family, kernel) for kernel in kernels]
    return rows
