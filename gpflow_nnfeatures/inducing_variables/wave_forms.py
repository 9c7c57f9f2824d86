"""Cosines and sines at a rule's nodes, as functions in the RKHS of the exact kernel.

Kuf = √a·cos(ω·x) beside Kuu = I gives no bound: a sinusoid that never dies away is outside a
stationary kernel's RKHS. Two forms of Fourier feature, or *wave* for short, are inside one. In both
the weights a cancel, so any nodes are valid. A form can `place` waves for data, and gives their
`gram` and values.
"""

from math import comb
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel, SquaredExponential

from ..activations import Cos
from ..expansions.layers import fixed_layer
from ..expansions.remedies import EXPONENTIAL, SPHERICAL, remedy_for
from ..expansions.ridge import ridge_expansion
from ..inputs import Array
from ..kernels.anova import Index, SparseANOVA
from ..kernels.dot_product import CoshDotProduct
from ..polynomials.profiles import TINY
from ..polynomials.recurrences import MAX_DEGREE
from ..quadrature.frequencies import frequencies

SINE = -np.pi / 2


class Waves(NamedTuple):
    """M waves on one kernel's columns. Only windowed waves have a centre and a window."""

    nodes: Any
    phases: Any
    centre: Any = None
    window: Any = None


class Windowed:
    """u = ∫ f(x) N(x; centre, window²) cos(Ω·(x − centre) + phase) dx, with nodes ν = Ω·window.

    Under the squared exponential, in lengthscales and per column, write w for the window and x for
    the distance from the centre:

        Kuf ∝ exp(−x²/2(1 + w²)) · cos(ν·x·w/(1 + w²) + phase)
        Kuu ∝ cosh(v·v′) between cosines and sinh(v·v′) between sines,    v = ν·w/√(1 + 2w²)

    Nothing is divided by w, so a constant column is simply evaluated at its value.

    exp(x·x′) is the squared exponential times exp(|x|²/2)·exp(|x′|²/2), so the same waves serve it
    with that factor, and its even part cosh takes the cosines centred at 0. There, as w → 0, waves
    become the neurons cos(v·x + phase), which a window of the data's width beats by far.
    """

    def __init__(self, kernel: Kernel, input_dim: int) -> None:
        self.input_dim = input_dim
        self.is_even = isinstance(kernel, CoshDotProduct)

    def serves(self, kernel: Kernel) -> bool:
        if not isinstance(kernel, EXPONENTIAL):
            return False
        return not ridge_expansion(kernel, self.input_dim).is_even or self.is_even

    def place(self, kernel: Kernel, X: Array, kind: str, count: int, rng: Any) -> Waves:
        if self.is_even:
            X, count = np.vstack([X, -X]), 2 * count - 1
        nodes, is_sine = frequencies(kind, X / np.asarray(kernel.lengthscales), count, rng)
        if self.is_even:
            nodes = nodes[~is_sine][: (count + 1) // 2]
            return Waves(nodes, np.zeros(len(nodes)), np.zeros(X.shape[1]), X.std(0))
        return Waves(nodes, SINE * is_sine, X.mean(0), X.std(0))

    def _parts(self, kernel: Kernel, waves: Waves) -> tuple[tf.Tensor, ...]:
        # Even waves stay even, whichever Parameters are made trainable.
        centre, phases = (a * float(not self.is_even) for a in (waves.centre, waves.phases))
        w = waves.window / kernel.lengthscales
        v = waves.nodes * w * tf.math.rsqrt(1 + 2 * w**2)
        squares = tf.reduce_sum(v**2, 1)
        scales = tf.math.rsqrt(Cos().rho(squares, squares, phases, phases) + 1e-100)
        return w, v, squares, scales, centre, phases

    def gram(self, kernel: Kernel, waves: Waves) -> tf.Tensor:
        _, v, squares, scales, _, phases = self._parts(kernel, waves)
        t, shift = tf.matmul(v, v, transpose_b=True), (squares[:, None] + squares) / 2
        return Cos().rho(t, shift, phases[:, None], phases) * (scales[:, None] * scales)

    def evaluate(
        self, kernel: Kernel, waves: Waves, X: tf.Tensor, dtype: tf.DType = tf.float64
    ) -> tf.Tensor:
        w, v, _, scales, centre, phases = self._parts(kernel, waves)
        e = kernel.scale(X)
        x, spread = e - centre / kernel.lengthscales, 1 + w**2
        log_height = tf.reduce_sum(tf.math.log1p(2 * w**2) / 2 - tf.math.log(spread)) / 2
        heights = scales * tf.exp(log_height - tf.reduce_sum(v**2 / spread, 1) / 2)
        exponent = -tf.reduce_sum(x**2 / spread, 1) / 2
        if not isinstance(kernel, SquaredExponential):
            exponent += tf.reduce_sum(e**2, 1) / 2
        envelope = tf.sqrt(kernel.variance + TINY) * tf.exp(exponent)
        nodes, x, phases, heights, envelope = (
            tf.cast(A, dtype) for A in (waves.nodes * (w / spread), x, phases, heights, envelope)
        )
        angles = tf.matmul(nodes, x, transpose_b=True) + phases[:, None]
        return heights[:, None] * tf.cos(angles) * envelope

    def read(self, kernel: Kernel, waves: Waves, omega: Array, shifts: Array) -> tf.Tensor:
        """[M, L]: each u where f = a(x)·cos(ω·x/ℓ + shift), with the kernel's envelope a."""
        w, v, _, scales, centre, phases = self._parts(kernel, waves)
        nodes, widened = waves.nodes, omega * w
        # The integral is a Gaussian bump at ω·w = ±ν. The rest gives the wave its unit norm.
        height = tf.reduce_sum(tf.math.log1p(2 * w**2) / 4 + (nodes**2 - v**2) / (2 + 2 * w**2), 1)
        exponent = height - tf.reduce_sum(nodes**2, 1) / 2
        exponent = exponent[:, None] - tf.reduce_sum(widened**2, 1) / 2
        t = tf.matmul(nodes, widened, transpose_b=True)
        angles = tf.linalg.matvec(omega, centre / kernel.lengthscales) + shifts
        bumps = (tf.exp(exponent - s * t) * tf.cos(angles + s * phases[:, None]) for s in (1, -1))
        return sum(bumps) * scales[:, None] / (2 * tf.sqrt(kernel.variance + TINY))


class Spherical:
    """The neurons a(x)·cos(w·e(x) + phase) of a zonal kernel, as polynomials of some degree."""

    def __init__(self, kernel: Kernel, input_dim: int, count: int) -> None:
        self.input_dim = input_dim
        self.sphere_dim = ridge_expansion(kernel, input_dim).sphere_dim or 0
        # Polynomials of this degree offer twice as many dimensions as there are waves.
        d = self.sphere_dim - 1
        enough = (
            n for n in range(6, MAX_DEGREE) if comb(n + d, d) + comb(n + d - 1, d) > 2 * count
        )
        self.degree = next(enough, MAX_DEGREE)

    def serves(self, kernel: Kernel) -> bool:
        return (
            isinstance(kernel, SPHERICAL)
            and ridge_expansion(kernel, self.input_dim).sphere_dim == self.sphere_dim
        )

    def place(self, kernel: Kernel, X: Array, kind: str, count: int, rng: Any) -> Waves:
        expansion = ridge_expansion(kernel, self.input_dim)
        e = expansion.embed(tf.constant(X)).e.numpy()
        # Without its higher odd or even degrees, a kernel has use for few sines or cosines.
        c = expansion.coefficients(5).numpy()
        most_cosines = count if c[2::2].any() else int(c[0] > 0)
        most_sines = count if c[3::2].any() else e.shape[1] * int(c[1] > 0)
        wanted = count if min(most_cosines, most_sines) >= count > 2 else 2 * count + 1
        nodes, is_sine = frequencies(kind, np.vstack([e, -e]), wanted, rng)
        rank = np.where(is_sine, is_sine.cumsum(), (~is_sine).cumsum())
        kept = np.flatnonzero(rank <= np.where(is_sine, most_sines, most_cosines))[:count]
        return Waves(nodes[kept], SINE * is_sine[kept])

    def layer(self, kernel: Kernel, waves: Waves) -> Any:
        expansion, phases = ridge_expansion(kernel, self.input_dim), waves.phases[:, None]
        nodes = waves.nodes[:, None]
        return fixed_layer(expansion, Cos(), nodes, phases, tf.ones_like(phases), self.degree)

    def gram(self, kernel: Kernel, waves: Waves) -> tf.Tensor:
        return self.layer(kernel, waves).gram()

    def evaluate(
        self, kernel: Kernel, waves: Waves, X: tf.Tensor, dtype: tf.DType = tf.float64
    ) -> tf.Tensor:
        return self.layer(kernel, waves).evaluate(X, dtype)


Form = Windowed | Spherical


def term_of(kernel: Kernel, index: Index) -> Kernel:
    """A term of a SparseANOVA. Any other kernel is its own only term."""
    return kernel.term(index) if isinstance(kernel, SparseANOVA) else kernel


def form_for(kernel: Kernel, input_dim: int, count: int) -> Form:
    """The form of wave for the terms of `kernel`, which have `input_dim` columns."""
    term = term_of(kernel, 0)
    if isinstance(term, SPHERICAL):
        return Spherical(term, input_dim, count)
    if (form := Windowed(term, input_dim)).serves(term):
        return form
    raise TypeError(
        f"Quadrature features give no bound with {type(term).__name__}: its RKHS holds no "
        f"sinusoids that we know. {remedy_for(kernel)}"
    )
