"""Kernels that our features can serve. All of them work with ordinary inducing points too."""

from .anova import SparseANOVA
from .deep import DeepKernel
from .dot_product import CoshDotProduct, ExpDotProduct, PowerSeries
from .fourier.kernel import QuadratureKernel
from .neural import NNGP, NTK
from .neuron import NeuronKernel
from .zonal import ZonalKernel, ZonalMatern, ZonalSpectrum, ZonalSquaredExponential

__all__ = [
    "NNGP",
    "NTK",
    "CoshDotProduct",
    "DeepKernel",
    "ExpDotProduct",
    "NeuronKernel",
    "PowerSeries",
    "QuadratureKernel",
    "SparseANOVA",
    "ZonalKernel",
    "ZonalMatern",
    "ZonalSpectrum",
    "ZonalSquaredExponential",
]
