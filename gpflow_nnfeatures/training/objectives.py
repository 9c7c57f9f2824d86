"""What training minimises: minus the ELBO and the log priors, for each row."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gpflow
import tensorflow as tf
from gpflow import likelihoods as stock
from gpflow.models import SGPR, SVGP

from ..kernels.bodies import Perceptron
from ..models import FittedSVGP
from ..plugin.whitened import Factor, Marginals, at_rows, by_group
from .latents import Cross, Latents
from .minibatches import Batch
from .natural import Form, Q, Sites

NUM_DRAWS = 8  # For each row and step, of a Monte Carlo likelihood. Half mirror the others.
MIN_VARIANCE = 1e-12
_BOUND = ("elbo", "prior_kl", "predict_f", "maximum_log_likelihood_objective", "training_loss")


class Step(NamedTuple):
    loss: tf.Tensor
    gradients: list[Any]
    q: Any


class Plain:
    """The model's own `training_loss`, for one whose bound or q(u) is not ours to compute."""

    is_conjugate = False

    def __init__(self, model: Any, num_rows: int) -> None:
        self.model, self.num_rows, self.variables = model, num_rows, model.trainable_variables

    def loss(self, batch: Batch) -> tf.Tensor:
        """Any model but an SVGP has its own data."""
        if isinstance(self.model, SVGP):
            return self.model.training_loss((batch.X, as_targets(self.model.likelihood, batch.Y)))
        return self.model.training_loss()

    def step(self, q: Any, batch: Batch, gamma: Any, seed: Any, dtype: tf.DType) -> Step:
        with tf.GradientTape() as tape:
            loss = self.loss(batch) / self.num_rows
        return Step(loss, tape.gradient(loss, self.variables), q)


class Prior(NamedTuple):
    """The prior at the present hyperparameters."""

    factor: Factor | None
    at: Cross


class Expectations(NamedTuple):
    """E log p(y | f) of each row, and gradients of their sum in the latents' marginals."""

    values: tf.Tensor
    of_mean: tf.Tensor
    of_variance: tf.Tensor
    of_variables: list[Any]


