"""Kernels made of a network's own gradients.

J(x) is the gradient of the network's output in its weights. Its entry for the weight from unit i to
unit j is aᵢ(x)·gⱼ(x): what enters the layer, times the slope of the output in that unit. So

    J(x)·J(x′) = Σ_layers (a·a′)(g·g′),

which costs one pass through the network, not one product for each weight.

Both kernels have an orthonormal feature map, turned so that the posterior is diagonal in it. An
SVGP then needs no factorisation to predict, and one more output costs it one more vector.
"""

import abc
import itertools
from typing import Any

import gpflow
import numpy as np
import scipy.linalg
import tensorflow as tf
from gpflow.utilities import positive

from ..batches import BATCH_ROWS
from ..inputs import Array, subsample
from ..kernels.base import FiniteRankKernel
from ..parameters import fixed
from ..tensors import as_tensor, inner, outer
from .dense import DenseNetwork
from .traced import TracedNetwork

SAFE_REACH = 1.5

Factors = list[tuple[tf.Tensor, tf.Tensor]]


def reciprocal(values: Any) -> Array:
    """1/values, and 0 for a quantity that never varies."""
    return 1 / np.where(values > 1e-150, values, np.inf)


class Gradients(gpflow.Module):
    """The factors (a, g) of J, in units that do not depend on those of X or Y.

    Each column is centred and weighted by how much the first layer uses it, and each layer gets
    the same share of |J|². Several outputs count as one, in which each last hidden unit has the
    length of its outgoing weights: with one hidden layer, that sums their tangent kernels.
    """

    def __init__(self, network: DenseNetwork, X: Array) -> None:
        super().__init__()
        self.network = network
        sample = as_tensor(subsample(X, 2 * BATCH_ROWS, np.random.default_rng(0)))
        use = np.linalg.norm(network.weights[0], axis=1)
        self.centre = fixed(X.mean(0))
        self.column_scales = fixed(use * reciprocal(np.linalg.norm(use * X.std(0))))
        last = network.weights[-1].numpy() * reciprocal(np.std(network(sample), 0))
        largest = np.take_along_axis(last, np.abs(last).argmax(1)[:, None], 1)[:, 0]
        self.readout = fixed(np.sign(largest) * np.linalg.norm(last, axis=1))
        self.layer_scales = fixed(np.ones(len(network.weights)))
        power = np.array([np.mean(squared_length([layer])) for layer in self(sample)])
        self.layer_scales.assign(reciprocal(np.sqrt(power * len(power))))

    def __call__(self, X: tf.Tensor) -> Factors:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(X)
            inputs, sums = self.network.trace(X)
            output = inputs[-1] * self.readout
        one = tf.ones_like(X[..., :1])
        slopes = [*tape.gradient(output, sums[:-1]), one] if sums[:-1] else [one]
        inputs[0] = self.first_inputs(X)
        scales = tf.unstack(self.layer_scales)
        layers = zip(inputs, slopes, scales, strict=True)
        return [(tf.concat([a, one], -1), scale * g) for a, g, scale in layers]

    def first_inputs(self, X: tf.Tensor) -> tf.Tensor:
        """What enters the first layer, centred, with a mean squared length of one."""
        return (X - self.centre) * self.column_scales


class TracedGradients(gpflow.Module):
    """The same for any network. A convolution counts as a dense layer between whole images."""

    def __init__(self, network: TracedNetwork, X: Array) -> None:
        super().__init__()
        self.network = network
        J = network.factors(subsample(X, 2 * BATCH_ROWS, np.random.default_rng(0)))
        self.centres = [fixed(np.mean(a, 0)) for a, _ in J]
        self.input_scales = fixed([reciprocal(np.linalg.norm(np.std(a, 0))) for a, _ in J])
        power = np.array([np.mean(np.sum(np.square(g), 1)) for _, g in J])
        self.slope_scales = fixed(reciprocal(np.sqrt(2 * power * len(power))))

    def __call__(self, X: tf.Tensor) -> Factors:
        one, factors = tf.ones_like(X[..., :1]), []
        for layer, (a, g) in enumerate(self.network.factors(X)):
            a = (a - self.centres[layer]) * self.input_scales[layer]
            factors.append((tf.concat([a, one], -1), g * self.slope_scales[layer]))
        return factors

    def first_inputs(self, X: tf.Tensor) -> tf.Tensor:
        return self(X)[0][0][..., :-1]


AnyGradients = Gradients | TracedGradients


def squared_length(J: Factors) -> tf.Tensor:
    return sum(tf.reduce_sum(a * a, -1) * tf.reduce_sum(g * g, -1) for a, g in J)


def products(J: Factors, J2: Factors | None = None) -> tf.Tensor:
    """J(x)·J(x′), in the shape that GPflow expects of `K`."""
    others = J2 or [(None, None)] * len(J)
    return sum(inner(a, a2) * inner(g, g2) for (a, g), (a2, g2) in zip(J, others, strict=True))


