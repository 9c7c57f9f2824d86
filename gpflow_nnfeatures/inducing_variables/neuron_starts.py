"""Where neurons start.

The ELBO charges for the prior variance that the features leave unexplained. If that is most of it,
the quickest gain is to shrink the kernel to nothing, and training ends in pure noise. So learned
neurons start as inducing points, and fixed ones where they explain the most.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from .. import activations
from ..activations import Activation, ActivationLike, Learned, Polynomial
from ..expansions.layers import TAPER, fixed_layer, takes_bias
from ..expansions.ridge import RidgeExpansion
from ..inputs import Array, check_count, row_keys, subsample
from ..polynomials.bases import MAX_DEGREE, num_harmonics
from .base import MAX_FEATURES, Features
from .starts import checked_rows, explained_share, k_means, share_of_prior

LEARNED_POOL_SIZE = 4
MAX_POOL_SIZE = 1024
MAX_NEURONS = 65_536  # Kuu takes an inner product for each pair of them.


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
    max_degree: int | None,
    pool_size: int | None,
) -> Features:
    """`make` is the constructor of NeuronFeatures."""
    X, expansion = checked_rows(X, kernel)
    sigma = activations.get(activation)
    if activation == "polynomial" and expansion.degrees is not None:
        sigma = Polynomial(np.bincount(expansion.degrees).tolist())
    if pool_size is None:
        pool_size = LEARNED_POOL_SIZE if isinstance(sigma, Learned) else 1
    check_sizes(count, pool_size, max_degree or 0)
    rows = subsample(X, max(5000, 20 * count), rng)
    centres = _centres(_bulk(rows, expansion, count), expansion, count, pool_size, rng)
    if isinstance(sigma, Learned):
        return make(centres, None, sigma, max_degree, pool_size=pool_size)

    if max_degree is None and expansion.sphere_dim is not None:
        max_degree = _lowest_ample_degree(expansion, expansion.sphere_dim, count)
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
        layer = fixed_layer(still, sigma, pooled_w, pooled_bias, mixing, max_degree or 0)
        return share_of_prior(layer.gram(), layer.evaluate(sample), prior)

    best, share = _search(score, choices)
    reachable = explained_share(make(centres[::pool_size], max_degree=0), kernel, sample)
    if 1 - share > max(1.5 * (1 - reachable), 0.1):
        warnings.warn(
            f"{type(sigma).__name__} neurons explain only {share:.0%} of this kernel's prior "
            f"variance, where learned ones explain {reachable:.0%}, so training may collapse to "
            'pure noise. Use activation="learned", or join them with inducing points in '
            "ConcatenatedFeatures.",
            stacklevel=2,
        )
    w, bias = weights(**best)
    if not expansion.is_lifted:
        return make(w, bias, sigma, max_degree, pool_size=pool_size)
    b = w[:, -1] * float(expansion.lift_height)
    return make(w[:, :-1], b, sigma, max_degree, pool_size=pool_size, offset=bias)


def _lowest_ample_degree(expansion: RidgeExpansion, dim: int, count: int) -> int:
    """The first degree from 2 that offers a dimension per neuron.

    Higher degrees weigh most in a neuron's norm and explain least. The choice must not depend on
    the seed, since a checkpoint does not hold it.
    """
    degrees = np.flatnonzero(expansion.coefficients(MAX_DEGREE).numpy() > TAPER).tolist()
    totals = accumulate(num_harmonics(dim, n) for n in degrees)
    ample = (n for n, total in zip(degrees, totals, strict=True) if n >= 2 and total >= count)
    return next(ample, degrees[-1])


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
    return bulk if len(np.unique(row_keys(bulk))) > count else X


def _centres(
    X: Array, expansion: RidgeExpansion, count: int, pool_size: int, rng: np.random.Generator
) -> Array:
    """[count·pool_size, D] in the data's units: k-means centres, each with its pool close by."""
    units = expansion.scale(tf.ones([1, X.shape[1]], tf.float64)).numpy()
    rows = np.unique(X, axis=0) * units
    if len(rows) > count:
        leaders, cluster = k_means(rows, count, rng)
        spread = 0.6 * (rows - leaders[cluster]).std(0)
    else:
        leaders = np.resize(rows, (count, X.shape[1]))
        spread = 0.1 * rows.std(0) if len(rows) > 1 else 0.1
    steps = spread * rng.standard_normal((count, pool_size, X.shape[1]))
    steps[: len(rows), 0] = 0
    return (leaders[:, None] + steps).reshape(-1, X.shape[1]) / units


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
