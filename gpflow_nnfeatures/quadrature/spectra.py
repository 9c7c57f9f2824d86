"""The spectra of stationary kernels with unit variance and lengthscale.

Each is a scale mixture of Gaussians: ω = √g·n with n ~ N(0, I), so that k(r) = E exp(−g r²/2).
One g serves all columns. Drawing it per column would give a product of 1-D kernels instead.
"""

import abc
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..inputs import Array, Seed


class Spectrum(abc.ABC):
    @abc.abstractmethod
    def kernel(self, distance: Array | float) -> Array:
        """k(r), elementwise."""

    @abc.abstractmethod
    def log_density(self, nodes: Array) -> Array:
        """log Λ(ω): [n, D] to [n]."""

    @abc.abstractmethod
    def scale(self, quantile: Array) -> Array:
        """√g at the given quantiles of the mixing distribution."""

    def sample(self, num_nodes: int, dim: int, seed: Seed = None) -> Array:
        """Independent frequencies, [num_nodes, dim]."""
        rng = np.random.default_rng(seed)
        return rng.standard_normal((num_nodes, dim)) * self.scale(rng.random((num_nodes, 1)))


@dataclass(frozen=True)
class Gaussian(Spectrum):
    """Of the squared exponential: g = 1."""

    def kernel(self, distance: Array | float) -> Array:
        return np.exp(-0.5 * np.square(distance))

    def log_density(self, nodes: Array) -> Array:
        return -0.5 * (np.sum(nodes**2, -1) + nodes.shape[-1] * np.log(2 * np.pi))

    def scale(self, quantile: Array) -> Array:
        return np.ones_like(quantile)


@dataclass(frozen=True)
class Matern(Spectrum):
    """A multivariate t with 2ν degrees of freedom: 1/g ~ Gamma(ν, rate ν)."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")

    def kernel(self, distance: Array | float) -> Array:
        s = np.sqrt(2 * self.nu) * np.asarray(distance)
        return (1 + (self.nu > 1) * s + (self.nu > 2) * s**2 / 3) * np.exp(-s)

    def log_density(self, nodes: Array) -> Array:
        nu, half = self.nu, nodes.shape[-1] / 2
        constant = special.gammaln(nu + half) - special.gammaln(nu) - half * np.log(2 * np.pi * nu)
        return constant - (nu + half) * np.log1p(np.sum(nodes**2, -1) / (2 * nu))

    def scale(self, quantile: Array) -> Array:
        return np.sqrt(self.nu / special.gammainccinv(self.nu, quantile))


@dataclass(frozen=True)
class RationalQuadratic(Spectrum):
    """Of (1 + r²/2α)^−α: g ~ Gamma(α, rate α)."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.alpha < np.inf:
            raise ValueError(f"alpha must be positive, not {self.alpha!r}.")

    def kernel(self, distance: Array | float) -> Array:
        return np.exp(-self.alpha * np.log1p(np.square(distance) / (2 * self.alpha)))

    def mixture(self, size: int = 64) -> tuple[Array, Array]:
        """Values of g and their weights, by the trapezoid rule in log g."""
        alpha = self.alpha
        low = max(special.gammaincinv(alpha, 1e-12) / alpha, 1e-10)
        log_g = np.linspace(np.log(low), np.log(special.gammainccinv(alpha, 1e-12) / alpha), size)
        g = np.exp(log_g)
        log_pdf = alpha * (np.log(alpha) + log_g - g) - special.gammaln(alpha)
        weights = np.exp(log_pdf) * (log_g[1] - log_g[0])
        weights[0] += max(1 - weights.sum(), 0)  # Smaller g are constant kernels in all but name.
        return g, weights

    def log_density(self, nodes: Array) -> Array:
        """Of the finite `mixture`, since the exact density is infinite at 0 when α ≤ D/2."""
        g, weights = self.mixture()
        squares = np.sum(nodes**2, -1)[..., None]
        terms = -0.5 * (squares / g + nodes.shape[-1] * np.log(2 * np.pi * g))
        return special.logsumexp(terms, -1, weights)

    def scale(self, quantile: Array) -> Array:
        return np.sqrt(special.gammaincinv(self.alpha, quantile) / self.alpha)


GAUSSIAN = Gaussian()
