"""Choose the columns and pairs of a SparseANOVA from a sample.

Candidates are ranked cheaply, by how well the cells of a grid on their columns explain the
residuals. The best are added, and kept if the evidence rises with the same number of features.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from gpflow.kernels import Kernel, Matern32
from gpflow.likelihoods import Likelihood
from scipy.stats import rankdata

from ...inputs import Array, Seed, check_count
from ...kernels.anova import SparseANOVA
from ...threads import NUMPYS_BLAS, one_thread
from ..read.chunks import Source
from ..read.survey import Survey, take_survey
from ..solve.observations import observations_for
from ..solve.prior import Prior
from .search import Search, Trial, best_of

NUM_ROWS = 2**15
TRIAL_FEATURES = 448  # A trial fit gets these, and a few for each term.
MAX_ROUNDS, PAIRS_A_ROUND = 6, 4
MAX_PAIRED = 100  # Columns.
NUM_RANKS = 256
CELLS = {1: (4, 16, 64, 256), 2: (2, 4, 8, 16, 32)}  # Along each side of a column or a pair.
FEATURES = {1: 8, 2: 24}  # What a column or a pair needs in order to be of any use.
VARIANCES = np.geomspace(1e-4, 1e2, 13)[:, None]  # Of a cell's effect, over that of the noise.

Subset = tuple[int, ...]


@one_thread(NUMPYS_BLAS)
def choose_subsets(
    data: Any,
    num_features: int,
    client: Any = None,
    *,
    kernel: Kernel | None = None,
    likelihood: Likelihood | None = None,
    seed: Seed = 0,
    progress: bool = True,
) -> list[list[int]]:
    """The columns, and pairs of columns, that are worth a term of a `SparseANOVA`.

    It takes one cheap pass over the data, and a few small fits to 32,768 of the rows:

        subsets = choose_subsets((X, y), 512)
        model = fit_streaming((X, y), SparseANOVA(subsets, Matern32()), 512)

    :param data: as for `fit_streaming`.
    :param num_features: the budget that the terms will share. A small one gets fewer subsets.
    :param client: a `dask.distributed.Client`, whose workers then read the chunks.
    :param kernel: the stationary kernel that each subset will get. `Matern32()` by default.
    :param likelihood: as for `fit_streaming`.
    :param seed: of the sample.
    :param progress: show a bar once the pass has taken two seconds.
    :return: lists of one or two column numbers, the single columns first.
    """
    observations, kernel = observations_for(likelihood), kernel or Matern32()
    if isinstance(client, Likelihood):
        raise TypeError(
            "The third argument is a Dask client. Pass the likelihood as `likelihood=`."
        )
    source, budget = Source(data, client, progress), check_count(num_features, "num_features", 3)
    survey = take_survey(
        source, budget, seed, observations.support if observations else None, least=NUM_ROWS
    )
    if observations:
        _, f, scale = observations.first_guess(survey.rows)
        survey = replace(survey, rows=observations.working_rows(survey.rows, f, scale))

    grids, tried, best = _Grids(survey), set[Subset](), None
    chosen: list[Subset] = []
    residuals = survey.rows.Y - survey.rows.mean
    residuals /= np.where(residuals.any(0), residuals.std(0), 1)
    for done in range(MAX_ROUNDS):
        # Columns come first, or a pair would take the credit for its columns' own effects.
        candidates = grids.singles + (grids.pairs(residuals, chosen) if done else [])
        room = max(
            budget - sum(FEATURES[len(subset)] for subset in chosen), FEATURES[1] * (not done)
        )
        if not (added := grids.best([s for s in candidates if s not in tried], residuals, room)):
            if done:
                break
            continue
        tried.update(added)
        fit = _fit(survey, kernel, chosen + added, budget, best)
        if best and (fit.trial.score - best.trial.score) * len(residuals) < 2 * len(added):
            break
        best, chosen, residuals = fit, fit.useful(), fit.trial.residuals()
    ordered = sorted(chosen, key=lambda subset: (len(subset), subset))
    return [list(subset) for subset in ordered or grids.singles[:1] or [(0,)]]


class _Fit(NamedTuple):
    subsets: list[Subset]
    search: Search
    trial: Trial

    def places(self, subset: Subset) -> Array:
        """Of a term's variance and lengthscales in θ."""
        term = self.search.prior.structure.terms[self.subsets.index(subset)]
        return np.r_[term.variances, term.stationary[0].lengthscales]

    def useful(self) -> list[Subset]:
        """Without the terms that the fit has switched off, such as a column that a pair took."""
        basis, learned = self.trial.statistics.basis, 1 - self.trial.fit.posterior.variances
        waves = slice(basis.num_origins, None)
        freedom = np.bincount(basis.feature_terms[waves], learned[waves])
        return [s for s, each in zip(self.subsets, freedom, strict=True) if each >= 0.5]


