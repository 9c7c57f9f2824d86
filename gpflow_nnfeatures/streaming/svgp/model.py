"""The SVGP whose q(u) is the posterior of some sums."""

from collections.abc import Sequence

import gpflow
import numpy as np
from gpflow.likelihoods import Likelihood

from ...inducing_variables.finite_rank import FiniteRankFeatures, SharedFiniteRankFeatures
from ...kernels.fourier.kernel import QuadratureKernel
from ...models import FittedSVGP
from ..accumulate.statistics import Statistics
from ..read.columns import StreamReader
from ..read.rows import Support
from ..solve.evidence import Fit
from ..solve.prior import Prior


def model_of(
    statistics: Statistics,
    prior: Prior,
    fits: Sequence[Fit],
    likelihood: Likelihood,
    support: Support | None = None,
) -> FittedSVGP:
    """With one fit for each output."""
    basis, single = statistics.basis, len(fits) == 1
    kernels = [QuadratureKernel(prior.kernel_at(fit.theta), basis) for fit in fits]
    names = basis.names, statistics.target_names
    return FittedSVGP(
        StreamReader(len(basis.lower), *names, basis.dates, support, basis.zones),
        kernels[0] if single else gpflow.kernels.SeparateIndependent(kernels),
        likelihood,
        (FiniteRankFeatures if single else SharedFiniteRankFeatures)(len(statistics.gram)),
        mean_function=gpflow.functions.Constant(statistics.mean),
        q_mu=np.hstack([fit.posterior.mean for fit in fits]),
        q_sqrt=np.stack([fit.posterior.root for fit in fits]),
        num_data=round(statistics.count),
    )
