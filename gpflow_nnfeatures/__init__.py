"""Neurons, quadrature features and spherical harmonics as inducing variables for GPflow."""

from . import activations, kernels, plotting, quadrature
from .comparison import Comparison, compare
from .diagnostics import diagnose
from .draws import draw_functions
from .inducing_variables.concatenated import ConcatenatedFeatures
from .inducing_variables.converted import to_neurons
from .inducing_variables.harmonics import SphericalHarmonicFeatures
from .inducing_variables.neurons import NeuronFeatures
from .inducing_variables.nystrom import nystrom_residual
from .inducing_variables.waves import QuadratureFeatures
from .inputs import as_days
from .likelihoods import Ordinal
from .networks import from_network, kernel_from_layer, kernel_ridge, neurons_from_layer, to_network
from .plugin import covariances, expectations, last_layer, posteriors  # These register with GPflow.
from .streaming import (
    BudgetWarning,
    Statistics,
    choose_subsets,
    collect_statistics,
    fit_streaming,
    predict_terms,
)
from .training import History, fit

# Importing this lets the pickles of earlier releases open.
from . import old_pickles  # noqa: F401  # isort: skip

__all__ = [
    "BudgetWarning",
    "Comparison",
    "ConcatenatedFeatures",
    "History",
    "NeuronFeatures",
    "Ordinal",
    "QuadratureFeatures",
    "SphericalHarmonicFeatures",
    "Statistics",
    "activations",
    "as_days",
    "choose_subsets",
    "collect_statistics",
    "compare",
    "covariances",
    "diagnose",
    "draw_functions",
    "expectations",
    "fit",
    "fit_streaming",
    "from_network",
    "kernel_from_layer",
    "kernel_ridge",
    "kernels",
    "last_layer",
    "neurons_from_layer",
    "nystrom_residual",
    "plotting",
    "posteriors",
    "predict_terms",
    "quadrature",
    "to_network",
    "to_neurons",
]
