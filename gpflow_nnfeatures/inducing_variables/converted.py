"""Turn a trained model's inducing points into neurons, and carry on from the same ELBO."""

from typing import Any, TypeVar

import gpflow
import numpy as np
import tensorflow as tf
from gpflow import inducing_variables as stock
from gpflow.kernels import Kernel, MultioutputKernel
from scipy.spatial import KDTree

from ..expansions.pools import PoolLayer, seen_columns, sliced
from ..inputs import as_matrix
from ..kernels.deep import DeepKernel
from ..parameters import fixed
from .base import Features, latents
from .concatenated import covered_by_units
from .neurons import NeuronFeatures
from .starts.indices import index_columns
from .starts.neurons import LEARNED_POOL_SIZE, check_sizes

Model = TypeVar("Model", bound=gpflow.models.GPModel)


class PriorOnPoints(gpflow.Module):
    """The prior on Z, as one on the first unit of each pool. Columns that W lacks stay put.

    :param Z: the inducing points, with their prior.
    :param columns: those of Z that W holds.
    :param share: the power of the density, where several sets of neurons come from this Z.
    """

    def __init__(self, Z: Any, columns: list[int], share: float) -> None:
        super().__init__()
        self.prior, self.start, self.share = Z.prior, Z.numpy(), share
        is_unconstrained = Z.prior_on == gpflow.base.PriorOn.UNCONSTRAINED
        self.transform = Z.transform if is_unconstrained else None
        self.order = np.arange(Z.shape[1])
        self.order[columns] = Z.shape[1] + np.arange(len(columns))

    def log_prob(self, W: tf.Tensor) -> tf.Tensor:
        first = tf.convert_to_tensor(W)[:: W.shape[0] // len(self.start)]
        Z = tf.gather(tf.concat([self.start, first], 1), self.order, axis=1)
        if self.transform is None:
            return self.share * tf.reduce_sum(self.prior.log_prob(Z))
        density = tf.reduce_sum(self.prior.log_prob(self.transform.inverse(Z)))
        return self.share * (density + self.transform.inverse_log_det_jacobian(Z, 2))


class ConvertedNeurons(NeuronFeatures):
    """Pools that start with the very Kuu and Kuf of inducing points, so q(u) needs no change.

    Each pool gives all its weight to its point, and none yet to units towards the nearest others.
    It keeps the point's norm, which the jitter is measured against, and any white noise.

    :param points: the inducing points.
    :param kernel: their kernel.
    :param pool_size: the number of units in each pool.
    :param share: of any prior on the points, which other neurons may have been made from too.
    """

    def __init__(
        self, points: stock.InducingPoints, kernel: Kernel, pool_size: int, share: float = 1.0
    ) -> None:
        whole, covered = as_matrix(points.Z, "Z"), covered_by_units(kernel)
        Z = np.asarray(sliced(covered, whole))
        check_sizes(len(Z), pool_size, 0)
        nearest = KDTree(Z).query(Z, 1 + np.arange(pool_size) % len(Z))[1]
        steps, indices = 0.3 * (Z[nearest] - Z[:, None]), index_columns(covered, Z)
        steps[..., indices] = 0
        W, mixing = np.vstack(Z[:, None] + steps), np.tile(np.eye(pool_size)[0], len(Z))
        super().__init__(W, pool_size=pool_size, mixing=mixing, index_columns=indices)
        # A transform may be what keeps the points where the kernel is defined.
        transform = points.Z.transform if np.array_equal(Z, whole) else None
        self.W = gpflow.Parameter(W, transform=transform, trainable=points.Z.trainable)
        if points.Z.prior is not None:
            self.W.prior = PriorOnPoints(points.Z, seen_columns(covered, whole.shape[1]), share)

        norms = self.layer(covered).unit_norms[:, 0]
        noise = np.maximum(kernel(whole, full_cov=False) - norms**2, 0)
        self.norms, self.noise_sd = fixed(norms), gpflow.Parameter(np.sqrt(noise))

    def has_ridges(self, kernel: Kernel) -> bool:
        return False

    def is_last_layer(self, kernel: Kernel) -> bool:
        return False  # Points are rows of X, under a DeepKernel too.

    def layer(self, kernel: Kernel) -> PoolLayer:
        return self._pools(kernel)

    def units(self, kernel: Kernel) -> tuple[tf.Tensor, tf.Tensor]:
        centres, weights = super().units(kernel)
        return centres, weights * self.norms[:, None]

    def gram(self, kernel: Kernel) -> tf.Tensor:
        noise = tf.linalg.diag(tf.square(self.noise_sd))
        return super().gram(kernel) * (self.norms[:, None] * self.norms) + noise

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        values = super().evaluate(kernel, X)
        return values * tf.cast(self.norms[:, None], values.dtype)

    def cross(self, other: Features, kernel: Kernel) -> tf.Tensor:
        return super().cross(other, kernel) * self.norms[:, None]


def to_neurons(model: Model, pool_size: int = LEARNED_POOL_SIZE) -> Model:
    """A copy of a model with inducing points, in which each point has become a pool of neurons.

    The copy has the model's ELBO and predictions, and more room to improve: train it as before,
    with a new optimizer. What was frozen stays frozen, but the weights within the pools train. A
    prior on the points passes to the first unit of each pool, so the loss is the same too.

    :param model: an SVGP, an SGPR or another GPflow model with `InducingPoints`, bare or in one of
        the multi-output wrappers. It is left as it is. Points that several kernels share become
        separate neurons for each.
    :param pool_size: the number of neurons in each inducing variable.
    :return: a model of the same type.
    """
    if not hasattr(model, "inducing_variable"):
        raise TypeError(
            f"to_neurons takes a sparse model such as SVGP, not {type(model).__name__}."
        )
    model = gpflow.utilities.deepcopy(model)
    model.inducing_variable = _converted(model.inducing_variable, model.kernel, pool_size)
    return model


def _converted(inducing: Any, kernel: Kernel, pool_size: int, share: float = 1.0) -> Any:
    if isinstance(inducing, stock.MultioutputInducingVariables):
        kernel = kernel.kernel if isinstance(kernel, DeepKernel) else kernel
        pairs = latents(inducing, kernel)
        sources = [id(getattr(points, "Z", points)) for points, _ in pairs]
        neurons = [
            _converted(*pair, pool_size, 1 / sources.count(source))
            for pair, source in zip(pairs, sources, strict=True)
        ]
        is_shared = isinstance(inducing, stock.FallbackSharedIndependentInducingVariables)
        if is_shared and len(neurons) == 1:
            return type(inducing)(neurons[0])
        if type(inducing).__name__.startswith("Fallback"):
            return stock.FallbackSeparateIndependentInducingVariables(neurons)
        return stock.SeparateIndependentInducingVariables(neurons)
    if type(inducing) is not stock.InducingPoints:
        raise TypeError(f"to_neurons converts InducingPoints, not {type(inducing).__name__}.")
    if isinstance(kernel, MultioutputKernel):
        raise TypeError(
            f"Bare InducingPoints under a {type(kernel).__name__} are a variable for each output, "
            "which neurons are not. Train with SharedIndependentInducingVariables."
        )
    return ConvertedNeurons(inducing, kernel, pool_size, share)
