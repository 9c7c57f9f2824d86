"""Put a prior draw and its update together, for each latent GP of a model."""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import IndependentLatent, Kernel, LinearCoregionalization, MultioutputKernel
from scipy.linalg import solve_triangular

from ..batches import in_batches
from ..inducing_variables.base import latents
from ..inputs import Array, Seed, check_count
from ..models import BATCH_ENTRIES, FittedSVGP, Reader
from ..plugin.posteriors import lower_root
from ..tensors import as_tensor, do_not_convert, with_shape
from .priors import Sampling, refusal
from .products import joint_prior

# Draws of one call share their sinusoids. With this many for each draw, the error that this puts in
# their variance stays below the sampling error.
SINUSOIDS_PER_DRAW, MIN_SINUSOIDS, MAX_SINUSOIDS = 16, 1024, 8192


class LatentDraws(tf.Module):
    """S draws of each of P latent GPs that share features and a kernel.

    :param features: frozen features or inducing points.
    :param kernel: their frozen single-output kernel.
    :param gram: Kuu, with the model's jitter.
    :param u: [M, S·P], draws from q(u).
    :param whiten: whether those are whitened.
    :param sampling: of the prior's basis.
    """

    def __init__(
        self, features: Any, kernel: Kernel, gram: Array, u: Array, whiten: bool, sampling: Sampling
    ) -> None:
        super().__init__()
        self.features, self.kernel, rng = features, kernel, sampling.rng
        self.basis, products, squared_norms = joint_prior([features], kernel, sampling)
        if not np.isfinite(products).all():
            raise refusal("here, since the prior's basis overflows")
        on_basis = rng.standard_normal((products.shape[1], u.shape[1]))
        on_basis *= self.basis.scales[:, None]
        noise = np.sqrt(np.maximum(np.diag(gram) - squared_norms, 0))[:, None]
        prior_u = products @ on_basis + noise * rng.standard_normal(u.shape)
        L = np.linalg.cholesky(gram)
        gap = solve_triangular(L, (L @ u if whiten else u) - prior_u, lower=True)
        self.on_features = tf.constant(solve_triangular(L, gap, "T", lower=True))
        self.on_basis = tf.constant(on_basis)

    def __call__(self, X: tf.Tensor) -> tf.Tensor:
        update = tf.matmul(Kuf(self.features, self.kernel, X), self.on_features, transpose_a=True)
        return self.basis.values(X) @ self.on_basis + update


