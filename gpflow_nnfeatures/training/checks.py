"""Refuse data that a model cannot take, with the cause, before anything about the model changes."""

import warnings
from numbers import Real
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import likelihoods as stock
from gpflow.models import SVGP
from gpflow.models.training_mixins import InternalDataTrainingLossMixin

from ..batches import in_batches
from ..inputs import Array, as_data, as_matrix, as_pair, check_entries, common_length
from ..models import on_matrices
from ..tensors import require_float64
from .minibatches import Batch
from .objectives import OnePass


def check_seconds(seconds: Any) -> None:
    if not (isinstance(seconds, Real) and 0 < float(seconds) < np.inf):
        raise ValueError(f"seconds must be a positive number, not {seconds!r}.")


def training_rows(model: Any, data: Any, weights: Any) -> tuple[Any, Batch]:
    """A view of the model that takes matrices, and the rows as such."""
    require_float64()
    name = type(model).__name__
    if weights is not None and not (isinstance(model, SVGP) and OnePass.serves(model)):
        raise ValueError(
            f"This {name}'s own bound takes no weights. Use a stock SVGP, with q_mu and q_sqrt "
            "trainable."
        )
    if isinstance(model, SVGP):
        if data is None:
            raise ValueError(f"An {name} holds no data. Call fit(model, (X, Y)).")
        return checked_rows(model, data, weights)
    held = getattr(model, "data", None)
    if not isinstance(model, InternalDataTrainingLossMixin) or not isinstance(held, tuple):
        raise TypeError(f"fit takes a GPflow model of X and Y, such as SVGP or SGPR, not {name}.")
    own = as_data([np.asarray(A) for A in held], "the model's data")
    if data is not None and not all(map(np.array_equal, own, as_data(data))):
        raise ValueError(
            f"This {name} holds other data than those given. Leave `data` out, or make a new model."
        )
    return checked_rows(model, own, None)


def checked_rows(model: Any, data: Any, weights: Any, name: str = "data") -> tuple[Any, Batch]:
    pair = (A.numpy() if tf.is_tensor(A) else A for A in as_pair(data, name))
    model, X, Y = on_matrices(model, *pair)
    for part in model.submodules:
        if type(part) is gpflow.inducing_variables.InducingPoints and part.Z.shape[1] != X.shape[1]:
            raise ValueError(
                f"X of {name} has {X.shape[1]} columns, and the inducing points {part.Z.shape[1]}."
            )
    _check_targets(model.likelihood, Y, _num_outputs(model, X), f"Y of {name}")
    if weights is None:
        return model, Batch(X, Y, np.broadcast_to(1.0, len(X)))
    common_length(data[0], weights, name, "weights")
    weights = as_matrix(weights, "weights", columns=1)
    check_entries(weights >= 0, weights, "weights", ", and none may be negative.")
    if not weights.any():
        raise ValueError(f"All weights of {name} are zero.")
    return model, Batch(X, Y, weights[:, 0])


def _num_outputs(model: Any, X: Array) -> int:
    """From a prediction, which also lets the kernel and the features raise their own errors."""
    for kernel in (model.kernel, *model.kernel.submodules):
        if isinstance(kernel, gpflow.kernels.Coregion) and _is_factor(kernel, model.kernel):
            columns = np.arange(X.shape[1])[kernel.active_dims]
            is_good = np.ones(X.shape, bool)
            is_good[:, columns] = _are_indices(X[:, columns], kernel.output_dim)
            fault = f", where Coregion needs an output's number from 0 to {kernel.output_dim - 1}."
            check_entries(is_good, X, "X", fault)
    if not isinstance(model, SVGP):
        return model.num_latent_gps
    try:
        return model.predict_f(X[:2])[0].shape[1]
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(
            f"The model cannot predict at X, which has {X.shape[1]} columns. Check the shapes of "
            f"the kernel's and the mean function's parameters. TensorFlow said: {error.message}"
        ) from error


def _is_factor(part: Any, kernel: Any) -> bool:
    """Whether `part` gets X as it is, through sums and products alone."""
    is_plain = type(kernel) in (gpflow.kernels.Sum, gpflow.kernels.Product)
    return part is kernel or (is_plain and any(_is_factor(part, k) for k in kernel.kernels))


def _are_indices(values: Array, count: float) -> Array:
    return (values == np.round(values)) & (values >= 0) & (values < count)


