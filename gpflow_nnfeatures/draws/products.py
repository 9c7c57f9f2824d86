"""What the inducing variables u = ⟨g, z⟩ read from each function φ of a prior's basis."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel
from scipy.linalg import block_diag

from ..expansions.pools import seen_columns, sliced
from ..expansions.remedies import SPHERICAL
from ..expansions.ridge import ridge_expansion
from ..expansions.ridge_functions import flatten, pool_rows
from ..inducing_variables.base import Features
from ..inducing_variables.concatenated import ConcatenatedFeatures, Part, size_of
from ..inducing_variables.finite_rank import FiniteRankFeatures
from ..inducing_variables.harmonics import SphericalHarmonicFeatures
from ..inducing_variables.neurons import NeuronFeatures
from ..inducing_variables.wave_forms import Windowed
from ..inducing_variables.waves import WaveFeatures
from ..inputs import Array
from ..kernels import SparseANOVA, ZonalSpectrum
from ..kernels.base import signals_of
from ..polynomials.harmonics import harmonics
from ..polynomials.series import series
from .priors import (
    Basis,
    Sampling,
    added,
    after,
    all_harmonics,
    basis_of,
    refusal,
    through_body,
    waves_at,
)
from .spheres import NUM_EXACT, by_degree


class Joint(NamedTuple):
    """A basis on whole rows, ⟨φ, z⟩ as [M, L], and ⟨z, z⟩. The rest of Kuu's diagonal is noise."""

    basis: Basis
    products: Array
    squared_norms: Array


def joint_prior(parts: Sequence[Part], kernel: Kernel, sampling: Sampling) -> Joint:
    """The prior of f and of the inducing variables of `parts`, which all cover `kernel`."""
    if isinstance(parts[0], Features):
        kernel = parts[0].covered(kernel)
    if all(isinstance(part, Features) and part.is_last_layer(kernel) for part in parts):
        top = joint_prior(parts, kernel.kernel, sampling)
        basis = after(kernel.sliced, through_body(kernel, top.basis))
        padding = len(basis.scales) - len(top.basis.scales)
        return Joint(basis, np.pad(top.products, [(0, 0), (0, padding)]), top.squared_norms)
    if len(parts) == 1 and isinstance(parts[0], ConcatenatedFeatures):
        return _concatenated(parts[0], kernel, sampling)
    basis = basis_of(kernel, _width(parts[0], kernel), sampling)
    products, norms = zip(*(_read(part, kernel, basis) for part in parts), strict=True)
    return Joint(after(partial(sliced, kernel), basis), np.vstack(products), np.hstack(norms))


def _width(part: Any, kernel: Any) -> int:
    if isinstance(part, InducingPoints):
        return len(seen_columns(kernel, part.Z.shape[1]))
    if not isinstance(part, Features):
        raise refusal(f"with {type(part).__name__}")
    return part.input_dim or getattr(kernel, "input_dim", None) or 0


def _concatenated(features: ConcatenatedFeatures, kernel: Kernel, sampling: Sampling) -> Joint:
    covered, signals = features.part_kernels(kernel), signals_of(kernel)
    owners = np.array([index for index, _ in covered])
    if set(owners) != set(signals):
        raise refusal("from a Sum with a summand that no features cover")
    joints = [
        joint_prior([features.parts[i] for i in np.flatnonzero(owners == index)], k, sampling)
        for index, k in signals.items()
    ]
    bases, products, norms = zip(*joints, strict=True)
    by_summand = np.argsort(np.repeat(owners, list(map(size_of, features.parts))), kind="stable")
    rows, scales = np.argsort(by_summand), features.scales(covered).numpy()
    stacked = block_diag(*products)[rows] * scales[:, None]
    return Joint(added(bases), stacked, np.hstack(norms)[rows] * scales**2)


