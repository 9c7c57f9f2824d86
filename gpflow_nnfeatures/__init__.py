"""Neurons, quadrature features and spherical harmonics as inducing variables for GPflow."""

from . import covariances, posteriors

__all__ = ["covariances", "posteriors"]
