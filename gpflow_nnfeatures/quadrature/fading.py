"""Fade a fitted rule into random features, away from the rows that it was fitted to.

A grid is very accurate over those rows, and further out it repeats itself: distant rows then look
identical. Random features are rough, but equally so everywhere. With an angle θ(x) that is 0 around
the rows and π/2 far from them, the features

    cos θ(x) · fitted(x) + sin θ(x) · random(x)

are the better of the two in each place. Both can share the same columns, because their products
with each other average out, as those of two distant rows do.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from ..inputs import Array
from .fitting import MAX_FITTED_COLUMNS, fit_rule
from .rule import Rule
from .sampling import random_nodes

# All in lengthscales. Where the fade starts, how long it takes, and where that is put to the test.
STARTS, WIDTHS = (4.0, 3.0, 2.0, 1.0, 0.5, 0.25, 0.0), (4.0, 2.5, 1.5)
DISTANCES = (0.5, 1.0, 2.0, 3.0, 4.5, 6.5, 10.0, 20.0)
NUM_TEST_ROWS = 160
TOLERANCE = 1.5  # Times the error of random features.
MAX_ECHO = 0.4  # The false correlation that random features of a usual size reach too.
RANDOM_RULES = ("sobol", "orthogonal", "random")


@dataclass(frozen=True, eq=False)
class Fade:
    """Random features that take over from `start` to `start + width` outside a box."""

    random: Rule
    lower: Array
    upper: Array
    start: float
    width: float

    def angles(self, X: Array) -> Array:
        """θ: [..., D] to [...]."""
        return self.angles_at(np.linalg.norm(X - np.clip(X, self.lower, self.upper), axis=-1))

    def angles_at(self, distances: Array) -> Array:
        return np.pi / 2 * np.clip((distances - self.start) / self.width, 0, 1)

    def apply(self, X: Array, Z: Array) -> None:
        """Fade the rule's features Z [..., F] of X [..., D], in place."""
        angles = self.angles(X)
        if (is_out := angles > 0).any():
            angles = angles[is_out, None]
            Z[is_out] *= np.cos(angles)
            Z[is_out, : self.random.num_features] += np.sin(angles) * self.random.features(
                X[is_out]
            )


def fit_safely(
    stack: Array, num_features: int, rng: np.random.Generator
) -> tuple[Rule, Fade | None]:
    """The best rule for a squared exponential, and a fade if it is anywhere worse than random.

    :param stack: [N, S, D] rows, in lengthscales.
    :param num_features: the width of the features.
    :param rng: draws the random features, and the rows on which both are tried.
    """
    dim, is_constant = stack.shape[-1], ~np.ptp(stack, axis=0).any(0)
    if num_features < 2 or dim > MAX_FITTED_COLUMNS:
        return fit_rule(stack, num_features, seed=rng), None
    if is_constant.all():
        return random_nodes(dim, num_features // 2, method="orthogonal", seed=rng).merged(), None
    if is_constant.any():  # Later rows may vary there.
        stack = stack + is_constant * rng.uniform(-1, 1, stack.shape)
    best = fit_rule(stack, num_features, seed=rng)
    for kind in sorted(best.errors, key=best.errors.__getitem__):
        rule = best if kind == best.name else fit_rule(stack, num_features, rule=kind, seed=rng)
        if kind in RANDOM_RULES:
            return replace(rule, errors=best.errors), None
        for fade in _safe_fades(rule, stack, num_features, rng):
            return replace(rule, errors=best.errors), fade
    raise AssertionError("A random rule is always among those tried.")


def _safe_fades(
    rule: Rule, stack: Array, num_features: int, rng: np.random.Generator
) -> Iterator[Fade | None]:
    """The fades that keep a rule near the error of random features, best first. None is no fade."""
    dim, lower, upper = stack.shape[-1], stack.min((0, 1)), stack.max((0, 1))
    random = random_nodes(dim, num_features // 2, method="orthogonal", seed=rng)
    shape = len(DISTANCES), NUM_TEST_ROWS
    steps = rng.standard_normal((*shape, dim)) / np.sqrt(dim)
    rows = stack[rng.integers(len(stack), size=shape), rng.integers(stack.shape[1], size=shape)]
    rows = rows + np.reshape(DISTANCES, (-1, 1, 1)) * steps
    exact = np.exp(-np.array([cdist(X, X, "sqeuclidean") for X in rows]) / 2)

    def error(Z: Array) -> float:
        # Fourth powers, so that a few pairs that are wholly wrong count.
        squares = np.square(Z @ Z.transpose(0, 2, 1) - exact)
        return float(np.square(squares).mean((1, 2)).max() ** 0.25)

    limit = TOLERANCE * error(random.features(rows))
    fitted = np.zeros((*shape, num_features))
    fitted[..., : rule.num_features] = rule.features(rows)
    distances, echoes = _echoes(rule, upper - lower)
    loudest = max(MAX_ECHO, _echoes(random, upper - lower)[1].max())
    if echoes.max() <= loudest and error(fitted) <= limit:
        yield None

    def echo(fade: Fade) -> float:
        return max(loudest, np.max(echoes * np.cos(fade.angles_at(distances)) ** 2))

    fades = [Fade(random, lower, upper, *reach) for reach in product(STARTS, WIDTHS)]
    for fade in sorted(fades, key=echo):
        fade.apply(rows, Z := fitted.copy())
        if error(Z) <= limit:
            yield fade


def _echoes(rule: Rule, extent: Array) -> tuple[Array, Array]:
    """Distances from a box, and the false correlation of rows that far out on opposite sides."""
    distances, columns = np.arange(0, 16, 0.1), np.argsort(-extent)[:20]  # No grid has more.
    return distances, np.abs([rule.echoes(j, extent[j] + 2 * distances) for j in columns]).max(0)
