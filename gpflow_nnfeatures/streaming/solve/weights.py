"""The nodes' weights as a function of θ, and their slopes."""

import numpy as np

from ...inputs import Array
from ...kernels.fourier.basis import FourierBasis
from ...kernels.fourier.structure import Structure

STEP = 1e-4


class NodeWeights:
    """`Structure.log_weights`, for monomials that are divided by their sizes."""

    def __init__(self, structure: Structure, basis: FourierBasis) -> None:
        self.structure, self.terms, self.log_sizes = structure, basis.terms, 2 * np.log(basis.sizes)
        densities = *structure.density_arguments(basis), basis.harmonics
        self.arguments = basis.log_volumes, basis.terms, *densities
        # uses[t, i] is set where θᵢ enters term t. Those that share no term can move together.
        self.uses = np.zeros((len(structure.terms), structure.scales.size + 1), bool)
        for row, term in zip(self.uses, structure.terms, strict=True):
            row[term.variances] = True
            for factor in term.stationary + term.cycles:
                row[[*factor.lengthscales, *{factor.alpha} - {None}]] = True
        self.groups: list[Array] = []
        left = self.uses.any(0)
        while left.any():
            firsts = np.cumsum(self.uses & left, 1) == 1
            self.groups.append(left & (firsts | ~self.uses).all(0))
            left &= ~self.groups[-1]

    def log_variances(self, theta: Array) -> Array:
        """[T]: of each term, where it is largest in the box."""
        return self.structure.log_variances(theta) + self.log_sizes

    def __call__(self, theta: Array) -> Array:
        """log a, as [F]."""
        return (
            self.structure.log_weights(np.exp(theta), *self.arguments) + self.log_sizes[self.terms]
        )

    def slopes(self, theta: Array) -> Array:
        """[F, len(θ)]. The weights are cheap, so central differences serve every spectrum."""
        slopes = np.zeros((len(self.terms), len(theta)))
        for group in self.groups:
            change = self(theta + STEP * group) - self(theta - STEP * group)
            slopes[:, group] = change[:, None] / (2 * STEP)
        return slopes * self.uses[self.terms]
