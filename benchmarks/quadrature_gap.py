"""The log evidence less the ELBO, for quadrature features, random nodes and inducing points."""

import time

import gpflow
import matplotlib.pyplot as plt
import numpy as np
from gpflow.kernels import Kernel, SquaredExponential

from gpflow_nnfeatures import kernels
from gpflow_nnfeatures.inducing_variables.waves import QuadratureFeatures
from gpflow_nnfeatures.inputs import Array

from .common import FIGURES, print_table

METHODS = ("quadrature", "random nodes", "greedy points", "random points")


def greedy_points(X: Array, K: Array, count: int) -> Array:
    """Rows by largest remaining variance: a pivoted Cholesky factorisation."""
    residual, chosen = K.copy(), []
    for _ in range(count):
        chosen.append(pivot := int(np.diag(residual).argmax()))
        residual -= np.outer(residual[pivot], residual[pivot]) / (residual[pivot, pivot] + 1e-12)
    return X[chosen]


def gaps(X: Array, kernel: Kernel, count: int, noise: float) -> tuple[list[float], str, float]:
    """The gap of each method on a draw from the prior; auto's rule, and its seconds."""
    K = kernel(X).numpy()
    Y = np.linalg.cholesky(K + noise * np.eye(len(X))) @ np.random.default_rng(1).normal(
        size=(len(X), 1)
    )
    evidence = gpflow.models.GPR((X, Y), kernel, noise_variance=noise).log_marginal_likelihood()
    start = time.process_time()
    ours = QuadratureFeatures.from_data(X, kernel, count, seed=0)
    seconds = time.process_time() - start
    random = QuadratureFeatures.from_data(X, kernel, count, "random", seed=0)
    found = [
        float(evidence - gpflow.models.SGPR((X, Y), kernel, inducing, noise_variance=noise).elbo())
        for inducing in (ours, random, greedy_points(X, K, count), X[:count])
    ]
    return found, ours.rules[0], seconds


def windowed() -> None:
    rows = []
    for dim, num_rows, extent, count in [(1, 500, 20, 40), (2, 1000, 8, 256), (5, 1000, 2, 256)]:
        X = np.random.default_rng(0).uniform(0, extent, (num_rows, dim))
        found, rule, seconds = gaps(X, SquaredExponential(), count, 0.01)
        rows.append([dim, num_rows, extent, count, *found, rule, seconds])
    print_table(rows, ["columns", "rows", "extent, ℓ", "M", *METHODS, "auto chose", "seconds"])


def plot() -> None:
    counts, rows = [16, 32, 64, 128, 256], []
    figure, axes = plt.subplots(2, 2, figsize=(8, 6), sharex=True, layout="constrained")
    for pair, dim in zip(axes, (2, 5), strict=True):
        X = np.random.default_rng(0).normal(size=(1000, dim))
        both = (kernels.ExpDotProduct(lengthscales=1.5 * dim**0.5), kernels.ZonalMatern(dim, 2.5))
        for ax, kernel in zip(pair, both, strict=True):
            found = np.array([gaps(X, kernel, count, 0.1)[0] for count in counts])
            for method, values, style in zip(
                METHODS, found.T, ["o-", "s-", "x--", "+--"], strict=True
            ):
                ax.loglog(counts, values, style, label=method)
            ax.set_title(name := f"{type(kernel).__name__}, {dim} columns")
            rows += [[name, counts[i], *found[i]] for i in (1, -1)]
        pair[0].set_ylabel("log evidence − ELBO, nats")
    for ax in axes[1]:
        ax.set_xlabel("inducing variables, M")
        ax.set_xticks(counts, map(str, counts))
        ax.set_xticks([], minor=True)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(FIGURES / "quadrature_gap.png", dpi=85)
    print_table(rows, ["kernel", "M", *METHODS])


if __name__ == "__main__":
    windowed()
    plot()
