"""`diagnose`: what a sparse model's features lose, and what to change."""

from dataclasses import dataclass, field
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuu
from gpflow.kernels import Kernel
from gpflow.posteriors import create_posterior

from .activations import Learned
from .expansions.layers import TAPER
from .expansions.ridge import ridge_expansion
from .inducing_variables.harmonics import SphericalHarmonicFeatures
from .inducing_variables.neurons import NeuronFeatures
from .inputs import Array
from .inspection import degree_sizes, leaves, truncation_errors
from .kernels.fourier.kernel import QuadratureKernel
from .models import on_matrices

MAX_ROWS = 2000
NUM_DEGREES = 8


@dataclass
class Diagnosis:
    """The figures of `diagnose`. Printing it gives the report.

    :param explained_share: tr(Qff)/tr(Kff), the share of the prior variance that the features hold.
    :param cost_per_row: nats that the rest takes from the bound. None if that needs Y.
    :param condition_number: of Kuu with its jitter.
    :param num_redundant: the eigenvalues of Kuu below the jitter.
    :param truncation_error: the relative distance of the features, or of a QuadratureKernel, from
        what they stand for.
    :param kernel_lacks: degrees up to 8 that the kernel has not.
    :param activation_lacks: degrees that the kernel has and the activation has not.
    :param degree: of the polynomials that stand for a fixed activation on a sphere, if any do.
    :param advice: what to change, a sentence each.
    """

    explained_share: float
    cost_per_row: float | None
    condition_number: float
    num_redundant: int
    truncation_error: float = 0.0
    kernel_lacks: set[int] = field(default_factory=set)
    activation_lacks: set[int] = field(default_factory=set)
    advice: list[str] = field(default_factory=list)
    degree: int | None = None

    def __str__(self) -> str:
        def degrees(values: set[int]) -> str:
            return ", ".join(map(str, sorted(values))) or "none"

        cost = "pass Y" if self.cost_per_row is None else f"{self.cost_per_row:.4f} nats a row"
        rows = {
            "Prior variance explained": f"{self.explained_share:.3%}",
            "Cost of the rest to the bound": cost,
            "Condition number of Kuu": f"{self.condition_number:.2g}",
            "Redundant features": self.num_redundant,
            "Truncation error": f"{self.truncation_error:.2%}",
            f"Degrees up to {NUM_DEGREES} that the kernel lacks": degrees(self.kernel_lacks),
            "Degrees that only the activation lacks": degrees(self.activation_lacks),
        }
        if self.degree is not None:
            rows["Each neuron is a polynomial of degree"] = self.degree
        lines = [f"{name:<41}{value}" for name, value in rows.items()]
        return "\n".join(lines + [f"- {line}" for line in self.advice or ["Nothing to change."]])

    def __repr__(self) -> str:
        return "Diagnosis(...)"  # A notebook would otherwise show the report twice.


def diagnose(model: gpflow.models.GPModel, X: Any, Y: Any = None) -> Diagnosis:
    """Print what a sparse model's features lose, and what to change.

    :param model: an SVGP or SGPR, with our features or with inducing points.
    :param X: the training inputs, [N, D]. At most 2,000 rows are used.
    :param Y: their targets. Only the cost to the bound under a likelihood that is not Gaussian
        needs them.
    :return: the report's figures.
    """
    if not hasattr(model, "inducing_variable"):
        raise TypeError(f"diagnose takes a sparse model such as SVGP, not {type(model).__name__}.")
    model, X, Y = on_matrices(model, X, Y)
    rows = np.random.default_rng(0).permutation(len(X))[:MAX_ROWS]
    X, Y = X[rows], None if Y is None else Y[rows]
    inducing, kernel = model.inducing_variable, model.kernel

    zeros = tf.zeros([inducing.num_inducing, model.num_latent_gps], tf.float64)
    residual, prior = (
        create_posterior(kernel, inducing, zeros, q_sqrt, True, precompute_cache=None)
        .fused_predict_f(tf.constant(X))[1]
        .numpy()
        for q_sqrt in (None, zeros + 1)
    )
    jitter = gpflow.default_jitter()
    eigenvalues = np.maximum(np.linalg.eigvalsh(Kuu(inducing, kernel)), 0)
    report = Diagnosis(
        explained_share=1 - residual.sum() / prior.sum(),
        cost_per_row=_cost_per_row(model, X, Y, residual),
        condition_number=(eigenvalues.max() + jitter) / (eigenvalues.min() + jitter),
        num_redundant=int(np.sum(eigenvalues < jitter)),
    )
    _advise_on_size(report, model, X, prior)
    for leaf in leaves(inducing, kernel, X):
        _inspect(report, *leaf)
    report.advice = list(dict.fromkeys(report.advice))
    print(report)
    return report


