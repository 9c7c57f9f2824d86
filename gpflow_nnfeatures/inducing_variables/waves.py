"""Cosines and sines at the nodes of a quadrature rule, as inducing variables with a true bound.

A QuadratureKernel is made of such sinusoids, and their weights are its inducing variables. Other
kernels get the waves of `wave_forms`, with a block of Kuu for each subset of a SparseANOVA, whose
terms are independent processes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..expansions.overrides import require_unchanged
from ..expansions.remedies import remedy_for
from ..inputs import Array, Seed, as_matrix, dates_as_days, subsample
from ..kernels.anova import Index, SparseANOVA
from ..kernels.base import FiniteRankKernel, active_columns
from ..parameters import fixed
from ..quadrature.fitting import check_rule
from .base import Features
from .concatenated import ConcatenatedFeatures
from .finite_rank import FiniteRankFeatures
from .starts.summands import per_summand
from .starts.waves import start_waves
from .wave_forms import Form, Waves, term_of

NUM_ROWS = 1000


class QuadratureFeatures(Features):
    """Cosines and sines as inducing variables, in place of inducing points.

    A feature z gives the inducing variable u = ⟨f, z⟩, with Kuf = z(x). The frequencies start at
    the nodes of a quadrature rule, and train as inducing points do. Make them with `from_data`,
    which picks the form of Fourier feature that gives a true bound with the kernel.

    :param input_dim: the number of columns that the kernel sees. `from_data` sets it.
    :param name: as for any GPflow module.
    """

    @classmethod
    def from_data(
        cls, X: Any, kernel: Kernel, num_inducing: int, rule: str = "auto", seed: Seed = None
    ) -> "QuadratureFeatures":
        """Features for a kernel at its present hyperparameters. The kernel is left as it is.

        :param X: the training inputs, or a sample that covers them. Dates count as by `as_days`.
        :param kernel: SquaredExponential, ExpDotProduct, CoshDotProduct, ArcCosine, a zonal kernel,
            a SparseANOVA of one of those, a QuadratureKernel, or a sum of any of them.
        :param num_inducing: the most features to make.
        :param rule: a name from `quadrature.RULES`, or "auto" for the nodes that explain most prior
            variance on X. A QuadratureKernel has chosen its rule already.
        :param seed: an integer or a NumPy generator.
        :return: features with at most `num_inducing` inducing variables.
        """
        X, rng = as_matrix(dates_as_days(X)[0]), np.random.default_rng(seed)
        check_rule(rule)

        def build(X: Array, kernel: Kernel, count: int) -> Features:
            rows = subsample(X, NUM_ROWS, rng)
            sliced = active_columns(kernel, rows)
            if isinstance(kernel, FiniteRankKernel):
                return WeightFeatures(kernel, sliced, count)
            waves = WaveFeatures(*start_waves(kernel, rows, count, rule, rng), sliced.shape[1])
            waves.check_kernel(kernel)  # The search saw only a frozen copy.
            return waves

        features: Any = per_summand(X, kernel, num_inducing, build)
        if isinstance(features, ConcatenatedFeatures):
            return SummandFeatures(features.parts, features.summands)
        return features


class SummandFeatures(ConcatenatedFeatures, QuadratureFeatures):
    """A part for each summand of a Sum."""


class WeightFeatures(FiniteRankFeatures, QuadratureFeatures):
    """The weights of a finite-rank kernel's features, or of the `count` largest on the data."""

    def __init__(self, kernel: FiniteRankKernel, rows: Array, count: int) -> None:
        super().__init__(min(count, kernel.rank))
        self.whole = FiniteRankFeatures(kernel.rank)
        sizes = np.square(self.whole.evaluate(kernel, tf.constant(rows))).sum(1)
        self.kept = fixed(np.sort(np.argsort(-sizes)[:count])) if count < len(sizes) else None

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        return _rows(self.whole.evaluate(kernel, X), self.kept)


