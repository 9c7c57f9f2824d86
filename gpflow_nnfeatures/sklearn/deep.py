"""Neurons on a DeepKernel for a large table: `fit` trains them, and held-out rows set the noise.

Work is counted in steps and never in seconds, so a busy machine gives the same model.
"""

from types import SimpleNamespace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.quadrature import NDiagGHQuadrature

from ..batches import in_batches
from ..inducing_variables.neurons import NeuronFeatures
from ..inputs import Array, stratified
from ..kernels.bodies import Perceptron
from ..kernels.deep import DeepKernel
from ..kernels.zonal import lift
from ..likelihoods import Categorical, Logistic
from ..models import FittedSVGP, Reader
from ..networks.calibration import recalibrate
from ..networks.noise import HeldOutErrors, fit_noise
from ..parameters import fixed
from ..tensors import do_not_convert
from ..training import fit
from .splits import Rows

WIDTHS, GAIN = (96, 64, 64), 2.4
MIN_OUTPUTS, MAX_OUTPUTS = 8, 16
MIN_INDUCING, MAX_INDUCING = 32, 64
MIN_BATCH, MAX_BATCH = 128, 512
SAMPLE_ROWS, NOISE_ROWS = 2**16, 8192
# The sinusoids' share of the first layer and the number of steps, for a table of USUAL_ROWS.
USUAL_ROWS, SINUSOIDS, STEPS = 36_000, 1.2, 2000


class TableNetwork(Perceptron):
    """A perceptron in whose first layer the columns and their sinusoids each have a fixed share.

    With equal weights for all inputs, the many sinusoids would drown the columns.
    """

    sinusoids: Any
    is_fitting = False
    """Float32 is then enough, also for the passes over all rows."""

    def __init__(self, X: Array, num_rows: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(X, [*WIDTHS, outputs], GAIN, rng, sinusoids=True, column_scales=True)
        self.scales.assign(np.minimum(self.scales, 2))  # Or a rare indicator would be huge.
        width, inputs = X.shape[1], self.shapes[0, 0]
        # With more rows, the sinusoids need less regularisation.
        waves = SINUSOIDS * min(num_rows / USUAL_ROWS, 1.5) / max(inputs - width, 1) ** 0.5
        self.shares = np.repeat([width**-0.5, waves], [width, inputs - width]) * inputs**0.5

    def sums(self, X: tf.Tensor) -> list[tf.Tensor]:
        """The inputs of each layer's units, in float64."""
        dtype = tf.float32 if self.is_fitting else tf.float64
        x, factors = tf.cast((X - self.centre) * self.scales, dtype), self.column_scales
        h = tf.concat([x * tf.cast(factors, dtype), self.sinusoids(x, factors)], -1)
        (W, b), *others = ([tf.cast(A, dtype) for A in layer] for layer in self.layers())
        sums = [tf.nn.bias_add(h @ (W * self.shares[:, None]), b)]
        for W, b in others:
            sums.append(tf.nn.bias_add((sums[-1] * tf.sigmoid(sums[-1])) @ W, b))
        return [tf.cast(z, tf.float64) for z in sums]

    @do_not_convert
    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        return lift(self.sums(X)[-1])[0]


class HiddenSums(gpflow.Module):
    """What the heteroscedastic noise reads of a model that was trained on rows like X.

    That is its last hidden layer, its neurons and its mean, and a row's leverage among the first
    layer's units, since errors grow where those have had few rows.
    """

    def __init__(self, model: gpflow.models.SVGP, X: Array) -> None:
        super().__init__()
        self.model, units = model, tf.nn.silu(model.kernel.body.sums(X)[0]).numpy()
        power, axes = np.linalg.eigh(units.T @ units / len(X))
        self.whitening = fixed(axes / np.sqrt(len(power) * (power + 1e-4 * power.mean())))

    def last_sums(self, X: tf.Tensor) -> list[tf.Tensor]:
        X = tf.clip_by_value(X, *tf.unstack(self.model.kernel.range))  # Noise must not extrapolate.
        first, *_, hidden, last = self.model.kernel.body.sums(X)
        leverage = tf.reduce_sum(tf.square(tf.nn.silu(first) @ self.whitening), -1, keepdims=True)
        centres = self.model.inducing_variable.W
        sides = tf.matmul(lift(last)[0], centres - tf.reduce_mean(centres, 0), transpose_b=True)
        steps = tf.math.log(leverage + 1e-9) + np.linspace(-1.5, 2, 16)
        return [tf.concat([hidden, sides, steps], -1), self.model.predict_f(X)[0]]


def num_steps(num_rows: int, classes: int) -> float:
    """At the default effort. Many classes make steps dear. The largest tables get three passes."""
    steps = STEPS * (num_rows / USUAL_ROWS) ** 0.1 / max(classes / 10, 1) ** 0.5
    return max(steps, 3 * num_rows / MAX_BATCH)


def fit_deep(
    train: Rows, held: Rows, classes: int, effort: float, rng: np.random.Generator, progress: bool
) -> tuple[FittedSVGP, float]:
    """The model and its held-out NLPD in training. `classes` is 0 for regression."""
    model, count = _untrained(train, classes, rng), len(train.y)
    model.kernel.body.is_fitting = True
    history = fit(
        model,
        (train.X, train.y[:, None]),
        weights=train.weights / train.weights.mean(),
        validation=(held.X, held.y[:, None], held.weights),
        steps=int(np.ceil(effort * num_steps(count, classes))),
        batch_size=int(np.clip(1.5 * count**0.5, MIN_BATCH, MAX_BATCH)),
        seed=rng,
        progress=progress,
    )
    likelihood = Categorical(classes) if classes > 2 else Logistic()
    likelihood = likelihood if classes else _calibrated(model, train, held, rng)
    _limit_growth(model, train.X)
    del model.kernel.body.is_fitting
    parts = model.kernel, likelihood, model.inducing_variable, model.mean_function
    q = model.q_mu.numpy(), model.q_sqrt.numpy()
    return FittedSVGP(Reader(train.X.shape[1]), *parts, *q, count), np.nanmin(history.held_out)


def _untrained(rows: Rows, classes: int, rng: np.random.Generator) -> gpflow.models.SVGP:
    latents, top = classes if classes > 2 else 1, gpflow.kernels.Matern32()
    gpflow.set_trainable(top.lengthscales, False)  # The last layer sets the scale.
    outputs = int(np.clip(max(latents, len(rows.y) ** 0.5 / 12), MIN_OUTPUTS, MAX_OUTPUTS))
    sample = np.vstack([rows.X[:SAMPLE_ROWS], rows.X.min(0), rows.X.max(0)])
    kernel = DeepKernel(TableNetwork(sample, len(rows.y), outputs, rng), top, sample)
    size = int(np.clip(latents, MIN_INDUCING, MAX_INDUCING))
    features = NeuronFeatures.from_data(rows.X[:4096], kernel, size, seed=rng)
    if not classes:
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.3), features)
    logs = np.log(np.bincount(rows.y.astype(int), rows.weights / rows.weights.mean()) + 0.5)
    mean = gpflow.functions.Constant(logs - logs.mean() if classes > 2 else np.diff(logs))
    # f has little variance at the training rows, so cheap integrals will do until predictions.
    binary = gpflow.likelihoods.Bernoulli(_sigmoid, quadrature=NDiagGHQuadrature(1, 3))
    parts = kernel, gpflow.likelihoods.Softmax(classes) if classes > 2 else binary, features
    return gpflow.models.SVGP(*parts, mean_function=mean, num_latent_gps=latents)


