"""Gaussian regression from sufficient statistics.

With fixed nodes, the rows enter the evidence only through ΦᵀΦ, Φᵀy and yᵀy. So they are summed
once, in any order and on any machine, and the hyperparameters are then learned at a cost that does
not depend on their number.

    survey → nodes (sharing) → statistics (products) → evidence → SVGP

`chunks` reads the data for both passes, `sinusoids` and `tables` evaluate the basis, `prior` reads
the kernel, `budget` judges the result, and `fit` runs the steps.
"""

from ..kernels.quadrature import BudgetWarning
from .fit import collect_statistics, fit_streaming
from .statistics import Statistics

__all__ = ["BudgetWarning", "Statistics", "collect_statistics", "fit_streaming"]
