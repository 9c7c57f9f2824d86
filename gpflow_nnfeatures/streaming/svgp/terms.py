"""The posterior of each term of an additive model."""

from typing import Any, NamedTuple

import gpflow
import numpy as np
import tensorflow as tf

from ...batches import in_batches
from ...inducing_variables.finite_rank import FiniteRankFeatures, SharedFiniteRankFeatures
from ...inputs import Array, as_days, check_count
from ...kernels.fourier.kernel import QuadratureKernel
from ...models import FittedSVGP, on_matrices


class TermPosterior(NamedTuple):
    """One term of f at N rows.

    :param name: its factors, such as "SquaredExponential × Periodic".
    :param columns: the positions of the columns on which it depends.
    :param mean: [N].
    :param variance: [N].
    """

    name: str
    columns: tuple[int, ...]
    mean: Array
    variance: Array


def predict_terms(
    model: Any, X: Any, centre_on: Any = None, output: int = 0
) -> list[TermPosterior]:
    """What each term of the kernel adds to f: the trend, the seasons, the effect of one column.

    Each feature belongs to one term. With φ a term's features, k its kernel, and m and S its part
    of q(u),

        mean = φ(x)·m        variance = φ(x)ᵀ S φ(x) + k(x, x) − φ(x)·φ(x)

    The means add up to that of `predict_f`, less the model's mean function. The variances do not,
    since one term can make up for another.

    :param model: from `fit_streaming`, or any SVGP with a QuadratureKernel and its features.
    :param X: the rows, in any form that the fit took.
    :param centre_on: rows within the range of the data, usually the training rows. Each term's
        average over them is taken off. The data fix only the sum of the terms' levels, so without
        this the variance of a level can hide what is known of the shape.
    :param output: which column of Y.
    :return: the `name`, `columns`, `mean` [N] and `variance` [N] of each term.
    """
    kernel, mean, root = _weights(model, output)
    basis, structure = kernel.basis, kernel.structure()
    terms = basis.feature_terms
    members = [np.flatnonzero(terms == term) for term in range(len(structure.terms))]
    covariances = [root[index] @ root[index].T for index in members]
    centre = 0.0
    if centre_on is not None:
        rows = rows_of(model, centre_on)
        sums = in_batches(
            lambda x: tf.reduce_sum(kernel.feature_map(tf.constant(x)), 0, True), rows
        )
        centre = np.sum(sums, 0) / len(rows)

    def moments(rows: Array) -> tuple[Array, Array]:
        features = kernel.feature_map(tf.constant(rows)).numpy()
        variances, moved = kernel.term_variances(tf.constant(rows)).numpy(), features - centre
        for term, (index, covariance) in enumerate(zip(members, covariances, strict=True)):
            unexplained = np.maximum(variances[:, term] - np.sum(features[:, index] ** 2, 1), 0)
            variances[:, term] = unexplained + np.sum(
                moved[:, index] @ covariance * moved[:, index], 1
            )
        return np.stack([moved[:, index] @ mean[index] for index in members], 1), variances

    means, variances = map(np.transpose, in_batches(moments, rows_of(model, X)))
    return [
        TermPosterior(term.name, tuple(np.flatnonzero(sees).tolist()), *each)
        for term, sees, *each in zip(structure.terms, basis.sees, means, variances, strict=True)
    ]


def rows_of(model: Any, X: Any) -> Array:
    """X as the matrix that the model works on, with days for dates."""
    return on_matrices(model, X if isinstance(model, FittedSVGP) else as_days(X))[1]


def kernel_of(model: Any, output: int) -> QuadratureKernel:
    """The QuadratureKernel of one output, if the model has its terms' posteriors."""
    features = getattr(model, "inducing_variable", None)
    if isinstance(model, gpflow.models.SVGP):
        check_count(output, "output", 0, model.num_latent_gps - 1)
        is_shared = isinstance(features, SharedFiniteRankFeatures)
        kernel = model.kernel.kernels[output] if is_shared else model.kernel
        if isinstance(kernel, QuadratureKernel) and (
            is_shared or isinstance(features, FiniteRankFeatures)
        ):
            return kernel
    raise TypeError(
        "Terms are known for a model from fit_streaming, and for an SVGP whose whole kernel is a "
        "QuadratureKernel, with QuadratureFeatures."
    )


def _weights(model: Any, output: int) -> tuple[QuadratureKernel, Array, Array]:
    """The kernel, and the mean and a square root of the covariance of all its features' weights."""
    kernel, own = kernel_of(model, output), model.q_sqrt.numpy()
    kept = getattr(model.inducing_variable, "kept", None)
    kept = np.arange(model.q_mu.shape[0]) if kept is None else kept.numpy().astype(int)
    mean, root = np.zeros(kernel.rank), np.eye(kernel.rank)  # Features left out keep their prior.
    mean[kept] = model.q_mu.numpy()[:, output]
    root[np.ix_(kept, kept)] = np.diag(own[:, output]) if own.ndim == 2 else np.tril(own[output])
    return kernel, mean, root
