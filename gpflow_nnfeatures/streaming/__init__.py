"""Fit a GP to any number of rows, from sums over them.

With fixed nodes, the rows enter the evidence only through ΦᵀΦ, Φᵀy and yᵀy. So they are summed
once, in any order and on any machine, and the hyperparameters are then learned at a cost that does
not depend on their number.

    survey → periods → nodes (sharing) → statistics (design) → evidence (weights) → SVGP

`chunks` and `rows` read the data for every pass. `sinusoids` evaluates the basis, and `tables` and
`toeplitz` are short cuts to its sums. `prior` reads the kernel, and `fit` runs the steps. Where the
features are too few, `budget` warns and `unresolved` widens the posterior. Under other likelihoods,
`observations` and `passes` repeat the sums with weights. `subsets` chooses a kernel's terms before
a fit, and `additive` reads them after it.
"""

from ..kernels.fourier.fitted_nodes import BudgetWarning
from .additive import predict_terms
from .fit import collect_statistics, fit_streaming
from .statistics import Statistics
from .subsets import choose_subsets

__all__ = [
    "BudgetWarning",
    "Statistics",
    "choose_subsets",
    "collect_statistics",
    "fit_streaming",
    "predict_terms",
]