class WaveFeatures(QuadratureFeatures):
    """Waves for each of S terms, stacked: S is 1 unless the kernel is a SparseANOVA.

    The `nodes` train, and so do `scales`: [S, columns] factors on all nodes, and on any window.
    `rules` names the rule from which each term's nodes started.
    """

    def __init__(self, form: Form, terms: Sequence[Waves], rules: Sequence[str], dim: int) -> None:
        super().__init__(dim)
        self.form, self.rules = form, tuple(rules)
        # Terms with fewer waves repeat theirs, to stack, and `kept` leaves the repeats out.
        size = max(len(waves.nodes) for waves in terms)
        self.nodes = gpflow.Parameter(
            np.array([np.resize(w.nodes, (size, w.nodes.shape[1])) for w in terms])
        )
        self.phases = fixed([np.resize(w.phases, size) for w in terms])
        is_kept = np.ravel([np.arange(size) < len(waves.nodes) for waves in terms])
        self.kept = None if is_kept.all() else fixed(np.flatnonzero(is_kept))
        ones = np.ones((len(terms), self.nodes.shape[2]))  # Scales of either sign are valid.
        self.scales = [gpflow.Parameter(ones)]
        if terms[0].window is not None:
            self.centre = fixed([waves.centre for waves in terms])
            self.window = fixed([waves.window for waves in terms])
            self.scales.append(gpflow.Parameter(ones))

    @property
    def num_inducing(self) -> int:
        return (self.phases if self.kept is None else self.kept).shape.num_elements()

    def waves(self, index: Index) -> Waves:
        """Those of one term, at their present values."""
        stacked = [self.nodes * self.scales[0][:, None], tf.convert_to_tensor(self.phases)]
        if len(self.scales) > 1:
            stacked += tf.convert_to_tensor(self.centre), self.window * self.scales[1]
        return Waves(*(tf.gather(values, index) for values in stacked))

    def check_kernel(self, kernel: Kernel) -> None:
        """Raise a TypeError unless these waves lie in the RKHS of `kernel`."""
        is_anova = isinstance(kernel, SparseANOVA)
        shape = kernel.columns.shape if is_anova else (1, self.input_dim)
        made_for = (self.nodes.shape[0], self.form.input_dim)
        if shape != made_for or not self.form.serves(term_of(kernel, 0)):
            raise TypeError(
                f"These features were made for another kernel than this {type(kernel).__name__}, "
                f"and give no bound with it. Make them anew. {remedy_for(kernel)}"
            )
        if is_anova:
            require_unchanged(kernel)

    def _map(self, kernel: Kernel, function: Callable[..., tf.Tensor], *X: tf.Tensor) -> tf.Tensor:
        """function(term, waves, its columns of X) for each term, as [S, ...]."""
        self.check_kernel(kernel)
        is_anova = isinstance(kernel, SparseANOVA)

        def one(index: Index) -> tf.Tensor:
            inputs = [kernel.inputs(rows, index) if is_anova else rows for rows in X]
            return function(term_of(kernel, index), self.waves(index), *inputs)

        if not is_anova:
            return one(0)[None]
        return kernel.map_terms(one)

    def gram(self, kernel: Kernel) -> tf.Tensor:
        blocks = self._map(kernel, self.form.gram)
        num_terms, size = self.phases.shape
        if num_terms == 1:
            return blocks[0]
        index = _rows(tf.range(num_terms * size), self.kept)
        rows = _rows(tf.reshape(blocks, [-1, size]), self.kept)
        is_same_term = index[:, None] // size == index // size
        return tf.gather(rows, index % size, axis=1) * tf.cast(is_same_term, tf.float64)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        values = self._map(kernel, partial(self.form.evaluate, dtype=self._precision), X)
        shape = [self.phases.shape.num_elements(), tf.shape(X)[0]]
        return _rows(tf.reshape(values, shape), self.kept)


def _rows(matrix: tf.Tensor, kept: Any) -> tf.Tensor:
    return matrix if kept is None else tf.gather(matrix, tf.cast(kept, tf.int32))
