"""Pictures of features and fits. Each function draws on `ax`, or on new axes, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gpflow.kernels import Kernel
from gpflow.models import GPModel
from scipy.stats import norm

from .expansions.layers import TAPER
from .expansions.ridge import ridge_expansion
from .inducing_variables.neurons import NeuronFeatures
from .inducing_variables.quadrature import WaveFeatures
from .inputs import Array
from .inspection import leaves, profiles, spectra
from .kernels.quadrature import QuadratureKernel
from .models import on_matrices
from .quadrature import Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: "Axes | None", **labels: str) -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set(**labels)
    return ax


def _neurons(model: GPModel) -> tuple[NeuronFeatures, Kernel]:
    for part, kernel, _ in leaves(model.inducing_variable, model.kernel):
        if isinstance(part, NeuronFeatures):
            return part, kernel
    raise TypeError(
        "This picture is of NeuronFeatures, and the model has none. Under a DeepKernel, pass "
        "`activation` or `max_degree` to `from_data` to get them."
    )


def plot_spectrum(model: GPModel, max_degree: int = 10, ax: "Axes | None" = None) -> "Axes":
    """The kernel's cₙ beside the neurons' sₙ. A missing bar is a degree that one of them lacks."""
    c, s = spectra(*_neurons(model), max_degree)
    ax = _axes(ax, xlabel="degree", ylabel="share of the series", yscale="log")
    degrees = np.arange(max_degree + 1)
    ax.bar(degrees - 0.2, np.where(c > TAPER, c / c.sum(), np.nan), 0.4, label="kernel")
    ax.bar(degrees + 0.2, np.where(s > 1e-8, s / s.sum(), np.nan), 0.4, label="activation")
    ax.set_xticks(degrees)
    ax.legend()
    return ax


def plot_activations(model: GPModel, count: int = 12, ax: "Axes | None" = None) -> "Axes":
    """The leading neuron of the first `count` features as the model uses it, each of height 1."""
    neurons, kernel = _neurons(model)
    on_sphere = ridge_expansion(kernel, neurons.W.shape[1]).sphere_dim is not None
    t = np.linspace(-1, 1, 201) * (1 if on_sphere else 3)
    curves = profiles(neurons, kernel, t)[:, :: neurons.pool_size][:, :count]
    xlabel = "cosine of the angle between w and x" if on_sphere else "w·x/ℓ"
    ax = _axes(ax, xlabel=xlabel, ylabel=f"{type(neurons.activation).__name__} activation, scaled")
    ax.plot(t, curves / (np.abs(curves).max(0) + 1e-300), linewidth=1)
    return ax


def plot_nodes(source: Any, columns: tuple[int, int] = (0, 1), ax: "Axes | None" = None) -> "Axes":
    """The nodes of a rule, a QuadratureKernel or QuadratureFeatures, with area for weight.

    One-dimensional nodes are drawn against their weights.
    """
    nodes, weights = _nodes_and_weights(source)
    is_flat = nodes.shape[1] == 1
    x, y = (nodes[:, 0], weights) if is_flat else nodes[:, list(columns)].T
    ylabel = "weight" if is_flat else f"frequency in column {columns[1]}"
    ax = _axes(ax, xlabel=f"frequency in column {columns[0]}", ylabel=ylabel)
    areas = 4 + 120 * np.abs(weights) / np.abs(weights).max() * (np.ptp(weights) > 0)
    for keep, label, colour in [(weights >= 0, "positive", "C0"), (weights < 0, "negative", "C3")]:
        if keep.any():
            ax.scatter(x[keep], y[keep], areas[keep], colour, alpha=0.7, label=label)
    if (weights < 0).any():
        ax.legend(title="weight")
    return ax


def _nodes_and_weights(source: Any) -> tuple[Array, Array]:
    if isinstance(source, Rule):
        return source.nodes, source.weights
    if isinstance(source, QuadratureKernel):
        return source.nodes.numpy(), np.exp(source.log_weights())
    if isinstance(source, WaveFeatures):
        nodes = np.vstack(source.nodes.numpy() * source.scales[0].numpy()[:, None])
        return nodes, np.ones(len(nodes))
    raise TypeError(
        f"{type(source).__name__} has no nodes of its own. Pass a rule, a QuadratureKernel, or the "
        "QuadratureFeatures of one exact kernel."
    )


def plot_fit(model: GPModel, X: Any, Y: Any, output: int = 0, ax: "Axes | None" = None) -> "Axes":
    """The data and the predictions around them, for one or two columns.

    One column gets the mean and 95% bands. Two get the mean in colour, and contours of f's sd.
    """
    model, X, Y = on_matrices(model, X, Y)
    if X.shape[1] > 2:
        raise ValueError(f"plot_fit draws 1 or 2 columns, not {X.shape[1]}. Try plot_calibration.")
    margin = 0.2 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    edges = np.linspace(X.min(0) - margin, X.max(0) + margin, 300 if X.shape[1] == 1 else 60).T
    grid = np.stack(np.meshgrid(*edges), -1)
    rows = grid.reshape(-1, X.shape[1])
    (f, f_var), (y, y_var) = (
        [np.asarray(value)[:, output].reshape(grid.shape[:-1]) for value in predict(rows)]
        for predict in (model.predict_f, model.predict_y)
    )
    if X.shape[1] == 1:
        ax = _axes(ax, xlabel="x", ylabel="y")
        if np.array_equal(f, y):  # Bands of f make no sense among class labels.
            for variance, alpha, label in [(y_var, 0.15, "95% of y"), (f_var, 0.35, "95% of f")]:
                half = 1.96 * np.sqrt(variance)
                ax.fill_between(
                    edges[0], y - half, y + half, color="C0", alpha=alpha, lw=0, label=label
                )
        ax.plot(edges[0], y, "C0", label="mean")
        ax.plot(X[:, 0], Y[:, output], "k.", markersize=3, label="data")
        ax.legend()
        return ax
    ax = _axes(ax, xlabel="column 0", ylabel="column 1", title="contours: sd of f")
    mesh = ax.pcolormesh(*edges, y, cmap="coolwarm", shading="gouraud")
    ax.figure.colorbar(mesh, ax=ax, label="mean")
    ax.clabel(ax.contour(*edges, np.sqrt(f_var), 5, colors="k", linewidths=0.7), fontsize=8)
    ax.scatter(X[:, 0], X[:, 1], 12, mesh.to_rgba(Y[:, output]), edgecolors="k", lw=0.3)
    return ax


def plot_calibration(model: GPModel, X: Any, Y: Any, ax: "Axes | None" = None) -> "Axes":
    """For regression: how many held-out targets fall in each central interval of `predict_y`."""
    model, X, Y = on_matrices(model, X, Y)
    blocks = [model.predict_y(rows) for rows in np.array_split(X, 1 + len(X) // 4096)]
    mean, variance = np.concatenate(blocks, 1)
    if mean.shape != Y.shape:
        raise ValueError(f"Y has {Y.shape[1]} columns, and the model predicts {mean.shape[1]}.")
    errors, nominal = np.sort(np.abs(Y - mean) / np.sqrt(variance), None), np.linspace(0, 1, 51)
    observed = np.searchsorted(errors, norm.ppf(0.5 + nominal / 2)) / len(errors)
    ax = _axes(
        ax, xlabel="interval's probability", ylabel="share of targets inside", aspect="equal"
    )
    ax.plot(nominal, observed, label="model")
    ax.plot([0, 1], [0, 1], "k--", linewidth=0.8, label="calibrated")
    ax.legend()
    return ax
