"""Where neurons start.

The ELBO charges for the prior variance that the features leave unexplained. If that is most of it,
the quickest gain is to shrink the kernel to nothing, and training ends in pure noise. So default
neurons start as inducing points, and fixed ones where they explain the most.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import IsotropicStationary, Kernel
from scipy.cluster.vq import kmeans2

from ... import activations
from ...activations import Activation, ActivationLike, Learned, Polynomial
from ...duplicates import row_hashes
from ...expansions.layers import TAPER, fixed_layer, takes_bias
from ...expansions.pools import sliced, slices_first
from ...expansions.ridge import RidgeExpansion, check_width, has_expansion
from ...inputs import Array, as_matrix, check_count, subsample
from ...kernels.base import active_columns
from ...kernels.bodies import inverse_spreads
from ...polynomials.recurrences import MAX_DEGREE, num_harmonics
from ..base import MAX_FEATURES, Features
from ..nystrom import explained_share, share_of_prior
from .checks import checked_rows
from .indices import index_columns

LEARNED_POOL_SIZE = 2
KINKED_DEGREE, FIRST_GAIN = 6, 0.2
LEVEL_GAP = 10.0  # Between two values of an index, in the distances that k-means sees.
MAX_POOL_SIZE = 1024
MAX_NEURONS = 32_768  # Kuu takes an inner product for each pair of them.


def check_sizes(count: int, pool_size: int, max_degree: int) -> None:
    check_count(max_degree, "max_degree", 0, MAX_DEGREE)
    check_count(pool_size, "pool_size", 1, MAX_POOL_SIZE)
    check_count(count, "num_inducing", 1, MAX_FEATURES)
    check_count(count * pool_size, "num_inducing × pool_size", 1, MAX_NEURONS)


def start_neurons(
    make: Callable[..., Features],
    X: Any,
    kernel: Kernel,
    count: int,
    activation: ActivationLike,
    rng: np.random.Generator,
    max_degree: Any,
    pool_size: int | None,
) -> Features:
    """`make` is the constructor of NeuronFeatures."""
    sigma = activations.get(activation)
    is_learned = isinstance(sigma, Learned)
    if pool_size is None:
        pool_size = LEARNED_POOL_SIZE if is_learned else 1
    is_by_rule = max_degree is None or (max_degree == "lowest" and not is_learned)
    check_sizes(count, pool_size, 0 if is_by_rule else max_degree)
    size = max(5000, 20 * count)
    if is_learned and max_degree is None and not has_expansion(kernel):
        return _start_units(make, X, kernel, count, pool_size, size, rng)

    X, expansion = checked_rows(X, kernel)
    rows = subsample(X, size, rng)
    units = expansion.scale(tf.ones([1, X.shape[1]], tf.float64)).numpy()
    centres = _centres(_bulk(rows, expansion, count), units, count, pool_size, rng)
    if isinstance(sigma, Learned):
        return make(centres, None, sigma, max_degree, pool_size=pool_size)

    if activation == "polynomial" and expansion.degrees is not None:
        sigma = Polynomial(np.bincount(expansion.degrees).tolist())
    extra, gains = 0, None
    if is_by_rule and expansion.sphere_dim is not None:
        lowest = _lowest_ample_degree(expansion, expansion.sphere_dim, count)
        extra = _extra_degrees(sigma, expansion, lowest) if max_degree is None else 0
        max_degree = lowest + extra
        if extra and not sigma.is_smooth:
            gains = FIRST_GAIN ** np.maximum(np.arange(max_degree + 1) - lowest, 0)
    elif is_by_rule:
        max_degree = None
    # The search holds the kernel and the rows still, so their parts are computed once.
    embedded = expansion.embed(sample := tf.constant(subsample(rows, 500, rng)))
    still = replace(expansion, embed=lambda _: embedded, coefficients=cache(expansion.coefficients))
    prior = kernel(sample, full_cov=False, presliced=True)
    choices, weights = _fixed_candidates(expansion, sigma, centres, rng)
    mixing = tf.ones([count, pool_size], tf.float64)

    def score(choice: dict[str, Any]) -> float:
        w, bias = weights(**choice)
        pooled_bias = None if bias is None else tf.reshape(bias, mixing.shape)
        pooled_w = tf.reshape(w, [count, pool_size, -1])
        layer = fixed_layer(still, sigma, pooled_w, pooled_bias, mixing, max_degree or 0, gains)
        return share_of_prior(layer.gram(), layer.evaluate(sample), prior)

    best, share = _search(score, choices)
    reachable = explained_share(make(centres[::pool_size]), kernel, sample)
    if share < reachable / 2:
        warnings.warn(
            f"{type(sigma).__name__} neurons explain only {share:.0%} of this kernel's prior "
            f"variance, where default neurons explain {reachable:.0%}, so training may collapse "
            "to pure noise. Leave `activation` out, or join them with inducing points in "
            "ConcatenatedFeatures.",
            stacklevel=2,
        )
    w, bias = weights(**best)
    offset = None
    if expansion.is_lifted:
        w, bias, offset = w[:, :-1], w[:, -1] * float(expansion.lift_height), bias
    features: Any = make(
        w, bias, sigma, max_degree, pool_size=pool_size, offset=offset, gains=gains
    )
    if extra:
        # A checkpoint does not hold the degree. One of the lowest degree fails on this shape.
        features.b = gpflow.Parameter(bias[:, None])
    return features


def _start_units(
    make: Callable[..., Features],
    X: Any,
    kernel: Kernel,
    count: int,
    pool_size: int,
    size: int,
    rng: np.random.Generator,
) -> Features:
    """Default neurons of a kernel of which nothing is known but its values."""
    X = as_matrix(X)
    if slices_first(kernel):
        active_columns(kernel, X[:1])  # For its checks.
    X = np.asarray(sliced(kernel, X))
    rows, indices = subsample(X, size, rng), index_columns(kernel, X)
    if isinstance(kernel, IsotropicStationary):
        check_width(kernel.lengthscales, X.shape[1])
        units = 1 / np.asarray(kernel.lengthscales) * np.ones(X.shape[1])
    else:
        units = np.where(np.ptp(rows, axis=0) > 0, inverse_spreads(rows), 1)
    units[indices] = LEVEL_GAP
    centres = _centres(rows, units, count, pool_size, rng, indices)
    features: Any = make(centres, pool_size=pool_size, index_columns=indices)
    features.layer(kernel)  # A kernel that cannot take these rows says so now.
    return features


def _lowest_ample_degree(expansion: RidgeExpansion, dim: int, count: int) -> int:
    """The first degree from 2 that offers a dimension per neuron.

    Higher degrees weigh most in a neuron's norm and explain least. The choice must not depend on
    the seed, since a checkpoint does not hold it.
    """
    degrees = np.flatnonzero(expansion.coefficients(MAX_DEGREE).numpy() > TAPER).tolist()
    totals = accumulate(num_harmonics(dim, n) for n in degrees)
    ample = (n for n, total in zip(degrees, totals, strict=True) if n >= 2 and total >= count)
    return next(ample, degrees[-1])


def _extra_degrees(sigma: Activation, expansion: RidgeExpansion, lowest: int) -> int:
    """At the lowest degree, neurons span nearly a fixed space, and can hardly adapt.

    The series of a smooth σ falls fast, so two more degrees cost its norm little. A kink's would
    swamp it, and the fit would collapse to noise, so those start small and grow if they pay.
    """
    own = len(sigma.coefficients) - 1 if isinstance(sigma, Polynomial) else MAX_DEGREE
    top = min(own, max(expansion.degrees or [MAX_DEGREE]))
    wanted = 2 if sigma.is_smooth else max(KINKED_DEGREE - lowest, 2)
    return int(np.clip(top - lowest, 0, wanted))


def _bulk(X: Array, expansion: RidgeExpansion, count: int) -> Array:
    """The rows whose prior deviation is within Tukey's fence, if they outnumber the features.

    K-means gives outliers centres of their own. Where k(x, x) grows, such a neuron has a large
    variance that few batches inform, and one natural-gradient step can make q(u) indefinite.
    """
    e, deviation, _ = expansion.embed(tf.constant(X))
    if expansion.sphere_dim is None and not expansion.is_stationary:
        deviation = tf.sqrt(1 + tf.reduce_sum(tf.square(e), 1))
    low, high = np.quantile(deviation, [0.25, 0.75])
    bulk = X[deviation.numpy() <= high + 1.5 * (high - low)]
    return bulk if len(np.unique(row_hashes(bulk))) > count else X


def _centres(
    X: Array,
    units: Array,
    count: int,
    pool_size: int,
    rng: np.random.Generator,
    indices: Sequence[int] = (),
) -> Array:
    """[count·pool_size, D]: k-means centres of X·units, each with its pool close by.

    All lie between rows of X, so they are wherever the kernel is defined.
    """
    rows = distinct = np.unique(X, axis=0)
    if len(rows) > count:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            cluster = kmeans2(rows * units, subsample(rows, count, rng) * units, minit="matrix")[1]
    else:
        rows, cluster = np.resize(rows, (count, X.shape[1])), np.arange(count)
    order, sizes = np.argsort(cluster), np.bincount(cluster, minlength=count)[:, None]
    draws = sizes.cumsum(0) - sizes + rng.integers(np.maximum(sizes, 1), size=(count, pool_size))
    own = rows[order[draws % len(rows)]]
    sums = np.zeros((count, X.shape[1]))
    np.add.at(sums, cluster, rows)
    leaders = np.where(sizes, sums / np.maximum(sizes, 1), own[:, 0])[:, None]
    # Neurons that start together would never part, so each also leans to a row from anywhere.
    steps = 0.6 * (own - leaders) + 0.01 * (
        rows[rng.integers(len(rows), size=draws.shape)] - leaders
    )
    steps[: len(distinct), 0] = 0
    centres = leaders + steps
    centres[..., indices] = own[:, :1, indices]
    return centres.reshape(-1, X.shape[1])


def _fixed_candidates(
    expansion: RidgeExpansion, activation: Activation, centres: Array, rng: np.random.Generator
) -> tuple[dict[str, tuple[Any, ...]], Callable[..., tuple[Array, Any]]]:
    """The settings to try, and the function from a setting to the w and b of σ(w·e(x) + b)."""
    toward_data = expansion.scale(tf.constant(centres)).numpy()
    if expansion.is_lifted:
        height = float(expansion.lift_height)
        toward_data = np.column_stack([toward_data, np.full(len(centres), height)])
    directions = {"data": toward_data, "random": rng.standard_normal(toward_data.shape)}
    scatter = rng.uniform(-1, 1, len(centres))
    on_sphere = expansion.sphere_dim is not None

    def weights(direction: str, length: float, shift: float | None) -> tuple[Array, Any]:
        w = directions[direction]
        norms = np.linalg.norm(w, axis=1, keepdims=True) + 1e-12
        limit = 0.95 * getattr(activation, "max_norm", np.inf)
        w = w * (length / norms if on_sphere else np.minimum(length, limit / norms))
        bias = None if shift is None else length * (shift + 0.25 * scatter)
        return w, bias if on_sphere or bias is None else np.pi * scatter

    shifts = (0.0, -0.5, 0.5) if on_sphere else (0.0,)
    choices: dict[str, tuple[Any, ...]] = {
        "direction": ("data", "random"),
        "length": (1.0, 0.5, 2.0, 4.0, 8.0) if on_sphere else (1.0, 0.1, 0.25, 0.5),
        "shift": shifts if takes_bias(expansion, activation) else (None,),
    }
    return choices, weights


def _search(
    score: Callable[[dict[str, Any]], float], choices: dict[str, tuple[Any, ...]]
) -> tuple[dict[str, Any], float]:
    """Maximise `score` one setting at a time, from the first value of each."""
    best = {name: values[0] for name, values in choices.items()}
    best_score = score(best)
    for name, values in choices.items():
        for value in values[1:]:
            if (new_score := score({**best, name: value})) > best_score + 1e-9:
                best, best_score = {**best, name: value}, new_score
    return best, best_score
