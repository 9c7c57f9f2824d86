"""Rules for any spectrum: sample it on a lattice, or at random."""

from collections.abc import Iterable

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..inputs import Array, Seed, check_count
from .rule import Rule, RuleUnavailable, check_size
from .spectrum import GAUSSIAN, Spectrum

GAPS = (2.0, 3.0, 4.5, 6.5, 10.0, 20.0)  # To try between data and their repeat, in lengthscales.


def equispaced_grid(periods: Array, num_nodes: int, spectrum: Spectrum = GAUSSIAN) -> Rule:
    """The trapezoid rule on the multiples of 2π/periods that lie nearest the origin.

    It needs no moments, so it suits Matérn, and wide data in few columns. The rule is merged
    already, and its weights lack the mass of the frequencies left out.

    :param periods: one per column, in lengthscales. The rule's kernel repeats with these, so they
        must exceed the data's extent by a few.
    :param num_nodes: how many, counting ±ω as one.
    :param spectrum: that of the kernel. The default is the squared exponential's.
    :return: a rule of `num_nodes` nodes, the origin first.
    """
    periods = np.atleast_1d(np.asarray(periods, float))
    if periods.ndim != 1 or not np.all((periods > 0) & np.isfinite(periods)):
        raise ValueError(f"periods must be one positive number per column, not {periods}.")
    check_size(check_count(num_nodes, "num_nodes"), len(periods), "This grid")
    spacings = 2 * np.pi / periods
    nodes = lattice(spacings, num_nodes)
    weights = 2 * np.exp(spectrum.log_density(nodes[1:]) + np.log(spacings).sum())
    # A kernel with long tails overlaps its repeats. That adds a near constant, taken off here.
    log_centre = spectrum.log_density(nodes[:1]) + np.log(spacings).sum()
    centre = np.clip(1 - weights.sum(), 0, np.exp(np.minimum(log_centre, 0)))
    return Rule(nodes, np.concatenate([centre, weights]), "equispaced")


def lattice(spacings: Array, num_nodes: int) -> Array:
    """The `num_nodes` lattice points nearest the origin, counting ±ω as one, origin first."""
    if len(spacings) == 1:
        return np.outer(np.arange(num_nodes), spacings)
    steps = signed_steps(2 * num_nodes)
    nodes = spacings * steps[least_sums(np.outer(spacings, steps) ** 2, len(steps))]
    return Rule(nodes, np.ones(len(nodes))).merged().nodes[:num_nodes]


def signed_steps(count: int) -> Array:
    """0, −1, 1, −2, 2…"""
    return np.arange(1, count + 1) // 2 * (1 - 2 * (np.arange(count) % 2))


def least_sums(costs: Iterable[Array], count: int) -> Array:
    """[count, lists]: the cheapest ways to pick one entry of each rising list, cheapest first."""
    first, *others = costs
    picks, totals = np.arange(len(first))[:count, None], first[:count]
    for cost in others:
        # The i-th cheapest way so far, with the j-th entry, has i·j ways at least as cheap.
        repeats = np.minimum(count // np.arange(1, len(picks) + 1), len(cost))
        rows = np.repeat(np.arange(len(picks)), repeats)
        entries = np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]
        sums = totals[rows] + cost[entries]
        best = np.argsort(sums, kind="stable")[:count]
        picks, totals = np.column_stack([picks[rows[best]], entries[best]]), sums[best]
    return picks


def random_nodes(
    dim: int,
    num_nodes: int,
    spectrum: Spectrum = GAUSSIAN,
    *,
    method: str = "random",
    seed: Seed = None,
) -> Rule:
    """Equal weights on draws from the spectrum: random Fourier features, of any size.

    :param dim: the number of columns.
    :param num_nodes: how many to draw. The error falls as 1/√num_nodes, or a little faster.
    :param spectrum: that of the kernel. The default is the squared exponential's.
    :param method: "random", "orthogonal" for blocks of orthogonal directions, or "sobol".
    :param seed: an integer or a NumPy generator.
    :return: a rule whose weights are all 1/num_nodes.
    """
    check_size(check_count(num_nodes, "num_nodes"), check_count(dim, "dim"), "This rule")
    rng = np.random.default_rng(seed)
    if method == "random":
        nodes = spectrum.sample(num_nodes, dim, rng)
    elif method == "orthogonal":
        block = min(dim, num_nodes)
        frames = np.linalg.qr(rng.standard_normal((-(-num_nodes // block), dim, block)))[0]
        lengths = np.linalg.norm(spectrum.sample(num_nodes, dim, rng), axis=1, keepdims=True)
        nodes = frames.transpose(0, 2, 1).reshape(-1, dim)[:num_nodes] * lengths
    elif method == "sobol":
        if dim >= qmc.Sobol.MAXDIM:
            raise RuleUnavailable(f'Sobol points stop short of {dim} columns. Use "orthogonal".')
        points = qmc.Sobol(dim + 1, seed=rng).random_base2((int(num_nodes) - 1).bit_length())
        points = points[:num_nodes] + 2.0**-31  # The middle of a cell is never 0.
        points[:, 0] = (1 + points[:, 0]) / 2  # ±ω are one node, so fill half the space.
        nodes = special.ndtri(points[:, :dim]) * spectrum.scale(points[:, dim:])
    else:
        raise ValueError(f'method must be "random", "orthogonal" or "sobol", not {method!r}.')
    return Rule(nodes, np.full(num_nodes, 1 / num_nodes), method)
