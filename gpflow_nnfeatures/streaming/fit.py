"""`fit_streaming` and `collect_statistics`: the steps from rows, or from saved sums, to an SVGP."""

from dataclasses import replace
from typing import Any

import gpflow
import numpy as np
from gpflow.kernels import Cosine, Kernel, Periodic
from gpflow.likelihoods import Gaussian, Likelihood

from ..inputs import Array, Seed, check_count
from ..kernels.fourier.basis import FourierBasis
from ..kernels.fourier.kernel import check_terms
from ..models import FittedSVGP
from ..threads import NUMPYS_BLAS, one_thread
from .accumulate.statistics import Statistics, sum_rows
from .choose.periods import refine_periods, with_periods_of
from .choose.residuals import check_weakest_features, report_missed_detail
from .choose.search import Search
from .choose.sites import choose_for_sites
from .read.chunks import Source
from .read.rows import Support
from .read.survey import MAX_STREAMED, Survey, take_survey
from .solve.maximum import solve, solve_sums, start_from
from .solve.observations import observations_for
from .solve.passes import converged
from .solve.prior import Prior, log_noise_limits
from .svgp.model import model_of


@one_thread(NUMPYS_BLAS)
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
    sums of their products. With Gaussian noise, one such pass gives the exact marginal likelihood
    at any hyperparameters, and the exact posterior. Other likelihoods take a few weighted passes to
    the maximum of the ELBO. Where the rows hold detail that the features cannot follow, the
    likelihood is tempered. The learned hyperparameters are those of `model.kernel.kernel`.

    :param data: a pair (X, Y) or a triple (X, Y, weights) of arrays, DataFrames, memory maps or
        Dask collections. Or an object that yields those each time that it is iterated over. Or,
        with Gaussian noise, the result of `collect_statistics`. Tables are read by column name,
        and dates as days. Every row counts, but in a regression whose table has clearly been
        joined or resampled, duplicates count once.
    :param kernel: any that `QuadratureKernel.from_data` takes. It gives the form of the prior and
        is not changed. Trainable variances and lengthscales start from the data, with one for each
        column, and a trainable period is refined by up to a tenth. The others keep their values.
    :param num_features: the most features to use. A pass takes N·M² operations.
    :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
    :param likelihood: GPflow's Gaussian, which is the default, Bernoulli, Poisson or StudentT. It
        is not changed. A row's weight divides a Gaussian's variance or a StudentT's squared scale,
        and multiplies the log likelihood of a label or a count. For counts with an exposure, pass
        (X, counts / exposure, exposure).
    :param bounds: (lower, upper), each a number or date per column: a range to cover beside that
        of the rows.
    :param seed: of the sample from which the nodes are chosen.
    :param progress: show a bar once a pass has taken two seconds.
    :param max_passes: after this many weighted passes without convergence, raise a RuntimeError.
    :return: a trained SVGP, which takes raw X and predicts in the units of Y.
    """
    if isinstance(client, Likelihood):  # Without Dask, it is the natural fourth argument.
        if likelihood is not None:
            raise TypeError("fit_streaming got two likelihoods. Pass one, as `likelihood=`.")
        client, likelihood = None, client
    source = Source(data, client, progress)
    if not (observations := observations_for(likelihood)):
        limits = log_noise_limits(likelihood)
        if not isinstance(data, Statistics):
            return _gaussian_model(*_collect(source, kernel, num_features, bounds, seed), limits)
        if bounds is not None or not (num_features or np.inf) >= len(data.gram):
            raise ValueError("Statistics come with their nodes: leave num_features and bounds out.")
        return _gaussian_model(data, _prior_for_basis(kernel, data.basis), limits)

    if isinstance(data, Statistics):
        raise ValueError(
            "Statistics serve only a Gaussian likelihood: under any other, a row's weight depends "
            "on the fit. Pass the rows themselves, the old ones with the new."
        )
    check_count(max_passes, "max_passes")
    survey, prior = _read(source, kernel, num_features, bounds, seed, observations.support)
    if (width := survey.rows.Y.shape[1]) > 1:
        raise ValueError(
            f"Y has {width} columns, and this likelihood takes one. Fit each on its own."
        )
    ascent, belief, missed = choose_for_sites(survey, prior, num_features, observations)
    report_missed_detail(belief.sites.basis, missed)
    belief = converged(ascent, belief, source, survey, max_passes)
    sites, prior = replace(belief.sites, target_names=survey.columns.Y), ascent.prior
    check_weakest_features(sites, solution := solve(sites, prior, belief.fit.theta, ascent.limits))
    likelihood = observations.fitted(belief.scale)
    return model_of(sites, prior, [solution.fit], likelihood, observations.support)


@one_thread(NUMPYS_BLAS)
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
    :param seed: of the sample from which the nodes are chosen.
    :param progress: show a bar once a pass has taken two seconds.
    :return: sums whose size depends on `num_features`, and not on the number of rows.
    """
    return _collect(Source(data, client, progress), kernel, num_features, bounds, seed)[0]