class OnePass:
    """The loss of an SVGP or an SGPR, its gradient and the next q, from one pass over a batch."""

    def __init__(self, model: Any, num_rows: int) -> None:
        self.model, self.num_rows, self.latents = model, num_rows, Latents(model)
        self.holds_q = isinstance(model, SVGP)
        self.form = Form(True, False)
        own = []
        if self.holds_q:
            self.form = Form(model.whiten, model.q_sqrt.shape.rank == 2)
            own = [model.q_mu.unconstrained_variable, model.q_sqrt.unconstrained_variable]
        self.variables = [v for v in model.trainable_variables if not any(v is w for w in own)]
        parts = getattr(model.likelihood, "likelihoods", [model.likelihood])
        is_gaussian = all(type(part) is stock.Gaussian for part in parts)
        self.is_concave = is_gaussian or all(
            type(part) is stock.Poisson and part.invlink is tf.exp for part in parts
        )
        # One step of size 1 then gives the best q.
        self.is_conjugate = is_gaussian and not (self.latents.is_mixed and self.latents.count > 1)

    @staticmethod
    def serves(model: Any) -> bool:
        """Whether the model's bound is GPflow's, and its q(u) is free to take natural steps."""
        is_stock = any(
            all(getattr(type(model), name, None) is getattr(cls, name, None) for name in _BOUND)
            for cls in (SVGP, FittedSVGP, SGPR)
        )
        q = (model.q_mu, model.q_sqrt) if isinstance(model, SVGP) else ()
        is_free = all(isinstance(p, gpflow.Parameter) and p.trainable and not p.prior for p in q)
        return is_stock and is_free and Latents(model).is_known

    def prior(self, dtype: tf.DType = tf.float64) -> Prior:
        Kuu, at = self.latents.prior(dtype)
        return Prior(None if Kuu is None else Factor(Kuu, dtype), at)

    def step(self, q: Q, batch: Batch, gamma: Any, seed: Any, dtype: tf.DType) -> Step:
        """With None for `gamma`, the loss and its gradient are at the best q for the batch."""
        with tf.GradientTape() as tape, layers_in(self.model, dtype):
            Kuu, at = self.latents.prior(dtype)
            Kuf, diagonal = at(batch.X)
        factor = None if Kuu is None else Factor(Kuu, dtype)
        A, scale = factor.solve(Kuf) if factor else Kuf, self.num_rows / batch.X.shape[0]
        if gamma is None:
            found = Marginals(A, tf.cast(q.mean, dtype), tf.zeros(q.mean.shape, dtype))
            expected = self.expectations(batch, found, diagonal, scale, seed)
            q = q.stepped(self.sites(found, expected), 1.0)
        P, kl = self.form.spread(q, factor)
        found = Marginals(A, tf.cast(q.mean, dtype), P)
        expected = self.expectations(batch, found, diagonal, scale, seed, self.variables)
        of_mean, G = expected.of_mean, None
        if gamma is not None:
            sites = self.sites(found, expected)
            (q, moves), G = self._stepped(q, sites, gamma, A, diagonal), sites.curvature
            # The gradient at the new mean has less of the old one's lag behind the kernel.
            of_mean += 2 * tf.minimum(expected.of_variance, 0) * moves
        of_A, _, G, phi = found.pull_back(of_mean, expected.of_variance, tf.cast(q.mean, dtype), G)

        of_diagonal = tf.cast(by_group(expected.of_variance, diagonal), tf.float64)
        if factor is None:
            targets, upstream = [Kuf, diagonal], [of_A, of_diagonal]
        else:
            if self.form.depends_on_prior:
                phi += by_group(G + G @ P - P, phi)
            targets = [Kuf, diagonal, Kuu]
            of_Kuu = tf.cast(factor.gradient(phi), tf.float64)
            upstream = [factor.back_solve(of_A), of_diagonal, of_Kuu]
        through_kernel = tape.gradient(targets, self.variables, upstream)
        with tf.GradientTape() as tape:
            log_prior = tf.convert_to_tensor(self.model.log_prior_density())
        parts = zip(
            through_kernel,
            expected.of_variables,
            tape.gradient(log_prior, self.variables),
            strict=True,
        )
        gradients = [_sum(terms, -1 / self.num_rows) for terms in parts]
        loss = (kl - log_prior - scale * tf.reduce_sum(expected.values)) / self.num_rows
        return Step(loss, gradients, q)

    def _stepped(self, q: Q, sites: Sites, gamma: Any, A: Any, diagonal: Any) -> tuple[Q, Any]:
        """The next q, and how far that moves the latents' means at the batch's rows."""
        new = q.stepped(sites, gamma)
        step = new.mean - q.mean
        moves = at_rows(tf.cast(step, A.dtype), A)
        if self.is_conjugate:
            return new, moves
        # Newton's method overshoots, as on large counts. So f moves by at most its prior sd.
        squares = tf.square(tf.cast(moves, tf.float64)) / (diagonal + MIN_VARIANCE)
        share = tf.math.rsqrt(tf.maximum(tf.reduce_max(squares, 1, keepdims=True), 1))
        return new._replace(mean=q.mean + share * step), tf.cast(share, A.dtype) * moves

    def values(self, q: Q, batch: Batch) -> tf.Tensor:
        """Each row's expected log likelihood, by products in the precision of q."""
        prior = self.prior(q.precision.dtype)
        moments = self.marginals(prior, q.mean, self.form.spread(q, prior.factor)[0], batch.X)
        return self._expected(batch, latent_moments(*moments), 0)

    def _expected(self, batch: Batch, marginals: list[tf.Tensor], seed: Any) -> tf.Tensor:
        X, Y, weights = batch
        f = self.latents.outputs(X, *marginals)
        return weights * integrated(
            self.model.likelihood, "variational_expectations", X, *f, Y, seed
        )

    def marginals(self, prior: Prior, mean: Any, P: Any, X: Any) -> tuple[Marginals, tf.Tensor]:
        """Of the latents at the rows X, with k(x, x). P sets the precision."""
        with layers_in(self.model, P.dtype):
            Kuf, diagonal = prior.at(X)
        A = prior.factor.solve(Kuf) if prior.factor else Kuf
        return Marginals(A, tf.cast(mean, P.dtype), P), diagonal

    def expectations(
        self,
        batch: Batch,
        found: Marginals,
        diagonal: tf.Tensor,
        scale: float,
        seed: Any,
        variables: Sequence[tf.Variable] = (),
    ) -> Expectations:
        """The gradients are multiplied by `scale`, and the values are not."""
        marginals = latent_moments(found, diagonal)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([*marginals, *variables])
            values = self._expected(batch, marginals, seed)
            total = scale * tf.reduce_sum(values)
        of_marginals, of_variables = tape.gradient(total, (marginals, list(variables)))
        of_mean, of_variance = (tf.cast(g, found.mean.dtype) for g in of_marginals)
        return Expectations(values, of_mean, of_variance, of_variables)

    def sites(self, found: Marginals, expected: Expectations) -> Sites:
        curvature = found.curvature(expected.of_variance)
        return Sites(found.slope(expected.of_mean), curvature, self._convex(found, expected))

    def _convex(self, found: Marginals, expected: Expectations) -> tf.Tensor | None:
        return None if self.is_concave else found.curvature(tf.nn.relu(expected.of_variance))


def latent_moments(found: Marginals, diagonal: tf.Tensor) -> list[tf.Tensor]:
    """The mean and variance in float64. Rounding must not give quadrature a negative variance."""
    variance = diagonal + tf.cast(found.change, tf.float64)
    return [tf.cast(found.mean, tf.float64), tf.maximum(variance, MIN_VARIANCE)]


def as_targets(likelihood: Any, Y: tf.Tensor) -> tf.Tensor:
    """Of GPflow's likelihoods, Softmax alone takes no floats."""
    return tf.cast(Y, tf.int32) if isinstance(likelihood, stock.Softmax) else Y


def integrated(likelihood: Any, method: str, X: Any, mean: Any, var: Any, Y: Any, seed: Any) -> Any:
    """A likelihood's integral over f. Any Monte Carlo draws follow from `seed` alone."""
    if not isinstance(likelihood, stock.MonteCarloLikelihood):
        return getattr(likelihood, method)(X, mean, var, Y)
    likelihood, Y = copy.copy(likelihood), as_targets(likelihood, Y)
    likelihood.__dict__["num_monte_carlo_points"] = NUM_DRAWS
    shape = tf.concat([[NUM_DRAWS // 2], tf.shape(mean)], 0)
    draws = tf.cast(tf.random.stateless_normal(shape, [seed, 0]), tf.float64)
    return getattr(likelihood, f"_{method}")(X, mean, var, Y, tf.concat([draws, -draws], 0))


def _sum(terms: Sequence[Any], factor: float) -> tf.Tensor | None:
    present = [tf.convert_to_tensor(term) for term in terms if term is not None]
    return factor * tf.add_n(present) if present else None


@contextmanager
def layers_in(model: Any, dtype: tf.DType) -> Iterator[None]:
    """Have our own networks compute in this precision."""
    bodies = [part for part in model.kernel.submodules if isinstance(part, Perceptron)]
    for body in bodies:
        body.precision = dtype.name
    try:
        yield
    finally:
        for body in bodies:
            del body.precision
