"""Neurons, quadrature features and spherical harmonics as inducing variables for GPflow."""

# Importing `covariances` and `posteriors` registers our features with GPflow.
from . import activations, covariances, kernels, posteriors, quadrature
from .inducing_variables.concatenated import ConcatenatedFeatures
from .inducing_variables.harmonics import SphericalHarmonicFeatures
from .inducing_variables.neurons import NeuronFeatures

__all__ = [
    "ConcatenatedFeatures",
    "NeuronFeatures",
    "SphericalHarmonicFeatures",
    "activations",
    "covariances",
    "kernels",
    "posteriors",
    "quadrature",
]
