"""Score trained models on test rows, and show them side by side."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf
from tabulate import tabulate

from ..inducing_variables.nystrom import nystrom_residual
from ..inputs import Array
from ..inspection import leaves
from ..models import FittedSVGP
from ..plotting import axes_or_new
from ..training import History
from ..training.objectives import as_targets
from .families import FAMILIES
from .problem import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Estimate(NamedTuple):
    """A score, and its standard error over the test rows."""

    value: float
    error: float

    @classmethod
    def of_mean(cls, values: Any) -> "Estimate":
        by_row = np.reshape(values, (len(values), -1)).mean(1)
        return cls(float(by_row.mean()), float(by_row.std() / max(len(by_row) - 1, 1) ** 0.5))

    def __str__(self) -> str:
        decimals = int(np.clip(1 - np.floor(np.log10(self.error or 1e-2)), 0, 12))
        return f"{self.value:.{decimals}f} ± {self.error:.{decimals}f}"


def scores_of(model: Any, problem: Problem) -> dict[str, Any]:
    """Of a stock model, on the problem's test rows."""
    X, Y = problem.test
    log_densities = model.predict_log_density((X, as_targets(model.likelihood, tf.constant(Y))))
    mean, variance = map(np.asarray, model.predict_y(X))
    scores: dict[str, Any] = {"NLPD": Estimate.of_mean(-log_densities)}
    if problem.is_labels:
        labels = mean > 0.5 if mean.shape == Y.shape else mean.argmax(1)[:, None]
        scores["accuracy"] = Estimate.of_mean(labels == Y)
    else:
        squares = np.square(mean - Y[:, : mean.shape[1]])
        square, error = Estimate.of_mean(squares)
        scores["RMSE"] = Estimate(square**0.5, error / (2 * square**0.5 or 1))
        scores["coverage"] = Estimate.of_mean(squares < 1.96**2 * variance)
    prior: Array = model.kernel(problem.sample, full_cov=False).numpy()
    residual = nystrom_residual(model.inducing_variable, model.kernel, problem.sample)
    return scores | {"explained": float(1 - residual.sum() / prior.sum())}


@dataclass(repr=False)
class Comparison:
    """What `compare` found. It prints as a table, and each dictionary is by the family's name.

    :param summary: a sentence on the rows, and on how X was read.
    :param models: the trained SVGPs. They take X as `compare` did, and predict in Y's units.
    :param scores: for each family, a dictionary by the table's headings. A score of the test rows
        is a pair of its `value` and its standard `error`.
    :param histories: what `fit` returned.
    :param skipped: for each family that could not serve, the reason.
    """

    summary: str
    models: dict[str, FittedSVGP] = field(default_factory=dict)
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def nlpd(self) -> dict[str, float]:
        """The mean negative log predictive density of the test rows. Lower is better."""
        return {name: scores["NLPD"].value for name, scores in self.scores.items()}

    def _label(self, name: str) -> str:
        parts = leaves(self.models[name].inducing_variable, self.models[name].kernel)
        degree = max(getattr(part, "max_degree", None) or 0 for part, *_ in parts)
        return name + f", degree {degree}" * (degree > 0) + " *" * FAMILIES[name].is_learned

    def __repr__(self) -> str:
        formats = {"explained": "{:.1%}", "ELBO/row": "{:.3f}", "seconds": "{:.1f}"}
        rows = [
            {"": self._label(name), "kernel": type(self.models[name].kernel).__name__}
            | {heading: formats.get(heading, "{}").format(x) for heading, x in scores.items()}
            for name, scores in self.scores.items()
        ]
        lines = [self.summary, tabulate(rows, "keys", disable_numparse=True)]
        if any(FAMILIES[name].is_learned for name in self.scores):
            lines.append("* A learned prior: its gain is the prior's, and not the features'.")
        return "\n".join(lines + [f"No {name}: {why}" for name, why in self.skipped.items()])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each family's test NLPD, with two standard errors to either side.

        :param ax: Matplotlib axes to draw on.
        :return: the axes.
        """
        ax, names = axes_or_new(ax, xlabel="test NLPD (lower is better)"), list(self.scores)
        for is_learned, label in ((False, "fixed prior"), (True, "learned prior")):
            places = [i for i, name in enumerate(names) if FAMILIES[name].is_learned == is_learned]
            if places:
                values, errors = np.transpose([self.scores[names[i]]["NLPD"] for i in places])
                ax.errorbar(values, places, xerr=2 * errors, fmt="o", label=label)
        ax.set_yticks(range(len(names)), [self._label(name).removesuffix(" *") for name in names])
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.legend()
        return ax
