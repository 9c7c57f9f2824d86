"""The spectra of stationary kernels with unit variance and lengthscale.

A stationary kernel is the mean of cos(ω·δ) over a distribution of frequencies ω, its spectrum Λ.
Each one here is a scale mixture of Gaussians: ω = √g·n with n ~ N(0, I), so k(r) = E exp(−g r²/2).
One g serves all columns. Drawing it per column would give a product of 1-D kernels instead.

Formulas that are trained through take their functions from `math`, which is NumPy or its likeness
in TensorFlow. So rules, fits and gradients all see the same density.
"""

import abc
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ..inputs import Array, Seed

NUM_SCALES = 64  # In the mixture that stands for a rational quadratic.


class Spectrum(abc.ABC):
    """The distribution of frequencies that a rule integrates over."""

    @abc.abstractmethod
    def kernel(self, distance: Any, math: Any = np) -> Any:
        """The kernel whose spectrum this is.

        :param distance: r, in lengthscales.
        :param math: `numpy`, or `tf.experimental.numpy` for tensors.
        :return: k(r), in the shape of `distance`.
        """

    @abc.abstractmethod
    def log_shape(self, q: Any, dim: Any, math: Any = np) -> Any:
        """log Λ(ω), elementwise and short of a term that is constant in ω.

        :param q: |ω|².
        :param dim: the number of columns.
        :param math: as for `kernel`.
        :return: one value for each entry of q.
        """

    @abc.abstractmethod
    def _log_constant(self, dim: int) -> float:
        """What `log_shape` leaves out."""

    @abc.abstractmethod
    def scale(self, quantile: Array) -> Array:
        """√g, the factor that turns a standard normal draw into a frequency.

        :param quantile: of the distribution of g, between 0 and 1.
        :return: √g, in the shape of `quantile`.
        """

    def log_density(self, nodes: Array) -> Array:
        """The logarithm of the spectral density Λ(ω).

        :param nodes: ω, as [n, D].
        :return: [n].
        """
        dim = nodes.shape[-1]
        return self.log_shape(np.sum(nodes**2, -1), dim) + self._log_constant(dim)

    def sample(self, num_nodes: int, dim: int, seed: Seed = None) -> Array:
        """Independent draws of the frequency ω.

        :param num_nodes: how many to draw.
        :param dim: the number of columns.
        :param seed: an integer or a NumPy generator.
        :return: [num_nodes, dim], in radians per lengthscale.
        """
        rng = np.random.default_rng(seed)
        return rng.standard_normal((num_nodes, dim)) * self.scale(rng.random((num_nodes, 1)))


@dataclass(frozen=True)
class Gaussian(Spectrum):
    """The spectrum of the squared exponential exp(−r²/2): a standard normal, with g = 1."""

    def kernel(self, distance: Any, math: Any = np) -> Any:
        return math.exp(-0.5 * math.square(distance))

    def log_shape(self, q: Any, dim: Any, math: Any = np) -> Any:
        return -q / 2

    def _log_constant(self, dim: int) -> float:
        return -dim / 2 * np.log(2 * np.pi)

    def scale(self, quantile: Array) -> Array:
        return np.ones_like(quantile)


@dataclass(frozen=True)
class Matern(Spectrum):
    """The spectrum of a Matérn kernel. Its heavy tail makes rough functions, and needs many nodes.

        Λ(ω) ∝ (1 + |ω|²/2ν)^(−ν − D/2),    1/g ~ Gamma(ν, rate ν)

    :param nu: the smoothness ν: 0.5, 1.5 or 2.5, for GPflow's Matern12, Matern32 and Matern52.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")

    def kernel(self, distance: Any, math: Any = np) -> Any:
        s = (2 * self.nu) ** 0.5 * math.asarray(distance)
        return (1 + float(self.nu > 1) * s + float(self.nu > 2) * s**2 / 3) * math.exp(-s)

    def log_shape(self, q: Any, dim: Any, math: Any = np) -> Any:
        return -(self.nu + dim / 2) * math.log1p(q / (2 * self.nu))

    def _log_constant(self, dim: int) -> float:
        nu, half = self.nu, dim / 2
        return special.gammaln(nu + half) - special.gammaln(nu) - half * np.log(2 * np.pi * nu)

    def scale(self, quantile: Array) -> Array:
        return np.sqrt(self.nu / special.gammainccinv(self.nu, quantile))


@dataclass(frozen=True)
class RationalQuadratic(Spectrum):
    """The spectrum of (1 + r²/2α)^−α, which mixes squared exponentials of many lengthscales.

    There g ~ Gamma(α, rate α). The density is that of a finite mixture of them, since the exact
    one is infinite at 0 when α ≤ D/2.

    :param alpha: α. The smaller it is, the wider the range of lengthscales.
    """

    alpha: Any = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.alpha, int | float) and not 0 < self.alpha < np.inf:
            raise ValueError(f"alpha must be positive, not {self.alpha!r}.")

    def kernel(self, distance: Any, math: Any = np) -> Any:
        return math.exp(-self.alpha * math.log1p(math.square(distance) / (2 * self.alpha)))

    def _log_scales(self, math: Any) -> Any:
        """[..., NUM_SCALES]: even steps in log g, over all but e⁻²³ of the Gamma distribution."""
        reach = math.expand_dims(23 / self.alpha + math.sqrt(46 / self.alpha), -1)
        low, high = -math.minimum(reach, 23.0), math.log1p(reach)
        return low + (high - low) * np.linspace(0, 1, NUM_SCALES)

    def log_shape(self, q: Any, dim: Any, math: Any = np) -> Any:
        log_g = self._log_scales(math)
        q, dim, alpha = (math.expand_dims(each, -1) for each in (q, dim, self.alpha))
        terms = alpha * (log_g - math.expm1(log_g)) - dim / 2 * log_g - q / 2 * math.exp(-log_g)
        top = math.max(terms, -1)
        return top + math.log(math.sum(math.exp(terms - top[..., None]), -1))

    def _log_constant(self, dim: int) -> float:
        alpha, step = self.alpha, np.diff(self._log_scales(np))[0]
        gamma = alpha * (np.log(alpha) - 1) - special.gammaln(alpha)
        return gamma + np.log(step) - dim / 2 * np.log(2 * np.pi)

    def scale(self, quantile: Array) -> Array:
        return np.sqrt(special.gammaincinv(self.alpha, quantile) / self.alpha)


GAUSSIAN = Gaussian()
