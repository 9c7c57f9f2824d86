"""One cell of the comparison: a family, a kernel, a data set, a split and a size."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from check_shapes import set_enable_check_shapes
from gpflow.inducing_variables import InducingPoints
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import gpflow_nnfeatures as nnf

from .common import Split, load_uci, nlpd, rmse, standardise

CLASSIFICATION = "digits"
BATCH = 1024

KERNELS: dict[str, Callable[..., Any]] = {
    "Matern32": lambda D, **kw: gpflow.kernels.Matern32(**kw),
    "SquaredExponential": lambda D, **kw: gpflow.kernels.SquaredExponential(**kw),
    "ZonalMatern": nnf.kernels.ZonalMatern,
    "ZonalSquaredExponential": nnf.kernels.ZonalSquaredExponential,
}


def points(X: Any, kernel: Any, M: int) -> Any:
    return InducingPoints(KMeans(M, n_init=1, random_state=0).fit(X).cluster_centers_)


def neurons(activation: str = "learned", **options: Any) -> Callable[..., Any]:
    return lambda *args: nnf.NeuronFeatures.from_data(*args, activation, 0, **options)


def pooled_points(X: Any, kernel: Any, M: int) -> Any:
    features = neurons(max_degree=0)(X, kernel, M)
    gpflow.set_trainable(features.corrections, False)
    return features


def relu_with_points(X: Any, kernel: Any, M: int) -> Any:
    parts = [neurons("relu")(X, kernel, M // 2), points(X, kernel, M - M // 2)]
    return nnf.ConcatenatedFeatures(parts)


STOCK, OURS = ("Matern32", "SquaredExponential"), ("ZonalMatern", "SquaredExponential")
BASELINE, DEFAULT = "points", "default neurons"
# Each family's builder, and the kernels among which the training ELBO chooses. An ablation has
# none: it takes the kernel that the default neurons chose.
FAMILIES: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    BASELINE: (points, STOCK),
    DEFAULT: (neurons(), OURS),
    "harmonics": (
        nnf.SphericalHarmonicFeatures.from_data,
        ("ZonalMatern", "ZonalSquaredExponential"),
    ),
    "twice the points": (lambda X, kernel, M: points(X, kernel, 2 * M), STOCK),
    "pooled points": (pooled_points, ()),
    "learned, unpooled": (neurons(pool_size=1), ()),
    "quadrature": (
        lambda *args: nnf.QuadratureFeatures.from_data(*args, seed=0),
        ("SquaredExponential",),
    ),
    "ReLU": (neurons("relu"), ("ZonalMatern",)),
    "softplus": (neurons("softplus"), ("ZonalMatern",)),
    "ReLU with points": (relu_with_points, ("ZonalMatern",)),
}


class Cell(NamedTuple):
    dataset: str
    split: int
    size: int
    max_rows: int | None
    """None means all rows, in an SVGP under Adam. Otherwise L-BFGS trains on these."""
    steps: int
    family: str
    kernel: str

    def path(self, folder: Path) -> Path:
        return folder / ("_".join(map(str, self)).replace(" ", "-").replace(",", "") + ".json")

    def result(self, folder: Path) -> dict[str, float]:
        return json.loads(self.path(folder).read_text())


def load(folder: Path, cell: Cell) -> Split:
    if cell.dataset != CLASSIFICATION:
        return load_uci(folder, cell.dataset, cell.split, cell.max_rows)
    X, digit = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    train, test = order[order % 10 != cell.split][: cell.max_rows], order[order % 10 == cell.split]
    Y = 1.0 * (digit[:, None] >= 5)
    split = standardise(Split(X[train], Y[train], X[test], Y[test]))
    return split._replace(Y=Y[train], Y_test=Y[test])


def train(cell: Cell, data: Split) -> Any:
    D = data.X.shape[1]
    kernel = KERNELS[cell.kernel](D, lengthscales=np.full(D, np.sqrt(D)))
    inducing = FAMILIES[cell.family][0](data.X, kernel, cell.size)
    if cell.dataset == CLASSIFICATION:
        model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Bernoulli(), inducing)
        loss = model.training_loss_closure((data.X, data.Y), compile=False)
    elif cell.max_rows is not None:
        model = gpflow.models.SGPR((data.X, data.Y), kernel, inducing, noise_variance=0.1)
        loss = model.training_loss
    else:
        likelihood = gpflow.likelihoods.Gaussian(0.1)
        return train_svgp(
            gpflow.models.SVGP(kernel, likelihood, inducing, num_data=len(data.X)), data, cell.steps
        )
    gpflow.optimizers.Scipy().minimize(
        loss,
        model.trainable_variables,
        options={"maxiter": cell.steps},
        tf_fun_args={"autograph": False},
    )
    return model


def train_svgp(model: Any, data: Split, steps: int) -> Any:
    optimizer = gpflow.keras.tf_keras.optimizers.legacy.Adam(0.02)

    @tf.function(autograph=False)
    def step(batch: Any) -> None:
        optimizer.minimize(lambda: model.training_loss(batch), model.trainable_variables)

    for rows in np.random.default_rng(0).integers(len(data.X), size=(steps, BATCH)):
        step((data.X[rows], data.Y[rows]))
    return model


def run(cell: Cell, data_folder: Path, results: Path) -> None:
    """Train and score one cell, and store the result."""
    tf.get_logger().setLevel("ERROR")
    set_enable_check_shapes(False)
    warnings.filterwarnings("ignore", ".*neurons explain only")
    data = load(data_folder, cell)
    start = time.process_time()
    model = train(cell, data)
    seconds = time.process_time() - start
    if isinstance(model, gpflow.models.SGPR):
        elbo = model.elbo()
    else:
        blocks = np.array_split(np.arange(len(data.X)), 1 + len(data.X) // 2000)
        elbo = np.mean([model.elbo((data.X[rows], data.Y[rows])) for rows in blocks])
    mean, variance = (value.numpy() for value in model.predict_y(data.X_test))
    if cell.dataset == CLASSIFICATION:
        score = -np.mean(np.log(np.where(data.Y_test == 1, mean, 1 - mean)))
    else:
        score = nlpd(data.Y_test, mean, variance)
    result = {"ELBO": float(elbo) / len(data.X), "RMSE": rmse(data.Y_test, mean), "NLPD": score}
    partial = cell.path(results).with_suffix(".partial")
    partial.write_text(json.dumps({**result, "seconds": seconds}))
    partial.replace(cell.path(results))
