"""Size a rule for data and a number of features, and let measured error choose among the kinds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..inputs import Array, Seed, as_matrix, check_count
from .gauss_hermite import (
    GROWTH_STEPS,
    dense_grid,
    dense_sizes,
    largest_level,
    sparse_grid,
    sparse_size,
    subsampled_grid,
)
from .reweighting import MAX_REWEIGHTED_NODES, reweighted_grid
from .rule import Rule, RuleUnavailable, check_size
from .sampling import GAPS, equispaced_grid, random_nodes
from .spectrum import GAUSSIAN, Spectrum

RULES = (
    "dense",
    "equispaced",
    "sparse",
    "reweighted",
    "sobol",
    "orthogonal",
    "subsampled",
    "random",
)
NUM_TEST_PAIRS = 2000
MAX_FITTED_COLUMNS = 2048


def check_rule(rule: str) -> None:
    if not isinstance(rule, str) or rule not in ("auto", *RULES):
        raise ValueError(f'rule must be "auto" or one of {RULES}, not {rule!r}.')


def pair_differences(X: Array, num_pairs: int = 5000, seed: Seed = None) -> Array:
    """x − y for random pairs of rows: the distances at which a rule has to be right.

    :param X: [N, D], or a stack [N, S, D]. Then both rows of a pair come from one of the S tables.
    :param num_pairs: how many to draw.
    :param seed: an integer or a NumPy generator.
    :return: [num_pairs, D].
    """
    rng = np.random.default_rng(seed)
    stack = _as_stack(X)
    first = rng.integers(len(stack), size=num_pairs)
    second = (first + rng.integers(1, max(len(stack), 2), size=num_pairs)) % len(stack)
    table = rng.integers(stack.shape[1], size=num_pairs)
    return stack[first, table] - stack[second, table]


def _as_stack(X: Array) -> Array:
    if np.ndim(X) == 3:
        return as_matrix(np.reshape(X, (len(X), -1))).reshape(np.shape(X))
    return as_matrix(X)[:, None]


def fit_rule(
    X: Array,
    num_features: int,
    spectrum: Spectrum = GAUSSIAN,
    rule: str = "auto",
    seed: Seed = None,
    *,
    signed: bool = False,
) -> Rule:
    """A rule that suits the spread of X: its `features` give Z with ZZᵀ ≈ K.

    The rule is merged, and constant columns get no frequencies.

    :param X: [N, D] in lengthscales, or a stack [N, S, D] of S subsets that are to share the rule.
    :param num_features: the most features. Each node gives two, and the origin one.
    :param spectrum: that of the kernel. The default is the squared exponential's.
    :param rule: one of `RULES`, or "auto" for the least RMS error on pairs of rows, "sparse" aside.
    :param seed: an integer or a NumPy generator.
    :param signed: let a sparse grid keep its negative weights. Otherwise it is reweighted.
    :return: the rule, with its kind as `name` and each candidate's error in `errors`.
    """
    check_rule(rule)
    num_features = check_count(num_features, "num_features")
    rng = np.random.default_rng(seed)
    stack = _as_stack(X)
    extent = np.ptp(stack, axis=0).max(0)
    check_size(num_features // 2, len(extent), "This rule")
    if len(extent) > MAX_FITTED_COLUMNS:
        return _unfitted(len(extent), num_features, spectrum, rule, rng)
    # New rows will overshoot the extremes, by about as much as those overshoot the bulk.
    bulk = np.quantile(stack[:: 1 + len(stack) // 4000], [0.005, 0.995], axis=0)
    extent = 2 * extent - np.ptp(bulk, axis=0).max(0)
    if not extent.any():  # One distinct row says nothing of the next, so expect a lengthscale.
        stack = rng.uniform(size=(1000, 1, len(extent)))
        extent = np.ones(len(extent))
    varying = extent > 0
    num_pairs = int(np.clip(40 * num_features, 1000, 6000))
    train, test = (pairs[:, varying] for pairs in _split_pairs(stack, num_pairs, rng))

    best, errors = None, dict[str, float]()
    # A small sparse grid can have the least error and yet be useless: its nodes lie on the axes, so
    # its features hold no interactions between columns.
    for kind in [kind for kind in RULES if kind != "sparse"] if rule == "auto" else [rule]:
        try:
            for candidate in _candidates(
                kind, train, extent[varying], num_features, spectrum, signed, rng
            ):
                merged = candidate.merged()
                error = merged.rms_error(test, spectrum)
                if best is None or error < min(errors.values()):
                    best = replace(merged, name=kind)
                errors[kind] = min(error, errors.get(kind, np.inf))
        except RuleUnavailable:
            if rule != "auto":
                raise
    assert best is not None
    nodes = np.zeros((len(best.nodes), len(extent)))
    nodes[:, varying] = best.nodes
    return replace(best, nodes=nodes, errors=errors)


def _unfitted(dim: int, num_features: int, spectrum: Spectrum, rule: str, seed: Seed) -> Rule:
    if rule not in ("auto", "sobol", "orthogonal", "random"):
        raise RuleUnavailable(
            f"Rules are fitted to at most {MAX_FITTED_COLUMNS:,} columns, not {dim:,}. "
            'Use "orthogonal".'
        )
    if num_features == 1:
        return Rule(np.zeros((1, dim)), np.ones(1))
    method = "orthogonal" if rule == "auto" else rule
    return random_nodes(dim, num_features // 2, spectrum, method=method, seed=seed).merged()


def _split_pairs(stack: Array, num_pairs: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Differences to fit and to judge by, from different rows."""
    rows = stack[rng.choice(len(stack), min(len(stack), 4000), replace=False)]
    if len(rows) < 200:
        # A rule would overfit so few rows. Add noise to them, the more the fewer they are.
        blur = 2 * rows.std(0) / np.sqrt(len(rows))
        rows = rng.choice(rows, 1000) + blur * rng.standard_normal((1000, *blur.shape))
    cut = len(rows) // 4
    return pair_differences(rows[cut:], num_pairs, rng), pair_differences(
        rows[:cut], NUM_TEST_PAIRS, rng
    )


