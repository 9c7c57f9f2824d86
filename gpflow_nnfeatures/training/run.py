"""One call of `fit`: which optimizer trains the model, in which stages and with what settings."""

from typing import Any

import numpy as np
from gpflow.likelihoods import MonteCarloLikelihood
from gpflow.models import SVGP

from ..kernels.deep import is_deep
from . import lbfgs
from .checks import doubtful_rows
from .descent import Descent, Settings
from .held_out import HeldOut, can_overfit, held_out_folds
from .history import Log
from .last_pass import MAX_SHARE, LastPass, check_finite
from .minibatches import Batch, Rows
from .natural import Q
from .objectives import OnePass, Plain
from .schedule import Schedule
from .stages import Quarter
from .start import match_scale
from .variables import Variables

FEW_ROWS, FEW_ENTRIES = 2048, 2**18
SAMPLE_ROWS = 256
QUARTER_SHARE = 0.25  # Of a budget.
FIRST_FOLD_SHARE = 1 / 3  # Of the time that is left.
RATE, DEEP_RATE = 0.06, 0.04
GAMMA, FULL_BATCH_GAMMA = 0.4, 0.6
ROWS_PER_FEATURE, MIN_BATCH, MAX_BATCH = 4, 512, 4096
MIN_FLOAT32_FEATURES = 48
TOLERANCE = 0.005  # In nats for each row.


