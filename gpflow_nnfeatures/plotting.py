"""Pictures of features and fits. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gpflow.kernels import Kernel
from gpflow.models import GPModel
from scipy.stats import norm

from .expansions.layers import TAPER
from .expansions.ridge import ridge_expansion
from .inducing_variables.neurons import NeuronFeatures
from .inducing_variables.waves import WaveFeatures
from .inputs import Array, subsample
from .inspection import degree_sizes, leaves, profiles
from .kernels.fourier.basis import FourierBasis
from .kernels.fourier.kernel import QuadratureKernel
from .models import on_matrices
from .quadrature import Rule
from .streaming.svgp.terms import TermPosterior, kernel_of, predict_terms, rows_of
from .training import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "plot_activations",
    "plot_calibration",
    "plot_fit",
    "plot_history",
    "plot_nodes",
    "plot_spectrum",
    "plot_terms",
]

MAX_MARKERS = {1: 2000, 2: 300}  # By the number of columns. More would hide the fit.


def axes_or_new(ax: "Axes | None", **labels: str) -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set(**labels)
    return ax


def _neurons(model: GPModel) -> tuple[NeuronFeatures, Kernel]:
    for part, kernel, _ in leaves(model.inducing_variable, model.kernel):
        if isinstance(part, NeuronFeatures):
            return part, kernel
    raise TypeError("This picture is of NeuronFeatures, and the model has none.")


def plot_spectrum(model: GPModel, max_degree: int = 10, ax: "Axes | None" = None) -> "Axes":
    """The kernel's series cₙ beside the neurons' sₙ. A missing bar is a degree that one lacks.

    Neurons can learn only the degrees that both have.

    :param model: a sparse model with `NeuronFeatures`.
    :param max_degree: the last degree to draw.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    c, s = degree_sizes(*_neurons(model), max_degree)
    ax = axes_or_new(ax, xlabel="degree", ylabel="share of the series", yscale="log")
    degrees = np.arange(max_degree + 1)
    ax.bar(degrees - 0.2, np.where(c > TAPER, c / c.sum(), np.nan), 0.4, label="kernel")
    ax.bar(degrees + 0.2, np.where(s > 1e-8, s / s.sum(), np.nan), 0.4, label="activation")
    ax.set_xticks(degrees)
    ax.legend()
    return ax


