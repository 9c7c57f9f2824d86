"""Open the pickles of earlier releases, which name classes by modules that have since moved.

Importing this makes each old name lead to today's class. A class that moves needs a line here.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType

# The old module and name, and the new. Pickles of today's classes use the new.
MOVED = {
    "inducing_variables.quadrature:BasisFeatures": "inducing_variables.waves:WeightFeatures",
    "inducing_variables.quadrature:SummandFeatures": "inducing_variables.waves:SummandFeatures",
    "inducing_variables.quadrature:WaveFeatures": "inducing_variables.waves:WaveFeatures",
    "inducing_variables.quadrature_waves:Spherical": "inducing_variables.wave_forms:Spherical",
    "inducing_variables.quadrature_waves:Windowed": "inducing_variables.wave_forms:Windowed",
    "kernels.fourier_basis:FourierBasis": "kernels.fourier.basis:FourierBasis",
    "kernels.quadrature:BudgetWarning": "kernels.fourier.fitted_nodes:BudgetWarning",
    "kernels.quadrature:QuadratureKernel": "kernels.fourier.kernel:QuadratureKernel",
    "kernels.transforms:SlowSoftplus": "parameters:SlowSoftplus",
    "kernels.trend:Trend": "kernels.dot_product:Trend",
    "last_layer:DeepPosterior": "plugin.last_layer:DeepPosterior",
    "likelihoods:BoundedCategorical": "likelihoods:Categorical",
    "networks.hidden_layer:LayerActivation": "activations:Standard",
    "posteriors:DensePosterior": "plugin.posteriors:DensePosterior",
    "posteriors:OrthonormalPosterior": "plugin.posteriors:OrthonormalPosterior",
    "quadrature.spectra:Gaussian": "quadrature.spectrum:Gaussian",
    "quadrature.spectra:Matern": "quadrature.spectrum:Matern",
    "quadrature.spectra:RationalQuadratic": "quadrature.spectrum:RationalQuadratic",
    "quadrature.spectra:Spectrum": "quadrature.spectrum:Spectrum",
    "streaming.additive:TermPosterior": "streaming.svgp.terms:TermPosterior",
    # Statistics drop the tally that they held, with its rows, so any plain class will do.
    "streaming.copies:Tally": "streaming.read.rows:Rows",
    "streaming.rows:Rows": "streaming.read.rows:Rows",
    "streaming.rows:StreamReader": "streaming.read.columns:StreamReader",
    "streaming.rows:counts": "streaming.read.rows:counts",
    "streaming.rows:labels": "streaming.read.rows:labels",
    "streaming.statistics:Statistics": "streaming.accumulate.statistics:Statistics",
}

for old, new in MOVED.items():
    path, name = f"{__package__}.{old}".split(":")
    module = sys.modules.setdefault(path, ModuleType(path))
    setattr(module, name, resolve_name(f"{__package__}.{new}"))
