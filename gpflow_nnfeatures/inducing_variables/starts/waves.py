"""Where quadrature features start: the rule and scales that explain most prior variance on X."""

from collections.abc import Sequence
from typing import NamedTuple

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ...expansions.remedies import remedy_for
from ...inputs import Array
from ...kernels.anova import SparseANOVA
from ...kernels.base import active_columns
from ...quadrature.rule import RuleUnavailable
from ...quadrature.subsets import share_budget
from ..base import MAX_FEATURES
from ..nystrom import share_of_prior
from ..wave_forms import Form, Waves, form_for, term_of
from .checks import checked_rows

MAX_WAVES = 4096
# Beyond this many subsets, those of one width share a choice of rule and scales.
MAX_SEARCHES = 8
AUTO = ("equispaced", "dense", "sobol", "reweighted")


class _Choice(NamedTuple):
    rule: str
    waves: Waves
    node_scale: float = 1.0
    window_scale: float = 1.0

    def scaled(self) -> Waves:
        window = None if self.waves.window is None else self.window_scale * self.waves.window
        return self.waves._replace(nodes=self.node_scale * self.waves.nodes, window=window)


def start_waves(
    kernel: Kernel, X: Array, count: int, rule: str, rng: np.random.Generator
) -> tuple[Form, list[Waves], list[str]]:
    """Waves and their rule for each term. Terms share `count` by the squares of their widths."""
    kernel = gpflow.utilities.freeze(kernel)
    tables = [active_columns(kernel, X)]
    widths = np.array([tables[0].shape[1]])
    if isinstance(kernel, SparseANOVA):
        widths, sliced = np.array([len(s) for s in kernel.subsets]), tf.constant(tables[0])
        tables = [kernel.inputs(sliced, i).numpy() for i in range(len(widths))]
    if count < len(widths):
        raise ValueError(f"{len(widths)} subsets need num_inducing of at least {len(widths)}.")
    counts = share_budget(min(count, 2**31), widths, 1).tolist()
    form = form_for(kernel, tables[0].shape[1], max(counts))
    if max(counts) > MAX_WAVES or sum(counts) > MAX_FEATURES:
        raise ValueError(
            f"Placing Fourier features takes cubic time and stops at {MAX_WAVES:,} per kernel or "
            f"subset, and {MAX_FEATURES:,} in all. Ask for fewer. {remedy_for(kernel, waves=False)}"
        )

    is_many = len(widths) > MAX_SEARCHES
    # Reweighting each of many subsets would take long and gain little.
    rules = (rule,) if rule != "auto" else AUTO[:-1] if is_many else AUTO
    by_width: dict[int, _Choice] = {}
    choices = {}
    # The most spread subset of a width comes first, and chooses for the others.
    for i in np.argsort([-table.var(0).sum() for table in tables]).tolist():
        term = term_of(kernel, i)
        if is_many and (first := by_width.get(widths[i])):
            waves = form.place(term, tables[i], first.rule, counts[i], rng)
            choices[i] = first._replace(waves=waves)
            continue
        rows = X if term is kernel else tables[i]
        # A window finds its own centre, so a stationary kernel's offsets need no warning.
        checked_rows(rows - rows.mean(0) * isinstance(term, gpflow.kernels.Stationary), term)
        choices[i] = by_width[widths[i]] = _search(form, term, tables[i], rules, counts[i], rng)
    ordered = [choices[i] for i in range(len(widths))]
    return form, [choice.scaled() for choice in ordered], [choice.rule for choice in ordered]


def _search(
    form: Form, kernel: Kernel, X: Array, rules: Sequence[str], count: int, rng: np.random.Generator
) -> _Choice:
    rows = tf.constant(X)
    prior = kernel(rows, full_cov=False, presliced=True)

    def explained(choice: _Choice) -> float:
        waves = Waves(*(a if a is None else tf.constant(a) for a in choice.scaled()))
        return share_of_prior(form.gram(kernel, waves), form.evaluate(kernel, waves, rows), prior)

    def climb(choice: _Choice, step: float) -> tuple[float, _Choice]:
        """Multiply or divide each scale by `step` for as long as that helps."""
        best = explained(choice)
        for name in ["window_scale"] * (choice.waves.window is not None) + ["node_scale"]:
            start = choice
            for factor in (step, 1 / step):
                for _ in range(8):
                    moved = choice._replace(**{name: factor * getattr(choice, name)})
                    share = explained(moved)
                    if share - best <= 1e-3 * abs(1 - best):
                        break
                    best, choice = share, moved
                if choice is not start:
                    break
        return best, choice

    results = []
    for rule in rules:
        try:
            results.append(climb(_Choice(rule, form.place(kernel, X, rule, count, rng)), 1.5))
        except RuleUnavailable:
            if len(rules) == 1:
                raise
    return climb(max(results, key=lambda result: result[0])[1], 1.15)[1]
