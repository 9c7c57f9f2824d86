"""A kernel's terms as tables, from which the weight of every node follows at once.

A term's spectrum is the product of its factors'. For a stationary factor on d columns that depends
only on q = Σ (ℓⱼωⱼ)², by `Spectrum.log_shape`. A cycle's spectrum is discrete: the Fourier
coefficients of its kernel over one period, at the harmonics k = 0, ±1, ±2…, or ±1 for a Cosine.
Whatever is constant within a term is left out, since its weights are normalised anyway.

The formulas take arrays, for fits that must not wait for tracing, or tensors, for training.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ...inputs import Array
from ...quadrature import RationalQuadratic, Spectrum
from .basis import FourierBasis, math_for
from .terms import Factor, Terms

ROUNDING = 1e-12  # Of a cycle's variance. The FFT cannot tell smaller harmonics from zero.


class Structure(Terms):
    """T terms on D columns and A axes, each with at most L stationary factors.

    Integer tables hold places in `scales`. They count only where the mask beside them is set.
    """

    def __init__(self, kernel: Kernel, num_columns: int) -> None:
        super().__init__(kernel, num_columns)
        terms, axes = self.terms, num_columns + len(self.cycles)
        factors = len(terms), max(1, *(len(term.stationary) for term in terms))
        products = len(terms), max(len(term.variances) for term in terms)
        self.variances, self.has_variance = np.zeros(products, int), np.zeros(products)
        self.lengthscales = np.zeros((len(terms), axes), int)
        self.has_lengthscale = np.zeros((len(terms), axes), bool)
        self.alphas, self.kinds = np.zeros(factors, int), np.full(factors, None)
        self.members = np.zeros((*factors, num_columns))
        """[T, L, D]: 1 in the columns of each stationary factor."""
        self.has_cycle = np.zeros((len(terms), len(self.cycles)), bool)
        self.powers = np.zeros((len(terms), num_columns), int)
        for t, term in enumerate(terms):
            self.variances[t, : len(term.variances)] = term.variances
            self.has_variance[t, : len(term.variances)] = 1
            for f, factor in enumerate(term.stationary):
                self.members[t, f, factor.axes], self.kinds[t, f] = 1, factor.spectrum
                self.alphas[t, f] = factor.alpha or 0
            for factor in term.cycles:
                self.has_cycle[t, factor.axes - num_columns] = True
            for factor in term.stationary + term.cycles:
                if factor.spectrum is not None:
                    self.lengthscales[t, factor.axes] = factor.lengthscales
                    self.has_lengthscale[t, factor.axes] = True
            for column in term.slopes:
                self.powers[t, column] += 1
        self.is_windowed = self.has_lengthscale[:, :num_columns]
        """[T, D]: the columns of a term's stationary factors. In others it holds everywhere."""
        self.has_alpha = self.kinds == RationalQuadratic()

    def twins(self) -> Array:
        """[T, T]: whether terms i and j have the same axes and monomial, and i is the smoother.

        Of two that are equally smooth, the earlier counts as the smoother.
        """
        forms = np.hstack([self.has_lengthscale, self.has_cycle, self.powers])
        kinds = np.unique(forms, axis=0, return_inverse=True)[1]
        tails = [0 if kind is None else kind.log_shape(400.0, 1.0) for kind in self.kinds[:, 0]]
        order = np.argsort(np.argsort(tails, kind="stable"))
        return (kinds[:, None] == kinds) & (order[:, None] < order) & self.is_windowed.any(1)

    def log_variances(self, log_values: Any) -> Any:
        """[T], from the logarithm of `scales.values()`."""
        math = math_for(log_values)
        return math.sum(math.take(log_values, self.variances) * self.has_variance, 1)

    def fundamentals(self, periods: Any) -> Any:
        """[C, D]: each cycle's angular frequency, from `periods.values()`."""
        places, is_seen = np.zeros((2, len(self.cycles), self.num_columns), int)
        for c, cycle in enumerate(self.cycles):
            places[c, cycle.columns], is_seen[c, cycle.columns] = cycle.periods, 1
        return 2 * np.pi * is_seen / math_for(periods).take(periods, places)

    def pivot_table(self) -> tf.Tensor:
        """[T, D]: where each term's monomial is zero."""
        values = tf.concat([self.pivots.values(), [0.0]], 0)
        places = [self.pivots.size if term.pivot is None else term.pivot for term in self.terms]
        return tf.gather(values, places)[:, None] * (self.powers > 0).astype(float)

    def density_arguments(self, basis: FourierBasis) -> tuple[Array, Array]:
        """The squared frequencies [F, D] and dimensions [F, L] at which to take the densities."""
        nodes = basis.nodes.copy()
        for term, factor in np.argwhere(self.has_alpha):
            block = np.ix_(basis.terms == term, self.members[term, factor] > 0)
            # In units of the margins, so that the choice does not depend on those of the columns.
            nodes[block] = near_origin(nodes[block], basis.margins[term, block[1][0]])
        is_resolved = basis.bandwidths[:, None, : self.num_columns] > 0
        return nodes**2, np.sum(self.members * is_resolved, -1)[basis.terms]

    def log_densities(
        self, values: Any, terms: Any, squares: Any, dims: Any, harmonics: Any
    ) -> Any:
        """[F], for the nodes' terms, `density_arguments` and harmonics [F, C]."""
        math = math_for(values)
        q = math.sum(math.take(self._squared_scales(values), terms, 0) * squares[:, None], -1)
        shapes = self._by_kind(values, terms, lambda spectrum: spectrum.log_shape(q, dims, math))
        total = math.sum(shapes + 0 * q, 1)
        for c, cycle in enumerate(self.cycles):
            total += log_harmonics(cycle.factor, values, harmonics[:, c])
        return total

    def log_weights(self, values: Any, log_volumes: Any, terms: Any, *arguments: Any) -> Any:
        """[F]: log a. Within a term, a ∝ volume × density, and sums to the term's variance."""
        math, logits = math_for(values), log_volumes + self.log_densities(values, terms, *arguments)
        totals = _log_sums(logits, terms, len(self.terms))
        return logits + math.take(self.log_variances(math.log(values)) - totals, terms)

    def inverse_squares(self, values: tf.Tensor) -> tf.Tensor:
        """[T, L, D]: 1/ℓ² in the columns of each stationary factor. Training may reach ℓ = 0."""
        return self.members / (self._squared_scales(values) + 1e-60)

    def correlations(self, values: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
        """[..., T]: of each term, at these squared distances [..., T, L] in lengthscales."""
        math, terms, r = math_for(values), np.arange(len(self.terms)), tf.sqrt(squares + 1e-100)
        drops = self._by_kind(values, terms, lambda spectrum: 1 - spectrum.kernel(r, math))
        return tf.reduce_prod(1 - drops + 0 * r, -1)

    def _squared_scales(self, values: Any) -> Any:
        """[T, L, D]: ℓ² in the columns of each stationary factor, and 0 in the others."""
        places = self.lengthscales[:, None, : self.num_columns]
        return self.members * math_for(values).take(values, places) ** 2

    def _by_kind(self, values: Any, terms: Any, function: Callable[[Spectrum], Any]) -> Any:
        """[..., len(terms), L]: for each stationary factor, the entry from its own spectrum."""
        math, total = math_for(values), np.float64(0)
        for kind in dict.fromkeys(self.kinds[self.members.any(-1)]):
            spectrum: Spectrum = kind
            if isinstance(kind, RationalQuadratic):
                alphas = math.where(self.has_alpha, math.take(values, self.alphas), 1.0)
                spectrum = RationalQuadratic(math.take(alphas, terms, 0))
            total = math.where(math.take(self.kinds == kind, terms, 0), function(spectrum), total)
        return total


def _log_sums(logits: Any, terms: Any, count: int) -> Any:
    """[T]: log Σ exp within each term."""
    if isinstance(logits, np.ndarray):
        np.maximum.at(tops := np.full(count, -np.inf), terms, logits)
        return tops + np.log(np.bincount(terms, np.exp(logits - tops[terms])))
    tops = tf.stop_gradient(tf.math.unsorted_segment_max(logits, terms, count))
    shares = tf.exp(logits - tf.gather(tops, terms))
    return tops + tf.math.log(tf.math.unsorted_segment_sum(shares, terms, count))


def log_harmonics(cycle: Factor, values: Any, harmonics: Any) -> Any:
    """The log of the share of a cycle's variance that lies at each of these harmonics [n]."""
    math = math_for(values)
    if cycle.spectrum is None:
        return np.full(harmonics.shape, np.log(0.5))
    size = 4 << max(harmonics.shape[0], 255).bit_length()
    chords = np.sin(np.pi * np.arange(size) / size) / values[cycle.lengthscales[0]]
    kernel = cycle.spectrum_at(values).kernel(chords, math)
    sums = np.fft.fft(kernel) if math is np else tf.signal.fft(tf.complex(kernel, 0 * kernel))
    shares = math.maximum(math.real(sums) / size, 0.0) + ROUNDING
    return math.log(math.take(shares, math.asarray(math.abs(harmonics), np.int32)))


def near_origin(nodes: Array, units: Array | float = 1.0) -> Array:
    """`nodes`, with each origin moved a quarter of the way to the nearest other node.

    A rational quadratic's density may be infinite at 0, and the origin stands for its whole cell.
    """
    lengths = np.sum((nodes * units) ** 2, 1)
    nearest = nodes[np.where(lengths > 0, lengths, np.inf).argmin()]
    return np.where(lengths[:, None] > 0, nodes, nearest / 4)