class Run:
    """Trains `model`, which takes matrices, on `data`."""

    def __init__(
        self,
        model: Any,
        data: Batch,
        validation: Batch | None,
        seed: Any,
        log: Log,
        batch: int | None,
    ) -> None:
        self.model, self.log, rng = model, log, np.random.default_rng(seed)
        self.batch = batch
        self.is_natural = OnePass.serves(model)
        self.is_network = can_overfit(model.kernel)
        self.rows = Rows(data, rng)
        takes_batches = self.is_natural or isinstance(model, SVGP)
        holds_out = validation is None and self.is_network and takes_batches
        folds = held_out_folds(data.X) if holds_out else []
        self.folds = [f for f in folds if data.weights[f].any() and data.weights[~f].any()]
        if self.folds:
            validation = data.take(self.folds[0])
            self.rows = Rows(data, rng, np.flatnonzero(~self.folds[0]))
        self.validation = validation if takes_batches else None
        self.objective = self._objective(model, len(data.X))
        self.last_pass = LastPass(self.objective, Rows(data, rng), log)
        self.takes_lbfgs = not takes_batches or (validation is None and self._suits_lbfgs())
        self.is_fresh = _is_untrained(model)
        self.q: Any = None

    def _suits_lbfgs(self) -> bool:
        """It needs an exact gradient, at a low enough cost."""
        if not self.is_natural:
            is_random = isinstance(self.model.likelihood, MonteCarloLikelihood)
            return not is_random and len(self.rows) <= FEW_ROWS
        most = max(FEW_ROWS, FEW_ENTRIES // self.objective.latents.size)
        return self.objective.is_conjugate and len(self.rows) <= most

    def _objective(self, model: Any, num_rows: int) -> Any:
        return OnePass(model, num_rows) if self.is_natural else Plain(model, num_rows)

    def check_start(self) -> None:
        """Read q(u), and raise unless the loss is finite."""
        objective, rows = self.objective, self.rows
        places = np.r_[
            rows.order[:SAMPLE_ROWS], doubtful_rows(self.model, rows.data.X, rows.data.Y)
        ]
        batch = rows.data.take(places).tensors()
        if not self.is_natural:
            return check_finite(objective.loss(batch)[None], places)
        self.q = Q.prior(objective.latents.count, objective.latents.size)
        if objective.holds_q and not self.is_fresh:
            self.q = objective.form.read(self.model, objective.prior().factor)
        check_finite(objective.values(self.q, batch), places)

    def train(self) -> float:
        """The final ELBO. However it ends, the model gets a q(u) that suits its hyperparameters."""
        try:
            if self.is_natural and (self.is_fresh or not self.objective.holds_q):
                match_scale(self.model, *self.rows.at(slice(SAMPLE_ROWS))[:2], self.is_fresh)
            return self._train()
        finally:
            if self.is_natural and self.objective.holds_q:
                self.objective.form.write(self.q, self.model, self.objective.prior().factor)

    def _train(self) -> float:
        log, model = self.log, self.model
        if self.takes_lbfgs:
            deadline = log.budget - self.last_pass.seconds(0)
            try:
                lbfgs.minimise(self.objective, self.q, self.rows.at(slice(None)), log, deadline)
            finally:
                self.q, elbo = self.last_pass.run(self.q, np.inf)
            return elbo
        if self.is_fresh or self.validation is not None:
            self._descend()
            return self._settle(log.budget)

        # High rates first make a trained model worse, so keep it in case time runs out.
        variables = Variables(self.objective.variables, model, self.rows.data.Y)
        elbo = self._settle(log.now() + MAX_SHARE * log.budget / 2)
        before, values, q = elbo + float(model.log_prior_density()), variables.read(), self.q
        self._descend()
        new = self._settle(log.budget)
        if new + float(model.log_prior_density()) >= before:
            return new
        variables.assign(values)
        self.q = q
        return elbo

    def _settle(self, deadline: float) -> float:
        self.q, elbo = self.last_pass.run(self.q, deadline - 0.05)
        return elbo

    def _descend(self) -> None:
        if self.is_natural and self.is_fresh and not (self.validation or self.is_network):
            quarter = Quarter.of(self.model, self.rows.at(slice(SAMPLE_ROWS)).X)
            if quarter and not self._descend_on(quarter):
                return
        if self.log.now() > (1 - MAX_SHARE) * self.log.budget:
            return
        objective = self._objective(self.model, len(self.rows))
        settings = self._settings(objective)
        held_out = HeldOut(objective, self.validation) if self.validation else None
        # Smaller gains are worth waiting for if the user has set a budget.
        is_patient = np.isfinite(min(self.log.budget, self.log.max_steps))
        tolerance, decay = (TOLERANCE / 5, 2.0) if is_patient else (TOLERANCE, 1.0)
        schedule = Schedule(
            tolerance, 1500 if held_out else 300, decay, self.log.max_steps - self.log.steps
        )
        descent = Descent(objective, self.rows, self.q, settings, schedule, self.log, held_out)
        try:
            descent.prepare()
            self._run(descent, held_out)
        finally:
            self.q = descent.finish()
            if held_out:
                held_out.set_noise()

    def _run(self, descent: Descent, held_out: HeldOut | None) -> None:
        if held_out and not self.is_fresh:
            descent.scored(descent.state.values)
        if held_out and held_out.sets_noise and len(self.folds) > 1:
            if self.is_fresh or not isinstance(self.model, SVGP):
                return self._cross_validate(descent, held_out)
            held_out.keep_margin()
        descent.run(self.log.budget, self.last_pass)

    def _cross_validate(self, descent: Descent, held_out: HeldOut) -> None:
        """The first fold's model is kept. The others take as many steps, to measure the noise."""
        log, data = self.log, self.rows.data
        end = log.budget - self.last_pass.seconds(0)
        descent.run(log.now() + FIRST_FOLD_SHARE * (end - log.now()), None)
        if not held_out.best:
            return
        first = held_out.noise
        for left, fold in zip(range(len(self.folds) - 1, 0, -1), self.folds[1:], strict=True):
            # The traced steps expect as many rows as the first fold left.
            places = np.resize(self.rows.rng.permutation(np.flatnonzero(~fold)), len(self.rows))
            rows = Rows(data, self.rows.rng, places)
            state = descent.repeated(rows, int(held_out.best.count), (end - log.now()) / left)
            held_out.add_fold(state, data.take(fold))
        if not self.is_fresh:  # An SGPR's weights may have been trained on those folds before.
            held_out.noise = max(held_out.noise, first)

    def _descend_on(self, quarter: Quarter) -> bool:
        """The first stage, and whether a second may follow. Else it takes all the time."""
        rows, log, sample = self.rows, self.log, None
        objective = self._objective(quarter.model, len(rows))
        q = Q.prior(objective.latents.count, objective.latents.size)
        schedule = Schedule(4 * TOLERANCE, 300, 0.3, np.floor(log.max_steps / 2))
        descent = Descent(objective, rows, q, self._settings(objective), schedule, log)
        try:
            end, last = (
                log.now() + QUARTER_SHARE * (log.budget - log.now()),
                (1 - MAX_SHARE) * log.budget,
            )
            descent.prepare()
            # A second stage must be traced too, and then have some time to run.
            is_first = log.now() + 4 * descent.tracing_seconds < last
            descent.run(max(end, log.now() + descent.tracing_seconds) if is_first else last, None)
            sample = rows.at(slice(20 * len(quarter.is_kept))).X
        finally:
            self.q = quarter.join(descent.finish(), sample, rows.rng)
        log.converged = False
        return is_first

    def _settings(self, objective: Any) -> Settings:
        size = objective.latents.size if self.is_natural else self.model.q_mu.shape[0]
        # A network's weights gain more from further steps than from less noise in each.
        wanted = ROWS_PER_FEATURE * size
        batch = self.batch or np.clip(wanted // (1 + self.is_network), MIN_BATCH, MAX_BATCH)
        batch = int(min(batch, len(self.rows)))
        rate = DEEP_RATE if self.is_network and is_deep(self.model.kernel) else RATE
        # Without the noise of batches to average out, q(u) can follow the kernel more closely.
        gamma = FULL_BATCH_GAMMA if batch == len(self.rows) else GAMMA
        if self.is_network or self.batch:  # It should average as many rows as otherwise.
            gamma *= min(batch / min(wanted, len(self.rows)), 1)
        is_large = self.is_natural and (self.is_network or size >= MIN_FLOAT32_FEATURES)
        return Settings(batch, rate, gamma, 5 if objective.is_conjugate else 20, is_large)


def _is_untrained(model: Any) -> bool:
    """An SGPR has no q(u) to tell by, so only neurons that have never moved can."""
    if isinstance(model, SVGP):
        return not np.any(model.q_mu)
    return getattr(getattr(model, "inducing_variable", None), "are_as_started", False)
