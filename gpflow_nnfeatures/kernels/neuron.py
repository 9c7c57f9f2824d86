"""A prior that is made of exact neurons, so that the posterior mean is a one-hidden-layer network.

The kernel of an infinitely wide layer is an integral over neurons, and M neurons are a quadrature
rule for it. In the rule's own RKHS they are orthonormal, whatever the activation: Kuu = I and
Kuf = σ(Wx + b), with no lift and no truncation. W and b are hyperparameters, so they can overfit
as a `DeepKernel`'s weights do, and they get the same guards.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.kernels.base import ActiveDims

from .. import activations
from ..activations import ActivationLike, Cos, Learned, Sin
from ..inputs import Array, Seed, as_matrix, check_columns, check_count
from ..parameters import fixed, positive_parameter, standard_normal
from ..tensors import inner
from .base import FiniteRankKernel, ScaledKernel, active_columns
from .bodies import inverse_spreads
from .deep import TrainingRange

MAX_NEURONS = 16_384  # At this size, the covariance of q(u) takes 2 GiB.
MAX_WHITENED_COLUMNS = 512  # With more, whitening would cost more than the layer itself.
# The learning rate of the log variance, relative to the weights'. At the full rate the variance
# grows without limit, and the prior on the weights no longer regularises the fit.
VARIANCE_SPEED = np.float64(0.05)
KINK_DRAWS = 3


class NeuronKernel(TrainingRange, FiniteRankKernel, ScaledKernel):
    """A finite-rank prior of M exact neurons, whose weights train with the model's parameters.

        k(x, x′) = variance · [(2/M) Σₘ σ(wₘ·x + bₘ) σ(wₘ·x′ + bₘ) + Σⱼ rⱼ(x) rⱼ(x′)]

    where rⱼ is how far column j lies outside its training range, times a slope that grows with the
    neurons' weights on that column. `from_data` draws the neurons, and `kernel_from_layer` takes
    those of a trained network. The features are `NeuronFeatures.from_data(X, kernel, kernel.rank)`.
    Train with `fit`, whose held-out rows keep the neurons from overfitting.

    The Parameters `W` and `b` act on whitened columns, and have N(0, 1) priors. `lengthscales` is
    in each column's standard deviations. `layer` gives the weights in X's own units.

    :param X: the training rows, [N, D], in any units.
    :param W: [M, columns], a row for each neuron, in X's units.
    :param b: [M] biases.
    :param activation: σ, as an `Activation` or its name.
    :param variance: a factor on the whole kernel.
    :param active_dims: the columns to use.
    :param name: as for any tf.Module.
    """

    def __init__(
        self,
        X: Any,
        W: Any,
        b: Any,
        activation: ActivationLike = "relu",
        variance: float = 1.0,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(None, variance, None, active_dims, name)
        X, W, b = active_columns(self, X), as_matrix(W, "W"), as_matrix(np.ravel(b), "b")[:, 0]
        check_columns(W.shape[1], X.shape[1], "W")
        check_count(len(W), "The number of neurons", 1, MAX_NEURONS)
        if len(b) != len(W):
            raise ValueError(f"b has {len(b)} entries, but W has {len(W)} rows.")
        self.activation: Any = activations.get(activation)
        if isinstance(self.activation, Learned):
            raise ValueError('A NeuronKernel needs a fixed activation, such as "relu" or "cos".')
        self._set_range(X)
        self.centre, self.scales = fixed(X.mean(0)), fixed(inverse_spreads(X))
        whitened, self.whitening = W * X.std(0), None
        if (whitening := _whitening(X)) is not None:
            whitened, self.whitening = np.linalg.solve(whitening, whitened.T).T, fixed(whitening)
        size = np.sqrt(np.mean(whitened**2)) or 1.0
        self.W, self.b = standard_normal(whitened / size), standard_normal(b + W @ X.mean(0))
        self.lengthscales = positive_parameter(np.full(X.shape[1], 1 / size), "lengthscales")
        slow = tfp.bijectors.Chain([tfp.bijectors.Exp(), tfp.bijectors.Scale(VARIANCE_SPEED)])
        self.variance = positive_parameter(variance, "variance", transform=slow)

    @classmethod
    def from_data(
        cls,
        X: Any,
        num_neurons: int,
        activation: ActivationLike = "relu",
        seed: Seed = None,
        *,
        active_dims: ActiveDims | None = None,
    ) -> "NeuronKernel":
        """Neurons in random directions, each with its kink at a row of X.

        :param X: all the training rows, [N, D], in any units.
        :param num_neurons: M, the kernel's rank.
        :param activation: σ, as an `Activation` or its name. With "cos", the kernel is a quadrature
            rule whose nodes are learned.
        :param seed: of the first weights.
        :param active_dims: the columns to use.
        :return: a kernel whose `trainable_variables` include the weights.
        """
        rows = active_columns(gpflow.kernels.Constant(active_dims=active_dims), X)
        count = check_count(num_neurons, "num_neurons", 1, MAX_NEURONS)
        rng, scales = np.random.default_rng(seed), inverse_spreads(rows)
        W = rng.standard_normal((count, len(scales))) / max(np.count_nonzero(scales), 1) ** 0.5
        W = (W if (whitening := _whitening(rows)) is None else W @ whitening) * scales
        # The farthest of a few rows, so that a neuron starts active on about a quarter of them.
        b = -np.sum(W * rows[rng.integers(len(rows), size=(KINK_DRAWS, count))], -1).max(0)
        if isinstance(activations.get(activation), Cos | Sin):  # Even phases make k stationary.
            b += rng.uniform(-np.pi, np.pi, count)
        return cls(X, W, b, activation, active_dims=active_dims)

    @property
    def rank(self) -> int:
        return self.W.shape[0]

    @property
    def can_overfit(self) -> bool:
        """Whether there are weights to train, so that `fit` must hold out rows."""
        return any(getattr(parameter, "trainable", False) for parameter in (self.W, self.b))

    def layer(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The weights [M, columns] and the biases [M], in X's own units."""
        W = self._weights()
        return W, self.b - tf.linalg.matvec(W, self.centre)

    def _weights(self) -> tf.Tensor:
        W = self.W if self.whitening is None else tf.matmul(self.W, self.whitening)
        return W * (self.scales / self.lengthscales)

    @property
    def height(self) -> tf.Tensor:
        """The factor √(2·variance/M) on each neuron."""
        return tf.sqrt(2 / self.rank * self.variance)

    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        return self.height * self.activation(inner(X - self.centre, self._weights()) + self.b)

    def at_rows(self, X: tf.Tensor, precision: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        """All that a training step needs, from one evaluation of the neurons.

        :param X: [N, columns], after `active_dims`.
        :param precision: the least that the neurons need.
        :return: Kuf as [M, N], and k(x, x) in float64.
        """
        if type(self.activation).__module__ != activations.__name__:
            precision = tf.float64  # A user's own activation always gets float64.
        x = tf.cast(tf.concat([X - self.centre, tf.ones_like(X[:, :1])], 1), precision)
        W = tf.cast(tf.concat([self._weights(), self.b[:, None]], 1), precision)
        values = self.activation(tf.matmul(W, x, transpose_b=True))
        values *= tf.cast(self.height, precision)
        diagonal = tf.cast(tf.reduce_sum(tf.square(values), 0), tf.float64) + self._growth(X)
        return values, self._with_nugget(diagonal, full_cov=False)

    def outside(self, X: tf.Tensor) -> tf.Tensor:
        # Neurons extrapolate linearly, so add the prior variance of their slope in each column.
        own = 2 * tf.reduce_mean(tf.square(self._weights()), 0)
        return super().outside(X) * tf.sqrt(1 + own / tf.square(self.slopes))

    def _growth(self, X: tf.Tensor) -> tf.Tensor:
        return self.variance * tf.reduce_sum(tf.square(self.outside(X)), -1)

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        r2 = None if X2 is None else self.outside(X2)
        return super()._K(X, X2) + self.variance * inner(self.outside(X), r2)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return super()._K_diag(X) + self._growth(X)


def _whitening(X: Array) -> Array | None:
    """C^(−1/2) for the columns' correlations C, or None if there are too many columns.

    Adam would crawl along the directions in which correlated columns differ. C gets a ridge of the
    size of its sampling error, so that a direction which few rows happen to lack stays small.
    """
    count, width = X.shape
    if width > MAX_WHITENED_COLUMNS:
        return None
    scales, ridge = inverse_spreads(X), (width / count) ** 0.5
    values, vectors = np.linalg.eigh(np.cov(X.T, bias=True) * np.outer(scales, scales))
    return vectors * np.sqrt((1 + ridge) / (values + ridge)) @ vectors.T