def _candidates(
    kind: str,
    pairs: Array,
    extent: Array,
    num_features: int,
    spectrum: Spectrum,
    signed: bool,
    rng: np.random.Generator,
) -> Iterator[Rule]:
    """The rules of one kind that are worth measuring."""
    dim, num_nodes = len(extent), num_features // 2
    if kind in ("dense", "sparse", "subsampled") and spectrum != GAUSSIAN:
        raise RuleUnavailable(
            f'The "{kind}" rule is for the squared exponential alone. '
            'Use "auto", which picks among those that can serve.'
        )
    if num_nodes == 0:
        yield dense_grid(dim, 1)
    elif kind == "dense":
        _require(2**dim, num_features, kind, dim)
        yield dense_grid(dim, dense_sizes(partial(_error_along, pairs), dim, num_features, 1 / 16))
    elif kind == "equispaced":
        _require(2**dim, num_features, kind, dim)
        for gap in GAPS:
            yield equispaced_grid(extent + gap, (num_features + 1) // 2, spectrum)
    elif kind == "sparse":
        _require(sparse_size(dim, 1), num_features, kind, dim)
        for growth in GROWTH_STEPS:
            grid = sparse_grid(dim, largest_level(dim, num_features, growth), growth)
            if signed or (grid.weights > 0).all():
                yield grid
            else:
                # In many columns these nodes lie so near the origin that no positive weights
                # give them the spectrum's variance. A stretched copy does.
                stretch = np.sqrt(dim / np.mean(np.sum(grid.nodes**2, 1)))
                pool = Rule(
                    np.vstack([grid.nodes, stretch * grid.nodes]), np.ones(2 * len(grid.nodes))
                )
                yield reweighted_grid(pairs, num_nodes, pool=pool)
    elif kind == "reweighted":
        yield reweighted_grid(pairs, num_nodes, spectrum, seed=rng)
    elif kind == "subsampled":
        yield subsampled_grid(dim, num_nodes, seed=rng)
    else:
        yield random_nodes(dim, num_nodes, spectrum, method=kind, seed=rng)


def _require(needed: int, num_features: int, kind: str, dim: int) -> None:
    if needed > num_features:
        size = f"{needed:,}" if needed < 10**18 else f"2^{dim}"
        raise RuleUnavailable(
            f'The smallest "{kind}" grid in {dim} columns has {size} features, and {num_features} '
            'were asked for. "sobol" and "auto" come in any size, and "reweighted" in up to '
            f"{2 * MAX_REWEIGHTED_NODES:,}."
        )


def _error_along(pairs: Array, column: int, size: int) -> float:
    """Of one column's own Gauss–Hermite rule, or −∞ once that is only rounding."""
    error = dense_grid(1, size).rms_error(pairs[:, [column]])
    return error if error > 1e-15 else -np.inf
