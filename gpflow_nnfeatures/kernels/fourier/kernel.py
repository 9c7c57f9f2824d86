"""A finite-rank prior that stands in for a kernel over the data.

A rule turns each term k of the kernel into z(x)·z(x′), with z = √a·(cos ω·x, sin ω·x). The nodes
stay fixed and the weights follow the hyperparameters, a ∝ volume·Λ(ω), summing to the variance.

A finite sum of sinusoids repeats itself, so alone it would be confident and wrong far from the
data. A window m(x) is therefore 1 around the data and falls to 0 further out, and the term is

    m(x) m(x′) z(x)·z(x′) + r(x) r(x′) k(x, x′),    m² + r² = 1.

That is positive definite, has the variance of k everywhere, and is k itself far away. Its features
m·z are orthonormal. Only the columns of stationary factors have a window: cycles and monomials are
right everywhere. Between the rows, `detail` keeps too few features from being too sure.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ...inputs import Names, Seed, as_matrix, column_names, dates_as_days
from ...parameters import fixed
from ...polynomials.profiles import TINY, safe_sqrt
from ...quadrature.fitting import check_rule
from ...tensors import inner, outer, require_float64, with_shape
from ..anova import Index, SparseANOVA
from ..base import FiniteRankKernel
from .basis import FourierBasis, monomials
from .detail import Parts, detail_table, with_detail
from .fitted_nodes import fitted_basis
from .structure import Structure


class QuadratureKernel(FiniteRankKernel):
    """A kernel made of a few hundred sinusoids, which matches another kernel over the data.

    With `QuadratureFeatures` an SVGP then has no inducing points to place and no Kuu to factorise.
    Within the box that holds the data, a stationary kernel k becomes

        k(x, x′) ≈ Σᵢ aᵢ cos(ωᵢ·(x − x′))

    where the frequencies ωᵢ are fixed, and the weights aᵢ follow the hyperparameters of k. Outside
    the box it fades into k itself. Make one with `from_data`. The trainable hyperparameters are
    those of `.kernel`.

    :param kernel: the kernel to stand in for. It becomes `.kernel`, and is not copied.
    :param basis: nodes that were made for a kernel with the same terms.
    :param name: as for any GPflow kernel.
    """

    # For pickles that lack them.
    _names: Names = None
    _dates: tuple[int, ...] = ()
    _zones: tuple[str, ...] = ()
    harmonics: Any = None
    _has_detail = False

    def __init__(self, kernel: Kernel, basis: FourierBasis, name: str | None = None) -> None:
        super().__init__(len(basis.lower), name=name)
        self.kernel, structure = kernel, Structure(kernel, len(basis.lower))
        check_terms(structure, basis)
        self._num_origins, self._names = basis.num_origins, basis.names
        self._dates, self._zones = basis.dates, basis.zones
        squares, dims = structure.density_arguments(basis)
        self.nodes, self.terms = fixed(basis.nodes), fixed(basis.terms)
        # Release 0.1.0 stored positive margins, and a checkpoint can carry no other mark.
        self.log_volumes, self.margins = fixed(basis.log_volumes), fixed(-basis.margins)
        self.lower, self.upper = fixed(basis.lower), fixed(basis.upper)
        self.squares, self.dims = fixed(squares), fixed(dims.ravel())
        if structure.cycles:
            self.harmonics = fixed(basis.harmonics)
        self.rules: list[str] = []
        """From `from_data`: the kind of rule that each term got."""

    @classmethod
    def from_data(
        cls, X: Any, kernel: Kernel, num_features: int, rule: str = "auto", seed: Seed = None
    ) -> "QuadratureKernel":
        """Features that match `kernel` over the box that holds X, and a little beyond.

        :param X: the training rows, with all their columns. Dates count in days, as by `as_days`.
        :param kernel: any sum of products of stationary, Periodic, Cosine, Linear and Constant
            kernels, or of a SparseANOVA, with or without White. It is copied. The nodes suit its
            present lengthscales, so start them near what you expect.
        :param num_features: the most features to use.
        :param rule: a name from `quadrature.RULES`, or "auto" for the most accurate on X. Terms
            with a period, or with several stationary factors, always get a lattice.
        :param seed: for the rules that draw nodes, and for the pairs of rows that judge them.
        :return: a kernel of `rank` at most `num_features`.
        """
        require_float64()
        check_rule(rule)
        table, zones = dates_as_days(X)
        rows, rng = as_matrix(table), np.random.default_rng(seed)
        structure = Structure(kernel, rows.shape[1])
        basis, rules = fitted_basis(structure, rows, num_features, rule, rng)
        clocks = tuple(zone and "UTC" for zone in zones.values())
        basis = replace(basis, names=column_names(X), dates=tuple(zones), zones=clocks)
        result = cls(gpflow.utilities.deepcopy(kernel), basis)
        result.rules = rules
        # Only rows that outnumber the features can pin down their weights in a gap.
        if len(rows) > result.rank and (table := detail_table(basis, rows, rng)).size:
            # It shares a Parameter of open width, so an earlier checkpoint restores as it was.
            shape, result._has_detail = [len(table), None], True
            values = np.c_[result.squares.numpy(), table]
            result.squares = gpflow.Parameter(values, trainable=False, shape=shape)
        return result

    @property
    def basis(self) -> FourierBasis:
        """The nodes and the box, as NumPy arrays."""
        structure = self.structure()
        return FourierBasis(
            self.nodes.numpy(),
            self.terms.numpy().astype(int),
            self.log_volumes.numpy(),
            self.lower.numpy(),
            self.upper.numpy(),
            np.abs(self.margins),
            self.harmonics.numpy() if structure.cycles else np.zeros((self.nodes.shape[0], 0)),
            structure.fundamentals(structure.periods.values().numpy()),
            structure.powers,
            structure.pivot_table().numpy(),
            None if self._names is None else tuple(self._names),
            tuple(self._dates),
            tuple(self._zones),
        )

    @property
    def rank(self) -> int:
        return 2 * self.nodes.shape[0] - self._num_origins

    def structure(self) -> Structure:
        """The terms of `.kernel`. They are read anew, since a Parameter may have been replaced."""
        return Structure(self.kernel, self.nodes.shape[1])

    def log_weights(self) -> tf.Tensor:
        """log a, [F]. Square roots are taken of this, so a vanishing weight keeps a gradient."""
        return self._log_weights(self.structure())

    def _log_weights(self, structure: Structure) -> tf.Tensor:
        dims = tf.reshape(self.dims, [self.nodes.shape[0], -1])
        squares = with_shape(self.squares[:, : structure.num_columns], self.nodes.shape)
        arguments = tf.cast(self.terms, tf.int32), squares, dims
        return structure.log_weights(
            structure.scales.values(), self.log_volumes, *arguments, self.harmonics
        )

    def _window(self, structure: Structure, X: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """m and r², as [..., T]. They are 1 and 0 in the box, and 0 and 1 past a term's margin."""
        excess = tf.nn.relu(tf.maximum(self.lower - X, X - self.upper))
        # The rows say nothing of a constant column, so along it f decorrelates as under the prior.
        is_constant = tf.cast(tf.equal(self.lower, self.upper), tf.float64)
        values = structure.scales.values()
        inverses = structure.inverse_squares(values) * is_constant
        kept = structure.correlations(values, tf.tensordot(excess**2, inverses, [[-1], [-1]]))
        excess /= 1 + 3 * is_constant  # Decorrelate first, and only then fade the window.
        excess = tf.minimum(excess, tf.reduce_max(tf.abs(self.margins), 0))
        # The high power keeps the window level for half the margin. Older models lack that.
        power = 2 + 6 * tf.cast(tf.reduce_any(self.margins < 0), tf.float64)
        weights = tf.math.reciprocal_no_nan(tf.abs(self.margins) ** power)
        insideness = tf.nn.relu(1 - tf.tensordot(excess**power, weights, [[-1], [1]])) ** 2
        m = tf.sin(np.pi / 2 * insideness)
        return m * kept, tf.sin(np.pi / 2 * (1 - insideness)) ** 2 + m**2 * (1 - kept**2)

    def _centred(self, X: tf.Tensor) -> tf.Tensor:
        return X - (self.lower + self.upper) / 2

    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        return self._parts(self.structure(), X).features

    def _parts(self, structure: Structure, X: tf.Tensor) -> Parts:
        X, origins = tf.convert_to_tensor(X), self._num_origins
        frequencies = self.nodes * tf.cast(self.lower < self.upper, tf.float64)
        if structure.cycles:
            frequencies += self.harmonics @ structure.fundamentals(structure.periods.values())
        angles = tf.tensordot(self._centred(X), frequencies, [[-1], [1]])
        sinusoids = tf.concat([tf.cos(angles), tf.sin(angles[..., origins:])], -1)
        of_nodes = tf.cast(self.terms, tf.int32), self._log_weights(structure)
        terms, log_weights = (tf.concat([each, each[origins:]], 0) for each in of_nodes)
        m, rest = self._window(structure, X)
        if not self._has_detail:
            heights = tf.gather(m * _monomials(structure, X), terms, axis=-1)
            return Parts(sinusoids * heights * tf.exp(log_weights / 2), sinusoids[..., :0], rest)
        log_variances = structure.log_variances(tf.math.log(structure.scales.values()))
        log_shares = log_weights - tf.gather(log_variances, terms)
        table, heights = self.squares[:, structure.num_columns :], m * _deviations(structure, X)
        parts = with_detail(angles, sinusoids, log_shares, terms, heights, table)
        return parts._replace(exact=rest + m**2 * parts.exact)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        structure, sides = self.structure(), [X] if X2 is None else [X, X2]
        features, remainders, shares = zip(*(self._parts(structure, A) for A in sides), strict=True)
        finite = [
            inner(each[0], None if X2 is None else each[1]) for each in (features, remainders)
        ]
        heights = [
            safe_sqrt(share, TINY) * _deviations(structure, A)
            for share, A in zip(shares, sides, strict=True)
        ]
        white = [k(X, X2) for k in structure.white]
        return tf.add_n([*finite, *self._exact(structure, heights, X, X2), *white])

    def _exact(
        self, structure: Structure, heights: list[tf.Tensor], X: tf.Tensor, X2: Any
    ) -> list[tf.Tensor]:
        """Σ r r′ k over the terms of each product that has a window."""
        X, X2 = self._centred(X), None if X2 is None else self._centred(X2)

        def weight(index: Index) -> tf.Tensor:
            return outer(*[tf.gather(A, index, axis=-1) for A in heights], *[None] * (X2 is None))

        def of_subsets(anova: SparseANOVA, first: int) -> tf.Tensor:
            rows = anova.slice(X, X2)
            terms = anova.map_terms(
                lambda i: weight(first + i) * anova.term_K(i, *rows) / anova.term(i).variance
            )
            return tf.reduce_sum(terms, 0)

        def of_product(run: range) -> tf.Tensor:
            leaves = [leaf for leaf in structure.terms[run[0]].leaves if leaf.position is None]
            anovas = [leaf.kernel for leaf in leaves if isinstance(leaf.kernel, SparseANOVA)]
            others = [k.kernel(X, X2) / k.owner.variance for k in leaves if k.kernel not in anovas]
            start = of_subsets(anovas[0], run[0]) if anovas else weight(run[0])
            return reduce(tf.multiply, others, start)

        return [of_product(run) for run in structure.runs if structure.terms[run[0]].stationary]

    def term_variances(self, X: tf.Tensor) -> tf.Tensor:
        """The prior variance of each term.

        :param X: the rows, as [..., D].
        :return: [..., terms].
        """
        return _deviations(self.structure(), X) ** 2

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        structure = self.structure()
        white = sum(k.variance for k in structure.white)
        return tf.reduce_sum(_deviations(structure, X) ** 2, -1) + white


