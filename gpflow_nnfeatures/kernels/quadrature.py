"""A finite-rank prior that stands in for a stationary kernel over the data.

A rule turns each term k of the kernel into z(x)·z(x′), with z = √a·(cos ω·x, sin ω·x). The nodes ω
stay fixed and the weights follow the hyperparameters, a ∝ volume·Λ(ω), summing to the variance.

A finite sum of sinusoids repeats itself, so alone it would be confident and wrong far from the
data. A window m(x) is therefore 1 around the data and falls to 0 further out, and the term is

    m(x) m(x′) z(x)·z(x′) + r(x) r(x′) k(x, x′),    m² + r² = 1.

That is positive definite, has the variance of k everywhere, and is k itself far away. Its features
m·z are orthonormal.
"""

import warnings
from dataclasses import replace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel, White

from ..inputs import Array, Names, Seed, as_matrix, check_count, column_names, subsample
from ..quadrature import Rule, Spectrum, fit_rule, pair_differences
from ..quadrature.subsets import share_budget
from .anova import Index, SparseANOVA
from .base import fixed, outer, require_float64
from .finite_rank import FiniteRankKernel
from .fourier_basis import FourierBasis
from .spectral import SpectralMeasure, summands

MARGIN = 1.5  # The window's width, in lengthscales, unless the rule repeats sooner.
NUM_ROWS = 1000


class BudgetWarning(UserWarning):
    """The features are too few for the data."""


class QuadratureKernel(FiniteRankKernel):
    """Make one with `from_data`. The trainable hyperparameters are those of `.kernel`, a copy."""

    _names: Names = None  # For pickles that have none.

    def __init__(self, kernel: Kernel, basis: FourierBasis, name: str | None = None) -> None:
        super().__init__(len(basis.lower), name=name)
        self.kernel = gpflow.utilities.deepcopy(kernel)
        measure = SpectralMeasure(self.kernel, len(basis.lower))
        check_terms(measure, basis)
        self._num_origins, self._names = basis.num_origins, basis.names
        squares, dims = basis.density_arguments(measure.alpha > 0)
        self.nodes, self.terms = fixed(basis.nodes), fixed(basis.terms)
        # Release 0.1.0 stored positive margins, and a checkpoint can carry no other mark.
        self.log_volumes, self.margins = fixed(basis.log_volumes), fixed(-basis.margins)
        self.lower, self.upper = fixed(basis.lower), fixed(basis.upper)
        self.squares, self.dims = fixed(squares), fixed(dims)
        self.rules: list[str] = []
        """From `from_data`: the kind of rule that each term got."""

    @classmethod
    def from_data(
        cls, X: Any, kernel: Kernel, num_features: int, rule: str = "auto", seed: Seed = None
    ) -> "QuadratureKernel":
        """At most `num_features` features that match `kernel` over the box that holds X.

        :param kernel: a stationary kernel, or a sum or SparseANOVA of them, with or without White.
            The nodes suit its present lengthscales, so start them near what you expect.
        :param rule: a name from `quadrature.RULES`, or "auto" for the most accurate on X.
        """
        require_float64()
        names, X, rng = column_names(X), as_matrix(X), np.random.default_rng(seed)
        measure = SpectralMeasure(kernel, X.shape[1])
        values, widths = measure.values().numpy(), measure.sees.sum(1)
        budgets = share_budget(check_budget(num_features, len(widths)), widths, 3)
        lower, upper, rows = X.min(0), X.max(0), subsample(X, NUM_ROWS, rng)

        groups: dict[tuple[Spectrum, int], list[int]] = {}  # Like terms share one rule.
        for term, width in enumerate(widths):
            groups.setdefault((measure.spectrum(term, values), width), []).append(term)
        rules, margins = {}, np.zeros(measure.sees.shape)
        for (spectrum, width), terms in groups.items():
            columns = np.nonzero(measure.sees[terms])[1].reshape(-1, width)
            scales = values[np.take_along_axis(measure.lengthscales[terms], columns, 1)]
            extents = (upper - lower)[columns] / scales
            points = _with_gaps_filled((rows - lower)[:, columns] / scales, extents, rng)
            fitted = fit_rule(points, budgets[terms[0]], spectrum, rule, rng)
            _check_usable(fitted, spectrum, points, extents.max(), rng)
            reach = _reach(fitted, spectrum, extents.max(0))
            for term, seen, scale, extent in zip(terms, columns, scales, extents, strict=True):
                nodes = np.zeros((len(fitted.nodes), X.shape[1]))
                nodes[:, seen] = fitted.nodes / scale
                rules[term] = replace(fitted, nodes=nodes)
                margins[term, seen] = scale * np.clip(reach - extent, MARGIN / 30, MARGIN)

        ordered = [rules[term] for term in range(len(rules))]
        basis = FourierBasis.from_terms(
            [r.nodes for r in ordered], [np.log(r.weights) for r in ordered], lower, upper, margins
        )
        result = cls(kernel, replace(basis, names=names))
        # Volumes are weights over densities, so that training starts from exactly the rule.
        result.log_volumes.assign(basis.log_volumes - result._log_densities())
        result.rules = [r.name for r in ordered]
        return result

    @property
    def basis(self) -> FourierBasis:
        nodes, terms = self.nodes.numpy(), self.terms.numpy().astype(int)
        margins = tf.abs(self.margins)
        arrays = (A.numpy() for A in (self.log_volumes, self.lower, self.upper, margins))
        names = None if self._names is None else tuple(self._names)
        return replace(FourierBasis(nodes, terms, *arrays), names=names)

    @property
    def rank(self) -> int:
        return 2 * self.nodes.shape[0] - self._num_origins

    def _measure(self) -> SpectralMeasure:
        return SpectralMeasure(self.kernel, self.nodes.shape[1])

    def _log_densities(self) -> tf.Tensor:
        measure, terms = self._measure(), tf.cast(self.terms, tf.int32)
        values = measure.values()
        lengthscales, alpha = (
            tf.gather(tf.gather(values, index), terms)
            for index in (measure.lengthscales, measure.alpha)
        )
        q = tf.reduce_sum(self.squares * lengthscales**2, 1)
        return measure.log_density(terms, q, tf.convert_to_tensor(self.dims), alpha)

    def log_weights(self) -> tf.Tensor:
        """log a, [F]. Square roots are taken of this, so a vanishing weight keeps a gradient."""
        measure, terms = self._measure(), tf.cast(self.terms, tf.int32)
        count = len(measure.variance)
        logits = self.log_volumes + self._log_densities()
        logits -= tf.stop_gradient(
            tf.gather(tf.math.unsorted_segment_max(logits, terms, count), terms)
        )
        totals = tf.math.unsorted_segment_sum(tf.exp(logits), terms, count)
        variances = tf.gather(measure.values(), measure.variance)
        return logits + tf.gather(tf.math.log(variances / totals), terms)

    def _insideness(self, X: tf.Tensor) -> tf.Tensor:
        """[..., T]: 1 in the box, falling smoothly to 0 at each term's margin."""
        excess = tf.nn.relu(tf.maximum(self.lower - X, X - self.upper))
        excess = tf.minimum(excess, tf.reduce_max(tf.abs(self.margins), 0))
        # The high power keeps the window level for half the margin. Older models lack that.
        power = 2 + 6 * tf.cast(tf.reduce_any(self.margins < 0), tf.float64)
        weights = tf.math.reciprocal_no_nan(tf.abs(self.margins) ** power)
        return tf.nn.relu(1 - tf.tensordot(excess**power, weights, [[-1], [1]])) ** 2

    def _centred(self, X: tf.Tensor) -> tf.Tensor:
        return X - (self.lower + self.upper) / 2

    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        window = tf.sin(np.pi / 2 * self._insideness(X))
        amplitudes = tf.gather(window, tf.cast(self.terms, tf.int32), axis=-1)
        amplitudes *= tf.exp(self.log_weights() / 2)
        angles = tf.tensordot(self._centred(X), tf.convert_to_tensor(self.nodes), [[-1], [1]])
        sines = amplitudes[..., self._num_origins :] * tf.sin(angles[..., self._num_origins :])
        return tf.concat([amplitudes * tf.cos(angles), sines], -1)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        white = [k(X, X2) for k in summands(self.kernel) if type(k) is White]
        remainders = [self._remainder(*part, X, X2) for part in self._measure().parts]
        return tf.add_n([super()._K(X, X2), *remainders, *white])

    def _remainder(self, part: Kernel, terms: Array, X: tf.Tensor, X2: Any) -> tf.Tensor:
        """Σ r r′ k over the terms of one summand."""
        r, r2 = (
            None if A is None else tf.sin(np.pi / 2 * (1 - self._insideness(A))) for A in (X, X2)
        )
        X, X2 = part.slice(self._centred(X), None if X2 is None else self._centred(X2))

        def weight(index: Index) -> tf.Tensor:
            a, b = (None if A is None else tf.gather(A, index, axis=-1) for A in (r, r2))
            return outer(a, b)

        first = int(terms[0])
        if isinstance(part, SparseANOVA):
            return tf.reduce_sum(
                part.map_terms(lambda i: weight(first + i) * part.term_K(i, X, X2)), 0
            )
        return weight(first) * part(X, X2, presliced=True)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        measure = self._measure()
        white = [k.variance for k in summands(self.kernel) if type(k) is White]
        variance = tf.reduce_sum(tf.gather(measure.values(), measure.variance)) + sum(white)
        return tf.fill(tf.shape(X)[:-1], variance)


