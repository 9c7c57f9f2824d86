"""Quadrature rules for stationary kernels, in NumPy and SciPy alone.

By Bochner's theorem a stationary kernel is the mean of cos(ω·δ) over its spectrum, with δ = x − y.
A rule replaces that mean by Σ aᵢ cos(ωᵢ·δ), which is the inner product of the features
√aᵢ cos(ωᵢ·x) and √aᵢ sin(ωᵢ·x). This is the method of Dao, De Sa and Ré, *Gaussian Quadrature for
Kernel Features*.

Everything here has unit variance and unit lengthscales: divide the columns by theirs first.

    rule = fit_rule(X / lengthscales, num_features=100, spectrum=Matern(1.5), seed=0)
    rule.name, rule.errors              # what "auto" chose, and each candidate's RMS error
    Z = rule.features(X / lengthscales)  # Z Zᵀ ≈ K, at most 100 wide

`fit_rule` sizes a rule for data. Its result is merged: one node of each ±ω, the origin first if it
is a node, and positive weights. The functions named `*_grid` and `random_nodes` build one kind.
"""

from .fitting import RULES, fit_rule, pair_differences
from .gauss_hermite import dense_grid, error_bound, size_for_error, sparse_grid, subsampled_grid
from .reweighting import reweighted_grid
from .rule import Rule, RuleUnavailable
from .sampling import equispaced_grid, random_nodes
from .spectrum import Gaussian, Matern, RationalQuadratic, Spectrum
from .subsets import check_subsets, image_patches, sliding_windows

__all__ = [
    "RULES",
    "Gaussian",
    "Matern",
    "RationalQuadratic",
    "Rule",
    "RuleUnavailable",
    "Spectrum",
    "check_subsets",
    "dense_grid",
    "equispaced_grid",
    "error_bound",
    "fit_rule",
    "image_patches",
    "pair_differences",
    "random_nodes",
    "reweighted_grid",
    "size_for_error",
    "sliding_windows",
    "sparse_grid",
    "subsampled_grid",
]
