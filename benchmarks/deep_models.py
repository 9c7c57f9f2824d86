"""Deep neurons, and the models that show which part of them earns the gain."""

import time
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflux import helpers
from gpflux.layers import GPLayer, LikelihoodLayer
from gpflux.models import DeepGP
from scipy.special import logsumexp
from scipy.stats import norm

import gpflow_nnfeatures as nnf
from benchmarks.common import Split
from benchmarks.fit_runs import fitted
from benchmarks.timed import kmeans, scores, train
from gpflow_nnfeatures.comparison.families import FAMILIES

NUM_INDUCING = 32
LAST_LAYERS = ("neurons", "points", "relu", "harmonics", "quadrature")
# Of a plain network's time, what is kept back for `from_network`.
ERROR_BAR_SECONDS = 6


def deep(
    split: Split, seconds: float, seed: int, last_layer: str = "neurons", imports: bool = False
) -> dict[str, Any]:
    """A stock SVGP on `DeepKernel.from_data`. Its time includes making the kernel and features."""

    def build() -> gpflow.models.SVGP:
        kernel = nnf.kernels.DeepKernel.from_data(split.X, seed)
        features = FAMILIES[last_layer].features(split.X, kernel, NUM_INDUCING, seed=0)
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)

    model, result = fitted(build, split[:2], seconds, seed)
    result |= scores(split.Y_test, *model.predict_y(split.X_test))
    if imports:
        start = time.process_time()
        imported = nnf.from_network(model, (split.X, split.Y))
        result["imported"] = {"seconds": time.process_time() - start}
        result["imported"] |= scores(split.Y_test, *imported.predict_y(split.X_test))
    return result


class PlainNetwork(gpflow.Module):
    """The same hidden layers and prior, with one linear output and no GP."""

    def __init__(self, X: Any, seed: int) -> None:
        super().__init__()
        self.body, self.num_data = nnf.kernels.DeepKernel.from_data(X, seed).body, len(X)
        self.likelihood = gpflow.likelihoods.Gaussian()

    def layers(self) -> list[tuple[Any, Any]]:
        *hidden, (W, b) = self.body.layers()
        return [*hidden, (W[:, :1], b[:1])]

    def training_loss(self, data: Any) -> tf.Tensor:
        X, Y = data
        h = (X - self.body.centre) * self.body.scales
        for layer, (W, b) in enumerate(self.layers()):
            h = tf.nn.bias_add((h * tf.sigmoid(h) if layer else h) @ W, b)
        fit = self.num_data * tf.reduce_mean(self.likelihood.log_prob(X, h, Y))
        return -fit - self.body.weights.log_prior_density()


def plain_network(split: Split, seconds: float, seed: int) -> dict[str, Any]:
    network = PlainNetwork(split.X, seed)
    result: dict[str, Any] = train(network, split, seconds - ERROR_BAR_SECONDS, seed=seed)
    X, X_test = (np.array((A - network.body.centre) * network.body.scales) for A in split[::2])
    start = time.process_time()
    model = nnf.from_network(network.layers(), (X, split.Y), activation="silu")
    result["error bars"] = time.process_time() - start
    return result | scores(split.Y_test, *model.predict_y(X_test))


class TwoLayers(DeepGP):
    def training_loss(self, data: Any) -> tf.Tensor:
        return -self.elbo(data)


def deep_gp(split: Split, seconds: float, seed: int, width: int, size: int) -> dict[str, Any]:
    """GPflux's doubly stochastic deep GP, with `width` hidden GPs and `size` points in a layer."""
    X, layers = split.X, []
    Z = kmeans(X, size, seed)
    projection = helpers.construct_mean_function(X, X.shape[1], width)
    for outputs, mean in [(width, projection), (1, gpflow.functions.Zero())]:
        kernel = gpflow.kernels.SquaredExponential(
            lengthscales=np.full(Z.shape[1], Z.shape[1] ** 0.5)
        )
        layers.append(
            GPLayer(
                gpflow.kernels.SharedIndependent(kernel, outputs),
                helpers.construct_basic_inducing_variables(size, Z.shape[1], outputs, True, Z),
                len(X),
                mean,
            )
        )
        Z = np.array(projection(Z)) if outputs == width else Z
    layers[0].q_sqrt.assign(1e-3 * layers[0].q_sqrt)
    likelihood = gpflow.likelihoods.Gaussian(0.1)
    model = TwoLayers(layers, LikelihoodLayer(likelihood))
    result = train(model, split, seconds, seed=seed)
    mean, variance = np.swapaxes([model.predict_f(split.X_test) for _ in range(32)], 0, 1)
    variance += likelihood.variance.numpy()
    result |= scores(split.Y_test, mean.mean(0), mean.var(0) + variance.mean(0))
    densities = logsumexp(norm.logpdf(split.Y_test, mean, np.sqrt(variance)), 0, 1 / len(mean))
    return result | {"nlpd": -float(densities.mean())}
