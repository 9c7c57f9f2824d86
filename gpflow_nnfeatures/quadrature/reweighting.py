"""Choose nodes from a pool, and their weights, to fit the kernel on the data's own differences.

With Bᵢ = cos(ωᵢ·δ) − k(δ) and Σa = 1 the error is B·a, so the task is to minimise |B·a|² on the
simplex. Non-negative least squares on |B·a|² + s(1 − Σa)² has the same solution up to scale, for
any s > 0. Without the constraint, the best fit to wide data is close to no kernel at all.
"""

import numpy as np
from scipy import linalg, optimize

from ..inputs import Array, Seed, as_matrix, check_count
from .rule import Rule, RuleUnavailable
from .sampling import random_nodes
from .spectrum import GAUSSIAN, Spectrum

MAX_REWEIGHTED_NODES = 1024
MAX_POOL = 4 * MAX_REWEIGHTED_NODES


def reweighted_grid(
    differences: Array,
    num_nodes: int,
    spectrum: Spectrum = GAUSSIAN,
    *,
    pool: Rule | None = None,
    seed: Seed = None,
) -> Rule:
    """Nodes picked from a pool, with the positive weights that best fit the kernel on the data.

    It minimises Σ (Σᵢ aᵢ cos(ωᵢ·δ) − k(δ))² over the differences δ, with Σ aᵢ = 1.

    :param differences: x − y for some thousands of pairs, in lengthscales: see `pair_differences`.
    :param num_nodes: the most nodes to pick.
    :param spectrum: that of the kernel. The default is the squared exponential's.
    :param pool: any rule. By default, at least four times as many nodes drawn from the spectrum.
    :param seed: an integer or a NumPy generator.
    :return: a rule of at most `num_nodes` nodes.
    """
    differences = as_matrix(differences, "differences")
    dim = differences.shape[1]
    if check_count(num_nodes, "num_nodes") > MAX_REWEIGHTED_NODES:
        raise RuleUnavailable(
            f"Reweighting takes cubic time and stops at {MAX_REWEIGHTED_NODES:,} nodes, or twice "
            f'as many features; {num_nodes:,} were asked for. The "sobol" rule comes in any size.'
        )
    if pool is None:
        size = max(4 * num_nodes, min(32 * num_nodes, 512))
        nodes = random_nodes(dim, size, spectrum, method="sobol", seed=seed).nodes
        nodes[0] = 0
    else:
        nodes = as_matrix(pool.merged().nodes, "pool", columns=dim)
        if len(nodes) > MAX_POOL:
            raise RuleUnavailable(
                f"The pool has {len(nodes):,} nodes, and the limit is {MAX_POOL:,}. Pass a smaller "
                "one, or leave `pool` out."
            )

    errors = np.cos(differences @ nodes.T)
    errors -= spectrum.kernel(np.linalg.norm(differences, axis=1))[:, None]
    gram = errors.T @ errors
    gram /= np.mean(np.diag(gram)) or 1.0
    gram += 1.0 / num_nodes
    gram[np.diag_indices_from(gram)] += 1e-13  # Keeps every Cholesky factor real.

    chosen = np.zeros(0, int)
    for _ in range(8):
        chosen = _extend(gram, chosen, num_nodes)
        factor = linalg.cholesky(gram[np.ix_(chosen, chosen)])
        target = linalg.solve_triangular(factor, np.ones(len(chosen)), trans="T")
        weights = optimize.nnls(factor, target, maxiter=30 * len(chosen))[0]
        chosen, weights = chosen[weights > 0], weights[weights > 0]
        if len(chosen) == num_nodes:
            break
    return Rule(nodes[chosen], weights / weights.sum(), "reweighted")


def _extend(gram: Array, kept: Array, size: int) -> Array:
    """Add the nodes that lower aᵀ·gram·a − 2Σa most and enter with a positive weight."""
    rows = np.empty((size, len(gram)))  # A partial Cholesky factor, pivoted on the chosen nodes.
    novelty, slope, chosen = np.diag(gram).copy(), np.ones(len(gram)), list(kept)
    for i in range(size):
        if i >= len(kept):
            gain = np.where(novelty > 1e-12, slope / np.sqrt(np.maximum(novelty, 1e-12)), 0)
            if gain.max() <= 0:
                break
            chosen.append(gain.argmax())
        pivot = chosen[i]
        root = np.sqrt(novelty[pivot])
        rows[i] = (gram[pivot] - rows[:i, pivot] @ rows[:i]) / root
        slope -= rows[i] * slope[pivot] / root
        novelty -= rows[i] ** 2
    return np.array(chosen)
