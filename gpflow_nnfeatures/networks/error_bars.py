"""Error bars for a trained network: an SVGP whose mean is that network.

The network is the mean function and q(u) has mean zero, so no prediction moves. The variance of
q(u) is the posterior's under a kernel made of the network's gradients, scaled on held-out error.
"""

from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from ..inducing_variables.finite_rank import FiniteRankFeatures
from ..inputs import as_pair, check_count, common_length
from ..kernels.base import FiniteRankKernel
from ..likelihoods import Categorical, Logistic
from ..models import FittedSVGP
from .calibration import (
    Data,
    calibrate_latents,
    calibrate_regression,
    fit_counts,
    without_duplicates,
)
from .dense import DenseNetwork
from .importing import import_network
from .reader import NetworkReader
from .sparse_gp import SparseGPNetwork, WithPosterior
from .tangent import Gradients, NetworkKernel, TangentAngleKernel, TangentKernel, TracedGradients

MIN_ROWS = 5
MAX_RANK = 8192
MAX_OUTPUTS = 128


def from_network(
    network: Any,
    data: Any,
    validation: Any = None,
    *,
    activation: str | Sequence[str] | None = None,
    negative_slope: float = 0.01,
    task: str | None = None,
    max_rank: int = 1500,
    keep_copies: bool = False,
) -> FittedSVGP:
    """An SVGP that predicts what `network` does, with a calibrated variance.

    `predict_f` gives the network's output (a classifier's logits, or the log rate of counts) and
    its epistemic variance. `predict_y` adds heteroscedastic noise, or gives class probabilities.
    Both take the inputs that the network takes.

    :param network: an MLPRegressor or MLPClassifier, alone or in any Pipeline; a Keras model with
        one input and one output; a trained SVGP with a DeepKernel; or arrays [W1, b1, W2, b2, ...]
        with each W as [inputs, units].
    :param data: the rows (X, Y) that it was trained on.
    :param validation: rows (X, Y) that it was not trained on. Without them, its error on new rows
        is estimated by leaving one out. A regression with an embedding or a recurrent layer needs
        them, unless it has four rows for each weight.
    :param activation: for arrays, the hidden layers' activation, or a list with one for each.
    :param negative_slope: for arrays, the slope of "leaky_relu".
    :param task: "regression" or "classification", where the network does not tell. A Keras model
        with a loss that we do not know needs it.
    :param max_rank: the most features. A network with more weights gets a sample of its gradients.
    :param keep_copies: whether the equal rows of a regression all count, even where they look like
        duplicates, because you know them to be independent.
    :return: a trained SVGP, with a frozen copy of the network as its mean function.
    """
    if check_count(max_rank, "max_rank") > MAX_RANK:
        raise ValueError(f"max_rank is at most {MAX_RANK}, since the cost grows as its cube.")
    X, Y = as_pair(data, "data")
    X_held = None if validation is None else as_pair(validation, "validation")[0]
    for name, pair in [("data", data), ("validation", validation)]:
        if pair is not None and (count := common_length(pair[0], pair[1], name)) < MIN_ROWS:
            raise ValueError(f"{name} has {count} rows. Error bars need at least {MIN_ROWS}.")
    mean, reader = import_network(network, X, activation, negative_slope, task, Y=Y, X_more=X_held)
    train = _read(data, reader, "data")
    held_out = None if validation is None else _read(validation, reader, "validation")
    outputs, num_data = mean(train[0][:1]).shape[-1], len(train[0])
    source = mean.model if isinstance(mean, SparseGPNetwork) else None
    if source is None or isinstance(source.likelihood, gpflow.likelihoods.ScalarLikelihood):
        _check_outputs(reader, outputs, train, held_out)
    if reader.link is None and not keep_copies:
        train, held_out = without_duplicates(train, held_out)

    X = train[0]
    gradients = Gradients(mean, X) if isinstance(mean, DenseNetwork) else TracedGradients(mean, X)
    likelihood = _likelihood(reader.link, outputs, source)
    if reader.link == "exp":
        likelihood = fit_counts(mean, held_out or train)
    tangent: NetworkKernel
    if likelihood is None:
        tangent = TangentKernel(gradients, X, max_rank)
        likelihood, ridge, scales = calibrate_regression(tangent, train, held_out, source)
    else:
        tangent = TangentAngleKernel(gradients, X, min(max_rank, len(X)))
        ridge, scales = calibrate_latents(tangent, likelihood, train, held_out, source)
        tangent.grows = reader.link in ("softmax", "sigmoid")

    # With the smallest scale in the kernel, rounding in Kff − Qff is small beside every output.
    tangent.variance.assign(scales.min())
    kernel: FiniteRankKernel = tangent if source is None else WithPosterior(tangent, source)
    return FittedSVGP(
        reader,
        kernel,
        likelihood,
        FiniteRankFeatures(kernel.rank),
        mean_function=mean,
        q_mu=np.zeros((kernel.rank, outputs)),
        q_sqrt=np.sqrt(np.outer(ridge / (tangent.power.numpy() + ridge), scales / scales.min())),
        num_data=num_data,
    )


def _read(data: Any, reader: NetworkReader, name: str) -> Data:
    return np.asarray(reader.inputs(data[0], f"X of {name}")), reader.targets(
        data[1], f"Y of {name}"
    )


def _check_outputs(reader: NetworkReader, outputs: int, train: Data, held_out: Data | None) -> None:
    for name, rows in [("data", train), ("validation", held_out)]:
        if rows is not None and reader.classes is None and rows[1].shape[1] != outputs:
            raise ValueError(
                f"Y of {name} has {rows[1].shape[1]} columns, but the network has {outputs} "
                "outputs. Give Y a column for each, or if they are the logits of one label, pass "
                'task="classification".'
            )
    if reader.link is None and outputs > MAX_OUTPUTS:
        raise ValueError(
            f"Regression takes at most {MAX_OUTPUTS} outputs, and this network has {outputs}. "
            "Pass a network with a slice of them at a time, and the same columns of Y."
        )


def _likelihood(link: str | None, outputs: int, source: Any) -> Any:
    """None where the noise is Gaussian, and so is still to be fitted."""
    if link == "softmax":
        return Categorical(outputs)
    if source is None or getattr(source.likelihood, "invlink", None) is tf.sigmoid:
        return Logistic() if link == "sigmoid" else None
    return None if isinstance(source.likelihood, gpflow.likelihoods.Gaussian) else source.likelihood