def _check_targets(likelihood: Any, Y: Array, outputs: int, name: str) -> None:
    kind = type(likelihood).__name__
    is_switched = isinstance(likelihood, stock.SwitchedLikelihood)
    is_ordinal = stock.Ordinal in map(type, getattr(likelihood, "likelihoods", [likelihood]))
    if is_ordinal and np.isnan(tf.math.erf(np.full(16, np.inf))).any():
        raise ValueError(
            "GPflow's Ordinal gives NaN with this TensorFlow, whose erf fails at infinity. Use "
            "gpflow_nnfeatures.Ordinal(bin_edges), which is the same likelihood."
        )
    if likelihood.latent_dim not in (None, outputs):
        raise ValueError(
            f"{kind} needs {likelihood.latent_dim} latent functions, and the model has {outputs}. "
            f"Make it with num_latent_gps={likelihood.latent_dim}."
        )
    is_scalar = isinstance(likelihood, stock.ScalarLikelihood)
    is_labels = isinstance(likelihood, stock.MultiClass | stock.Softmax)
    width = outputs + is_switched if is_scalar else 1 if is_labels else likelihood.observation_dim
    if width not in (None, Y.shape[1]):
        raise ValueError(
            f"{name} has {Y.shape[1]} columns, where this model with {kind} takes {width}. "
            + ("Give each row's class number." if is_labels else "Set num_latent_gps to suit Y.")
            + is_switched * " The last column of Y numbers each row's likelihood."
        )
    if not is_switched:
        is_good, support = _support(likelihood, Y)
        return check_entries(is_good, Y, name, f", where {kind} takes {support}.")
    count, is_good = len(likelihood.likelihoods), np.ones(Y.shape, bool)
    is_good[:, -1] = _are_indices(Y[:, -1], count)
    check_entries(is_good, Y, name, f", which must number a likelihood, from 0 to {count - 1}.")
    for index, part in enumerate(likelihood.likelihoods):
        is_supported, support = _support(part, Y[:, :-1])
        is_good = is_supported | (Y[:, -1:] != index)
        check_entries(is_good, Y, name, f", where {type(part).__name__} takes {support}.")


def _support(likelihood: Any, Y: Array) -> tuple[Array, str]:
    """GPflow checks none of these, and would read a label of −1 or 2 as 0."""
    if isinstance(likelihood, stock.Bernoulli):
        return _are_indices(Y, 2), "the labels 0 and 1"
    if isinstance(likelihood, stock.MultiClass | stock.Softmax | stock.Ordinal):
        count = getattr(likelihood, "num_classes", None) or likelihood.num_bins
        return _are_indices(Y, count), f"the labels 0 to {count - 1}"
    if isinstance(likelihood, stock.Poisson):
        return _are_indices(Y, np.inf), "counts, which are whole numbers from 0"
    if isinstance(likelihood, stock.Exponential):
        return Y >= 0, "no negative values"
    if isinstance(likelihood, stock.Gamma):
        return Y > 0, "positive values"
    if isinstance(likelihood, stock.Beta):
        return (Y >= 0) & (Y <= 1), "values from 0 to 1"
    return np.ones(Y.shape, bool), "any number"


def doubtful_rows(model: Any, X: Array, Y: Array) -> Array:
    """The places of some rows that may lie outside the support of a user's own likelihood."""
    likelihood = model.likelihood
    is_known = type(likelihood).__module__.startswith("gpflow")
    if is_known or isinstance(likelihood, stock.MonteCarloLikelihood | stock.SwitchedLikelihood):
        return np.zeros(0, int)

    def is_bad(X: Array, Y: Array) -> tf.Tensor:
        ones = tf.ones([len(X), likelihood.latent_dim or Y.shape[1]], tf.float64)
        values = likelihood.variational_expectations(
            tf.constant(X), ones, ones / 100, tf.constant(Y)
        )
        return ~tf.math.is_finite(values)

    return np.flatnonzero(in_batches(is_bad, X, Y, size=4096))[:8]


def warn_of_frozen_q(model: Any) -> None:
    if not getattr(model.q_mu, "trainable", False) and not np.any(model.q_mu):
        warnings.warn(
            "q_mu is frozen at zero, so the model cannot learn the data. fit takes its own natural "
            "gradients: call gpflow.set_trainable([model.q_mu, model.q_sqrt], True) first.",
            stacklevel=3,
        )


def set_num_data(model: Any, count: int) -> None:
    """Without the right `num_data`, a batch's ELBO weighs the rows wrongly against the prior."""
    if model.num_data is not None and float(model.num_data) != count:
        warnings.warn(
            f"The model's num_data was {float(model.num_data):,.0f}, and the data have {count:,} "
            "rows. fit has set it to that.",
            stacklevel=3,
        )
    if isinstance(model.num_data, tf.Variable):
        model.num_data.assign(count)
    else:
        model.num_data = count
