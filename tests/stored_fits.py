"""Every object that the package fits for a user, and the code that stores and opens each.

`python -m tests.stored_fits tests/fixtures/NAME` made each folder in `FOLDERS`. Never write one
again: later versions must open it as it is.
"""

import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import gpflow
import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import quadrature as rules
from gpflow_nnfeatures.sklearn import QuadratureSampler
from tests.contract import regression_data
from tests.networks.examples import fit, forward, random_arrays, regressor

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

TABLE = pd.DataFrame({"size": X[:, 0], "day": pd.date_range("2020", periods=60)})
TOWNS = TABLE.assign(town=["Ash", "Elm", None] * 20)


def weekly():
    season = stock.RBF(active_dims=[1]) * stock.Periodic(stock.RBF(active_dims=[1]), 7)
    return stock.Linear(active_dims=[0]) + season


def streamed(Y, likelihood, table=TABLE):
    return quietly(partial(nnf.fit_streaming, likelihood=likelihood), (table, Y), weekly(), 20)


ZONED = TABLE.assign(day=pd.date_range("2020-03-01", periods=60, tz="Europe/London"))
TWICE = pd.concat([TABLE] * 2), np.tile(Y, (2, 1)), np.tile(1 + np.arange(60) % 3, 2)


def trend_and_season():
    day = {"active_dims": [1]}
    return stock.RBF(**day) + stock.Matern32(**day) + stock.Periodic(stock.RBF(**day), 7)


def from_keras(loss, Y, *layers):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, "tanh"), *layers])
    network.compile(loss=loss)
    return nnf.from_network(network, (X, Y), max_rank=12)


def from_pipeline(step):
    warped = TransformedTargetRegressor(regressor((3,)), func=np.arcsinh, inverse_func=np.sinh)
    pipeline = make_pipeline(FunctionTransformer(step), warped)
    return nnf.from_network(fit(pipeline, X, Y[:, 0]), (X, Y), max_rank=12)


def with_every_activation():
    kernel, own = nnf.kernels.NNGP(2, bias_variance=0.1), nnf.activations
    sigmas = ["relu", "tanh", "silu", "sin", "gelu", own.Polynomial([1, 1, 1])]
    parts = [nnf.NeuronFeatures.from_data(X, kernel, 2, sigma, seed=0) for sigma in sigmas]
    kernel += nnf.kernels.ZonalSquaredExponential(2) + nnf.kernels.CoshDotProduct()
    features = nnf.ConcatenatedFeatures(parts, [0] * len(parts))
    return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=Y[:12])


def with_gaps():
    kernel = quietly(nnf.kernels.QuadratureKernel.from_data, X, stock.Matern12(), 9, "equispaced")
    features = nnf.QuadratureFeatures.from_data(X, kernel, 9)
    return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=Y[:9])


# The upgrade step for a checkpoint of labels: GPflow's own probit, which stops at 0.001.
CLIPPED = gpflow.likelihoods.Bernoulli(partial(gpflow.likelihoods.utils.inv_probit))
MODELS_V3 = {
    "probit": lambda: streamed(Y > 0, CLIPPED),
    "rates": lambda: streamed(np.round(3 * Y**2), gpflow.likelihoods.Poisson(binsize=2.0)),
    "heavy_tails": lambda: streamed(Y, gpflow.likelihoods.StudentT()),
    "two_scales": lambda: quietly(nnf.fit_streaming, (TABLE, Y), trend_and_season(), 30),
    "keras_counts": lambda: from_keras(
        "poisson", np.round(Y**2), keras.layers.Dense(1, "exponential")
    ),
}
MODELS_V4 = {"with_gaps": with_gaps}


def neurons_under(kernel, activation="learned"):
    features = nnf.NeuronFeatures.from_data(X, kernel, 6, activation, seed=0)
    q_mu = np.linspace(-1, 1, 6)[:, None]
    return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=q_mu)