def _read(
    source: Source,
    kernel: Kernel,
    num_features: Any,
    bounds: Any,
    seed: Seed,
    support: Support | None = None,
) -> tuple[Survey, Prior]:
    parts = kernel, *getattr(kernel, "submodules", ())
    is_seasonal = any(isinstance(part, Periodic | Cosine) for part in parts)
    survey = take_survey(
        source, num_features, seed, support, bounds=bounds, is_seasonal=is_seasonal
    )
    prior = Prior.of(kernel, (survey.lower + survey.upper) / 2)
    if 3 * (num_terms := len(prior.structure.terms)) > MAX_STREAMED:
        raise ValueError(
            f"The kernel has {num_terms:,} terms, and {MAX_STREAMED:,} features serve at most "
            f"{MAX_STREAMED // 3:,}. Use fewer subsets."
        )
    return survey, prior


def _collect(
    source: Source, kernel: Kernel, num_features: Any, bounds: Any, seed: Seed
) -> tuple[Statistics, Prior]:
    survey, prior = _read(source, kernel, num_features, bounds, seed)
    prior = refine_periods(survey, prior, num_features)
    search = Search(survey, prior, num_features)
    trial = search.best_trial()
    report_missed_detail(basis := trial.statistics.basis, search.missed(trial))
    statistics = survey.same_rows(sum_rows(source, basis, survey.columns))
    start = start_from(trial.statistics, prior, trial.fit.theta)
    return replace(statistics, count=survey.count, start=start), prior


def _prior_for_basis(kernel: Kernel, basis: FourierBasis) -> Prior:
    prior = Prior.of(kernel, basis.centre)
    if len(prior.structure.terms) != len(basis.margins):  # A QuadratureKernel has no Trend.
        prior = Prior.of(kernel, basis.centre, with_trends=False)
    check_terms(prior.structure, basis)
    if np.any(np.abs(prior.pivots - basis.pivots) > 1e-6 * (basis.upper - basis.lower)):
        raise ValueError("These nodes were made for another Trend. Pass the kernel that made them.")
    return with_periods_of(basis, prior)


def _gaussian_model(statistics: Statistics, prior: Prior, noise_limits: Array) -> FittedSVGP:
    """Under Gaussian noise the rows are their own sites, so one pass has been enough."""
    outputs, solutions = len(statistics.mean), []
    if noise_limits.shape[1] not in (1, outputs):
        raise ValueError(f"The likelihood has {noise_limits.shape[1]} variances, and Y {outputs}.")
    least, most = np.broadcast_to(noise_limits, (2, outputs))
    for output in range(outputs):
        own = statistics.output(output)
        solutions.append(solve_sums(own, prior.with_noise(least[output], most[output])))
        check_weakest_features(own, solutions[-1])
    noises = np.clip([each.noise for each in solutions], np.exp(least), np.exp(most))
    # The default bound of 1e-6 would be too high for targets in small units.
    likelihood = Gaussian(np.squeeze(noises), variance_lower_bound=0.0)
    gpflow.set_trainable(likelihood, bool(np.any(least < most)))
    return model_of(statistics, prior, [each.fit for each in solutions], likelihood)
