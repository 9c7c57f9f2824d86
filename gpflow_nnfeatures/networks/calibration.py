"""Calibrate a network's epistemic variance and its noise on rows that it did not train on."""

import warnings
from itertools import product
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from scipy.special import logsumexp

from ..batches import array_in_batches
from ..duplicates import has_duplicates, row_hashes
from ..inputs import Array
from ..likelihoods import Counts
from ..tensors import as_tensor
from .leave_one_out import LOO_ROWS, largest_held_out_errors
from .noise import HeldOutErrors, Network, NoiseHead, first_within_tolerance, fit_noise
from .tangent import NetworkKernel
from .traced import TracedNetwork

CALIBRATION_ROWS = 8192
ENOUGH_ROWS = 100
# With fewer, a network may have memorised its rows, and its own gradients would not show that.
ROWS_PER_WEIGHT = 4
TOLERANCE = 0.003  # nats a row, given up for a wider prior on the logits
COST_OF_A_MISS = 30  # nats a row, so 0.3 for each point of coverage

Data = tuple[Array, Array]


def without_duplicates(train: Data, validation: Data | None) -> tuple[Data, Data | None]:
    """A duplicate of a training row would pass for a new one, fitted perfectly."""
    X, Y = map(np.vstack, zip(train, validation, strict=True)) if validation else train
    if not has_duplicates(X, Y):
        return train, validation
    count = len(train[0])
    _, first, row = np.unique(row_hashes(X, Y), return_index=True, return_inverse=True)
    kept, new = np.sort(first[first < count]), np.flatnonzero(first[row] >= count)
    is_spent = len(new) < min(ENOUGH_ROWS, (len(X) - count) / 2 + 1)
    return (X[kept], Y[kept]), None if is_spent else (X[new], Y[new])


def _sample(data: Data) -> Data:
    """Enough rows to calibrate on, in random order."""
    rows = np.random.default_rng(0).permutation(len(data[0]))[:CALIBRATION_ROWS]
    return data[0][rows], data[1][rows]


def _epistemic(kernel: NetworkKernel, ridge: float, X: Array, trained: bool) -> Array:
    """The posterior variance at X, where a training row counts as left out."""

    def variance(X: tf.Tensor) -> tf.Tensor:
        squares = tf.square(kernel.feature_map(X))
        spanned = tf.linalg.matvec(squares, ridge / (kernel.power + ridge))
        if trained:
            spanned /= tf.maximum(1 - spanned / ridge, 1e-9)
        return spanned + tf.nn.relu(kernel.K_diag(X) - tf.reduce_sum(squares, -1))

    return array_in_batches(variance, X)


def _own_variance(source: Any, X: Array) -> Array:
    """[N, 1]: what an imported SVGP predicts itself, which the result keeps."""
    if source is None:
        return np.zeros((len(X), 1))
    return array_in_batches(lambda X: source.predict_f(X)[1], X).mean(1, keepdims=True)


def calibrate_regression(
    kernel: NetworkKernel, train: Data, validation: Data | None, source: Any
) -> tuple[gpflow.likelihoods.Likelihood, float, Array]:
    """The likelihood, the ratio of noise to prior, and each output's scale of the variance of f."""
    network = kernel.gradients.network
    X, Y = _sample(train)
    errors = Y - array_in_batches(network, X)
    spread = Y.var(0) + 1e-100
    if np.any((np.mean(errors**2, 0) > 2 * spread) & (np.ptp(Y, 0) > 0)):
        warnings.warn(
            "The network predicts its training rows far worse than their mean does. Check that "
            "X and Y are scaled as in training, and check `activation` and `task`.",
            stacklevel=3,
        )
    num_weights = network.num_weights
    has_few_weights = ROWS_PER_WEIGHT * num_weights <= len(train[0])
    if validation is not None:
        X_held, Y_held = _sample(validation)
        errors_held = Y_held - array_in_batches(network, X_held)
    else:
        cut = [len(X) if has_few_weights else LOO_ROWS]
        (X_held, X), (errors_held, errors) = np.split(X, cut), np.split(errors, cut)
    if validation is None and not has_few_weights:
        if isinstance(network, TracedNetwork) and network.hides_inputs():
            raise ValueError(
                f"This network has {num_weights:,} weights for {len(train[0]):,} rows, and an "
                "embedding or a recurrent layer, so its training rows cannot show how much it has "
                "memorised. Pass `validation=(X, Y)`, with rows that it was not trained on."
            )
        J = kernel.gradients(as_tensor(X_held))
        errors_held = largest_held_out_errors(J, Y[:LOO_ROWS], errors_held, len(train[0]))

    # The noise-to-prior ratio, for a prior ten times as wide in variance as the targets.
    ridge = float(np.clip(0.1 * np.mean(np.mean(errors_held**2, 0) / spread), 1e-6, 1))
    held_out = HeldOutErrors(
        X_held, errors_held, _epistemic(kernel, ridge, X_held, validation is None)
    )
    if validation is None and has_few_weights:
        # In a linear model, leaving a row out multiplies its error by 1 + Var[f]/ridge. A sample
        # of the gradients shows only its share of that.
        factors = 1 + max(num_weights / kernel.rank, 1) * held_out.epistemic[:, None] / ridge
        limit = np.maximum(np.ptp(Y, 0), np.abs(errors_held))
        held_out = held_out._replace(errors=np.clip(errors_held * factors, -limit, limit))
    epistemic = _epistemic(kernel, ridge, X, True) if len(X) else np.zeros(0)
    trained = HeldOutErrors(X, errors * (1 + epistemic[:, None] / ridge), epistemic)
    noise, scales = fit_noise(network, trained, held_out)
    if source is not None and validation is not None:
        scales = recalibrate(noise, scales, held_out, source)
    elif source is not None:
        share = _share_in_training(source, noise, scales, held_out)
        for logs in (noise.bias, noise.log_range):
            logs.assign(logs + np.log(share))
        scales = share * scales
    return gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0), ridge, scales


