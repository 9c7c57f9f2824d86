"""A prior for the detail above a term's highest node, as far as its sinusoids can imitate that.

Some combinations of the sinusoids φ lie almost wholly in the gaps between the rows. With huge
weights, they follow finer detail among the rows. If the prior has no other way to explain that
detail, training raises the variance without limit, and the mean swings in the gaps.

So finer sinusoids are regressed on φ over the rows, with the coefficients U. With a the weights,
and their least as the power of the detail, the term becomes

    f = φ √a w + c(x) √(min a) φ U e,    w, e ~ N(0, I)

The second part vanishes as the features come to suffice. On the rows c is 1 and both parts lie in
the span of φ, so M features still give a tight bound.

Off the rows the imitation fails, and a few probes ψ measure that. They are sinusoids at twice some
outer nodes, and are regressed on φ too, with the coefficients V. c falls where ρ = |ψ − φV|² is
larger than on any row, and the exact kernel then takes the detail over.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import linalg

from ...inputs import Array
from ...quadrature.rule import cos_and_sin
from .basis import FourierBasis

ROUNDING = 1e-12  # Of the largest eigenvalue of ΦᵀΦ.
ROOM = 1e-6  # Added to ρ on the rows, so that rounding puts none of them in a gap.
BLOCK_ROWS, MAX_PROBES = 1024, 16


def detail_table(basis: FourierBasis, X: Array, rng: np.random.Generator) -> Array:
    """[F, 3 + 2(2P + K)], or no columns if no term has detail.

    The first two columns have the variance of the detail over min a, and the largest ρ on a row.
    The third lists the probes' nodes, from 1. V and U follow for each cosine, and then each sine.
    """
    X, notes = X - basis.centre, np.zeros((len(basis.nodes), 3))
    is_phase = np.arange(basis.points.shape[1]) >= X.shape[1]
    X = np.c_[X, X @ basis.fundamentals.T]  # With the phase of each cycle.
    blocks, places, probes = [], list[int](), list[int]()
    for term in range(len(basis.margins)):
        nodes = basis.points[own := np.flatnonzero(basis.terms == term)]
        # A Cosine has only the harmonic 1, and no detail.
        if np.any(np.abs(nodes) > is_phase):
            highest = np.abs(nodes).max(0)
            outer = np.argsort(-np.sum((nodes / (highest + 1e-300)) ** 2, 1), kind="stable")
            outer = outer[: (len(own) + 1) // 2 : 1 + len(own) // (2 * MAX_PROBES)]
            variance, finer = np.count_nonzero(highest) * len(own) / 2, _finer(nodes, is_phase, rng)
            U, V, largest = _imitation(X, nodes, finer, variance, 2 * nodes[outer])
            notes[own, :2] = variance, largest
            blocks.append((*np.hsplit(V, 2), U))
            places += [*own, *own + len(notes)]
            probes += [*own[outer] + 1]
    if not blocks:
        return notes[:, :0]
    notes[: len(probes), 2] = probes
    of_cosines, of_sines, U = (linalg.block_diag(*each) for each in zip(*blocks, strict=True))
    unused = np.zeros((len(U), _most_probes(len(notes), len(basis.margins)) - len(probes)))
    stacked = np.c_[of_cosines, unused, of_sines, unused, U]
    whole = np.zeros((2 * len(notes), stacked.shape[1]))
    whole[places] = stacked
    return np.c_[notes, np.hstack(np.split(whole, 2))]


def _most_probes(num_nodes: int, num_terms: int) -> int:
    """P. It follows from shapes alone, as XLA needs."""
    return min((num_nodes + num_terms) // 2, MAX_PROBES * num_terms)


def _finer(nodes: Array, is_phase: Array, rng: np.random.Generator) -> Array:
    """The tail of a Matérn spectrum with ν = 1, which carries on from the last node.

    On d axes it has the variance of F·d/2 such nodes, and a share 1/r² of that beyond r times
    their frequency.
    """
    highest, count = np.abs(nodes).max(0), 2 * len(nodes) + 32
    finer = rng.normal(size=(count, len(highest))) * (highest > 0)
    shares = (np.arange(count) + 0.5) / count
    finer *= highest / np.sqrt(np.sum(finer**2, 1) * shares)[:, None]
    return np.where(is_phase, finer.round(), finer)


def _imitation(
    X: Array, nodes: Array, finer: Array, variance: float, probes: Array
) -> tuple[Array, Array, float]:
    """U for the directions in which the detail outweighs the last node, V, and the largest ρ."""
    U, V = np.hsplit(_regression(X, np.ones(len(X)), nodes, finer, probes), [2 * len(finer)])
    directions, sizes, _ = np.linalg.svd(U * np.sqrt(variance / len(finer)), full_matrices=False)
    # ρ peaks at the edge of the rows, which would hide a small gap. Weights of ρ level it.
    V = _regression(X, _misses(X, nodes, probes, V), nodes, probes)
    return (directions * sizes)[:, sizes > 1], V, _misses(X, nodes, probes, V).max()


def _regression(X: Array, weights: Array, nodes: Array, *targets: Array) -> Array:
    """The coefficients of the sinusoids of `targets` on those of `nodes`."""
    parts = zip(np.split(weights, _cuts(X)), _blocks(X, nodes, *targets), strict=True)
    sums = sum((w * each[0].T) @ np.hstack(each) for w, each in parts)
    gram, cross = np.hsplit(sums, [2 * len(nodes)])
    return np.linalg.solve(gram + ROUNDING * np.linalg.norm(gram) * np.eye(len(gram)), cross)


def _misses(X: Array, nodes: Array, probes: Array, V: Array) -> Array:
    """ρ at each row."""
    return ROOM + np.hstack([np.sum((B - A @ V) ** 2, 1) for A, B in _blocks(X, nodes, probes)])


def _cuts(X: Array) -> range:
    return range(BLOCK_ROWS, len(X), BLOCK_ROWS)


def _blocks(X: Array, *frequencies: Array) -> Iterator[list[Array]]:
    for rows in np.split(X, _cuts(X)):
        yield [np.hstack(cos_and_sin(rows @ each.T)) for each in frequencies]


class Parts(NamedTuple):
    """At some rows. The kernel is the inner products of the first two, plus r r′ k."""

    features: tf.Tensor
    """[..., M]."""
    remainder: tf.Tensor
    """[..., K]."""
    exact: tf.Tensor
    """[..., T]: r², as a share of each term's variance."""


