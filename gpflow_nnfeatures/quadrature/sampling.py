"""Rules for any spectrum: sample it on a lattice, or at random."""

import numpy as np
from scipy import special
from scipy.stats import qmc

from ..inputs import Array, Seed, check_count
from .rule import Rule, RuleUnavailable, check_size
from .spectra import GAUSSIAN, Spectrum


def equispaced_grid(periods: Array, num_nodes: int, spectrum: Spectrum = GAUSSIAN) -> Rule:
    """The trapezoid rule on the `num_nodes` multiples of 2π/periods nearest the origin.

    Its kernel repeats with these periods, one per column, so they must exceed the data's extent by
    a few lengthscales. It needs no moments, so it suits Matérn, and wide data in few columns.
    The rule is merged already, and its weights lack the mass of the frequencies left out.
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
    count = 2 * num_nodes
    steps = np.arange(1, count + 1) // 2 * (-1) ** np.arange(count)  # 0, −1, 1, −2, 2…
    nodes = np.zeros((1, 0))
    for spacing in spacings:
        # The i-th nearest point so far, with the j-th step, has i·j points at least as near.
        repeats = count // np.arange(1, len(nodes) + 1)
        rows = np.repeat(np.arange(len(nodes)), repeats)
        column = spacing * steps[np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]]
        nearest = np.argsort(np.sum(nodes**2, 1)[rows] + column**2, kind="stable")[:count]
        nodes = np.column_stack([nodes[rows[nearest]], column[nearest]])
    return Rule(nodes, np.ones(count)).merged().nodes[:num_nodes]


def random_nodes(
    dim: int,
    num_nodes: int,
    spectrum: Spectrum = GAUSSIAN,
    *,
    method: str = "random",
    seed: Seed = None,
) -> Rule:
    """Equal weights on draws from the spectrum: "random", "orthogonal" in blocks, or "sobol"."""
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
