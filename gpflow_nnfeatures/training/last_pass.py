"""The exact ELBO, and the best q(u) for the trained hyperparameters: in float64, in batches."""

from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gpflow.likelihoods import MonteCarloLikelihood
from gpflow.models import SVGP

from .history import Log
from .minibatches import Rows
from .natural import Q, Sites
from .objectives import OnePass, Prior, as_targets

BATCH_ENTRIES = 2**20
MAX_SHARE = 0.25  # Of a budget. Beyond it, a pass reads only some of the rows.
MAX_PASSES = 20
TOLERANCE = 1e-5  # In nats for each row.


class Sweep(NamedTuple):
    """The sum of the rows' expected log likelihoods, and their sites."""

    total: float
    sites: Sites


class LastPass:
    """Passes over `rows`. If the first runs out of time, the later ones stop at the same row."""

    def __init__(self, objective: Any, rows: Rows, log: Log) -> None:
        self.objective, self.rows, self.log, self.count = objective, rows, log, len(rows)
        self._is_first, width = True, rows.data.X.shape[1]
        if isinstance(objective, OnePass):
            width = max(width, objective.latents.count * objective.latents.size)
        self.batch = int(np.clip(BATCH_ENTRIES // width, 256, 4096))

    def seconds(self, per_row: float) -> float:
        """The time to keep back, from what a training step takes for each row."""
        passes = 1.0 if self.objective.is_conjugate else 3.0
        needed = 0.1 + per_row * (passes * self.count + 2 * self.batch)
        return min(needed, MAX_SHARE * self.log.budget)

    def run(self, q: Any, deadline: float) -> tuple[Any, float]:
        """A q that is no worse, and its ELBO."""
        if not isinstance(self.objective, OnePass):
            return q, self._own_elbo(deadline)
        prior = self.objective.prior()
        if self.objective.is_conjugate:
            return self._solved(prior, q, deadline)
        start = self.log.now()
        elbo, sites = self._elbo(prior, q, deadline, must_be_finite=True)
        duration, gamma = self.log.now() - start, 1.0
        # More steps would only fit some of the rows, or one set of random draws.
        is_random = isinstance(self.objective.model.likelihood, MonteCarloLikelihood)
        for _ in range(0 if is_random or self.count < len(self.rows) else MAX_PASSES):
            if self.log.now() + 1.2 * duration > deadline:
                break
            trial = q.stepped(sites, gamma)
            new, new_sites = self._elbo(prior, trial, np.inf)
            gain = new - elbo
            if gain > 0:
                q, elbo, sites = trial, new, new_sites
            else:
                gamma /= 3
            if abs(gain) < TOLERANCE * self.count:
                break
        return q, elbo

    def _solved(self, prior: Prior, q: Q, deadline: float) -> tuple[Q, float]:
        """Under Gaussian noise the expected log likelihood is quadratic in m and linear in P."""
        total, sites = self._sweep(prior, q.mean, tf.zeros_like(q.mean), deadline, True)
        # Some of the rows do not replace what training has learned from the others.
        new = q.stepped(sites, 1.0 if self.count == len(self.rows) else 0.5)
        P, kl = self.objective.form.spread(new, prior.factor)
        step = new.mean - q.mean
        slope = sites.slope + tf.linalg.matvec(sites.curvature, step) / 2
        change = tf.reduce_sum(slope * step) + tf.reduce_sum(sites.curvature * P) / 2
        return new, float(total + change - kl)

    def _elbo(
        self, prior: Prior, q: Q, deadline: float, must_be_finite: bool = False
    ) -> tuple[float, Sites]:
        P, kl = self.objective.form.spread(q, prior.factor)
        total, sites = self._sweep(prior, q.mean, P, deadline, must_be_finite)
        return total - float(kl), sites

    def _sweep(self, prior: Prior, mean: Any, P: Any, deadline: float, is_strict: bool) -> Sweep:
        objective = self.objective
        sums: list[tf.Tensor] = []
        for start, batch in self._batches(deadline):
            found, diagonal = objective.marginals(prior, mean, P, batch.X)
            expected = objective.expectations(batch, found, diagonal, 1.0, start)
            if is_strict:
                check_finite(expected.values, self.rows.order[start:])
            sites = [A for A in objective.sites(found, expected) if A is not None]
            terms = [tf.reduce_sum(expected.values), *sites]
            sums = [A + B for A, B in zip_longest(terms, sums, fillvalue=0)]
        total, *sites = (len(self.rows) / self.count * A for A in sums)
        return Sweep(float(total), Sites(*sites))

    def _own_elbo(self, deadline: float) -> float:
        model = self.objective.model
        if not isinstance(model, SVGP):
            return float(model.maximum_log_likelihood_objective())
        batches = ((X, as_targets(model.likelihood, Y)) for _, (X, Y, _) in self._batches(deadline))
        total = sum(len(batch[0]) * float(model.elbo(batch)) for batch in batches)
        return total / self.count

    def _batches(self, deadline: float) -> Any:
        deadline, self._is_first = deadline if self._is_first else np.inf, False
        for start in range(0, self.count, self.batch):
            began, stop = self.log.now(), min(start + self.batch, self.count)
            yield start, self.rows.at(slice(start, stop)).tensors()
            if 2 * self.log.now() - began > deadline:
                self.count = stop
                return


def check_finite(values: tf.Tensor, places: Any) -> None:
    """`values` are the expected log likelihoods of the rows at the first of `places`."""
    is_bad = ~np.isfinite(values)
    if is_bad.all():
        raise ValueError(
            "The model's ELBO is not finite. Check its parameters for NaN, and that the kernel is "
            "positive definite. If Kuu has no Cholesky factor, standardise X and Y."
        )
    if is_bad.any():
        raise ValueError(
            f"The likelihood of row {places[np.argmax(is_bad)]} is zero or NaN. Check that its Y "
            "lies in the likelihood's support, and that the kernel is defined at its X."
        )