def _sigmoid(f: tf.Tensor) -> tf.Tensor:
    """Short of 1, since GPflow takes the logarithm of 1 − p."""
    return (1 - 1e-12) * tf.sigmoid(f)


def _calibrated(model: gpflow.models.SVGP, train: Rows, held: Rows, rng: Any) -> Any:
    """A likelihood with heteroscedastic noise. The variance of f is scaled to go with it."""
    network = HiddenSums(model, train.X[:NOISE_ROWS])

    def errors(rows: Rows) -> HeldOutErrors:
        """With the network's sums in place of X, so that it runs only once."""
        rows = rows.take(stratified(rows.weights, min(len(rows.y), NOISE_ROWS), rng))
        sums = np.hstack(network.last_sums(rows.X))
        mean, variance = map(np.array, model.predict_f(rows.X))
        return HeldOutErrors(sums, rows.y[:, None] - mean, variance[:, 0])

    stored: Any = SimpleNamespace(last_sums=lambda A: [A[:, :-1], A[:, -1:]])
    noise, scale = fit_noise(stored, errors(train), held_out := errors(held))
    (scale,) = recalibrate(noise, scale, held_out)
    noise.network = network
    model.kernel.kernel.variance.assign(scale * model.kernel.kernel.variance)
    model.q_mu.assign(model.q_mu / scale**0.5)  # It is whitened, and the mean must stay.
    return gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0)


def _limit_growth(model: gpflow.models.SVGP, X: Array) -> None:
    """Outside its range, let a column add no more variance than its effect inside suggests.

    Otherwise a row number, which every new row exceeds, would widen every interval.
    """
    width = X.shape[1]
    rows, others = np.split(X[: 2 * np.clip(16_384 // width, 16, 256)], 2)

    def swapped(places: Array) -> tf.Tensor:
        column, row = np.divmod(places, len(rows))
        is_swapped = column[:, None] == np.arange(width)
        return model.predict_f(np.where(is_swapped, others[row], rows[row]))[0]

    # The last copy has no column swapped.
    means = in_batches(swapped, np.arange((width + 1) * len(rows)), size=8192).numpy()
    means = means.reshape(width + 1, len(rows), -1)
    effects = np.mean((means[:-1] - means[-1]) ** 2, (1, 2))
    slopes = np.sqrt(effects / (np.mean((rows - others) ** 2, 0) + 1e-100))
    model.kernel.slopes.assign(np.minimum(model.kernel.slopes, slopes))
