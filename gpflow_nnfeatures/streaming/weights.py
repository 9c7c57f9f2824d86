"""The nodes' weights as a function of θ, and their slopes, in NumPy."""

import numpy as np

from ..inputs import Array
from ..kernels.fourier.basis import FourierBasis
from ..kernels.fourier.structure import Structure, log_harmonics

STEP = 1e-4


class NodeWeights:
    """As `QuadratureKernel.log_weights`, but for monomials that are divided by their sizes."""

    def __init__(self, structure: Structure, basis: FourierBasis) -> None:
        self.structure, self.basis, self.log_sizes = structure, basis, 2 * np.log(basis.sizes)
        self.squares, self.dims = structure.density_arguments(basis)
        self.membership = np.arange(len(structure.terms))[:, None] == basis.terms

    def log_variances(self, theta: Array) -> Array:
        """[T]: of each term, where it is largest in the box."""
        return self.structure.log_variances(theta) + self.log_sizes

    def __call__(self, theta: Array) -> tuple[Array, Array]:
        """log a as [F], and its derivatives as [F, len(θ)]."""
        structure, terms = self.structure, self.basis.terms
        log_densities, slopes = self._log_densities(np.exp(theta))
        logits = self.basis.log_volumes + log_densities
        log_totals = np.full(len(structure.terms), -np.inf)
        np.logaddexp.at(log_totals, terms, logits)
        log_shares = logits - log_totals[terms]
        slopes -= ((self.membership * np.exp(log_shares)) @ slopes)[terms]
        nodes = np.arange(len(terms))[:, None]
        np.add.at(slopes, (nodes, structure.variances[terms]), structure.has_variance[terms])
        return log_shares + self.log_variances(theta)[terms], slopes

    def _log_densities(self, values: Array) -> tuple[Array, Array]:
        """The densities are cheap and elementwise, so central differences serve every spectrum."""
        structure, terms = self.structure, self.basis.terms
        nodes, slopes = np.arange(len(terms))[:, None], np.zeros((len(terms), len(values)))
        scaled = structure.scaled_squares(values, terms, self.squares)
        q = scaled.sum(-1)

        steps = np.reshape([1, 1 + STEP, 1 - STEP], (3, 1, 1))
        shapes = structure.log_shapes(values, terms, steps * q, self.dims)
        by_q = (shapes[1] - shapes[2]) / (STEP * np.where(q > 0, q, 1))
        places = structure.lengthscales[terms, : structure.num_columns]
        np.add.at(slopes, (nodes, places), np.sum(by_q[..., None] * scaled, 1))
        if structure.has_alpha.any():  # With q held, only α is read from the values.
            above, below = (
                structure.log_shapes(s * values, terms, q, self.dims) for s in steps.flat[1:]
            )
            np.add.at(slopes, (nodes, structure.alphas[terms]), (above - below) / (2 * STEP))
        total = shapes[0].sum(1)
        for (factor, _, _), harmonics in zip(structure.cycles, self.basis.harmonics.T, strict=True):
            total += log_harmonics(factor, values, harmonics)
            for place in {*factor.lengthscales, factor.alpha} - {None}:
                step = STEP * values * (np.arange(len(values)) == place)
                above, below = (log_harmonics(factor, values + s, harmonics) for s in (step, -step))
                slopes[:, place] += (above - below) / (2 * STEP)
        return total, slopes