def _fit(
    survey: Survey, kernel: Kernel, subsets: list[Subset], budget: int, last: _Fit | None
) -> _Fit:
    """Terms of the `last` fit start where they were, and new ones start weak."""
    enough = TRIAL_FEATURES + 4 * sum(FEATURES[len(subset)] for subset in subsets)
    search = Search(
        survey, Prior.of(SparseANOVA(subsets, kernel), survey.lower), min(budget, enough)
    )
    if last is None:
        return _Fit(subsets, search, search.best_trial())
    theta, new = search.guess(10), last._replace(subsets=subsets, search=search)
    theta[-1] = last.trial.fit.theta[-1]
    theta[search.prior.structure.variances] = theta[-1] - 4
    for subset in set(subsets) & set(last.subsets):
        theta[new.places(subset)] = last.trial.fit.theta[last.places(subset)]
    first = search.attempt(theta)
    basis = search.basis_for(first.fit.theta, 0, search.novelty(first))
    return new._replace(trial=best_of(first, search.attempt(first.fit.theta, basis)))


class _Grids:
    """Each column's ranks, from which come grids of cells that hold equally many rows."""

    def __init__(self, survey: Survey) -> None:
        X, weights = survey.rows.X, survey.rows.weights * survey.rows.counts
        self.weights = weights / weights.mean()
        self.singles: list[Subset] = [(int(column),) for column in np.flatnonzero(survey.extent)]
        # Ties get their middle rank, so that a rare value has a cell of its own at either end.
        ranks = (rankdata(x) - 0.5 for x in X.T)
        self.ranks = [(rank * NUM_RANKS // len(X)).astype(np.int32) for rank in ranks]

    def pairs(self, residuals: Array, chosen: list[Subset]) -> list[Subset]:
        """Among the columns that are in use, and then those that explain most."""
        used = {column for subset in chosen for column in subset}
        ranked = sorted(
            self.singles, key=lambda s: (s[0] not in used, -self.explain(s, residuals)[0])
        )
        return [a + b for a, b in combinations(sorted(ranked[:MAX_PAIRED]), 2)]

    def explain(self, subset: Subset, residuals: Array) -> tuple[float, Array]:
        """The nats that random effects on the best grid would gain, and what they leave."""
        sides, width = CELLS[len(subset)], len(subset)
        cells = _cells([self.ranks[column] for column in subset], NUM_RANKS, sides[-1])
        columns = np.vstack([self.weights, self.weights * residuals.T])
        totals = [np.bincount(cells, column, sides[-1] ** width) for column in columns]
        noise, best = np.mean(columns[1:] * residuals.T) + 1e-300, (-np.inf, residuals)
        for side in sides:
            coarse = _cells(np.indices((sides[-1],) * width), sides[-1], side).ravel()
            counts, *sums = (np.bincount(coarse, total) for total in totals)
            shrunk = VARIANCES / (1 + VARIANCES * counts)
            costs = len(sums) * np.log1p(VARIANCES * counts).sum(1)
            gains = (shrunk @ np.square(sums).sum(0) / noise - costs) / 2
            if gains.max() > best[0]:
                best = gains.max(), (shrunk[gains.argmax()] * sums).T[coarse]
        return best[0], residuals - best[1][cells]

    def best(self, candidates: list[Subset], residuals: Array, room: int) -> list[Subset]:
        """Those that gain more than chance would give, each on what the better ones leave."""
        gains = {subset: self.explain(subset, residuals)[0] for subset in candidates}
        chance, added = 2 + np.log(len(candidates) + 1), list[Subset]()
        ranked = sorted(candidates, key=gains.__getitem__, reverse=True)
        for subset in ranked:
            # The weak can wait for the next fit, which may leave nothing of them.
            least = max(chance, gains[ranked[0]] / (10 if len(subset) > 1 else 1e3))
            if gains[subset] > least and FEATURES[len(subset)] <= room:
                gain, left = self.explain(subset, residuals)
                if gain > least:
                    residuals, room = left, room - FEATURES[len(subset)]
                    added.append(subset)
            if sum(len(each) > 1 for each in added) == PAIRS_A_ROUND:
                break
        return added


def _cells(ranks: Any, num_ranks: int, side: int) -> Any:
    """The cell of a grid with `side` cells along each column in which each row lies."""
    return sum(rank // (num_ranks // side) * side**i for i, rank in enumerate(ranks[::-1]))