def _noise(model: Any, X: Array, like: Array) -> Array | None:
    """The variance of a Gaussian likelihood, for each row and output."""
    if not isinstance(model.likelihood, gpflow.likelihoods.Gaussian):
        return None
    return model.likelihood.predict_mean_and_var(X, 0 * like, 0 * like)[1].numpy()


def _cost_per_row(model: Any, X: Array, Y: Array | None, residual: Array) -> float | None:
    if (noise := _noise(model, X, residual)) is not None:
        return float(np.sum(residual / noise) / (2 * len(X)))
    if Y is None:
        return None
    mean, variance = model.predict_f(X)
    without, with_residual = (
        model.likelihood.variational_expectations(X, mean, v, Y)
        for v in (np.maximum(variance - residual, 1e-12), variance)
    )
    return float(np.mean(without - with_residual))


def _advise_on_size(report: Diagnosis, model: Any, X: Array, prior: Array) -> None:
    noise = _noise(model, X, prior)
    is_plain = isinstance(model.mean_function, gpflow.functions.Zero)
    if noise is not None and is_plain and prior.mean() < 0.01 * noise.mean():
        report.advice.append(
            "The model is almost pure noise. Standardise X and Y, and start again with learned "
            "neurons, longer lengthscales and less noise."
        )
    elif report.explained_share < 0.9 or (report.cost_per_row or 0) > 0.1:
        report.advice.append("The features limit the fit: train further, or raise num_inducing.")
    if report.num_redundant > int(model.inducing_variable.num_inducing) / 4:
        report.advice.append("Many features repeat the others: fewer would do as well.")


def _inspect(report: Diagnosis, part: Any, kernel: Kernel, X: Array) -> None:
    error = 0.0
    if isinstance(kernel, QuadratureKernel):
        exact = kernel.kernel(X[:300]).numpy()
        error = np.sqrt(np.mean((kernel(X[:300]) - exact) ** 2)) / np.diag(exact).mean()
        remedy = "The rule is far from its kernel: make it again, or with more features."
    elif isinstance(part, SphericalHarmonicFeatures):
        expansion = ridge_expansion(kernel, part.input_dim)
        c = expansion.coefficients(max(NUM_DEGREES, len(part.counts))).numpy()
        report.kernel_lacks |= set(np.flatnonzero(c[: NUM_DEGREES + 1] == 0).tolist())
        error = max(1 - c[: len(part.counts)].sum(), 0.0)
        remedy = f"The harmonics stop at degree {len(part.counts) - 1}: use more, or neurons."
    elif isinstance(part, NeuronFeatures) and part.has_ridges(kernel):
        c, s = degree_sizes(part, kernel, NUM_DEGREES)
        report.kernel_lacks |= set(np.flatnonzero(c <= TAPER).tolist())
        if not isinstance(part.activation, Learned):
            is_missing = s < 1e-8
            if ridge_expansion(kernel, part.W.shape[1]).sphere_dim is not None:
                is_missing[part.max_degree + 1 :], report.degree = True, part.max_degree
            report.activation_lacks |= set(np.flatnonzero(is_missing & (c > TAPER)).tolist())
            if c[is_missing].sum() > 0.01 * c.sum():
                report.advice.append(
                    "The activation misses degrees that matter to the kernel: give the neurons a "
                    "bias, raise max_degree, or use default neurons."
                )
        error = float(np.median(truncation_errors(part, kernel)))
        remedy = "Neurons are far from σ. For exact ones, use a NeuronKernel."
    report.truncation_error = max(report.truncation_error, float(error))
    if error > 0.1:
        report.advice.append(remedy)
