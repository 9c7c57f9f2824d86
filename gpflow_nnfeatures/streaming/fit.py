"""From rows to statistics, and from statistics to an SVGP."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gpflow
import numpy as np
from gpflow.kernels import Kernel
from scipy import linalg

from ..inducing_variables.finite_rank import FiniteRankFeatures, SharedFiniteRankFeatures
from ..inputs import Array, Names, Seed, as_matrix, check_count
from ..kernels.base import require_float64
from ..kernels.quadrature import QuadratureKernel, check_budget, check_terms
from ..models import FittedSVGP, Reader
from .budget import check_weakest_features
from .chunks import Columns, reduce_chunks
from .copies import sample_size
from .evidence import Evidence
from .nodes import choose_nodes
from .prior import Prior
from .statistics import Statistics
from .survey import Survey

MAX_FEATURES = 8192
MAX_TERM_COLUMNS = 32


def fit_streaming(
    data: Any,
    kernel: Kernel,
    num_features: int | None = None,
    client: Any = None,
    *,
    bounds: Any = None,
    seed: Seed = 0,
    progress: bool = True,
) -> FittedSVGP:
    """Gaussian regression on any number of rows, in the data's own units.

    The model's kernel is a QuadratureKernel whose hyperparameters, with the noise, maximise the
    exact evidence, and its q(u) is the exact posterior. Each output column is fitted on its own.
    A row that is given several times counts once, unless the table is so discrete that chance
    explains it.

    :param data: as for `collect_statistics`, which also has the other arguments, or its result.
    :param kernel: gives the form of the prior and is not changed. Trainable hyperparameters start
        from the data, with a lengthscale per column. The others keep their values.
    """
    if not isinstance(data, Statistics):
        data, prior = _collect(data, kernel, num_features, client, bounds, seed, progress)
    elif bounds is not None or not (num_features or np.inf) >= len(data.gram):
        raise ValueError("Statistics come with their nodes: leave num_features and bounds out.")
    else:
        prior = Prior.of(kernel, len(data.basis.lower))
        check_terms(prior.measure, data.basis)

    data = data.without_copies()
    kernels, noises, q_mu, q_sqrt = [], [], [], []
    for output in range(len(data.mean)):
        statistics = data.output(output)
        fit = Evidence(statistics, prior).maximise()
        check_weakest_features(statistics, fit)
        prior.measure.assign(np.exp(fit.theta))
        kernels.append(QuadratureKernel(prior.kernel, data.basis))
        noises.append(fit.noise)
        q_mu.append(fit.posterior.mean)
        q_sqrt.append(_lower_factor(fit.posterior.inverse_factor))

    single = len(kernels) == 1
    return FittedSVGP(
        Reader(len(data.basis.lower), data.basis.names, data.target_names),
        kernels[0] if single else gpflow.kernels.SeparateIndependent(kernels),
        # The default bound of 1e-6 would be too high for targets in small units.
        gpflow.likelihoods.Gaussian(np.squeeze(noises), variance_lower_bound=0.0),
        (FiniteRankFeatures if single else SharedFiniteRankFeatures)(len(data.gram)),
        mean_function=gpflow.functions.Constant(data.mean),
        q_mu=np.hstack(q_mu),
        q_sqrt=np.stack(q_sqrt),
        num_latent_gps=len(kernels),
        num_data=round(data.count),
    )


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
    """Choose nodes in a cheap first pass over the data, and take the sums in a second.

    :param data: a pair (X, Y) of arrays, DataFrames, memory maps or Dask collections, or an object
        that yields such pairs each time that it is iterated over. Tables are read by column name.
    :param kernel: a stationary kernel, or a sum or SparseANOVA of them. White counts as noise.
    :param num_features: the most features to use. A pass takes N·M² operations.
    :param client: a `dask.distributed.Client`, whose workers then reduce the chunks.
    :param bounds: (lower, upper), each a number per column, to leave room for later rows.
    :param seed: of the subsample from which the nodes are chosen.
    :param progress: show a bar once a pass has taken two seconds.
    """
    return _collect(data, kernel, num_features, client, bounds, seed, progress)[0]


def _collect(
    data: Any,
    kernel: Kernel,
    num_features: Any,
    client: Any,
    bounds: Any,
    seed: Seed,
    progress: bool,
) -> tuple[Statistics, Prior]:
    require_float64()
    if isinstance(data, Iterator):
        raise ValueError(
            "data is an iterator, which can be read only once, and two passes are needed. "
            "Pass an object whose __iter__ starts afresh, or a list with a copy of each chunk."
        )
    if check_count(num_features, "num_features") > MAX_FEATURES:
        raise ValueError(
            f"num_features is {num_features:,}, and the limit is {MAX_FEATURES:,}: every step of "
            "the fit factorises a matrix of that size."
        )
    key = int(np.random.default_rng(seed).integers(2**63))
    of_chunk = partial(Survey.of_chunk, sample_size(num_features), key)
    survey = reduce_chunks(of_chunk, data, Columns(), client, "Surveying", progress)
    if survey is None:
        raise ValueError("data has no rows.")
    if bounds is not None:
        corners = _corners(bounds, len(survey.lower), survey.columns.X)
        box = np.vstack([survey.lower, survey.upper, corners])
        survey = replace(survey, lower=box.min(0), upper=box.max(0))

    prior = Prior.of(kernel, len(survey.lower))
    if (width := prior.measure.sees.sum(1).max()) > MAX_TERM_COLUMNS:
        raise ValueError(
            f"One kernel sees {width} columns, and a lattice serves at most {MAX_TERM_COLUMNS}. "
            "Use a SparseANOVA of a few columns at a time."
        )
    if 3 * (num_terms := len(prior.measure.variance)) > MAX_FEATURES:
        raise ValueError(
            f"The kernel has {num_terms:,} terms, and {MAX_FEATURES:,} features serve at most "
            f"{MAX_FEATURES // 3:,}. Use fewer subsets."
        )
    basis = choose_nodes(survey.without_copies(), prior, check_budget(num_features, num_terms))
    reducer = partial(Statistics.of_chunk, basis, None)
    statistics = reduce_chunks(reducer, data, survey.columns, client, "Summing", progress)
    if (count := statistics.count if statistics else 0) != survey.count:
        raise ValueError(
            f"data gave {survey.count:,} rows and then {count:,}. It must not be readable only "
            "once: each iteration has to yield the same rows."
        )
    return statistics, prior


def _corners(bounds: Any, num_columns: int, names: Names) -> Array:
    if isinstance(bounds, tuple | list):
        # A Series, such as `X.min()`, is labelled by column.
        rows = [end.to_frame().T if hasattr(end, "to_frame") else [end] for end in bounds]
        corners = [row for table in rows for row in as_matrix(table, "bounds", names=names)]
    else:
        corners = list(as_matrix(bounds, "bounds", names=names))
    if len(corners) != 2 or any(len(corner) not in (1, num_columns) for corner in corners):
        raise ValueError(f"bounds must be (lower, upper), each with 1 or {num_columns} numbers.")
    return np.array([np.broadcast_to(corner, num_columns) for corner in corners])


def _lower_factor(inverse_factor: Array) -> Array:
    """The Cholesky factor of B⁻¹ = L⁻ᵀL⁻¹, by QR: forming B⁻¹ would square the condition number."""
    upper = linalg.qr(inverse_factor, mode="r", check_finite=False)[0]
    return upper.T * np.sign(np.diag(upper))