class NetworkKernel(FiniteRankKernel):
    """φ(x) = √variance · functions(x) · rotation, for functions in the RKHS at unit variance."""

    def __init__(self, gradients: AnyGradients, input_dim: int, rank: int) -> None:
        super().__init__(input_dim)
        self.gradients = gradients
        self.variance = gpflow.Parameter(1.0, transform=positive(), trainable=False)
        # The rotation. Checkpoints hold it under this name.
        self.basis = fixed(np.zeros((rank, rank)))

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @abc.abstractmethod
    def _functions(self, X: tf.Tensor) -> tf.Tensor:
        """[batch..., N, R]."""

    def feature_map(self, X: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(self.variance) * (self._functions(X) @ self.basis)

    def _diagonalise(self, X: Array, gram: Array | None = None) -> None:
        """Make φ orthonormal under `gram`, the functions' inner products, and orthogonal on X."""
        moments = np.zeros((self.rank, self.rank))
        for start in range(0, len(X), BATCH_ROWS):
            values = self._functions(as_tensor(X[start : start + BATCH_ROWS])).numpy()
            moments += values.T @ values
        power, basis = scipy.linalg.eigh(moments, gram, driver="evd" if gram is None else "gvd")
        self.basis.assign(basis)
        self.power = fixed(np.maximum(power, 0))  # Σ φ(x)² over X, at unit variance


class TangentKernel(NetworkKernel):
    """variance · J(x)·J(x′), the prior of the network linearised in its weights.

    Past `max_rank` weights it keeps that many entries of J, drawn by their mean square on X.
    """

    def __init__(self, gradients: AnyGradients, X: Array, max_rank: int) -> None:
        rng = np.random.default_rng(0)
        J = gradients(as_tensor(subsample(X, BATCH_ROWS, rng)))
        starts = np.cumsum([(0, 0)] + [(a.shape[1], g.shape[1]) for a, g in J], 0)
        blocks = itertools.pairwise(starts)
        pairs = np.hstack([np.mgrid[i:i2, j:j2].reshape(2, -1) for (i, j), (i2, j2) in blocks])
        weights = np.ones(pairs.shape[1])
        if len(weights) > max_rank:
            # Priority sampling: with these weights, the sampled kernel is unbiased.
            power = np.concatenate([np.ravel(np.square(a).T @ np.square(g)) for a, g in J]) + 1e-30
            priority = power / rng.random(len(power))
            cut, *kept = np.argpartition(priority, -max_rank - 1)[-max_rank - 1 :]
            pairs, weights = pairs[:, kept], np.sqrt(np.maximum(1, priority[cut] / power[kept]))
        super().__init__(gradients, X.shape[1], len(weights))
        self.pairs, self.weights = fixed(pairs), fixed(weights)
        self._diagonalise(X)

    def _functions(self, X: tf.Tensor) -> tf.Tensor:
        a, g = (tf.concat(side, -1) for side in zip(*self.gradients(X), strict=True))
        i, j = tf.unstack(tf.cast(self.pairs, tf.int32))
        return self.weights * tf.gather(a, i, axis=-1) * tf.gather(g, j, axis=-1)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        # The costly product with the rotation changes no length.
        return self.variance * tf.reduce_sum(tf.square(self._functions(X)), -1)


class TangentAngleKernel(NetworkKernel):
    """variance · cos⁴ of the angle between J(x) and J(x′), for classifiers.

    An unseen class tends to lie between the seen ones, where a model linear in J interpolates with
    confidence. The power makes the kernel local. φ spans the kernel at `rank` rows of X,
    and what that misses stays in the variance.

    Logits grow with the distance from the data, and would outgrow any bounded variance. With
    `grows`, the kernel gains r(x)·r(x′), where r is 1 + the largest logit, times the square of how
    far x lies beyond `SAFE_REACH`, in units of the distance from the centre to the furthest row.
    """

    grows = False
    landmark_factors: Any = None

    def __init__(self, gradients: AnyGradients, X: Array, rank: int) -> None:
        landmarks = np.resize(subsample(X, rank, np.random.default_rng(0)), (rank, X.shape[1]))
        super().__init__(gradients, X.shape[1], len(landmarks))
        rows = as_tensor(landmarks)
        if isinstance(gradients, Gradients):
            self.landmarks = fixed(landmarks)
        else:  # A large network must not run on them again for each prediction.
            self.landmark_factors = [list(map(fixed, pair)) for pair in gradients(rows)]
        gram = self._functions(rows).numpy()
        self._diagonalise(X, gram + 1e-6 * np.eye(self.rank))

    def _at_landmarks(self) -> Factors:
        if self.landmark_factors is None:
            return self.gradients(tf.convert_to_tensor(self.landmarks))
        return [(as_tensor(a), as_tensor(g)) for a, g in self.landmark_factors]

    def _functions(self, X: tf.Tensor) -> tf.Tensor:
        return _correlation(self.gradients(X), self._at_landmarks())

    def _growth(self, X: tf.Tensor) -> tf.Tensor:
        if not self.grows:
            return tf.zeros_like(X[..., 0])
        if self.landmark_factors is None:
            seen = self.gradients.first_inputs(self.landmarks)
        else:
            seen = self.landmark_factors[0][0][:, :-1]
        reach = tf.reduce_max(tf.reduce_sum(seen**2, -1)) + 1e-100
        squared = tf.reduce_sum(self.gradients.first_inputs(X) ** 2, -1)
        excess = tf.sqrt(tf.maximum(squared / reach, SAFE_REACH**2)) - SAFE_REACH
        return (1 + tf.reduce_max(tf.abs(self.gradients.network(X)), -1)) * excess**2

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        J2, r2 = (None, None) if X2 is None else (self.gradients(X2), self._growth(X2))
        return self.variance * _correlation(self.gradients(X), J2) + outer(self._growth(X), r2)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        return self.variance + self._growth(X) ** 2


def _correlation(J: Factors, J2: Factors | None) -> tf.Tensor:
    lengths = outer(squared_length(J), None if J2 is None else squared_length(J2))
    return tf.square(tf.math.divide_no_nan(tf.square(products(J, J2)), lengths))