def with_detail(
    angles: tf.Tensor,
    sinusoids: tf.Tensor,
    log_shares: tf.Tensor,
    terms: tf.Tensor,
    heights: tf.Tensor,
    table: tf.Tensor,
) -> Parts:
    """Each term keeps its variance. Detail that c has dropped goes to the exact kernel.

    With Ũ = √(min a / a)·U, the features' weights are w + Ũe, whitened. The root of I + ŨŨᵀ that
    does so is I + Ũ (L + I)⁻¹ Ũᵀ, where LLᵀ = I + ŨᵀŨ. The remainder is the rest of w.

    :param angles: of the nodes, as [..., F].
    :param sinusoids: φ, as [..., M].
    :param log_shares: [M], log a over its term's variance.
    :param terms: [M], the term of each feature.
    :param heights: [..., T], a factor on each term's features.
    :param table: from `detail_table`. With no columns, there is no detail.
    """
    count, origins = heights.shape[-1], 2 * table.shape[0] - terms.shape[0]
    P = _most_probes(F := table.shape[0], count)
    table = tf.pad(table, [[0, 0], [0, tf.maximum(3 + 4 * P - tf.shape(table)[1], 0)]])
    half = (tf.shape(table)[1] - 3) // 2
    both = tf.concat([table[:, 3 : 3 + half], table[origins:, 3 + half :]], 0)
    V, U = both[:, : 2 * P], both[:, 2 * P :]
    owners = tf.sign(tf.math.unsorted_segment_sum(U**2, terms, count))  # [T, K]
    details, limits = (tf.math.unsorted_segment_max(table[:, j], terms[:F], count) for j in (0, 1))
    least = tf.math.unsorted_segment_min(log_shares, terms, count)

    probes = tf.one_hot(tf.cast(table[:P, 2], tf.int32) - 1, F, dtype=tf.float64, axis=0)
    doubled = 2 * _times(angles, probes)
    misses = tf.concat([tf.cos(doubled), tf.sin(doubled)], -1) - _times(sinusoids, V)
    probed = tf.math.unsorted_segment_sum(tf.tile(probes, [1, 2]), terms[:F], count)  # [T, 2P]
    c = 1 / tf.maximum(_times(misses**2, tf.transpose(probed)) / (limits + 1e-100), 1)
    imitation = _times(sinusoids, U)
    # In a gap, the imitation's own error comes on top of the detail.
    in_gaps = tf.exp(least) * (1 - c**2) * 2 * details
    variances = tf.exp(least) * c**2 * _times(imitation**2, tf.transpose(owners)) + in_gaps
    heights *= tf.math.rsqrt(1 + variances)

    U *= tf.exp((tf.gather(least, terms) - log_shares) / 2)[:, None]
    eye, powers = tf.eye(tf.shape(U)[1], dtype=U.dtype), _times(tf.exp(least / 2), owners)
    L = tf.linalg.cholesky(eye + tf.matmul(U, U, transpose_a=True))
    mixing = powers[:, None] * tf.linalg.triangular_solve(L + eye, tf.transpose(U))
    inverse = tf.linalg.triangular_solve(L, eye, adjoint=True)
    dropped = _times(_times(1 - c, owners) * imitation, inverse)
    change = _times(_times(c, owners) * imitation - dropped, mixing)
    features = (sinusoids * tf.exp(log_shares / 2) + change) * tf.gather(heights, terms, axis=-1)
    remainder = dropped * _times(heights, owners * powers)
    return Parts(features, remainder, in_gaps / (1 + variances))


def _times(A: tf.Tensor, B: tf.Tensor) -> tf.Tensor:
    return tf.tensordot(A, B, 1)
