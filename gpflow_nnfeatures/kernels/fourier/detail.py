"""A prior for the detail above a term's highest node, as far as its sinusoids can imitate that.

Some combinations of the sinusoids φ lie almost wholly in the gaps between the rows. With huge
weights, they follow finer detail among the rows. If the prior has no other way to explain that
detail, training raises the variance without limit, and the mean swings in the gaps.

So finer sinusoids are regressed on φ over the rows, with the coefficients U. With a the weights,
and their least as the power of the detail, the term becomes

    f = φ √a w + c(x) √(min a) φ U e,    w, e ~ N(0, I)

c is 1 on the rows, and falls where φU outgrows its size on any of them. The second part vanishes
as the features come to suffice. On the rows both parts lie in the span of φ, so M features still
give a tight bound.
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
BLOCK_ROWS = 1024


def detail_table(basis: FourierBasis, X: Array, rng: np.random.Generator) -> Array:
    """[F, 1 + 2K]: the largest |φU|² on a row, then U for each node's cosine and for its sine."""
    X, limits = X - basis.centre, np.zeros(len(basis.nodes))
    is_phase = np.arange(basis.points.shape[1]) >= X.shape[1]
    X = np.c_[X, X @ basis.fundamentals.T]  # With the phase of each cycle.
    blocks, places = [np.zeros((0, 0))], list[int]()
    for term in range(len(basis.margins)):
        nodes = basis.points[own := np.flatnonzero(basis.terms == term)]
        # A Cosine has only the harmonic 1, and no detail.
        if np.any(np.abs(nodes) > is_phase):
            U = _imitation(X, nodes, is_phase, rng)
            largest = max(np.sum((block @ U) ** 2, 1).max() for block in _blocks(X, nodes))
            limits[own] = (1 + 1e-6) * largest  # With room for rounding.
            blocks.append(U)
            places += [*own, *own + len(limits)]
    stacked = linalg.block_diag(*blocks)
    whole = np.zeros((2 * len(limits), stacked.shape[1]))
    whole[places] = stacked
    return np.c_[limits, np.hstack(np.split(whole, 2))]


def _imitation(X: Array, nodes: Array, is_phase: Array, rng: np.random.Generator) -> Array:
    """U [2F, K], for the directions in which the detail outweighs the last node."""
    highest, count = np.abs(nodes).max(0), 2 * len(nodes) + 32
    width = np.count_nonzero(highest)
    # The tail of a Matérn spectrum with ν = 1, which carries on from the last node. It has the
    # variance of F·width/2 such nodes, and a share 1/r² of that beyond r times their frequency.
    finer = rng.normal(size=(count, len(highest))) * (highest > 0)
    shares = (np.arange(count) + 0.5) / count
    finer *= highest / np.sqrt(np.sum(finer**2, 1) * shares)[:, None]
    finer[:, is_phase] = finer[:, is_phase].round()
    sums = sum(A.T @ np.c_[A, B] for A, B in zip(_blocks(X, nodes), _blocks(X, finer), strict=True))
    gram, cross = np.hsplit(sums, [2 * len(nodes)])
    ridge = ROUNDING * np.linalg.norm(gram) * np.eye(len(gram))
    coefficients = np.linalg.solve(gram + ridge, cross) * np.sqrt(width / 2 * len(nodes) / count)
    directions, sizes, _ = np.linalg.svd(coefficients, full_matrices=False)
    return (directions * sizes)[:, sizes > 1]


def _blocks(X: Array, nodes: Array) -> Iterator[Array]:
    for start in range(0, len(X), BLOCK_ROWS):
        yield np.hstack(cos_and_sin(X[start : start + BLOCK_ROWS] @ nodes.T))


class Parts(NamedTuple):
    """At some rows. The kernel is the inner products of the first two, plus r r′ k."""

    features: tf.Tensor
    """[..., M]."""
    remainder: tf.Tensor
    """[..., K]."""
    exact: tf.Tensor
    """[..., T]: r², as a share of each term's variance."""


def with_detail(
    sinusoids: tf.Tensor,
    log_shares: tf.Tensor,
    terms: tf.Tensor,
    heights: tf.Tensor,
    table: tf.Tensor,
) -> Parts:
    """Each term keeps its variance. Detail that c has dropped goes to the exact kernel.

    With Ũ = √(min a / a)·U, the features' weights are w + Ũe, whitened. The root of I + ŨŨᵀ that
    does so is I + Ũ (L + I)⁻¹ Ũᵀ, where LLᵀ = I + ŨᵀŨ. The remainder is the rest of w.

    :param sinusoids: φ, as [..., M].
    :param log_shares: [M], log a over its term's variance.
    :param terms: [M], the term of each feature.
    :param heights: [..., T], a factor on each term's features.
    :param table: from `detail_table`. With no columns, there is no detail.
    """
    count, origins = heights.shape[-1], 2 * table.shape[0] - terms.shape[0]
    half = tf.shape(table)[1] // 2
    U = tf.concat([table[:, 1 : half + 1], table[origins:, half + 1 :]], 0)
    owners = tf.sign(tf.math.unsorted_segment_sum(U**2, terms, count))  # [T, K]
    limits = tf.reduce_sum(table[:, :1], 1) + 1e-100
    limits = tf.math.unsorted_segment_max(limits, terms[: table.shape[0]], count)
    least = tf.math.unsorted_segment_min(log_shares, terms, count)

    imitation = _times(sinusoids, U)
    sizes = _times(imitation**2, tf.transpose(owners))
    c = limits / tf.maximum(sizes, limits)
    variances = tf.exp(least) * tf.minimum(sizes, limits)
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
    return Parts(features, remainder, (1 - c) * variances / (1 + variances))


def _times(A: tf.Tensor, B: tf.Tensor) -> tf.Tensor:
    return tf.tensordot(A, B, 1)