def plot_activations(model: GPModel, count: int = 12, ax: "Axes | None" = None) -> "Axes":
    """The shape of each feature's leading neuron as the model uses it, scaled to height 1.

    :param model: a sparse model with `NeuronFeatures`.
    :param count: how many features to draw.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    neurons, kernel = _neurons(model)
    on_sphere = ridge_expansion(kernel, neurons.W.shape[1]).sphere_dim is not None
    t = np.linspace(-1, 1, 201) * (1 if on_sphere else 3)
    curves = profiles(neurons, kernel, t)[:, :: neurons.pool_size][:, :count]
    xlabel = "cosine of the angle between w and x" if on_sphere else "w·x/ℓ"
    ax = axes_or_new(
        ax, xlabel=xlabel, ylabel=f"{type(neurons.activation).__name__} activation, scaled"
    )
    ax.plot(t, curves / (np.abs(curves).max(0) + 1e-300), linewidth=1)
    return ax


def plot_nodes(
    source: Any, columns: tuple[int, int] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The frequencies that features are made of, with area for weight.

    Nodes that vary in one column alone are drawn against their weights.

    :param source: a rule, a QuadratureKernel, or the QuadratureFeatures of one exact kernel.
    :param columns: the two to draw. By default, those that most nodes use together.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    nodes, weights = _nodes_and_weights(source)
    shown = _busiest_columns(nodes) if columns is None or nodes.shape[1] == 1 else list(columns)
    # The nodes of terms on other columns would pile up at the origin.
    is_kept = nodes[:, shown].any(1) | ~nodes.any(1) | isinstance(source, Rule)
    nodes, weights = nodes[is_kept], weights[is_kept]
    is_stacked = isinstance(source, WaveFeatures) and source.nodes.shape[0] > 1
    labels = [f"frequency in column {j}{' of each subset' * is_stacked}" for j in shown]
    ax = axes_or_new(ax, xlabel=labels[0], ylabel=[*labels, "weight"][1])
    x, y = [*nodes[:, shown].T, weights][:2]
    areas = 4 + 120 * np.abs(weights) / np.abs(weights).max() * (np.ptp(weights) > 0)
    for keep, label, colour in [(weights >= 0, "positive", "C0"), (weights < 0, "negative", "C3")]:
        if keep.any():
            ax.scatter(x[keep], y[keep], areas[keep], colour, alpha=0.7, label=label)
    if (weights < 0).any():
        ax.legend(title="weight")
    return ax


def _busiest_columns(nodes: Array) -> list[int]:
    is_used = 1.0 * (nodes != 0)
    counts, together = is_used.sum(0), np.triu(is_used.T @ is_used, 1)
    if together.any():
        return list(divmod(int(together.argmax()), len(counts)))
    return sorted(np.argsort(-counts, kind="stable")[: 1 + (np.count_nonzero(counts) > 1)].tolist())


def _nodes_and_weights(source: Any) -> tuple[Array, Array]:
    if isinstance(source, Rule):
        return source.nodes, source.weights
    if isinstance(source, QuadratureKernel):
        return source.basis.frequencies, np.exp(source.log_weights())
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
    Of many rows, only a random few are marked.

    :param model: any GPflow model.
    :param X: the inputs, whose range is drawn with a fifth to spare.
    :param Y: the targets.
    :param output: which column of Y.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    dates = getattr(getattr(model, "reader", None), "dates", ())
    model, X, Y = on_matrices(model, X, Y)
    if X.shape[1] > 2:
        raise ValueError(f"plot_fit draws 1 or 2 columns, not {X.shape[1]}. Try plot_calibration.")
    margin = 0.2 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    edges = np.linspace(X.min(0) - margin, X.max(0) + margin, 1000 if X.shape[1] == 1 else 120).T
    marked = subsample(np.c_[X, Y[:, output]], MAX_MARKERS[X.shape[1]], np.random.default_rng(0))
    grid = np.stack(np.meshgrid(*edges), -1)
    rows = grid.reshape(-1, X.shape[1])
    (f, f_var), (y, y_var) = (
        [np.asarray(value)[:, output].reshape(grid.shape[:-1]) for value in predict(rows)]
        for predict in (model.predict_f, model.predict_y)
    )
    if X.shape[1] == 1:
        ax = _dated(axes_or_new(ax, xlabel="x", ylabel="y"), [0], dates)
        if np.array_equal(f, y):  # Bands of f make no sense among class labels.
            for variance, alpha, label in [(y_var, 0.15, "95% of y"), (f_var, 0.35, "95% of f")]:
                half = 1.96 * np.sqrt(variance)
                ax.fill_between(
                    edges[0], y - half, y + half, color="C0", alpha=alpha, lw=0, label=label
                )
        ax.plot(edges[0], y, "C0", label="mean")
        ax.plot(*marked.T, "k.", markersize=2, label="data", zorder=1.5)
        ax.legend()
        return ax
    ax = axes_or_new(ax, xlabel="column 0", ylabel="column 1", title="contours: sd of f")
    mesh = ax.pcolormesh(*edges, y, cmap="coolwarm", shading="gouraud")
    ax.figure.colorbar(mesh, ax=ax, label="mean")
    ax.clabel(ax.contour(*edges, np.sqrt(f_var), 5, colors="k", linewidths=0.7), fontsize=8)
    ax.scatter(marked[:, 0], marked[:, 1], 12, mesh.to_rgba(marked[:, 2]), edgecolors="k", lw=0.3)
    return _dated(ax, [0, 1], dates)


def _dated(ax: "Axes", columns: Sequence[int], dates: Sequence[int]) -> "Axes":
    """Matplotlib counts dates in days since 1970, as we do."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    for axis, column in zip((ax.xaxis, ax.yaxis), columns, strict=False):
        if column in dates:
            axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(ConciseDateFormatter(locator))
    return ax


def plot_terms(model: GPModel, X: Any, output: int = 0, axes: Any = None) -> list["Axes"]:
    """A panel for each term of an additive model, about that term's average over X.

    A term of one column gets its mean and a 95% band, and one of two gets its mean in colour. A
    wider term is drawn at the rows, against its first column. A term that only repeats is drawn
    over two periods, and a constant is left out. `predict_terms` gives the numbers.

    :param model: from `fit_streaming`, or any SVGP with a QuadratureKernel and its features.
    :param X: rows whose range is to be drawn, usually the training rows.
    :param output: which column of Y.
    :param axes: Matplotlib axes to draw on, one for each panel.
    :return: the axes of each panel.
    """
    basis, rng = kernel_of(model, output).basis, np.random.default_rng(0)
    X = rows_of(model, X)
    rows, shown = subsample(X, MAX_MARKERS[1], rng), np.flatnonzero(basis.sees.any(1))
    panels = _panels(len(shown)) if axes is None else list(np.ravel(axes))
    if len(panels) < len(shown):
        raise ValueError(f"The model needs {len(shown)} panels, and axes has {len(panels)}.")
    for term, ax in zip(shown, panels, strict=False):
        columns, grid = np.flatnonzero(basis.sees[term]), rows
        if len(columns) < 3:
            spans = np.minimum(np.ptp(X[:, columns], axis=0), 2 * _periods(basis, term)[columns])
            steps = np.linspace(0, 1, 1500 if len(columns) == 1 else 60)
            edges = X[:, columns].min(0)[:, None] + np.outer(spans, steps)
            grid = np.tile(rows[0], (len(steps) ** len(columns), 1))
            grid[:, columns] = np.stack(np.meshgrid(*edges), -1).reshape(len(grid), -1)
        found = predict_terms(model, grid, rows, output)[term]
        names = [basis.names[j] if basis.names else f"column {j}" for j in columns]
        _draw_term(ax, found, grid[:, columns].T, names)
        _dated(ax, found.columns[: 1 + (len(columns) == 2)], basis.dates)
    return panels[: len(shown)]


