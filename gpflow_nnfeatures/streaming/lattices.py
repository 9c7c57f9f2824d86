"""Share a budget of nodes among the terms of a kernel whose hyperparameters are known.

Every term gets a lattice. Its period is the data's extent plus a gap, which keeps one edge of the
data from seeing the other. A node's worth is the variance that it would explain, and the worthiest
are kept, whichever term they belong to.
"""

import numpy as np

from ..inputs import Array
from ..kernels.fourier_basis import FourierBasis
from ..kernels.spectral import SpectralMeasure
from ..quadrature.sampling import lattice
from .survey import Survey

GAPS = (2.0, 3.0, 4.5, 7.0, 11.0, 18.0)  # In lengthscales.


def best_lattices(
    survey: Survey, measure: SpectralMeasure, theta: Array, novelty: Array, num_features: int
) -> FourierBasis:
    """Widen the gap for as long as that gains more than the lower frequencies lose."""
    values = np.exp(theta)
    # All rows may reveal a term that the subsample is too small to show.
    signals = novelty * values[measure.variance] / values[0] + 30 / len(survey.X)
    least = np.inf
    for gap in GAPS:
        cost, candidate = _lattices(survey, measure, values, signals, num_features, gap)
        if cost >= least:
            break
        least, basis = cost, candidate
    return basis


def _lattices(
    survey: Survey,
    measure: SpectralMeasure,
    values: Array,
    signals: Array,
    num_features: int,
    gap: float,
) -> tuple[float, FourierBasis]:
    """The basis for one gap, and a rough count of the nats by which it misses the exact GP."""
    extent, lengthscales = survey.extent, values[measure.lengthscales]
    scales = np.minimum(lengthscales, 10 * extent)
    # A long lengthscale must not spend all nodes outside the data, nor a short one leave no gap.
    gaps = gap * np.clip(scales, extent / 30, extent * gap / 4)
    num_waves = (num_features - len(signals)) // 2
    varying = measure.sees & (extent > 0)
    # A term that once lost all its nodes could never show its worth again.
    shares = varying.sum(1) ** 2
    reserved = (num_waves - len(signals)) * shares // (4 * shares.sum() + 1)
    pools, worths, cost = [], [], 0.0
    for term, sees in enumerate(varying):
        spectrum, scale = measure.spectrum(term, values), scales[term, sees]
        spacings = 2 * np.pi * scale / (extent + gaps[term])[sees]
        unit = lattice(spacings, 2 * num_waves) if sees.any() else np.zeros((1, 0))
        masses = np.exp(spectrum.log_density(unit) + np.log(spacings).sum())
        total = 2 * masses.sum() - masses[0]  # Above 1 where the kernel overlaps its repeats.
        masses, beyond_pool = masses / max(total, 1), max(1 - total, 0)
        nodes, worth = unit[1:] / scale, 2 * signals[term] * masses[1:]
        # On whole numbers, say, frequencies above π only repeat those below.
        worth[(np.abs(nodes) * survey.grid_steps[sees] > np.pi).any(1)] *= 1e-3
        worth[: 1 + reserved[term]] = np.inf
        pools.append(nodes)
        worths.append(worth)
        # Each lengthscale of edge that is correlated across the gap costs a few nats.
        cells = 1 + extent[sees] / scale
        edge_cells = np.minimum(np.prod(cells) / cells, num_waves)
        across_gap = spectrum.kernel(gaps[term, sees] / lengthscales[term, sees])
        cost += 10 * edge_cells @ across_gap + survey.count * signals[term] * beyond_pool / 2

    worth = np.concatenate(worths)
    kept = np.zeros(len(worth), bool)
    kept[np.argsort(-worth, kind="stable")[:num_waves]] = True
    cost += survey.count * worth[~kept].sum() / 2
    chosen = []
    masks = np.split(kept, np.cumsum([len(pool) for pool in pools]))
    for pool, mask, sees in zip(pools, masks, varying, strict=False):
        chosen.append(np.zeros((1 + mask.sum(), len(extent))))
        chosen[-1][1:, sees] = pool[mask]
    log_volumes = [np.log(1.0 + nodes.any(1)) for nodes in chosen]  # ±ω are one node.

    # Later rows may overshoot the first, so the box takes a little of the gap.
    slack = np.minimum(np.where(measure.sees, gaps, np.inf).min(0) / 6, extent / 10)
    margins = np.where(extent > 0, gaps / 2 - slack, lengthscales) * measure.sees
    lower, upper = survey.lower - slack, survey.upper + slack
    return cost, FourierBasis.from_terms(chosen, log_volumes, lower, upper, margins)
