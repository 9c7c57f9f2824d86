"""Nodes that match a kernel over the data, at its present hyperparameters."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...inputs import Array, Seed, check_count, subsample
from ...quadrature import Rule, Spectrum, fit_rule, pair_differences
from ...quadrature.subsets import share_budget
from .allocation import allocate
from .basis import FourierBasis, basis_of_terms
from .structure import Structure

MARGIN = 1.5  # The window's width, in lengthscales, unless the rule repeats sooner.
NUM_ROWS = 1000
SIGNAL_TO_NOISE = 10.0  # Assumed in the choice of a gap, since y is not known.


class BudgetWarning(UserWarning):
    """The features are too few for the data, so detail is taken for noise.

    The model still predicts. The message gives a figure for what is lost, and the remedies.
    """


class _Nodes(NamedTuple):
    """One term's."""

    rule: str
    points: Array
    log_weights: Array
    margins: Array


def check_budget(num_features: int, structure: Structure) -> Array:
    """[T]: the features that each term needs in any case."""
    least = np.array([term.least_features for term in structure.terms])
    least += 2 * structure.has_lengthscale.any(1)
    if check_count(num_features, "num_features") < least.sum():
        raise ValueError(
            f"The kernel has {len(least)} terms, and one with a lengthscale needs a constant, a "
            f"cosine and a sine. So num_features must be at least {least.sum()}, not "
            f"{num_features}."
        )
    return least


def fitted_basis(
    structure: Structure, X: Array, num_features: int, rule: str, rng: np.random.Generator
) -> tuple[FourierBasis, list[str]]:
    """A basis for the box that holds X, and the name of each term's rule."""
    values, lower, upper = structure.scales.values().numpy(), X.min(0), X.max(0)
    widths = structure.has_lengthscale.sum(1)
    budgets = share_budget(num_features, widths, check_budget(num_features, structure))
    rows, found = subsample(X, NUM_ROWS, rng) - lower, {}
    groups: dict[tuple[Spectrum, int], list[int]] = {}  # Like terms share one rule.
    for t, term in enumerate(structure.terms):
        if len(term.stationary) == 1 and not term.cycles:
            groups.setdefault((term.stationary[0].spectrum_at(values), widths[t]), []).append(t)
        else:
            found[t] = _on_a_lattice(structure, t, values, upper - lower, budgets[t])
    for (spectrum, width), terms in groups.items():
        columns = np.nonzero(structure.is_windowed[terms])[1].reshape(-1, width)
        scales = values[np.take_along_axis(structure.lengthscales[terms], columns, 1)]
        extents = (upper - lower)[columns] / scales
        points = _with_gaps_filled(rows[:, columns] / scales, extents, rng)
        fitted = fit_rule(points, budgets[terms[0]], spectrum, rule, rng)
        _check_usable(fitted, spectrum, points, extents.max(), rng)
        reach = _reach(fitted, spectrum, extents.max(0))
        for t, seen, scale, extent in zip(terms, columns, scales, extents, strict=True):
            nodes = np.zeros((len(fitted.nodes), structure.lengthscales.shape[1]))
            nodes[:, seen], margins = fitted.nodes / scale, np.zeros(len(lower))
            margins[seen] = scale * np.clip(reach - extent, MARGIN / 30, MARGIN)
            found[t] = _Nodes(fitted.name, nodes, np.log(fitted.weights), margins)

    names, points_of, log_weights, margins_of = zip(*map(found.get, sorted(found)), strict=True)
    basis = basis_of_terms(
        points_of,
        log_weights,
        lower=lower,
        upper=upper,
        margins=np.array(margins_of),
        fundamentals=structure.fundamentals(structure.periods.values().numpy()),
        powers=structure.powers,
        pivots=structure.pivot_table().numpy(),
    )
    # Volumes are weights over densities, so that training starts from exactly the rules.
    arguments = basis.terms, *structure.density_arguments(basis), basis.harmonics
    log_volumes = basis.log_volumes - structure.log_densities(values, *arguments)
    return replace(basis, log_volumes=log_volumes), list(names)


def _on_a_lattice(
    structure: Structure, t: int, values: Array, extent: Array, budget: int
) -> _Nodes:
    term = structure.terms[t]
    (lattice,) = allocate([term], values, extent, budget, np.array([SIGNAL_TO_NOISE]))
    if (lost := 1 - lattice.masses.sum()) > 0.2:
        _warn(f"{budget} features leave out {lost:.0%} of the variance of {term.name}")
    scales = values[structure.lengthscales[t]] * structure.has_lengthscale[t]
    points = lattice.on_all_axes(lattice.points, 0 * scales)
    margins = lattice.on_all_axes(lattice.margins, scales)[: len(extent)]
    return _Nodes("equispaced", points, lattice.log_volumes + lattice.log_densities, margins)


def _with_gaps_filled(rows: Array, extents: Array, rng: np.random.Generator) -> Array:
    """Rows [N, S, W] and as many points from all over their box and up to a lengthscale beyond.

    A rule that was judged on the rows alone would be free to repeat them in their gaps.
    """
    shape = (NUM_ROWS, *extents.shape)
    column = rng.choice(extents.shape[1], (*shape[:2], 1))
    beyond = (column == np.arange(extents.shape[1])) & (extents > 0)
    points = rng.random(shape) * (extents + 2 * beyond) - beyond
    return np.concatenate([np.resize(rows, shape), points])


def _check_usable(rule: Rule, spectrum: Spectrum, points: Array, span: float, seed: Seed) -> None:
    distances = np.linalg.norm(pair_differences(points, seed=seed), axis=1)
    size = np.sqrt(np.mean(spectrum.kernel(distances[distances > 0] if span else distances) ** 2))
    if (error := rule.errors.get(rule.name, 0)) > 1.5 * size:
        _warn(
            f"X spans up to {span:.3g} lengthscales, too many for {rule.num_features} features: "
            f"their RMS error is {error:.2g}, and the kernel's RMS value {size:.2g}"
        )


def _warn(finding: str) -> None:
    remedy = "X needs standardising, or the kernel longer lengthscales, or num_features raising."
    warnings.warn(f"{finding}. {remedy}", BudgetWarning, stacklevel=5)


def _reach(rule: Rule, spectrum: Spectrum, extent: Array) -> Array:
    """[W]: how far along each column the rule goes before it invents a strong correlation."""
    distances = np.linspace(0, extent + MARGIN, 128).T
    is_false = [
        rule.echoes(column, steps, spectrum) > 0.3 for column, steps in enumerate(distances)
    ]
    return np.where(is_false, distances, distances[:, -1:]).min(1)
