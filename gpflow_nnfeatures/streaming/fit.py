"""`fit_streaming` and `collect_statistics`: the steps from rows, or from saved sums, to an SVGP."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gpflow
import numpy as np
from gpflow.kernels import Kernel
from gpflow.likelihoods import Gaussian, Likelihood

from ..inducing_variables.finite_rank import FiniteRankFeatures, SharedFiniteRankFeatures
from ..inputs import Array, Seed, check_count
from ..kernels.fourier.basis import FourierBasis
from ..kernels.fourier.kernel import QuadratureKernel, check_terms
from ..models import FittedSVGP
from .budget import check_weakest_features, report_missed_detail
from .chunks import Source
from .design import with_one_blas
from .evidence import TOLERANCE, Evidence, Fit
from .nodes import Search
from .observations import Observations, observations_for
from .passes import fit_by_passes
from .periods import refine_periods, with_periods_of
from .prior import Prior, log_noise_limits
from .rows import StreamReader, Support
from .statistics import Statistics, sum_rows
from .survey import MAX_STREAMED, Survey, take_survey
from .unresolved import honest_posterior


@with_one_blas
def fit_streaming(
    data: Any,
    kernel: Kernel,
    num_features: int | None = None,
    client: Any = None,
    *,
    likelihood: Likelihood | None = None,
    bounds: Any = None,
    seed: Seed = 0,
    progress: bool = True,
    max_passes: int = 200,
) -> FittedSVGP:
    """Regression, classification or counts on any number of rows, in the data's own units.

    The kernel is replaced by a few hundred sinusoids, so that a pass over the rows leaves only
    sums of their products. With Gaussian noise, one such pass gives the exact evidence at any
    hyperparameters, and the exact posterior. Other likelihoods take a few weighted passes to the
    maximum of the ELBO. Where the rows hold detail that the features cannot follow, the posterior
    is widened to allow for it. The learned hyperparameters are those of `model.kernel.kernel`.

    :param data: a pair (X, Y) or a triple (X, Y, weights) of arrays, DataFrames, memory maps or
        Dask collections. Or an object that yields those each time that it is iterated over. Or,
        with Gaussian noise, the result of `collect_statistics`. Tables are read by column name,
        and dates as by `as_days`. A row that is given several times counts once, unless the table
        is so discrete that chance explains it.
    :param kernel: any that `QuadratureKernel.from_data` takes. It gives the form of the prior and
        is not changed. Trainable variances and lengthscales start from the data, with one for each
        column, and a trainable period is refined by up to a tenth. The others keep their values.
    :param num_features: the most features to use. A pass takes N·M² operations.
    :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
    :param likelihood: GPflow's Gaussian, which is the default, Bernoulli, Poisson or StudentT. It
        is not changed. A row's weight divides a Gaussian's variance or a StudentT's squared scale,
        and multiplies the log likelihood of a label or a count.
    :param bounds: (lower, upper), each a number or date per column: a range to cover beside that
        of the rows.
    :param seed: of the subsample from which the nodes are chosen.
    :param progress: show a bar once a pass has taken two seconds.
    :param max_passes: after this many weighted passes without convergence, raise a RuntimeError.
    :return: a trained SVGP, which takes raw X and predicts in the units of Y.
    """
    if isinstance(client, Likelihood):  # Without Dask, it is the natural fourth argument.
        client, likelihood = None, client
    source = Source(data, client, progress)
    if observations := observations_for(likelihood):
        check_count(max_passes, "max_passes")
        return _fit_passes(source, kernel, num_features, observations, bounds, seed, max_passes)
    limits = log_noise_limits(likelihood)
    if not isinstance(data, Statistics):
        data, prior = _collect(source, kernel, num_features, bounds, seed)
    elif bounds is not None or not (num_features or np.inf) >= len(data.gram):
        raise ValueError("Statistics come with their nodes: leave num_features and bounds out.")
    else:
        prior = _prior_for_basis(kernel, data.basis)
    return _gaussian_model(data.without_copies(), prior, limits)


@with_one_blas
def collect_statistics(
    data: Any,
    kernel: Kernel,
    num_features: int,
    client: Any = None,
    *,
    bounds: Any = None,
    seed: Seed = 0,
    progress: bool = True,
) -> Statistics:
    """The sums that a Gaussian `fit_streaming` needs, to save, to update, and to fit later.

    A cheap first pass chooses the nodes and refines any trainable period. A second takes the sums.

    :param data: as for `fit_streaming`.
    :param kernel: as for `fit_streaming`. Later fits need a kernel with the same terms.
    :param num_features: the most features to use. A pass takes N·M² operations.
    :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
    :param bounds: (lower, upper), each a number or date per column, to leave room for later rows.
    :param seed: of the subsample from which the nodes are chosen.
    :param progress: show a bar once a pass has taken two seconds.
    :return: sums whose size depends on `num_features`, and not on the number of rows.
    """
    return _collect(Source(data, client, progress), kernel, num_features, bounds, seed)[0]


def _collect(
    source: Source, kernel: Kernel, num_features: Any, bounds: Any, seed: Seed
) -> tuple[Statistics, Prior]:
    survey = take_survey(source, num_features, bounds, seed)
    distinct = survey.without_copies()
    prior = _prior_for_rows(kernel, num_features, distinct)
    search = Search(distinct, prior, num_features)
    plan, missed = search.choose()
    report_missed_detail(basis := search.nodes_of(plan), missed)
    statistics = sum_rows(source, basis, survey.columns.Y, survey.rows.Y.shape[1])
    return survey.same_rows(statistics), prior


def _fit_passes(
    source: Source,
    kernel: Kernel,
    num_features: Any,
    observations: Observations,
    bounds: Any,
    seed: Seed,
    max_passes: int,
) -> FittedSVGP:
    if isinstance(source.data, Statistics):
        raise ValueError(
            "Statistics serve only a Gaussian likelihood: under any other, a row's weight depends "
            "on the fit. Pass the rows themselves, the old ones with the new."
        )
    survey = take_survey(source, num_features, bounds, seed, observations)
    prior_for = partial(_prior_for_rows, kernel, num_features)
    belief, prior, missed = fit_by_passes(
        source, survey, observations, prior_for, num_features, max_passes
    )
    sites = replace(belief.sites, target_names=survey.columns.Y)
    report_missed_detail(sites.basis, missed)
    check_weakest_features(sites, belief.fit, prior.structure)
    likelihood = observations.fitted(belief.scale)
    return _model(sites, prior, [belief.fit], likelihood, observations.support)


def _prior_for_rows(kernel: Kernel, num_features: int, survey: Survey) -> Prior:
    prior = Prior.of(kernel, (survey.lower + survey.upper) / 2)
    if 3 * (num_terms := len(prior.structure.terms)) > MAX_STREAMED:
        raise ValueError(
            f"The kernel has {num_terms:,} terms, and {MAX_STREAMED:,} features serve at most "
            f"{MAX_STREAMED // 3:,}. Use fewer subsets."
        )
    return refine_periods(survey, prior, num_features)


def _prior_for_basis(kernel: Kernel, basis: FourierBasis) -> Prior:
    prior = Prior.of(kernel, basis.centre)
    if len(prior.structure.terms) != len(
        basis.margins
    ):  # As when a QuadratureKernel made the basis.
        prior = Prior.of(kernel, basis.centre, with_trends=False)
    check_terms(prior.structure, basis)
    if np.any(np.abs(prior.pivots - basis.pivots) > 1e-6 * (basis.upper - basis.lower)):
        raise ValueError("These nodes were made for another Trend. Pass the kernel that made them.")
    return with_periods_of(basis, prior)


def _gaussian_model(statistics: Statistics, prior: Prior, noise_limits: Array) -> FittedSVGP:
    outputs, fits = len(statistics.mean), []
    if noise_limits.shape[1] not in (1, outputs):
        raise ValueError(f"The likelihood has {noise_limits.shape[1]} variances, and Y {outputs}.")
    least, most = np.broadcast_to(noise_limits, (2, outputs))
    tolerance = max(TOLERANCE, 1e-6 * statistics.count)
    for output in range(outputs):
        own = statistics.output(output)
        fits.append(
            Evidence(own, prior.with_noise(least[output], most[output])).maximise(tolerance)
        )
        check_weakest_features(own, fits[-1], prior.structure)
    noises = np.where(least < most, [fit.noise for fit in fits], np.exp(least))
    # The default bound of 1e-6 would be too high for targets in small units.
    likelihood = Gaussian(np.squeeze(noises), variance_lower_bound=0.0)
    gpflow.set_trainable(likelihood, bool(np.any(least < most)))
    return _model(statistics, prior, fits, likelihood)


def _model(
    statistics: Statistics,
    prior: Prior,
    fits: Sequence[Fit],
    likelihood: Likelihood,
    support: Support | None = None,
) -> FittedSVGP:
    basis, single = statistics.basis, len(fits) == 1
    kernels = [QuadratureKernel(prior.kernel_at(fit.theta), basis) for fit in fits]
    means, roots = zip(
        *map(honest_posterior, map(statistics.output, range(len(fits))), fits), strict=True
    )
    return FittedSVGP(
        StreamReader(len(basis.lower), basis.names, statistics.target_names, basis.dates, support),
        kernels[0] if single else gpflow.kernels.SeparateIndependent(kernels),
        likelihood,
        (FiniteRankFeatures if single else SharedFiniteRankFeatures)(len(statistics.gram)),
        mean_function=gpflow.functions.Constant(statistics.mean),
        q_mu=np.hstack(means),
        q_sqrt=np.stack(roots),
        num_data=round(statistics.count),
    )
