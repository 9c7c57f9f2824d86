"""Function draws beside GPflux's sampler, and a GPLVM's step beside one with inducing points."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflux.layers.basis_functions.fourier_features import RandomFourierFeaturesCosine
from gpflux.sampling import KernelWithFeatureDecomposition, efficient_sample
from tabulate import tabulate

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.draws.functions import MIN_SINUSOIDS

rng = np.random.default_rng(0)


def milliseconds(function: Callable[[], Any], repeats: int = 5) -> float:
    """The least CPU time of a few calls, after one that may trace."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * min(times[1:])


def draws() -> None:
    X, kernel = rng.random((1000, 6)), gpflow.kernels.Matern52(lengthscales=np.full(6, 0.5))
    features, Y = nnf.NeuronFeatures.from_data(X, kernel, 128, seed=0), np.sin(3 * X).sum(1)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.01), features)
    loss = partial(model.training_loss, (X, Y[:, None]))
    gpflow.optimizers.NaturalGradient(1.0).minimize(loss, [(model.q_mu, model.q_sqrt)])
    waves = RandomFourierFeaturesCosine(kernel, MIN_SINUSOIDS, dtype=tf.float64)
    wrapped = KernelWithFeatureDecomposition(kernel, waves, np.ones((MIN_SINUSOIDS, 1)))
    points, q = gpflow.inducing_variables.InducingPoints(X[:128]), {"q_sqrt": model.q_sqrt}
    makers = {
        "GPflux, points": partial(efficient_sample, points, wrapped, model.q_mu, **q, whiten=True),
        "ours, pools": partial(nnf.draw_functions, model),
    }
    rows = []
    for name, make in makers.items():
        draw = make()
        rows.append([name, milliseconds(make)])
        for function in (draw, tf.function(draw.__call__)):
            for count in (1, 4000, 40_000):
                candidates = tf.constant(rng.random((count, 6)))
                rows[-1].append(milliseconds(partial(function, candidates), 3))
    sizes = [f"{mode} {n:,}" for mode in ("eager", "traced") for n in (1, 4000, 40_000)]
    print(tabulate(rows, ["ms", "to draw", *sizes], "github", ".1f"))

    new = rng.random((200, 6))
    ratios = np.var(nnf.draw_functions(model, 20_000, 0)(new), 0) / model.predict_f(new)[1]
    print(
        f"Variance of 20,000 draws over predict_f's: {np.min(ratios):.2f} to {np.max(ratios):.2f}"
    )


def gplvm_step(features: Any, kernel: gpflow.kernels.Kernel, latent: Any) -> float:
    Y = np.sin(latent @ rng.standard_normal((2, 5)))
    model = gpflow.models.BayesianGPLVM(Y, latent, 0.1 + 0 * latent, kernel, None, features)
    step = tf.function(lambda: tf.gradients(model.training_loss(), model.trainable_variables))
    return milliseconds(step, 2)


def gplvm() -> None:
    latent, kernel = rng.standard_normal((50, 2)), gpflow.kernels.SquaredExponential()
    zonal = nnf.kernels.ZonalMatern(2)
    pairs = {
        "points": (latent[:10], kernel),
        "default neurons": (nnf.NeuronFeatures.from_data(latent, kernel, 10, seed=0), kernel),
        "Fourier features": (nnf.QuadratureFeatures.from_data(latent, kernel, 10, seed=0), kernel),
        "harmonics": (nnf.SphericalHarmonicFeatures.from_data(latent, zonal, 10), zonal),
    }
    times = {name: gplvm_step(*pair, latent) for name, pair in pairs.items()}
    rows = [[name, ms, ms / times["points"]] for name, ms in times.items()]
    print(tabulate(rows, ["GPLVM step", "ms", "over points"], "github", ".1f"))


if __name__ == "__main__":
    draws()
    gplvm()
