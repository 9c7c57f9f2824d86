"""The time of every fitted object's predictions, beside its nearest peer's."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import gpflow
import keras
import lightgbm
import numpy as np
import tensorflow as tf
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import RBFSampler
from sklearn.neural_network import MLPClassifier, MLPRegressor

import gpflow_nnfeatures as nnf
from benchmarks.common import print_table, seconds
from gpflow_nnfeatures.inputs import Array
from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor, QuadratureSampler

COLUMNS, SMALL, LARGE = 4, 1900, 5000
SIZES, BLOCK = (1, 1000, 100_000), 5000

Call = Callable[[Array], Any]


class Case(NamedTuple):
    fitted: str
    call: str
    ours: Call
    peer_name: str
    peer: Call
    is_joint: bool = False


def draw(rows: int, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, COLUMNS))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.2 * rng.standard_normal(rows)


def in_blocks(peer: Call, size: int = BLOCK) -> Call:
    """For peers that would hold a matrix of all rows against all of their own."""
    return lambda X: [peer(X[start : start + size]) for start in range(0, len(X), size)]


def compiled(function: Call) -> Call:
    signature = [tf.TensorSpec([None, COLUMNS], tf.float64)]
    return in_blocks(tf.function(function, signature, autograph=False))


def points(X: Array, count: int, likelihood: Any = None, outputs: int = 1) -> Any:
    """A stock SVGP. Training would not change the time of its predictions."""
    likelihood = likelihood or gpflow.likelihoods.Gaussian()
    kernel = gpflow.kernels.Matern32()
    return gpflow.models.SVGP(kernel, likelihood, X[:count], num_latent_gps=outputs)


def estimators() -> Iterator[Case]:
    X, y = draw(SMALL, 0)
    # Effort changes the values of the weights, and not their number.
    ours = NeuronGPRegressor(0, effort=0.05, progress=False).fit(X, y)
    gp = GaussianProcessRegressor(kernels.Matern(), alpha=0.04, optimizer=None).fit(X, y)
    name, peer = "regressor, 1,900 rows", "scikit-learn's GP"
    with_sd = partial(ours.predict, return_std=True), partial(gp.predict, return_std=True)
    yield Case(name, "predict", ours.predict, peer, in_blocks(gp.predict))
    yield Case(name, "predict(return_std=True)", with_sd[0], peer, in_blocks(with_sd[1]))
    yield Case(name, "sample_y", ours.sample_y, peer, in_blocks(gp.sample_y, 1024))
    ours = NeuronGPClassifier(0, effort=0.05, progress=False).fit(X, y > 0)
    gp = GaussianProcessClassifier(kernels.Matern(), optimizer=None).fit(X, y > 0)
    name = "classifier, 1,900 rows"
    yield Case(name, "predict_proba", ours.predict_proba, peer, in_blocks(gp.predict_proba))

    X, y = draw(LARGE, 0)
    options = {"n_estimators": 300, "num_leaves": 63, "n_jobs": 1, "verbose": -1}
    ours = NeuronGPRegressor(0, effort=0.05, progress=False).fit(X, y)
    name, peer = "regressor, large", "LightGBM, mean only"
    trees = lightgbm.LGBMRegressor(**options).fit(X, y).predict
    yield Case(name, "predict", ours.predict, peer, trees)
    yield Case(
        name, "predict(return_std=True)", partial(ours.predict, return_std=True), peer, trees
    )
    yield Case(name, "sample_y", ours.sample_y, peer, trees)
    labels = np.digitize(y, [-0.5, 0.5])
    ours = NeuronGPClassifier(0, effort=0.05, progress=False).fit(X, labels)
    trees = lightgbm.LGBMClassifier(**options).fit(X, labels).predict_proba
    yield Case("classifier, large", "predict_proba", ours.predict_proba, "LightGBM", trees)

    samplers = (
        kind(gamma=1.0, n_components=512).fit(X) for kind in (QuadratureSampler, RBFSampler)
    )
    ours, stock = (sampler.transform for sampler in samplers)
    yield Case("`QuadratureSampler`", "transform", ours, "`RBFSampler`", stock)


def streamed() -> Iterator[Case]:
    X, y = draw(LARGE, 0)
    kernel = nnf.kernels.SparseANOVA([[0], [1, 2], [3]], gpflow.kernels.Matern32())
    fit = partial(nnf.fit_streaming, kernel=kernel, progress=False)
    ours, stock = fit((X, y), num_features=512), points(X, 512)
    cached = compiled(stock.posterior().predict_f)
    name, peer = "streamed, M = 512", "points, compiled"

    def density(model: Any, X: Any) -> Any:
        return model.predict_log_density((X, X[:, :1]))

    yield Case(name, "predict_f", ours.predict_f, peer, cached)
    yield Case(name, "posterior().predict_f", ours.posterior().predict_f, peer, cached)
    yield Case(name, "predict_y", ours.predict_y, peer, cached)
    yield Case(name, "predict_log_density", partial(density, ours), peer, cached)
    draws = compiled(stock.predict_f_samples)
    yield Case(name, "predict_f_samples", ours.predict_f_samples, peer, draws, is_joint=True)
    yield Case(name, "predict_terms", partial(nnf.predict_terms, ours), peer, cached)
    labels = fit((X, y > 0), num_features=512, likelihood=gpflow.likelihoods.Bernoulli())
    yield Case("streamed labels", "predict_y", labels.predict_y, peer, cached)
    Y = y[:, None] + 0.2 * np.random.default_rng(0).standard_normal((len(X), 100))
    ours = fit((X, Y), num_features=256)
    cached = in_blocks(compiled(points(X, 256, outputs=100).posterior().predict_f), 1000)
    yield Case("100 streamed outputs, M = 256", "predict_y", ours.predict_y, peer, cached)


def networks() -> Iterator[Case]:
    (X, y), (X_held, y_held) = draw(2000, 0), draw(500, 1)
    options, peer = {"hidden_layer_sizes": (64, 64), "max_iter": 10}, "the network, mean only"
    mlp = MLPRegressor(**options, random_state=0).fit(X, y)
    ours = nnf.from_network(mlp, (X, y), (X_held, y_held))
    yield Case("`from_network`, 64×64 units", "predict_y", ours.predict_y, peer, mlp.predict)
    labels = np.digitize(y, [-0.5, 0.5])
    mlp = MLPClassifier(**options, random_state=0).fit(X, labels)
    ours = nnf.from_network(mlp, (X, labels))
    yield Case("the same, three classes", "predict_y", ours.predict_y, peer, mlp.predict_proba)
    layers = [keras.layers.Dense(32, "relu"), keras.layers.LayerNormalization()]
    network = keras.Sequential([keras.Input([COLUMNS]), *layers, keras.layers.Dense(1)])
    ours = nnf.from_network(network, (X, y), (X_held, y_held))
    yield Case("the same, a Keras model", "predict_y", ours.predict_y, peer, compiled(network))


def stock_models() -> Iterator[Case]:
    X, y = draw(LARGE, 0)
    stock, kernel = points(X, 256), gpflow.kernels.Matern32()
    features = nnf.NeuronFeatures.from_data(X, kernel, 256, seed=0)
    ours = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)
    name = "stock SVGP, 256 neurons"
    yield Case(name, "predict_y", ours.predict_y, "points", in_blocks(stock.predict_y))
    calls = [compiled(model.posterior().predict_f) for model in (ours, stock)]
    yield Case(name, "posterior().predict_f, compiled", calls[0], "points, compiled", calls[1])
    mlp = MLPRegressor(hidden_layer_sizes=(256,), max_iter=2).fit(X, y)
    yield Case("`to_network` of that", "net(X)", nnf.to_network(ours), "an MLP", mlp.predict)


def milliseconds(call: Call, X: Array, is_joint: bool, limit: float) -> list[str]:
    """For each size. A call that would pass `limit` seconds is scaled up from one block of rows."""
    times = [
        np.median([seconds(call, X[:size]) for _ in range(n)]) for size, n in [(1, 15), (1000, 3)]
    ]
    cells = [written(time) for time in times]
    if is_joint:
        return [*cells, ""]
    if times[-1] * len(X) / 1000 < limit:
        return [*cells, written(seconds(call, X))]
    return [*cells, "≈" + written(seconds(call, X[:BLOCK]) * len(X) / BLOCK)]


def written(time: float) -> str:
    return f"{float(f'{1e3 * time:.2g}'):,g}"


def main() -> None:
    groups = {group.__name__: group for group in (estimators, streamed, networks, stock_models)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(groups), choices=list(groups))
    parser.add_argument("--limit", type=float, default=4, help="the most seconds for one call")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The fits are too short to converge.
    X, rows, of_peers = draw(SIZES[-1], 2)[0], [], {}
    for case in (case for name in arguments.parts for case in groups[name]()):
        timed = partial(milliseconds, X=X, is_joint=case.is_joint, limit=arguments.limit)
        first = written(seconds(case.ours, X[:1]))
        if case.peer not in of_peers:
            of_peers[case.peer] = timed(case.peer)
        pairs = zip(timed(case.ours), of_peers[case.peer], strict=True)
        cells = [ours and f"{ours} ({peer})" for ours, peer in pairs]
        rows.append([case.fitted, f"`{case.call}`", first, *cells, case.peer_name])
    sizes = ["1 row", *(f"{size:,} rows" for size in SIZES[1:])]
    print_table(rows, ["Fitted object", "Call", "First call", *sizes, "Peer, in brackets"], "g")


if __name__ == "__main__":
    main()