def _monomials(structure: Structure, X: tf.Tensor) -> tf.Tensor:
    pivots = structure.pivot_table() if structure.powers.any() else None
    return monomials(X, structure.powers, pivots)


def _deviations(structure: Structure, X: tf.Tensor) -> tf.Tensor:
    """[..., T]: each term's prior standard deviation, with the sign of its monomial."""
    log_variances = structure.log_variances(tf.math.log(structure.scales.values()))
    return tf.exp(log_variances / 2) * _monomials(structure, X)


def check_terms(structure: Structure, basis: FourierBasis) -> None:
    """Raise a ValueError unless the basis was made for a kernel with these terms."""
    is_periodic = structure.has_lengthscale[:, structure.num_columns :]
    fundamentals = structure.fundamentals(np.ones(structure.periods.size))
    matches = (
        np.array_equal(structure.is_windowed, basis.margins > 0)
        and np.array_equal(structure.powers, basis.powers)
        and np.array_equal(fundamentals != 0, basis.fundamentals != 0)
    )
    if matches:  # Only a Cosine has no harmonic 0, and only a Periodic kernel has others than ±1.
        lowest = np.full(is_periodic.shape, np.inf)
        np.minimum.at(lowest, basis.terms, np.abs(basis.harmonics))
        highest = np.where(is_periodic, 0, basis.bandwidths[:, structure.num_columns :])
        matches = bool(np.all(np.array([lowest, highest]) == (structure.has_cycle & ~is_periodic)))
    if not matches:
        subsets = [np.flatnonzero(row).tolist() for row in basis.sees]
        raise ValueError(
            f"These nodes were made for a kernel with terms on the columns {subsets}. "
            "Pass a kernel with the same subsets and factors, in the same order."
        )