def misfit(errors: Array, variance: Array, weights: Array | None = None) -> Array:
    """[P]: the NLPD of errors [N, P], up to a constant, plus a cost for missing 95% coverage.

    Errors are seldom Gaussian, so the likeliest variance can leave intervals too wide or narrow.
    """
    squares, slack = errors**2 / variance, 0.1 / np.sqrt(len(errors))  # Half a standard error.
    miss = np.maximum(np.abs(np.average(squares < 1.96**2, 0, weights) - 0.95) - slack, 0)
    return np.average(np.log(variance) + squares, 0, weights) / 2 + COST_OF_A_MISS * miss


def recalibrate(noise: NoiseHead, scales: Array, rows: HeldOutErrors, source: Any = None) -> Array:
    """Suit `noise` to new rows, beside any imported SVGP's variance, and return new `scales`.

    One large error where little noise was expected would widen every interval. So the noise h
    becomes max(share·hᵖ, floor), in units of its geometric mean. Such errors are too rare to
    measure well, so the floor is the highest that keeps nine tenths of the gain over a constant.
    """
    logs = np.log(array_in_batches(noise, rows.X))
    centre, epistemic = logs.mean(0), np.outer(rows.epistemic, scales)
    own = _own_variance(source, rows.X)
    heads = {power: np.exp(centre + power * (logs - centre)) for power in (1, 0.75, 0.5)}
    settings = np.array(list(product(heads, np.geomspace(0.003, 4, 100))))
    floors = np.outer(0.4 ** np.arange(11), np.mean(rows.errors**2, 0) + 1e-200)

    def loss(floor: Array, power: float, share: float) -> Array:
        return misfit(
            rows.errors, np.maximum(share * heads[power], floor) + share * epistemic + own
        )

    losses = np.array([[loss(floor, *setting) for setting in settings] for floor in floors])
    best, constant = losses.min(1), (np.log(floors[0]) + 1) / 2
    choice = first_within_tolerance(best, 0.1 * np.maximum(constant - best.min(0), 0))
    chosen = choice, np.arange(len(scales))
    power, share = settings[losses.argmin(1)[chosen]].T
    shift = (1 - power) * centre + np.log(share)
    noise.weights.assign(noise.weights * power)
    noise.bias.assign(noise.bias * power + shift)
    noise.log_range.assign(np.maximum(noise.log_range * power + shift, np.log(floors[chosen])))
    return share * scales


def _share_in_training(source: Any, noise: NoiseHead, scales: Array, rows: HeldOutErrors) -> Array:
    """[P]: how much of our variance is needed on top of an imported SVGP's own."""
    shares = np.geomspace(0.05, 4, 45)
    ours = array_in_batches(noise, rows.X) + np.outer(rows.epistemic, scales)
    totals = shares[:, None, None] * ours + _own_variance(source, rows.X)
    best = shares[np.mean(np.log(totals) + rows.errors**2 / totals, 1).argmin(0)]
    # Training rows cannot show that the SVGP's noise was too large.
    its_noise = array_in_batches(lambda X: source.predict_y(X)[1] - source.predict_f(X)[1], rows.X)
    return np.maximum(best, its_noise.mean(0) / ours.mean(0))


def calibrate_latents(
    kernel: NetworkKernel, likelihood: Any, train: Data, validation: Data | None, source: Any
) -> tuple[float, Array]:
    """Take the widest prior on logits or log rates that costs held-out rows almost nothing."""
    ridge = 0.1
    X, Y = _sample(validation or train)
    latents = array_in_batches(kernel.gradients.network, X)
    rows = slice(1 + 2**18 // latents.shape[1])  # With very many classes, the draws must still fit.
    X, Y, latents = X[rows], Y[rows], latents[rows]
    epistemic = _epistemic(kernel, ridge, X, validation is None)[:, None]
    own = _own_variance(source, X)
    noise = np.random.default_rng(0).standard_normal((16, *latents.shape))
    variances, losses = np.logspace(3, -3, 25), []
    unused, targets = np.zeros((32 * len(X), 1)), np.tile(Y, (32, 1))
    for variance in variances:
        F = latents + np.sqrt(own + variance * epistemic) * np.vstack([noise, -noise])
        log_p = likelihood.log_prob(unused, np.vstack(F), targets)
        losses.append(-logsumexp(np.reshape(log_p, (32, -1)), 0))
    # One confident mistake among few rows would pay for any variance, so a gain must be sure.
    rises = np.array(losses) - losses[-1]
    costs = rises.mean(1) + 2 * rises.std(1) / np.sqrt(len(X))
    variance = variances[first_within_tolerance(np.nan_to_num(costs, nan=np.inf), TOLERANCE)]
    return ridge, np.full(latents.shape[1], variance)


def fit_counts(network: Network, rows: Data) -> Counts:
    """With the dispersion that suits these rows best, since real counts are seldom Poisson."""
    X, Y = _sample(rows)
    log_rates, candidates = array_in_batches(network, X), map(Counts, np.logspace(-6, 2, 49))
    return max(candidates, key=lambda counts: np.sum(counts.log_prob(X, log_rates, Y)))
