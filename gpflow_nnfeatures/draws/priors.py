"""A kernel as k(x, x′) = Σₗ sₗ² φₗ(x) φₗ(x′): exactly, or on average over random sinusoids φ.

With standard normal weights θ, g = Σₗ θₗ sₗ φₗ is then a draw from the prior.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce, singledispatch
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow import kernels as stock
from gpflow.kernels import Kernel
from scipy import special, stats

from ..expansions.overrides import changes
from ..expansions.pools import on_its_sphere, seen_columns, sliced
from ..expansions.ridge import ridge_expansion
from ..inducing_variables.harmonics import MAX_HARMONICS, SphericalHarmonicFeatures
from ..inputs import Array, stratified
from ..kernels import (
    CoshDotProduct,
    DeepKernel,
    ExpDotProduct,
    NeuronKernel,
    PowerSeries,
    QuadratureKernel,
    SparseANOVA,
    ZonalMatern,
    ZonalSpectrum,
    ZonalSquaredExponential,
)
from ..kernels.base import signals_of
from ..kernels.dot_product import Trend
from ..kernels.fourier.terms import SPECTRUM_OF
from ..kernels.neural import NeuralKernel
from ..polynomials.profiles import safe_sqrt
from ..polynomials.recurrences import each_degree, num_harmonics
from ..quadrature.sampling import random_nodes
from ..quadrature.spectrum import GAUSSIAN, Matern, RationalQuadratic, Spectrum
from .spheres import NUM_EXACT, RATES, by_degree, mixture, multiplicities

# What the features leave to g lies in the tail of the spectrum. So a frequency's tail probability
# is drawn as this power of a uniform number, and importance weights undo that.
TILT = 3
MIN_PER_TERM = 256  # A SparseANOVA divides its sinusoids, since its terms' errors average out.
MAX_MISFIT = 0.05  # Relative, of a mixture of waves from any Taylor coefficient of a zonal kernel.

Function = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Basis:
    """`values` gives φ as [N, L] for sliced rows, and `scales` holds s.

    Plane waves φ = a(x)·cos(ω·e(x) + phase) keep their `frequencies` and `phases`. On a sphere,
    `polynomials` [L, degrees] may add a series in ω·e/|ω| to each cosine.
    """

    values: Function
    scales: Array
    frequencies: Any = None
    phases: Any = None
    polynomials: Any = None


@dataclass(frozen=True)
class Sampling:
    """How many random sinusoids to give each kernel, and their source."""

    count: int
    rng: np.random.Generator


def refusal(subject: str) -> TypeError:
    return TypeError(
        f"No fixed functions can be drawn {subject}. Use the model's `predict_f_samples`, which "
        "draws jointly at the rows that you give it."
    )


def basis_of(kernel: Kernel, width: int, sampling: Sampling) -> Basis:
    """The basis of a kernel on `width` sliced columns. White noise is no function, and has none."""
    if names := changes(kernel):
        raise refusal(f"from a {type(kernel).__name__}, which redefines {', '.join(names)}")
    return _basis(kernel, width, sampling)


def _composed(outer: Function, inner: Function, X: tf.Tensor) -> tf.Tensor:
    return outer(inner(X))


def after(inner: Function, basis: Basis) -> Basis:
    """The basis φ(inner(x))."""
    return Basis(partial(_composed, basis.values, inner), basis.scales)


def _of_part(kernel: Kernel, width: int, sampling: Sampling) -> Basis:
    basis = basis_of(kernel, len(seen_columns(kernel, width)), sampling)
    return after(partial(sliced, kernel), basis)


def _side_by_side(functions: Sequence[Function], X: tf.Tensor) -> tf.Tensor:
    return tf.concat([function(X) for function in functions], 1)


def added(bases: Sequence[Basis]) -> Basis:
    """The basis of a sum of kernels."""
    values = partial(_side_by_side, [basis.values for basis in bases])
    return Basis(values, np.concatenate([basis.scales for basis in bases]))


def _pairs(left: Function, right: Function, i: Array, j: Array, X: tf.Tensor) -> tf.Tensor:
    return tf.gather(left(X), i, axis=1) * tf.gather(right(X), j, axis=1)


def _multiplied(sampling: Sampling, left: Basis, right: Basis) -> Basis:
    """Every product of two functions or, if those are too many, a sample that favours the large."""
    sizes, scales = (len(left.scales), len(right.scales)), (left.scales, right.scales)
    if sizes[0] * sizes[1] <= (count := max(4 * sampling.count, *sizes)):
        i, j = np.indices(sizes).reshape(2, -1)
        products = left.scales[i] * right.scales[j]
    else:
        i, j = (sampling.rng.permutation(stratified(s, count, sampling.rng)) for s in scales)
        products = np.sqrt(left.scales[i] * right.scales[j] * np.prod([*map(sum, scales)]) / count)
    return Basis(partial(_pairs, left.values, right.values, i, j), products)


def _sinusoids(embed: Callable[..., Any], nodes: Array, X: tf.Tensor) -> tf.Tensor:
    e, amplitude = embed(X)
    # Trigonometry is most of a draw's cost, and a half angle's tangent gives both cosine and sine.
    tangents = tf.tan(e @ (nodes.T / 2))
    raised = 2 / (1 + tf.square(tangents))
    values = tf.concat([raised - 1, raised * tangents], 1)
    return values if amplitude is None else values * amplitude[:, None]


def _waves(embed: Callable[..., Any], nodes: Array, variances: Array) -> Basis:
    """The cosines of all nodes, and then their sines. `embed` gives e(x), and a(x) or None."""
    scales, phases = np.tile(np.sqrt(variances), 2), np.repeat([0, -np.pi / 2], len(nodes))
    return Basis(partial(_sinusoids, embed, nodes), scales, np.tile(nodes, (2, 1)), phases)


def _tail_probabilities(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """One from each stratum, in random order, and their importance weights up to a factor."""
    uniform = (rng.permutation(count) + 1 - rng.random(count)) / count
    return np.maximum(uniform**TILT, 1e-15), uniform ** (TILT - 1)


def _frequencies(spectrum: Spectrum, dim: int, sampling: Sampling) -> tuple[Array, Array]:
    """Nodes in orthogonal blocks, with stratified lengths, and weights that sum to 1."""
    count, rng = sampling.count // 2, sampling.rng
    directions = random_nodes(dim, count, method="orthogonal", seed=rng).nodes
    signs = rng.choice([-1, 1], (count, 1))  # A rule counts ±ω as one, and may favour either.
    directions = signs * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    tails, weights = _tail_probabilities(count, rng)
    if isinstance(spectrum, Matern):  # |ω|²/dim has an F distribution.
        squares = dim * stats.f.isf(tails, dim, 2 * spectrum.nu)
    else:
        squares = stats.chi2.isf(tails, dim)
    if isinstance(spectrum, RationalQuadratic):
        tails, of_scales = _tail_probabilities(count, rng)
        squares, weights = squares * spectrum.scale(1 - tails) ** 2, weights * of_scales
    return directions * np.sqrt(squares)[:, None], weights / weights.sum()


_SPECTRA = SPECTRUM_OF | {stock.Exponential: Matern(0.5)}


def _stationary_waves(
    kernel: Any, embed: Callable[..., Any], dim: int, sampling: Sampling
) -> Basis:
    spectrum: Any = next((s for cls, s in _SPECTRA.items() if isinstance(kernel, cls)), None)
    if isinstance(kernel, stock.RationalQuadratic):
        spectrum = RationalQuadratic(float(kernel.alpha))
    if spectrum is None:
        raise refusal(f"from a {type(kernel).__name__}")
    nodes, weights = _frequencies(spectrum, dim, sampling)
    nodes /= 1 + isinstance(kernel, stock.Exponential)  # It is exp(−r/2).
    return _waves(embed, nodes, weights * np.asarray(kernel.variance))


@singledispatch
def _basis(kernel: Kernel, width: int, sampling: Sampling) -> Basis:
    raise refusal(f"from a {type(kernel).__name__}")


def _scaled(kernel: Any, X: tf.Tensor) -> tuple[tf.Tensor, None]:
    return kernel.scale(X), None


@_basis.register
def _stationary(kernel: stock.Stationary, width: int, sampling: Sampling) -> Basis:
    if isinstance(kernel, stock.Cosine):
        nodes = np.full((1, width), 2 * np.pi)
        return _waves(partial(_scaled, kernel), nodes, np.ravel(kernel.variance))
    return _stationary_waves(kernel, partial(_scaled, kernel), width, sampling)


def _on_circles(kernel: stock.Periodic, X: tf.Tensor) -> tuple[tf.Tensor, None]:
    angles = 2 * np.pi * X / kernel.period
    return tf.concat([kernel.base_kernel.scale(f(angles)) / 2 for f in (tf.cos, tf.sin)], 1), None


@_basis.register
def _periodic(kernel: stock.Periodic, width: int, sampling: Sampling) -> Basis:
    # GPflow adds the columns' chords under a Matérn kernel, where a distance adds their squares.
    if changes(kernel.base_kernel) or (width > 1 and hasattr(kernel.base_kernel, "K_r")):
        raise refusal(f"from this Periodic {type(kernel.base_kernel).__name__}")
    return _stationary_waves(kernel.base_kernel, partial(_on_circles, kernel), 2 * width, sampling)


def _growing(kernel: Any, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    e = kernel.scale(X)
    return e, tf.exp(tf.reduce_sum(e * e, 1) / 2)


@_basis.register(ExpDotProduct)
@_basis.register(CoshDotProduct)
def _exponential(kernel: Any, width: int, sampling: Sampling) -> Basis:
    """exp(x·x′) is the squared exponential times exp(|x|²/2)·exp(|x′|²/2), and cosh its cosines."""
    nodes, weights = _frequencies(GAUSSIAN, width, sampling)
    basis = _waves(partial(_growing, kernel), nodes, weights * np.asarray(kernel.variance))
    is_kept = (basis.phases == 0) | isinstance(kernel, ExpDotProduct)
    return replace(basis, scales=basis.scales * is_kept)


def _on_sphere(kernel: Any, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return kernel.embed(on_its_sphere(kernel, X))


@_basis.register(ZonalMatern)
@_basis.register(ZonalSquaredExponential)
def _chordal(kernel: Any, width: int, sampling: Sampling) -> Basis:
    """These are stationary kernels of the space that holds the sphere."""
    spectrum = Matern(kernel.nu) if isinstance(kernel, ZonalMatern) else GAUSSIAN
    nodes, weights = _frequencies(spectrum, kernel.sphere_dim, sampling)
    return _waves(partial(_on_sphere, kernel), nodes / float(kernel.chordal_lengthscale), weights)


def _with_polynomials(kernel: Kernel, waves: Basis, X: tf.Tensor) -> tf.Tensor:
    e, amplitude, _ = ridge_expansion(kernel, X.shape[1]).embed(on_its_sphere(kernel, X))
    return waves_at(waves, e) * amplitude[:, None]


def waves_at(basis: Basis, e: tf.Tensor) -> tf.Tensor:
    """[N, L]: a basis of plane waves at unit vectors, without the amplitude."""
    angles = e @ basis.frequencies.T
    values = tf.cos(angles + basis.phases)
    if basis.polynomials is None:
        return values
    terms = each_degree(
        angles / np.linalg.norm(basis.frequencies, axis=1), e.shape[1], NUM_EXACT - 1
    )
    return sum(map(operator.mul, terms, basis.polynomials.T), values)


@_basis.register(NeuralKernel)
@_basis.register(stock.ArcCosine)
def _network(kernel: Kernel, width: int, sampling: Sampling) -> Basis:
    expansion: Any = ridge_expansion(kernel, width)
    dim, count, rng = expansion.sphere_dim, sampling.count, sampling.rng
    weights, errors = zip(*(mixture(expansion.profile, parity) for parity in (0, 1)), strict=True)
    if max(errors) > MAX_MISFIT:
        raise refusal(f"from this {type(kernel).__name__}, which is no mixture of plane waves")
    # The root gives the faint, short waves more than their share of the draws.
    masses, rates = np.hstack(weights), np.tile(RATES, 2)
    shares = np.sqrt(masses * special.gammainc(NUM_EXACT, rates))
    shares /= shares.sum()
    chosen = stratified(shares, count, rng)
    nodes, importances = _frequencies(GAUSSIAN, dim, Sampling(2 * count, rng))
    frequencies, phases = nodes * rates[chosen, None] ** 0.5, -np.pi / 2 * (chosen >= len(RATES))
    scales = np.sqrt(masses[chosen] / shares[chosen] * importances)
    exact = np.sqrt(expansion.coefficients(NUM_EXACT - 1) * multiplicities(dim, NUM_EXACT) / count)
    polynomials = exact / scales[:, None] - by_degree(frequencies, phases, NUM_EXACT)
    waves = Basis(_itself, scales, frequencies, phases, polynomials)
    return replace(waves, values=partial(_with_polynomials, kernel, waves))


def all_harmonics(kernel: Any) -> SphericalHarmonicFeatures:
    """Those that span a ZonalSpectrum."""
    counts = [num_harmonics(kernel.sphere_dim, n) for n in range(kernel.max_degree + 1)]
    if sum(counts) > MAX_HARMONICS:
        raise refusal(f"from a ZonalSpectrum with over {MAX_HARMONICS:,} harmonics")
    return SphericalHarmonicFeatures(kernel.input_dim, counts)


def _harmonics(kernel: ZonalSpectrum, X: tf.Tensor) -> tf.Tensor:
    return tf.transpose(all_harmonics(kernel).evaluate(kernel, on_its_sphere(kernel, X)))


@_basis.register
def _spectrum(kernel: ZonalSpectrum, width: int, sampling: Sampling) -> Basis:
    return Basis(partial(_harmonics, kernel), np.ones(all_harmonics(kernel).num_inducing))


def _ones(count: int, X: tf.Tensor) -> tf.Tensor:
    return tf.ones_like(X[:, :1]) * np.ones(count)


def _constant(variances: Any) -> Basis:
    return Basis(partial(_ones, np.size(variances)), np.sqrt(np.ravel(variances)))


@_basis.register(stock.Constant)
@_basis.register(stock.White)
def _static(kernel: Any, width: int, sampling: Sampling) -> Basis:
    return _constant(np.asarray(kernel.variance) * isinstance(kernel, stock.Constant))


def _itself(X: tf.Tensor) -> tf.Tensor:
    return X


def _power(basis: Basis, degree: int, sampling: Sampling) -> Basis:
    return reduce(partial(_multiplied, sampling), [basis] * degree, _constant(1.0))


@_basis.register
def _power_series(kernel: PowerSeries, width: int, sampling: Sampling) -> Basis:
    powers = [_power(Basis(kernel.scale, np.ones(width)), n, sampling) for n in kernel.degrees]
    heights = np.sqrt(kernel.variance * kernel.positive_coefficients)
    return added([replace(p, scales=h * p.scales) for p, h in zip(powers, heights, strict=True)])


@_basis.register
def _polynomial(kernel: stock.Linear, width: int, sampling: Sampling) -> Basis:
    line = Basis(_itself, np.sqrt(kernel.variance) * np.ones(width))
    if not isinstance(kernel, stock.Polynomial):
        return line
    if kernel.degree < 1 or kernel.degree % 1:
        raise refusal(f"from a Polynomial of degree {kernel.degree}")
    return _power(added([line, _constant(kernel.offset)]), int(kernel.degree), sampling)


def _look_up(table: Array, X: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, tf.cast(X[:, 0], tf.int32))


@_basis.register
def _coregion(kernel: stock.Coregion, width: int, sampling: Sampling) -> Basis:
    root = np.hstack([kernel.W, np.diag(np.sqrt(kernel.kappa))])
    return Basis(partial(_look_up, root), np.ones(root.shape[1]))


@_basis.register
def _sum(kernel: stock.Sum, width: int, sampling: Sampling) -> Basis:
    return added([_of_part(k, width, sampling) for k in kernel.kernels])


@_basis.register
def _product(kernel: stock.Product, width: int, sampling: Sampling) -> Basis:
    factors = [_of_part(k, width, sampling) for k in kernel.kernels]
    return reduce(partial(_multiplied, sampling), factors)


def _terms(kernel: Kernel, width: int, sampling: Sampling) -> list[Basis]:
    """A basis for each subset of a SparseANOVA. Any other kernel is its own only term."""
    if not isinstance(kernel, SparseANOVA):
        return [basis_of(kernel, width, sampling)]
    sampling = replace(sampling, count=max(sampling.count // len(kernel.columns), MIN_PER_TERM))
    bases = (basis_of(kernel.term(i), len(row), sampling) for i, row in enumerate(kernel.columns))
    return [after(partial(kernel.inputs, index=i), basis) for i, basis in enumerate(bases)]


@_basis.register
def _anova(kernel: SparseANOVA, width: int, sampling: Sampling) -> Basis:
    return added(_terms(kernel, width, sampling))


def through_body(kernel: DeepKernel, top: Basis) -> Basis:
    """The basis of a DeepKernel from its top kernel's, which comes first and takes whole rows."""
    outside = Basis(kernel.outside, np.ones(1 if kernel.range is None else kernel.range.shape[1]))
    return added([after(kernel.embed, top), outside])


