"""Models that hold every family, and the code that stores one in each format and opens it.

`python -m tests.stored write FOLDER` made `tests/fixtures/v1` and `v2`, whose names choose the
model. Never write those again: later versions must open them. A new format gets a new folder.
"""

import pickle
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import gpflow
import numpy as np
import tensorflow as tf

import gpflow_nnfeatures as nnf
from tests.contract import lbfgs, regression_data
from tests.pairs import Swish

X, Y = regression_data(20, 2)


# The upgrade steps for checkpoints and parameter dictionaries of version 0.1.0.
LEARNED_V1, FIXED_V1 = {"pool_size": 4, "max_degree": 2}, {"max_degree": "lowest"}


def build(neuron_seed=0, learned=LEARNED_V1, fixed=FIXED_V1):
    stock = gpflow.kernels
    kernels = [
        nnf.kernels.ZonalMatern(2),
        nnf.kernels.NTK(1, bias_variance=0.1, active_dims=[1]),
        nnf.kernels.SparseANOVA([[0], [1]], stock.SquaredExponential()),
        nnf.kernels.QuadratureKernel.from_data(X, stock.Matern32(), 9, "equispaced", seed=0),
        nnf.kernels.ExpDotProduct(),
        nnf.kernels.ZonalSpectrum(2, 2),
        nnf.kernels.PowerSeries([1, 0, 2]),
    ]
    parts = [
        (0, nnf.NeuronFeatures.from_data(X, kernels[0], 3, seed=neuron_seed, **learned)),
        (1, nnf.NeuronFeatures.from_data(X, kernels[1], 4, Swish(), neuron_seed, **fixed)),
        (2, nnf.QuadratureFeatures.from_data(X, kernels[2], 6, "dense", seed=0)),
        (3, nnf.QuadratureFeatures.from_data(X, kernels[3], 9)),
        (4, nnf.NeuronFeatures(X[:2], [0.1, 0.2], "cos")),
        (5, nnf.SphericalHarmonicFeatures.from_data(X, kernels[5], 6)),
    ]
    features = nnf.ConcatenatedFeatures([part for _, part in parts], [i for i, _ in parts])
    return gpflow.models.SVGP(stock.Sum(kernels), gpflow.likelihoods.Gaussian(), features)


def build_v2(neuron_seed=0):
    """The defaults that differ from version 0.1.0's, and the kinds of neurons that it lacked."""
    stock, neurons = gpflow.kernels, partial(nnf.NeuronFeatures.from_data, seed=neuron_seed)
    kernels = [
        stock.Matern52() * stock.Linear(active_dims=[0]),
        stock.Matern32(2.0),
        nnf.kernels.ZonalMatern(2),
        nnf.kernels.DeepKernel.from_data(regression_data(1000, 2)[0], neuron_seed),
    ]
    points = gpflow.models.SGPR((X, Y), kernels[1], X[neuron_seed:][:3])
    parts = [
        neurons(X, kernels[0], 3),
        nnf.to_neurons(points).inducing_variable,
        neurons(X, kernels[2], 3, "softplus"),
        neurons(X, kernels[3], 3),
    ]
    features = nnf.ConcatenatedFeatures(parts)
    return gpflow.models.SVGP(stock.Sum(kernels), gpflow.likelihoods.Gaussian(), features)


BUILDS = {"v1": build, "v2": build_v2}


def trained(version):
    model = BUILDS[version]()
    loss = model.training_loss_closure((X, Y), compile=False)
    lbfgs(model, loss, 3)
    return model


def write(model, folder):
    np.save(folder / "predictions.npy", model.predict_y(X))
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    np.savez(folder / "parameters.npz", **gpflow.utilities.parameter_dict(model))
    tf.train.Checkpoint(model=model).write(str(folder / "checkpoint"))
    module = tf.Module()
    module.model = model
    module.predict_y = tf.function(
        model.predict_y, input_signature=[tf.TensorSpec([None, 2], tf.float64)], autograph=False
    )
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(module, scratch)
        shutil.make_archive(folder / "saved_model", "zip", scratch)


def check(folder):
    """Each format gives the stored predictions, also in a model that started from another seed."""
    opened = {"pickle": pickle.loads((folder / "model.pickle").read_bytes())}
    opened["parameters"], opened["checkpoint"] = map(BUILDS[folder.name], (1, 2))
    parameters = dict(np.load(folder / "parameters.npz"))
    names = set(gpflow.utilities.parameter_dict(opened["parameters"]))
    added = {name for name in names - set(parameters) if name.endswith(".gain")}
    assert set(parameters) == names - added
    gpflow.utilities.multiple_assign(opened["parameters"], parameters)
    tf.train.Checkpoint(model=opened["checkpoint"]).read(
        str(folder / "checkpoint")
    ).assert_consumed()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(folder / "saved_model.zip", scratch)
        opened["saved model"] = tf.saved_model.load(scratch)
    for name, model in opened.items():
        true = np.load(folder / "predictions.npy")
        np.testing.assert_allclose(model.predict_y(X), true, rtol=1e-7, atol=1e-8, err_msg=name)


if __name__ == "__main__":
    action, path = sys.argv[1], Path(sys.argv[2])
    if action == "write":
        write(trained(path.name), path)
    else:
        check(path)