MODELS_V5 = {
    "exact_neurons": lambda: neurons_under(nnf.kernels.NeuronKernel.from_data(X, 6, seed=0)),
    "ridge_gains": lambda: neurons_under(nnf.kernels.ZonalMatern(2), "relu"),
}
WITH_CHECKPOINTS = MODELS | MODELS_V3 | MODELS_V4 | MODELS_V5
FOLDERS = {
    "v1_fits": MODELS | OTHERS,
    "v1_others": {
        "spherical_network": lambda: exported(nnf.QuadratureFeatures.from_data, nnf.kernels.NTK(2)),
        "arc_cosine_network": lambda: exported(nnf.NeuronFeatures.from_data, stock.ArcCosine(2)),
        "spectra": lambda: [rules.Gaussian(), rules.Matern(0.5), rules.RationalQuadratic(2.0)],
    },
    "v2_fits": {
        "seasons": lambda: streamed(Y, None),
        "labels": lambda: streamed(Y > 0, gpflow.likelihoods.Bernoulli(tf.sigmoid)),
        "counts": lambda: streamed(np.round(3 * Y**2), gpflow.likelihoods.Poisson()),
        "outliers": lambda: streamed(Y, gpflow.likelihoods.StudentT()),
        "table_regressor": lambda: nnf.sklearn.NeuronGPRegressor(0).fit(TOWNS, Y[:, 0]),
        "table_classifier": lambda: nnf.sklearn.NeuronGPClassifier(0).fit(TOWNS, Y[:, 0] > 0),
        "deep_regressor": lambda: nnf.sklearn.NeuronGPRegressor(0, effort=0.02).fit(
            pd.concat([TOWNS] * 35).assign(size=np.linspace(-1, 1, 2100)), np.tile(Y[:, 0], 35)
        ),
    },
    "v3_fits": MODELS_V3
    | {
        "zoned": lambda: quietly(nnf.fit_streaming, (ZONED, Y), weekly(), 20),
        "tallied_statistics": lambda: quietly(nnf.collect_statistics, TWICE, weekly(), 20),
        "keras_classes": lambda: from_keras(
            "sparse_categorical_crossentropy",
            np.arange(60) % 3,
            keras.layers.LayerNormalization(),
            keras.layers.Dense(3, "softmax"),
        ),
        "warped_pipeline": lambda: from_pipeline(np.tanh),
        "affine_pipeline": lambda: from_pipeline(np.negative),
        "activations": with_every_activation,
        "deep_classifier": lambda: nnf.sklearn.NeuronGPClassifier(0, effort=0.02).fit(
            pd.concat([TOWNS] * 35).assign(size=np.linspace(-1, 1, 2100)), np.arange(2100) // 700
        ),
        "faded_sampler": lambda: QuadratureSampler(1.0, 40, random_state=0).fit(X),
    },
    "v4_fits": MODELS_V4
    | {
        "zoned": lambda: streamed(Y > 0, gpflow.likelihoods.Bernoulli(), ZONED),
        "statistics": lambda: quietly(nnf.collect_statistics, (X, Y), anova(), 18),
    },
    "v5_fits": MODELS_V5
    | {
        "exact_network": lambda: nnf.to_network(MODELS_V5["exact_neurons"]()),
        "compared": lambda: nnf.compare((X, Y), num_inducing=6, families="points").models["points"],
    },
}


def outputs(stored, name):
    """What a user would ask of each kind of object."""
    if name == "zoned":
        return np.hstack(stored.predict_y(ZONED[-8:]))
    if name == "tallied_statistics":
        return np.hstack([stored.gram, stored.projections])
    if isinstance(stored, list):
        return np.array([spectrum.kernel(X_NEW[:, 0] ** 2) for spectrum in stored])
    if hasattr(stored, "encoder_"):
        predict = getattr(stored, "predict_proba", partial(stored.predict, return_std=True))
        return np.array(predict(TOWNS[:8]))
    if getattr(getattr(stored, "reader", None), "dates", ()):
        return np.hstack(
            [*stored.predict_y(TABLE[:8]), stored.predict_f(X_NEW + np.r_[0, 18320])[1]]
        )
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
    for name, build in FOLDERS[folder.name].items():
        stored = build()
        expected[name] = outputs(stored, name)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        if name in WITH_CHECKPOINTS:
            np.savez(folder / f"{name}.npz", **gpflow.utilities.parameter_dict(stored))
            tf.train.Checkpoint(model=stored).write(str(folder / name))
    np.savez(folder / "outputs.npz", **expected)


def opened(folder, name):
    """The object from each format in which it was stored."""
    yield pickle.loads((folder / f"{name}.pickle").read_bytes())
    if (build := WITH_CHECKPOINTS.get(name)) is None:
        return
    model, parameters = build(), dict(np.load(folder / f"{name}.npz"))
    assert set(parameters) == set(gpflow.utilities.parameter_dict(model))
    gpflow.utilities.multiple_assign(model, parameters)
    yield model
    for variable in model.variables:
        variable.assign(tf.zeros_like(variable))
    tf.train.Checkpoint(model=model).read(str(folder / name)).assert_consumed()
    yield model


if __name__ == "__main__":
    write(Path(sys.argv[1]))
