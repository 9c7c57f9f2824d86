"""Fit a GP to any number of rows, from sums over them.

With fixed nodes, the rows enter the marginal likelihood, or *evidence*, only through ΦᵀΦ, Φᵀy and
yᵀy. So they are summed once, in any order and on any machine, and the hyperparameters are then
learned at a cost that does not depend on their number.

    read → choose the basis on a sample → accumulate → solve → svgp

Each stage is a folder, and `fit` runs them. The choice hands on its hyperparameters, as the start
of the solve. Other likelihoods than the Gaussian repeat the sums with weights.
"""

from ..kernels.fourier.fitted_nodes import BudgetWarning
from .accumulate.statistics import Statistics
from .choose.subsets import choose_subsets
from .fit import collect_statistics, fit_streaming
from .svgp.terms import predict_terms

__all__ = [
    "BudgetWarning",
    "Statistics",
    "choose_subsets",
    "collect_statistics",
    "fit_streaming",
    "predict_terms",
]
