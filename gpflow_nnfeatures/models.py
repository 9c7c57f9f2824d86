"""The SVGP that `fit_streaming` and `from_network` return.

A stock model expects standardised float64 arrays, all in one batch. These two functions take data
as people have them, so their result must too. The mathematics is GPflow's, unchanged.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.base import MeanAndVariance
from gpflow.posteriors import PrecomputeCacheType, create_posterior
from gpflow.utilities import assert_params_false, deepcopy

from .batches import Graphs, Layout, in_batches, with_gradient_of
from .inducing_variables.finite_rank import SharedFiniteRankFeatures
from .inputs import (
    Array,
    Names,
    as_data,
    as_floats,
    as_matrix,
    as_pair,
    check_columns,
    common_length,
    num_rows,
    take_rows,
)
from .tensors import as_tensor, do_not_convert

BATCH_ENTRIES = 2**21


@dataclass(frozen=True)
class Reader:
    """Turns X and Y, in the form in which a model was fitted to them, into float64 matrices."""

    width: int
    names: Names = None
    target_names: Names = None

    def inputs(self, X: Any, name: str = "X", first_row: int = 0) -> Any:
        if tf.is_tensor(X):
            return as_tensor(X[:, None] if X.shape.rank == 1 else X)
        if np.ndim(X) > 2:  # GPflow's leading batch dimensions.
            X = as_floats(X, name)
            return self.inputs(X.reshape(-1, X.shape[-1]), name).reshape(X.shape)
        return as_matrix(
            X, name, columns=self.width, names=self.names, first_row=first_row, allow_empty=True
        )

    def targets(self, Y: Any, name: str = "Y") -> Any:
        if tf.is_tensor(Y):
            return as_tensor(Y[:, None] if Y.shape.rank == 1 else Y)
        return as_matrix(Y, name, names=self.target_names) if np.ndim(Y) < 3 else as_floats(Y, name)


class FittedSVGP(gpflow.models.SVGP):
    """An SVGP that reads data as they were given to the fit, and predicts in flat memory.

    Every method takes arrays, lists and DataFrames. Columns are matched by name where both the
    fit's and the new ones have names, and a classifier takes its own labels. `fit_streaming` and
    `from_network` make these. The first call of each method traces a graph, which later ones reuse.

    :param reader: turns the user's X and Y into matrices.
    :param kernel: as for `gpflow.models.SVGP`.
    :param likelihood: likewise.
    :param inducing_variable: M features of the kernel.
    :param mean_function: the prior mean.
    :param q_mu: the whitened mean of q(u), [M, P].
    :param q_sqrt: the root of its covariance: [P, M, M], or [M, P] for a diagonal one.
    :param num_data: the number of rows that the ELBO stands for.
    """

    def __init__(
        self,
        reader: Reader,
        kernel: gpflow.kernels.Kernel,
        likelihood: gpflow.likelihoods.Likelihood,
        inducing_variable: gpflow.inducing_variables.InducingVariables,
        mean_function: gpflow.functions.MeanFunction,
        q_mu: Array,
        q_sqrt: Array,
        num_data: int,
    ) -> None:
        super().__init__(
            kernel,
            likelihood,
            inducing_variable,
            mean_function=mean_function,
            num_latent_gps=q_mu.shape[1],
            q_diag=q_sqrt.ndim == 2,
            q_mu=q_mu,
            q_sqrt=q_sqrt,
            num_data=num_data,
        )
        self.reader = reader

    @do_not_convert
    def predict_f(
        self, Xnew: Any, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        """The posterior of the latent function f.

        :param Xnew: N rows, in any form that the fit took.
        :param full_cov: whether to give the covariance between rows, as [P, N, N].
        :param full_output_cov: whether to give that between outputs, as [N, P, P].
        :return: the mean [N, P], and the variance [N, P] or the covariance in GPflow's shapes.
        """
        if full_output_cov:
            return self._by_rows(self._latent, Xnew, full_cov, True)
        predict = self._predictor(full_cov=full_cov)
        return self._by_rows(lambda X, *_: predict(X), Xnew, full_cov, False)

    @do_not_convert
    def predict_y(
        self, Xnew: Any, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        """The prediction of new targets, with their noise.

        :param Xnew: N rows, in any form that the fit took.
        :param full_cov: must be False, as in GPflow.
        :param full_output_cov: likewise.
        :return: the mean and the variance, each [N, P]. A classifier's mean is its probabilities.
        """
        assert_params_false(self.predict_y, full_cov=full_cov, full_output_cov=full_output_cov)
        return self._map(self._predictor("predict_mean_and_var"), Xnew)

    @do_not_convert
    def predict_log_density(
        self, data: Any, full_cov: bool = False, full_output_cov: bool = False
    ) -> tf.Tensor:
        """How likely the model finds some targets.

        :param data: a pair (X, Y), in any form that the fit took.
        :param full_cov: must be False, as in GPflow.
        :param full_output_cov: likewise.
        :return: log p(y | x) for each row, [N].
        """
        method = self.likelihood.predict_log_density
        assert_params_false(method, full_cov=full_cov, full_output_cov=full_output_cov)
        return self._score("predict_log_density", data)

    @do_not_convert
    def elbo(self, data: Any) -> tf.Tensor:
        """The lower bound on the log marginal likelihood.

        :param data: a pair (X, Y), in any form that the fit took.
        :return: a scalar, scaled from these rows to `num_data`.
        """
        values = self._score("variational_expectations", data)
        if self.num_data is None:
            return tf.reduce_sum(values) - self.prior_kl()
        return as_tensor(self.num_data) * tf.reduce_mean(values) - self.prior_kl()

    # GPflow checks the shapes of these two before they reach `elbo`.
    def maximum_log_likelihood_objective(self, data: Any) -> tf.Tensor:
        """The same as `elbo`.

        :param data: a pair (X, Y), in any form that the fit took.
        :return: a scalar.
        """
        return self.elbo(data)

    def training_loss(self, data: Any) -> tf.Tensor:
        """What an optimizer minimises: minus the ELBO and the log of any priors.

        :param data: a pair (X, Y), in any form that the fit took.
        :return: a scalar.
        """
        return -self.elbo(data) - self.log_prior_density()

    @do_not_convert
    def predict_f_samples(
        self,
        Xnew: Any,
        num_samples: int | None = None,
        full_cov: bool = True,
        full_output_cov: bool = False,
    ) -> tf.Tensor:
        """Draws of f. Unlike GPflow's, the jitter is relative, and so suits y in any units.

        :param Xnew: N rows, in any form that the fit took.
        :param num_samples: how many, or None for one.
        :param full_cov: whether rows are drawn jointly.
        :param full_output_cov: has no effect, since outputs are independent. It is refused with
            `full_cov`.
        :return: [num_samples, N, P], or [N, P] for None.
        """
        if full_cov and full_output_cov:
            raise NotImplementedError("Outputs are independent here: leave full_output_cov out.")
        mean, cov = self.predict_f(Xnew, full_cov)
        mean = tf.linalg.matrix_transpose(mean)  # [batch..., P, N]
        shape = tf.concat([tf.shape(mean), [1 if num_samples is None else num_samples]], 0)
        noise = tf.random.normal(shape, dtype=tf.float64)
        if full_cov:
            X = as_tensor(self.reader.inputs(Xnew))
            kernels = getattr(self.kernel, "latent_kernels", [self.kernel])
            prior = tf.stack([kernel(X, full_cov=False) for kernel in kernels], -2)
            # The posterior is a difference, so it carries the rounding of the prior.
            rounding = 2e-15 * (16 + tf.cast(tf.shape(mean)[-1], tf.float64)) * prior
            diagonal = tf.linalg.diag_part(cov) * (1 + 1e-8) + rounding
            noise = tf.linalg.cholesky(tf.linalg.set_diag(cov, diagonal)) @ noise
        else:
            noise *= tf.sqrt(tf.linalg.matrix_transpose(cov))[..., None]
        samples = tf.experimental.numpy.swapaxes(mean[..., None] + noise, -1, -3)
        return samples[..., 0, :, :] if num_samples is None else samples

    def posterior(self, precompute_cache: Any = PrecomputeCacheType.TENSOR) -> Any:
        """GPflow's cached posterior, for many predictions.

        :param precompute_cache: as for `gpflow.models.SVGP.posterior`.
        :return: an object whose `predict_f` reads X as this model does.
        """
        return _Posterior(self, super().posterior(precompute_cache))

    def _latent(self, X: tf.Tensor, full_cov: bool = False, outputs: bool = False) -> Any:
        """GPflow's `predict_f`, for rows that have been read already."""
        return super().posterior(PrecomputeCacheType.NOCACHE).fused_predict_f(X, full_cov, outputs)

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs()

    def _predictor(self, method: str = "", full_cov: bool = False) -> Callable[..., Any]:
        """From rows that are read already to the moments of f, or to a likelihood's `method`."""

        def finished(latent: Callable[..., Any], X: tf.Tensor, *Y: tf.Tensor) -> Any:
            f = latent(X, full_cov)
            return getattr(self.likelihood, method)(X, *f, *Y) if method else f

        if not tf.executing_eagerly():
            return partial(finished, self._latent)
        prior = self.kernel, self.inducing_variable, self.mean_function, self.whiten
        q = tf.convert_to_tensor(self.q_mu), self._graphs.value(self.q_sqrt)

        def of_q(q_mu: tf.Tensor, q_sqrt: tf.Tensor, *rows: tf.Tensor) -> Any:
            return finished(partial(_predict_f, prior, q_mu, q_sqrt), *rows)

        def by_graph(*rows: tf.Tensor) -> Any:
            shapes = [A.shape for A in q] + [[*[None] * (A.ndim - 1), A.shape[-1]] for A in rows]
            graph = self._graphs.of((method, full_cov), of_q, (prior, self.likelihood), *shapes)
            eagerly = partial(finished, self._latent, *rows)
            try:
                values = graph(*q, *rows)
            except tf.errors.InvalidArgumentError:  # Eagerly, a failed check says what it found.
                return eagerly()
            of_q_u = (getattr(A, "unconstrained_variable", A) for A in (self.q_mu, self.q_sqrt))
            weights = (v for v in graph.variables if v.dtype.is_floating)
            return with_gradient_of(eagerly, values, [*rows, *of_q_u, *weights])

        return by_graph

    def _score(self, method: str, data: Any) -> tf.Tensor:
        X, Y = as_pair(data)
        if not (tf.is_symbolic_tensor(X) or tf.is_symbolic_tensor(Y)):
            common_length(X, Y)
        Y = as_tensor(self.reader.targets(Y))
        if isinstance(self.likelihood, gpflow.likelihoods.ScalarLikelihood):
            check_columns(Y.shape[-1], self.num_latent_gps, "Y")
        return self._map(self._predictor(method), X, Y)

    def _by_rows(self, predict: Callable[..., Any], X: Any, full_cov: bool, outputs: bool) -> Any:
        if full_cov:
            return predict(as_tensor(self.reader.inputs(X)), full_cov, outputs)
        return self._map(lambda rows: predict(rows, full_cov, outputs), X)

    def _map(self, function: Callable[..., Any], X: Any, *Y: tf.Tensor) -> Any:
        """`function` of X as a tensor, and of Y if that is given, a batch of rows at a time."""
        width = max(int(self.q_mu.shape.num_elements()), self.reader.width)
        size = int(np.clip(BATCH_ENTRIES // width, 256, 16384))
        if tf.is_tensor(X) or not tf.executing_eagerly():
            return in_batches(function, as_tensor(self.reader.inputs(X)), *Y, size=size)

        # Read a batch at a time too, since an encoder may widen a table many times over.
        def read_and_apply(rows: Array, *Y: tf.Tensor) -> Any:
            start = int(rows[0]) if len(rows) else 0
            batch = take_rows(X, slice(start, start + size))
            return function(as_tensor(self.reader.inputs(batch, first_row=start)), *Y)

        return in_batches(read_and_apply, np.arange(num_rows(X)), *Y, size=size)


def _predict_f(prior: Any, q_mu: Any, q_sqrt: Any, X: tf.Tensor, full_cov: bool) -> MeanAndVariance:
    """Outputs with kernels of one form share a loop, where GPflow would trace each and its Kuu."""
    kernel, features, mean_function, whiten = prior
    is_shared = isinstance(features, SharedFiniteRankFeatures) and q_sqrt.shape.rank == 3
    layouts = list(map(Layout, kernel.latent_kernels)) if is_shared else []
    if type(kernel) is not gpflow.kernels.SeparateIndependent or not _are_alike(layouts):
        parts = kernel, features, q_mu, q_sqrt, whiten, mean_function
        return create_posterior(*parts, precompute_cache=None).fused_predict_f(X, full_cov)

    def of_output(slices: Any) -> MeanAndVariance:
        mean, root, *values = slices
        replaced = dict(zip(map(id, layouts[0].tensors), values, strict=True))
        own = deepcopy(kernel.kernels[0], replaced), features.inducing_variable, None, whiten
        return _predict_f(own, mean[:, None], root[None], X, full_cov)

    def joined(outputs: tf.Tensor, axis: int) -> tf.Tensor:
        return tf.experimental.numpy.moveaxis(tf.squeeze(outputs, axis), 0, axis)

    stacks = map(tf.stack, zip(*(layout.tensors for layout in layouts), strict=True))
    by_output, types = (tf.transpose(q_mu), q_sqrt, *stacks), (tf.float64, tf.float64)
    mean, cov = tf.map_fn(of_output, by_output, fn_output_signature=types, parallel_iterations=1)
    return joined(mean, -1) + mean_function(X), joined(cov, -3 if full_cov else -1)


def _are_alike(layouts: list[Layout]) -> bool:
    forms = [(layout.settings, [tuple(x.shape) for x in layout.tensors]) for layout in layouts]
    return len(forms) > 1 and all(form == forms[0] for form in forms)


def on_matrices(model: Any, X: Any, Y: Any = None) -> tuple[Any, Array, Any]:
    """X and any Y as the matrices that `model` works on, and a view of it that takes those."""
    if not isinstance(model, FittedSVGP):
        return (model, as_matrix(X), None) if Y is None else (model, *as_data((X, Y)))
    if Y is not None:
        common_length(X, Y)
    view = copy.copy(model)
    view.reader = Reader(model.reader.width)
    return view, as_matrix(model.reader.inputs(X)), None if Y is None else model.reader.targets(Y)


class _Posterior(gpflow.Module):
    """GPflow's cached posterior, behind the model's reading of X."""

    _snapshot: Any = None

    def __init__(self, model: FittedSVGP, stock: gpflow.posteriors.AbstractPosterior) -> None:
        super().__init__()
        self._by_rows, self.stock = model._by_rows, stock
        if tf.executing_eagerly() and stock.cache and isinstance(stock.cache[0], tf.Tensor):
            # Until the cache is updated, the model's graph serves it, with q(u) as it is now.
            q = tf.convert_to_tensor(model.q_mu), model._graphs.value(model.q_sqrt)
            view = copy.copy(model)
            view.__dict__.update(q_mu=q[0], q_sqrt=q[1])
            self._snapshot = stock.cache[0], view.predict_f

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "stock":
            raise AttributeError(name)
        return getattr(self.stock, name)

    def predict_f(
        self, Xnew: Any, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        cache = self.stock.cache
        if tf.executing_eagerly() and self._snapshot and cache and cache[0] is self._snapshot[0]:
            return self._snapshot[1](Xnew, full_cov, full_output_cov)
        return self._by_rows(self.stock.predict_f, Xnew, full_cov, full_output_cov)

    def fused_predict_f(
        self, Xnew: Any, full_cov: bool = False, full_output_cov: bool = False
    ) -> MeanAndVariance:
        return self._by_rows(self.stock.fused_predict_f, Xnew, full_cov, full_output_cov)