def check_budget(num_features: int, num_terms: int) -> int:
    if check_count(num_features, "num_features") < 3 * num_terms:
        raise ValueError(
            f"Each kernel or subset needs a constant, a cosine and a sine, so num_features must be "
            f"at least {3 * num_terms}, not {num_features}."
        )
    return int(num_features)


def check_terms(measure: SpectralMeasure, basis: FourierBasis) -> None:
    if not np.array_equal(measure.sees, basis.margins > 0):
        subsets = [np.flatnonzero(row).tolist() for row in basis.margins]
        raise ValueError(
            f"These nodes were made for a kernel with terms on the columns {subsets}. "
            "Pass a kernel with the same subsets, in the same order."
        )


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
        warnings.warn(
            f"X spans up to {span:.3g} lengthscales, too many for {rule.num_features} features: "
            f"their RMS error is {error:.2g}, and the kernel's RMS value {size:.2g}. X needs "
            "standardising, or the kernel longer lengthscales, or num_features raising.",
            BudgetWarning,
            stacklevel=3,
        )


def _reach(rule: Rule, spectrum: Spectrum, extent: Array) -> Array:
    """[W]: how far along each column the rule goes before it invents a strong correlation."""
    distances = np.linspace(0, extent + MARGIN, 128).T
    reach = distances[:, -1].copy()
    for column, steps in enumerate(distances):
        reach[column] = steps[rule.echoes(column, steps, spectrum) > 0.3].min(initial=steps[-1])
    return reach
