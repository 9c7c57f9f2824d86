"""A kernel as k(x, x′) = Σₗ sₗ² φₗ(x) φₗ(x′): exactly, or on average over random sinusoids φ.

With standard normal weights θ, g = Σₗ θₗ sₗ φₗ is then a draw from the prior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce, singledispatch
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow import kernels as stock
from gpflow.kernels import Kernel
from scipy.special import chdtri

from ..expansions.overrides import changes
from ..expansions.pools import on_its_sphere, seen_columns, sliced
from ..inducing_variables.harmonics import MAX_HARMONICS, SphericalHarmonicFeatures
from ..inputs import Array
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
from ..polynomials.profiles import safe_sqrt
from ..polynomials.recurrences import num_harmonics
from ..quadrature.sampling import random_nodes
from ..quadrature.spectrum import GAUSSIAN, Matern, RationalQuadratic, Spectrum

# What the features leave to g lies in the tail of the spectrum. So a frequency's tail probability
# is drawn as this power of a uniform number, and importance weights undo that.
TILT = 3

Function = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Basis:
    """`values` gives φ as [N, L] for sliced rows, and `scales` holds s.

    Plane waves φ = a(x)·cos(ω·e(x) + phase) keep their `frequencies` and `phases`.
    """

    values: Function
    scales: Array
    frequencies: Any = None
    phases: Any = None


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
    """Every product of two functions, or where those are too many, an even sample of them."""
    sizes = len(left.scales), len(right.scales)
    count, share = 8 * sampling.count, 1.0
    if sizes[0] * sizes[1] <= count:
        i, j = np.indices(sizes).reshape(2, -1)
    else:
        i, j = (
            sampling.rng.permutation(np.resize(sampling.rng.permutation(n), count)) for n in sizes
        )
        share = count / (sizes[0] * sizes[1])
    values = partial(_pairs, left.values, right.values, i, j)
    return Basis(values, left.scales[i] * right.scales[j] / share**0.5)


def _cosines(embed: Callable[..., Any], frequencies: Array, phases: Array, X: Any) -> tf.Tensor:
    e, amplitude = embed(X)
    lifted = tf.concat([e, tf.ones_like(e[:, :1])], 1)
    values = tf.cos(lifted @ np.vstack([frequencies.T, phases]))
    return values if amplitude is None else values * amplitude[:, None]


def _waves(embed: Callable[..., Any], frequencies: Array, variances: Array) -> Basis:
    """A cosine and then a sine for each frequency. `embed` gives e(x), and a(x) or None."""
    frequencies, phases = np.tile(frequencies, (2, 1)), np.repeat([0, -np.pi / 2], len(variances))
    values = partial(_cosines, embed, frequencies, phases)
    return Basis(values, np.tile(np.sqrt(variances), 2), frequencies, phases)


def _frequencies(spectrum: Spectrum, dim: int, sampling: Sampling) -> tuple[Array, Array]:
    """Nodes in orthogonal blocks, with stratified lengths, and weights that average 1/count."""
    count, rng = sampling.count // 2, sampling.rng
    directions = random_nodes(dim, count, method="orthogonal", seed=rng).nodes
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    tilted, even = ((rng.permutation(count) + 1 - rng.random(count)) / count for _ in range(2))
    tails = np.maximum(tilted**TILT, 1e-15)
    lengths = np.sqrt(chdtri(dim, tails if spectrum == GAUSSIAN else even))
    nodes = directions * (lengths * spectrum.scale(1 - tails))[:, None]
    return nodes, TILT * tilted ** (TILT - 1) / count


_SPECTRA = {
    stock.SquaredExponential: GAUSSIAN,
    stock.Exponential: Matern(0.5),
    stock.Matern12: Matern(0.5),
    stock.Matern32: Matern(1.5),
    stock.Matern52: Matern(2.5),
}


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


@_basis.register
def _anova(kernel: SparseANOVA, width: int, sampling: Sampling) -> Basis:
    terms = [
        (partial(kernel.inputs, index=i), basis_of(kernel.term(i), len(columns), sampling))
        for i, columns in enumerate(kernel.columns)
    ]
    return added([after(*term) for term in terms])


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


def _faded(kernel: QuadratureKernel, exact: Function, X: tf.Tensor) -> tf.Tensor:
    """The sinusoids, and then the exact kernel's basis times the share that they leave to it."""
    features = kernel.feature_map(X)
    kept = tf.math.divide_no_nan(tf.reduce_sum(features**2, 1), kernel.term_variances(X)[:, 0])
    return tf.concat([features, safe_sqrt(1 - kept, 1e-13)[:, None] * exact(X)], 1)


@_basis.register
def _quadrature(kernel: QuadratureKernel, width: int, sampling: Sampling) -> Basis:
    if kernel.term_variances(tf.zeros([1, width], tf.float64)).shape[1] > 1:
        raise refusal("from a QuadratureKernel of several terms")
    (signal,) = signals_of(kernel.kernel).values()
    exact = _of_part(signal, width, sampling)
    return Basis(partial(_faded, kernel, exact.values), np.r_[np.ones(kernel.rank), exact.scales])