class FunctionDraws(tf.Module):
    """Functions drawn from a posterior. `draw_functions` makes them.

    They hold a frozen copy of the model, so later training does not change them.

    :param features: the model's inducing variables.
    :param kernel: its kernel.
    :param q_mu: the mean of q(u), [M, P].
    :param q_sqrt: the root of its covariance in either of GPflow's layouts, or None for zero.
    :param whiten: whether q(u) is whitened.
    :param num_samples: how many functions, or None for one without a leading axis.
    :param seed: an integer or a NumPy generator. None follows `tf.random.set_seed`.
    :param mean_function: the prior mean, or None for zero.
    :param reader: what turns X into a matrix, in a model that we fitted.
    """

    def __init__(
        self,
        features: Any,
        kernel: Kernel,
        q_mu: Any,
        q_sqrt: Any,
        whiten: bool,
        num_samples: int | None = None,
        seed: Seed = None,
        mean_function: Any = None,
        reader: Reader | None = None,
    ) -> None:
        super().__init__(name="function_draws")
        count = 1 if num_samples is None else check_count(num_samples, "num_samples")
        rng = np.random.default_rng(
            int(tf.random.uniform([], 0, 2**62, tf.int64)) if seed is None else seed
        )
        u = _draws_of_u(q_mu, q_sqrt, count, rng)
        features, kernel, self.mean_function = gpflow.utilities.freeze(
            [features, kernel, mean_function]
        )
        self.count, self.is_single, self.reader = count, num_samples is None, reader
        self.mixing = kernel.W if isinstance(kernel, LinearCoregionalization) else None
        pairs, size = _latents(features, kernel), len(u)
        grams = np.broadcast_to(
            Kuu(features, kernel, jitter=gpflow.default_jitter()), (len(pairs), size, size)
        )
        sinusoids = SINUSOIDS_PER_DRAW * u[0].size // len(pairs)
        sampling = Sampling(int(np.clip(sinusoids, MIN_SINUSOIDS, MAX_SINUSOIDS)), rng)
        self.latents = [
            LatentDraws(*pair, gram, own.reshape(size, -1), whiten, sampling)
            for pair, gram, own in zip(pairs, grams, np.split(u, len(pairs), 2), strict=True)
        ]

    @do_not_convert
    def __call__(self, X: Any) -> tf.Tensor:
        """The functions' values, which are differentiable in X.

        :param X: [batch..., N, D], in any form that the model predicts from.
        :return: [batch..., num_samples, N, P] as from `predict_f_samples`, or [batch..., N, P].
        """
        X = as_tensor(X if self.reader is None else self.reader.inputs(X))
        if X.shape.rank < 2:
            raise ValueError(f"X needs a row for each input, as [N, D], but has shape {X.shape}.")
        width = max(max(draws.on_basis.shape) for draws in self.latents)
        rows = tf.reshape(X, [-1, X.shape[-1]])
        f = in_batches(self._at_rows, rows, size=max(BATCH_ENTRIES // width, 64))
        f = tf.reshape(f, tf.concat([tf.shape(X)[:-1], f.shape[1:]], 0)) if X.shape.rank > 2 else f
        return f[..., 0, :] if self.is_single else tf.experimental.numpy.swapaxes(f, -3, -2)

    def _at_rows(self, X: tf.Tensor) -> tf.Tensor:
        """[N, S, P]."""
        shape = [self.count, self.latents[0].on_basis.shape[1] // self.count]
        f = tf.concat([tf.reshape(draws(X), [-1, *shape]) for draws in self.latents], 2)
        if self.mixing is not None:
            f = tf.tensordot(f, self.mixing, [[2], [1]])
        f = f if self.mean_function is None else f + self.mean_function(X)[:, None]
        return with_shape(f, [X.shape[0], self.count, None])


def _draws_of_u(q_mu: Any, q_sqrt: Any, count: int, rng: np.random.Generator) -> Array:
    """[M, S, P]."""
    mean = np.asarray(q_mu)[:, None]
    noise = rng.standard_normal((mean.shape[2], len(mean), count))
    spread = 0 * noise if q_sqrt is None else lower_root(q_sqrt).numpy() @ noise
    return mean + spread.transpose(1, 2, 0)


def _latents(features: Any, kernel: Kernel) -> list[tuple[Any, Kernel]]:
    is_wrapped = isinstance(features, gpflow.inducing_variables.MultioutputInducingVariables)
    if not is_wrapped and not isinstance(kernel, MultioutputKernel):
        return [(features, kernel)]
    independent = (
        IndependentLatent,
        gpflow.kernels.SharedIndependent,
        gpflow.kernels.SeparateIndependent,
    )
    if is_wrapped and isinstance(kernel, independent):
        return latents(features, kernel)
    raise refusal(f"with {type(features).__name__} under {type(kernel).__name__}")


def _optimal_q(model: gpflow.models.SGPR) -> tuple[Any, Any]:
    """An SGPR's whitened q(u). Its own `compute_qu` squares the condition number of Kuu."""
    (X, Y), pair = map(tf.convert_to_tensor, model.data), (model.inducing_variable, model.kernel)
    deviations = np.sqrt(model.likelihood.variance_at(X))
    L = np.linalg.cholesky(Kuu(*pair, jitter=gpflow.default_jitter()))
    A = solve_triangular(L, Kuf(*pair, X), lower=True) / deviations.T
    # Factorising the precision in reverse order makes the root of its inverse lower triangular.
    upper = np.linalg.cholesky((np.eye(len(A)) + A @ A.T)[::-1, ::-1])[::-1, ::-1]
    root = solve_triangular(upper, np.eye(len(A))).T
    mean = root @ (root.T @ (A @ ((Y - model.mean_function(X)).numpy() / deviations)))
    return mean, np.repeat(root[None], mean.shape[1], 0)


def draw_functions(model: Any, num_samples: int | None = None, seed: Seed = None) -> FunctionDraws:
    """Whole functions from a model's posterior, as Thompson sampling needs.

    Unlike `predict_f_samples`, a draw can be evaluated anywhere and again, has exact gradients,
    and costs the same for each row. Draws have the mean of `predict_f`, and its covariance up to
    the error of the random sinusoids in their prior part. They leave out the noise of a `White`
    kernel. Where the kernel or the features allow no such draw, a TypeError says so.

    :param model: an SVGP or an SGPR, with our features or with inducing points.
    :param num_samples: how many functions, or None for one.
    :param seed: an integer or a NumPy generator. None follows `tf.random.set_seed`.
    :return: a function from X [N, D] to [num_samples, N, P], or to [N, P] for None.
    """
    if isinstance(model, gpflow.models.SVGP):
        q_mu, q_sqrt, whiten = model.q_mu, model.q_sqrt, model.whiten
    elif isinstance(model, gpflow.models.SGPR) and not isinstance(model, gpflow.models.CGLB):
        (q_mu, q_sqrt), whiten = _optimal_q(model), True
    else:
        raise refusal(f"from a {type(model).__name__}, only from an SVGP or an SGPR")
    reader = model.reader if isinstance(model, FittedSVGP) else None
    features, kernel, mean = model.inducing_variable, model.kernel, model.mean_function
    return FunctionDraws(features, kernel, q_mu, q_sqrt, whiten, num_samples, seed, mean, reader)
