"""Error bars for a trained network: a stock SVGP whose mean is that network.

The network is the mean function and q(u) has mean zero, so no prediction moves. The variance of
q(u) is the posterior's under a kernel made of the network's gradients, scaled on held-out error.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from ..inducing_variables.finite_rank import FiniteRankFeatures
from ..inputs import Array, as_data, as_pair, check_columns, check_count
from ..kernels.base import as_tensor
from .dense import in_batches
from .importing import Imported, import_network
from .leave_one_out import LOO_ROWS, held_out_errors
from .noise import Rows, first_within_tolerance, fit_noise
from .tangent import Gradients, NetworkKernel, TangentAngleKernel, TangentKernel, products

MIN_ROWS = 5
MAX_RANK = 8192
MAX_OUTPUTS = 128
CALIBRATION_ROWS = 8192

Data = tuple[Array, Array]


def from_network(
    network: Any,
    data: Any,
    validation: Any = None,
    *,
    activation: str | Sequence[str] | None = None,
    negative_slope: float = 0.01,
    task: str | None = None,
    max_rank: int = 1500,
) -> gpflow.models.SVGP:
    """An SVGP that predicts what `network` does, with a calibrated variance.

    `predict_f` gives the network's output (a classifier's logits) and the model's doubt.
    `predict_y` adds input-dependent noise, or gives class probabilities.

    :param network: an MLPRegressor or MLPClassifier, alone or in a Pipeline; a Keras stack of Dense
        layers; or arrays [W1, b1, W2, b2, ...] with each W as [inputs, units].
    :param data: the rows (X, Y) that it was trained on.
    :param validation: rows (X, Y) that it was not trained on. Without them, its error on new rows
        is estimated by leaving one out.
    :param activation: for arrays, the hidden layers' activation, or a list with one for each.
    :param negative_slope: for arrays, the slope of "leaky_relu".
    :param task: "regression" or "classification", where the network does not tell.
    :param max_rank: the most features. A network with more weights gets a sample of its gradients.
    """
    if check_count(max_rank, "max_rank") > MAX_RANK:
        raise ValueError(f"max_rank is at most {MAX_RANK}, since the cost grows as its cube.")
    imported = import_network(network, as_pair(data, "data")[0], activation, negative_slope, task)
    train = _clean(data, imported, "data")
    held_out = None
    if validation is not None:
        held_out = _clean(validation, imported, "validation")
        names = {tuple(X.columns) for X in (data[0], validation[0]) if hasattr(X, "columns")}
        if len(names) > 1:
            raise ValueError("data and validation name their columns differently. Align them.")
    gradients = Gradients(imported.network, train[0])
    kernel: NetworkKernel
    if imported.link is None:
        kernel = TangentKernel(gradients, train[0], max_rank)
        likelihood, ridge, scales = _calibrate_regression(kernel, train, held_out)
    else:
        kernel = TangentAngleKernel(gradients, train[0], max_rank)
        likelihood, ridge, scales = _calibrate_classifier(kernel, imported.link, train, held_out)

    # With the smallest scale in the kernel, rounding in Kff − Qff is small beside every output.
    kernel.variance.assign(scales.min())
    return gpflow.models.SVGP(
        kernel,
        likelihood,
        FiniteRankFeatures(kernel.rank),
        mean_function=imported.network,
        num_latent_gps=len(scales),
        q_diag=True,
        q_sqrt=np.sqrt(np.outer(ridge / (kernel.power.numpy() + ridge), scales / scales.min())),
        num_data=len(train[0]),
    )


def _clean(data: Any, imported: Imported, name: str) -> Data:
    """X, and Y with a column for each output: class labels become indicators."""
    X, Y = as_pair(data, name)
    network, link, classes = imported
    outputs = network.biases[-1].shape[0]
    if link is not None and np.shape(Y)[1:] in [(), (1,)]:
        classes = np.arange(max(outputs, 2)) if classes is None else classes
        indicators = np.reshape(np.asarray(Y, object), (-1, 1)) == classes.astype(object)
        if not indicators.any(1).all():
            raise ValueError(
                f"Y of {name} has the label {np.ravel(Y)[indicators.any(1).argmin()]!r}, but the "
                f'classes are {classes.tolist()}. Use those, or pass task="regression".'
            )
        Y = indicators[:, -outputs:]
    X, Y = as_data((X, Y), name)
    check_columns(X.shape[1], network.shift.shape[0], f"X of {name}")
    if Y.shape[1] != outputs:
        raise ValueError(
            f"Y of {name} has {Y.shape[1]} columns, but the network has {outputs} outputs. "
            'If those are logits, pass task="classification".'
        )
    if link is not None and (Y.min() < 0 or Y.max() > 1):
        raise ValueError(f'Y of {name} must hold labels or indicators, unless task="regression".')
    if link is None and outputs > MAX_OUTPUTS:
        raise ValueError(
            f"Regression takes at most {MAX_OUTPUTS} outputs, and this network has {outputs}. "
            "Pass arrays, with a slice of the last layer's columns at a time."
        )
    if len(X) < MIN_ROWS:
        raise ValueError(f"{name} has {len(X)} rows. Error bars need at least {MIN_ROWS}.")
    return X, Y


def _sample(data: Data) -> Data:
    """Enough rows to calibrate on, in random order."""
    rows = np.random.default_rng(0).permutation(len(data[0]))[:CALIBRATION_ROWS]
    return data[0][rows], data[1][rows]


def _doubt(kernel: NetworkKernel, ridge: float, X: Array, trained: bool) -> Array:
    """The posterior variance at X, where a training row counts as left out."""

    def variance(X: tf.Tensor) -> tf.Tensor:
        squares = tf.square(kernel.feature_map(X))
        spanned = tf.linalg.matvec(squares, ridge / (kernel.power + ridge))
        if trained:
            spanned /= tf.maximum(1 - spanned / ridge, 1e-9)
        return spanned + tf.nn.relu(kernel.K_diag(X) - tf.reduce_sum(squares, -1))

    return in_batches(variance, X)


def _calibrate_regression(
    kernel: NetworkKernel, train: Data, validation: Data | None
) -> tuple[gpflow.likelihoods.Likelihood, float, Array]:
    network = kernel.gradients.network
    X, Y = _sample(train)
    errors = Y - in_batches(network, X)
    spread = Y.var(0) + 1e-100
    if np.any((np.mean(errors**2, 0) > 2 * spread) & (np.ptp(Y, 0) > 0)):
        warnings.warn(
            "The network predicts its training rows far worse than their mean does. Check that "
            "X and Y are scaled as in training, and check `activation` and `task`.",
            stacklevel=3,
        )
    if validation is None:
        (X_held, X), (errors_held, errors) = np.split(X, [LOO_ROWS]), np.split(errors, [LOO_ROWS])
        K = products(kernel.gradients(as_tensor(X_held))[:1]).numpy()
        K += K.diagonal().mean() or 1.0  # The output's bias.
        errors_held = held_out_errors(K, Y[:LOO_ROWS], errors_held, len(train[0]))
    else:
        X_held, Y_held = _sample(validation)
        errors_held = Y_held - in_batches(network, X_held)

    # The noise-to-prior ratio, for a prior ten times as wide in variance as the targets.
    ridge = float(np.clip(0.1 * np.mean(np.mean(errors_held**2, 0) / spread), 1e-6, 1))
    held_out = Rows(X_held, errors_held, _doubt(kernel, ridge, X_held, validation is None))
    doubt = _doubt(kernel, ridge, X, True) if len(X) else np.zeros(0)
    # In a linear model, leaving a row out multiplies its error by this much.
    trained = Rows(X, errors * (1 + doubt[:, None] / ridge), doubt)
    noise, scales = fit_noise(network, trained, held_out)
    return gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0), ridge, scales


def _calibrate_classifier(
    kernel: NetworkKernel, link: str, train: Data, validation: Data | None
) -> tuple[gpflow.likelihoods.Likelihood, float, Array]:
    """Take the widest prior on the logits that costs held-out labels almost nothing."""
    ridge = 0.1
    X, Y = _sample(validation or train)
    logits = in_batches(kernel.gradients.network, X)
    spread = np.sqrt(_doubt(kernel, ridge, X, validation is None))[:, None]
    variances = np.logspace(3, -1, 17)
    rng = np.random.default_rng(0)
    log_densities = np.zeros((len(variances), 32, len(X)))
    for draw in range(0, 32, 2):
        noise = spread * rng.standard_normal(logits.shape)
        for index, variance in enumerate(variances):
            F = logits + np.sqrt(variance) * np.stack([noise, -noise])
            log_p = Y * log_softmax(F, -1) if link == "softmax" else Y * F - np.logaddexp(0, F)
            log_densities[index, draw : draw + 2] = log_p.sum(-1)
    variance = variances[first_within_tolerance(-logsumexp(log_densities, 1).mean(1), 0.01)]
    likelihood = (
        gpflow.likelihoods.Softmax(Y.shape[1])
        if link == "softmax"
        else gpflow.likelihoods.Bernoulli(invlink=tf.sigmoid)
    )
    return likelihood, ridge, np.full(Y.shape[1], variance)