def _read(part: Any, kernel: Kernel, basis: Basis) -> tuple[Any, Any]:
    """⟨φ, z⟩ and ⟨z, z⟩, by ⟨k(w, ·), g⟩ = g(w) wherever z is made of such units."""
    if isinstance(part, InducingPoints):
        Z = tf.convert_to_tensor(part.Z)
        return basis.values(sliced(kernel, Z)), np.diag(kernel(Z, Z))
    if part.innermost(kernel) is not kernel:
        raise refusal(f"with these {type(part).__name__} under {type(kernel).__name__}")
    if isinstance(part, NeuronFeatures) and part.are_units:
        centres, weights = part.units(kernel)

        def pooled(values: tf.Tensor) -> tf.Tensor:
            return pool_rows(tf.reshape(weights, [-1, 1]) * values, *weights.shape)

        gram = pooled(tf.transpose(part.evaluate(kernel, centres)))
        return pooled(basis.values(centres)), np.diag(gram)
    return _products(part, kernel, basis), np.ones(part.num_inducing)


def _products(features: Any, kernel: Any, basis: Basis) -> Any:
    if isinstance(features, FiniteRankFeatures):  # A finite-rank kernel's own φ come first.
        kept = getattr(features, "kept", None)
        return _picks(np.arange(features.num_inducing) if kept is None else kept, basis)
    if isinstance(kernel, ZonalSpectrum) and isinstance(features, NeuronFeatures):
        return tf.transpose(all_harmonics(kernel).cross(features, kernel))
    if isinstance(kernel, ZonalSpectrum) and isinstance(features, SphericalHarmonicFeatures):
        starts = np.cumsum([0, *all_harmonics(kernel).counts[:-1]])
        places = [start + np.arange(n) for start, n in zip(starts, features.counts, strict=False)]
        return _picks(np.hstack(places), basis, features.num_inducing)
    is_on_sphere = isinstance(kernel, SPHERICAL) and not isinstance(kernel, ZonalSpectrum)
    if is_on_sphere and isinstance(features, NeuronFeatures):
        return _of_ridges(features.layer(kernel), basis)
    if is_on_sphere and isinstance(features, SphericalHarmonicFeatures):
        return _of_harmonics(features, kernel, basis)
    if isinstance(features, WaveFeatures) and not isinstance(kernel, SparseANOVA | ZonalSpectrum):
        form, waves = features.form, features.waves(0)
        if isinstance(form, Windowed):
            return form.read(kernel, waves, basis.frequencies, basis.phases)
        return _of_ridges(form.layer(kernel, waves), basis)
    raise refusal(f"with these {type(features).__name__} under {type(kernel).__name__}")


def _picks(places: Any, basis: Basis, count: int | None = None) -> Array:
    """Rows of the identity, and after them rows of zeros up to `count`."""
    picks = np.zeros((count or np.size(places), len(basis.scales)))
    picks[np.arange(np.size(places)), np.asarray(places).astype(int)] = 1
    return picks


def _by_degree(basis: Basis, degree: int) -> tuple[Array, Array]:
    """Directions v [L, dim] and s [L, degree + 1], with which each wave is Σₙ sₙPₙ(v·e)."""
    s = by_degree(basis.frequencies, basis.phases, degree + 1)
    if basis.polynomials is not None:
        s[:, :NUM_EXACT] += basis.polynomials[:, : degree + 1]
    return basis.frequencies / np.linalg.norm(basis.frequencies, axis=1, keepdims=True), s


def _of_ridges(layer: Any, basis: Basis) -> tf.Tensor:
    """A ridge function reads degree n of g at its direction, with the weight γ + βₙ."""
    z = flatten(layer.unit_ridges())
    products = tf.zeros([], tf.float64)
    if z.gamma is not None:
        products += z.gamma[:, None] * waves_at(basis, z.w)
    if z.beta is not None:
        directions, s = _by_degree(basis, z.beta.shape[1] - 1)
        products += series(z.w @ directions.T, layer.space.dim, z.beta, tf.constant(s))
    return pool_rows(products, *layer.ridges.w.shape[:2])


def _of_harmonics(features: SphericalHarmonicFeatures, kernel: Kernel, basis: Basis) -> Any:
    """A harmonic z of degree n reads z(v)·sₙ/cₙ."""
    top, degrees = len(features.counts) - 1, features.degrees
    directions, s = _by_degree(basis, top)
    c = ridge_expansion(kernel, features.input_dim).coefficients(top)
    weights = tf.math.reciprocal_no_nan(tf.sqrt(tf.gather(c, degrees)))
    return (
        harmonics(tf.constant(directions), tuple(features.counts.tolist()), weights) * s.T[degrees]
    )
