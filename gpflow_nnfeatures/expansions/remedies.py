"""What to use with a kernel that some family refuses. Each remedy is named only where it works."""

from gpflow import kernels as stock
from gpflow.kernels import Kernel

from ..kernels.anova import SparseANOVA
from ..kernels.base import FiniteRankKernel
from ..kernels.deep import DeepKernel
from ..kernels.dot_product import ExponentialGrowthKernel
from ..kernels.fourier.terms import SPECTRUM_OF
from ..kernels.zonal import ZonalKernel

SPHERICAL = (ZonalKernel, stock.ArcCosine)
EXPONENTIAL = (stock.SquaredExponential, ExponentialGrowthKernel)


def remedy_for(kernel: Kernel, waves: bool = True) -> str:
    """A sentence on what serves `kernel` as it is.

    :param kernel: any kernel but a Sum.
    :param waves: whether windowed or spherical waves may be named.
    """
    if isinstance(kernel, stock.MultioutputKernel):
        return (
            "Make features for each latent's own kernel, and pass a list of them to "
            "SeparateIndependentInducingVariables."
        )
    if isinstance(kernel, DeepKernel):
        return "With this kernel use `NeuronFeatures.from_data`."
    term = kernel.kernel if isinstance(kernel, SparseANOVA) else kernel
    choices = ["NeuronFeatures with its default activation and no max_degree"]
    if isinstance(kernel, FiniteRankKernel) or (
        waves and isinstance(term, SPHERICAL + EXPONENTIAL)
    ):
        choices.append("QuadratureFeatures")
    elif type(term) in SPECTRUM_OF:
        choices.append(
            "put kernels.QuadratureKernel.from_data(X, kernel, num_features) in its place and use "
            "QuadratureFeatures"
        )
    return f"With this kernel use {', or '.join(choices)}."
