"""Gaussian regression from sufficient statistics.

With fixed nodes, the rows enter the evidence only through ΦᵀΦ, Φᵀy and yᵀy. So they are summed
once, in any order and on any machine, and the hyperparameters are then learned at a cost that does
not depend on their number.

    survey → periods → nodes (sharing) → statistics (design) → evidence (weights) → SVGP

`chunks` and `rows` read the data for every pass, `sinusoids` and `tables` evaluate the basis,
`prior` reads the kernel, `budget` judges the result, and `fit` runs the steps.
"""

from ..kernels.fitted_nodes import BudgetWarning
from .fit import collect_statistics, fit_streaming
from .statistics import Statistics

__all__ = ["BudgetWarning", "Statistics", "collect_statistics", "fit_streaming"]
