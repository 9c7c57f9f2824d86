"""Every object that the package fits for a user, and the code that stores and opens each.

`python -m tests.stored_fits FOLDER` made `tests/fixtures/v1_fits`. Never write that folder again:
later versions must open it as it is.
"""

import pickle
import sys
import warnings
from pathlib import Path

import gpflow
import numpy as np
import tensorflow as tf

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.sklearn import QuadratureSampler
from tests.contract import regression_data
from tests.networks.examples import forward, random_arrays

stock = gpflow.kernels
X, Y = regression_data(60, 2)
X_NEW = 1.5 * regression_data(8, 2, seed=1)[0]


def imported(outputs, task):
    arrays = random_arrays([2, 4, 3, outputs])
    F = forward(arrays, X) + 0.01 * np.random.default_rng(0).standard_normal((len(X), outputs))
    if task == "classification":
        F = (F - F.mean(0)).argmax(1) if outputs > 1 else 1 * (F[:, 0] > F.mean())
    return nnf.from_network(arrays, (X, F), activation="tanh", task=task, max_rank=12)


def exported(family, kernel):
    return nnf.to_network(gpflow.models.SGPR((X, Y), kernel, family(X, kernel, 5, seed=0)))


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nnf.BudgetWarning)
        return function(*arguments)


def anova():
    return nnf.kernels.SparseANOVA([[0], [1]], stock.Matern32())


MODELS = {
    "regressor": lambda: imported(2, "regression"),
    "two_classes": lambda: imported(1, "classification"),
    "three_classes": lambda: imported(3, "classification"),
    "streamed": lambda: quietly(nnf.fit_streaming, (X, Y), anova(), 18),
    "streamed_outputs": lambda: quietly(nnf.fit_streaming, (X, np.c_[Y, -Y]), stock.RBF(), 15),
}
OTHERS = {
    "neuron_network": lambda: exported(nnf.NeuronFeatures.from_data, nnf.kernels.ZonalMatern(2)),
    "wave_network": lambda: exported(nnf.QuadratureFeatures.from_data, stock.RBF()),
    "cos_network": lambda: nnf.kernel_ridge(
        nnf.NeuronFeatures(X[:3], activation="cos"), stock.RBF(), (X, Y), 0.1
    ),
    "layer": lambda: nnf.neurons_from_layer(
        random_arrays([2, 3, 1]), X, nnf.kernels.NTK(2, bias_variance=0.1), activation="elu"
    ),
    "statistics": lambda: quietly(nnf.collect_statistics, (X, Y), anova(), 18),
    "sampler": lambda: QuadratureSampler(1.0, 12, random_state=0).fit(X),
    "subset_sampler": lambda: QuadratureSampler(1.0, 12, "auto", 0, subsets=[[0], [1]]).fit(X),
}


def outputs(stored):
    """What a user would ask of each kind of object."""
    if isinstance(stored, gpflow.models.SVGP):
        is_gaussian = isinstance(stored.likelihood, gpflow.likelihoods.Gaussian)
        return np.hstack([*stored.predict_f(X_NEW), *stored.predict_y(X_NEW)[: 2 * is_gaussian]])
    if isinstance(stored, nnf.Statistics):
        more = stored.update((X[:7], Y[:7]))
        return np.hstack([more.gram, more.projections])
    if isinstance(stored, QuadratureSampler):
        return stored.transform(X_NEW)
    if isinstance(stored, tuple):
        return gpflow.covariances.Kuf(stored.features, nnf.kernels.NTK(2, bias_variance=0.1), X_NEW)
    return stored(X_NEW)


def write(folder):
    expected = {}
    for name, build in (MODELS | OTHERS).items():
        stored = build()
        expected[name] = outputs(stored)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        if name in MODELS:
            np.savez(folder / f"{name}.npz", **gpflow.utilities.parameter_dict(stored))
            tf.train.Checkpoint(model=stored).write(str(folder / name))
    np.savez(folder / "outputs.npz", **expected)


def opened(folder, name):
    """The object from each format in which it was stored."""
    yield pickle.loads((folder / f"{name}.pickle").read_bytes())
    if name not in MODELS:
        return
    model, parameters = MODELS[name](), dict(np.load(folder / f"{name}.npz"))
    assert set(parameters) == set(gpflow.utilities.parameter_dict(model))
    gpflow.utilities.multiple_assign(model, parameters)
    yield model
    for variable in model.variables:
        variable.assign(tf.zeros_like(variable))
    tf.train.Checkpoint(model=model).read(str(folder / name)).assert_consumed()
    yield model


if __name__ == "__main__":
    write(Path(sys.argv[1]))