def _periods(basis: FourierBasis, term: int) -> Array:
    """[D]: the longest period in each column where the term only repeats. Otherwise infinity."""
    frequencies = np.abs(basis.fundamentals[basis.bandwidths[term, len(basis.lower) :] > 0])
    periods = np.max(2 * np.pi / np.where(frequencies > 0, frequencies, np.inf), 0, initial=0)
    return np.where(basis.margins[term] + basis.powers[term] > 0, np.inf, periods)


def _panels(count: int) -> list["Axes"]:
    import matplotlib.pyplot as plt

    rows = -(-count // 3) or 1
    across = -(-count // rows) or 1
    figure = plt.figure(figsize=(4.2 * across, 3 * rows), layout="constrained")
    return [figure.add_subplot(rows, across, 1 + i) for i in range(count)]


def _draw_term(ax: "Axes", term: TermPosterior, x: Array, names: list[str]) -> None:
    ax.set(title=term.name, xlabel=names[0], ylabel="effect on f")
    ax.locator_params("x", nbins=4)  # More labels of raw values would overlap in a small panel.
    if len(x) == 1:
        half = 1.96 * np.sqrt(term.variance)
        ax.fill_between(x[0], term.mean - half, term.mean + half, alpha=0.35, lw=0)
        ax.plot(x[0], term.mean, linewidth=1)
    elif len(x) == 2:
        side, top = round(len(term.mean) ** 0.5), np.abs(term.mean).max() or 1.0
        surface = [values.reshape(side, side) for values in (*x, term.mean)]
        mesh = ax.pcolormesh(*surface, cmap="coolwarm", shading="gouraud", vmin=-top, vmax=top)
        ax.figure.colorbar(mesh, ax=ax, label="effect on f")
        ax.set(ylabel=names[1])
    else:
        ax.plot(x[0], term.mean, ".", markersize=2)
        ax.set(ylabel=f"effect, with {', '.join(names[1:])}")


def plot_history(history: History, ax: "Axes | None" = None) -> "Axes":
    """The ELBO against time in a call of `fit`, and the NLPD of any held-out rows.

    :param history: what `fit` returned.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    ax = axes_or_new(ax, xlabel="seconds", ylabel="ELBO")
    ax.plot(history.seconds, history.elbo)
    # The first steps gain so much that they would flatten the rest.
    later = history.elbo[len(history.elbo) // 5 :]
    if len(later) and np.ptp(later):
        ax.set_ylim(later.min() - np.ptp(later), later.max() + np.ptp(later) / 10)
    if (is_scored := np.isfinite(history.held_out)).any():
        right: Any = ax.twinx()
        right.plot(history.seconds[is_scored], history.held_out[is_scored], ".-C1")
        right.set_ylabel("held-out NLPD", color="C1")
    return ax


def plot_calibration(model: GPModel, X: Any, Y: Any, ax: "Axes | None" = None) -> "Axes":
    """For regression: how many targets fall in each central interval of `predict_y`.

    A curve below the diagonal means that the error bars are too narrow.

    :param model: any GPflow model.
    :param X: inputs that the model was not trained on.
    :param Y: their targets.
    :param ax: Matplotlib axes to draw on.
    :return: the axes.
    """
    model, X, Y = on_matrices(model, X, Y)
    blocks = [model.predict_y(rows) for rows in np.array_split(X, 1 + len(X) // 4096)]
    mean, variance = np.concatenate(blocks, 1)
    if mean.shape != Y.shape:
        raise ValueError(f"Y has {Y.shape[1]} columns, and the model predicts {mean.shape[1]}.")
    errors, nominal = np.sort(np.abs(Y - mean) / np.sqrt(variance), None), np.linspace(0, 1, 51)
    observed = np.searchsorted(errors, norm.ppf(0.5 + nominal / 2)) / len(errors)
    ax = axes_or_new(
        ax, xlabel="interval's probability", ylabel="share of targets inside", aspect="equal"
    )
    ax.plot(nominal, observed, label="model")
    ax.plot([0, 1], [0, 1], "k--", linewidth=0.8, label="calibrated")
    ax.legend()
    return ax