@_basis.register
def _deep(kernel: DeepKernel, width: int, sampling: Sampling) -> Basis:
    outputs = kernel.embed(tf.zeros([1, width], tf.float64)).shape[1]
    return through_body(kernel, _of_part(kernel.kernel, outputs, sampling))


@_basis.register
def _neurons(kernel: NeuronKernel, width: int, sampling: Sampling) -> Basis:
    outside = Basis(kernel.outside, np.full(width, np.sqrt(kernel.variance)))
    return added([Basis(kernel.feature_map, np.ones(kernel.rank)), outside])


def _faded(kernel: QuadratureKernel, terms: list[Basis], X: tf.Tensor) -> tf.Tensor:
    """The finite parts, and then each term's own basis times the share that they leave to it."""
    *finite, shares = kernel._parts(kernel.structure(), X)
    heights = safe_sqrt(shares, 1e-13)
    return tf.concat(
        [*finite, *(t.values(X) * heights[:, i, None] for i, t in enumerate(terms))], 1
    )


@_basis.register
def _quadrature(kernel: QuadratureKernel, width: int, sampling: Sampling) -> Basis:
    terms = []
    for k in signals_of(kernel.kernel).values():
        seen = len(seen_columns(k, width))
        if isinstance(k, stock.Linear | Trend):  # A line's slopes and level are exact terms.
            terms += [_constant(0.0)] * (seen + isinstance(k, Trend))
        else:
            terms += [after(partial(sliced, k), term) for term in _terms(k, seen, sampling)]
    if len(terms) != len(kernel.structure().terms):
        raise refusal("from a QuadratureKernel with a product of several terms")
    detail = kernel._parts(kernel.structure(), tf.zeros([1, width], tf.float64)).remainder
    scales = np.hstack([np.ones(kernel.rank + detail.shape[1]), *(term.scales for term in terms)])
    return Basis(partial(_faded, kernel, terms), scales)
