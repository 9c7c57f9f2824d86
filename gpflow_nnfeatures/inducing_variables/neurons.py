"""Hidden units σ(w·x + b) as inducing variables."""

import warnings
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from .. import activations
from ..activations import ActivationLike, ClosedForm, Learned
from ..expansions.layers import Layer, fixed_layer, learned_layer
from ..expansions.ridge import RidgeExpansion, ridge_expansion
from ..expansions.ridge_functions import RidgeLayer
from ..inputs import Seed, as_matrix, check_count
from .base import MAX_FEATURES, Features
from .concatenated import per_summand
from .neuron_starts import check_sizes, start_neurons
from .units import RBFUnits

LEARNED_DEGREE = 2
FIXED_DEGREE = 10


class NeuronFeatures(Features):
    """M features, each the weighted sum of `pool_size` consecutive rows of `W` [M·pool_size, D].

    With a fixed activation, `W` and `b` act on the kernel's scaled inputs:

    - on R^d a neuron is a(x)·σ(w·x/ℓ + b);
    - on the sphere it is σ(w·x + b), as a polynomial of degree `max_degree`;
    - lifted, it is |x̃|·σ((w, b)·x̃/|x̃| + offset), likewise. For ReLU without an offset, that is
      σ(w·x/ℓ + b).

    A learned neuron starts as the inducing point at its row of `W`, in the data's own units, and
    trains a polynomial correction of degree `max_degree`. There `b` is the point's lifted
    coordinate, which is 1 if left out.
    """

    def __init__(
        self,
        W: Any,
        b: Any = None,
        activation: ActivationLike = "learned",
        max_degree: int | None = None,
        *,
        pool_size: int = 1,
        mixing: Any = None,
        offset: Any = None,
        name: str | None = None,
    ) -> None:
        W = as_matrix(W, "W")
        super().__init__(W.shape[1], name)
        self.activation = activations.get(activation)
        is_learned = isinstance(self.activation, Learned)
        if max_degree is None:
            max_degree = LEARNED_DEGREE if is_learned else FIXED_DEGREE
        self.pool_size = check_count(pool_size, "pool_size")
        check_sizes(max(len(W) // pool_size, 1), pool_size, max_degree)
        self.max_degree = int(max_degree)
        if len(W) % pool_size:
            raise ValueError(f"W has {len(W)} rows, which is no multiple of pool_size={pool_size}.")
        if is_learned and offset is not None:
            raise ValueError("A learned activation absorbs any offset. Leave it out.")
        if mixing is None and (is_learned or pool_size > 1):
            mixing = 1.0

        self.W = gpflow.Parameter(W)
        self.b = _per_neuron(b, "b", len(W))
        self.offset = _per_neuron(offset, "offset", len(W))
        self.mixing = _per_neuron(mixing, "mixing", len(W))
        self.corrections = (
            gpflow.Parameter(np.zeros((len(W), max_degree + 1))) if is_learned else None
        )
        self._given_norm = float(np.linalg.norm(W, axis=1).max())

    @classmethod
    def from_data(
        cls,
        X: Any,
        kernel: Kernel,
        num_inducing: int,
        activation: ActivationLike = "learned",
        seed: Seed = None,
        *,
        max_degree: int | None = None,
        pool_size: int | None = None,
    ) -> Features:
        """Neurons that are ready to train with `kernel`, which is left as it is.

        `pool_size` defaults to 4 for learned activations and 1 for fixed ones. A sum of several
        kernels gets ConcatenatedFeatures, with a part for each summand. On a DeepKernel's network,
        the default is plain RBF units; pass `max_degree` or `pool_size` to get learned neurons.
        """
        rng = np.random.default_rng(seed)

        def build(X: Any, kernel: Kernel, count: int) -> Features:
            return start_neurons(cls, X, kernel, count, activation, rng, max_degree, pool_size)

        def on_network(H: Any, kernel: Kernel, count: int) -> Features:
            if (activation, max_degree, pool_size) == ("learned", None, None):
                return RBFUnits.at_centres(H, count, rng)
            with warnings.catch_warnings():  # The network will move the rows to suit the neurons.
                warnings.filterwarnings("ignore", r"\w+ neurons explain only")
                return build(H, kernel, count)

        return per_summand(X, kernel, num_inducing, build, MAX_FEATURES, on_network)

    @property
    def num_inducing(self) -> int:
        return self.W.shape[0] // self.pool_size

    def layer(self, kernel: Kernel) -> Layer:
        """These neurons, at their present values, as functions in the RKHS of `kernel`."""
        expansion = ridge_expansion(kernel, self.W.shape[1])
        w, b, mixing = self.weights(expansion)
        if isinstance(self.activation, Learned):
            return learned_layer(expansion, w, mixing, self._pooled(self.corrections))
        layer = fixed_layer(expansion, self.activation, w, b, mixing, self.max_degree)
        if expansion.sphere_dim is None and isinstance(self.activation, ClosedForm):
            _check_norm(self._given_norm, self.activation)
        return layer

    def weights(self, expansion: RidgeExpansion) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
        """The w and b of σ(w·e(x) + b), and the mixing weights, with leading axes [M, K]."""
        w, b, offset = self._pooled(self.W), self._pooled(self.b), self._pooled(self.offset)
        ones = tf.ones(w.shape[:2], tf.float64)
        mixing = ones if self.mixing is None else self._pooled(self.mixing)
        if isinstance(self.activation, Learned):
            w = expansion.scale(w)
            if expansion.is_lifted:
                last = expansion.lift_height * (ones if b is None else b)
                return tf.concat([w, last[..., None]], -1), None, mixing
            # The bias has no effect here, but GPflow's Scipy wants a gradient for it.
            return w, None, mixing if b is None else mixing + 0 * b
        if expansion.is_lifted:
            last = 0 * ones if b is None else b / expansion.lift_height
            w, b = tf.concat([w, last[..., None]], -1), None
        if offset is not None:
            b = offset if b is None else b + offset
        return w, b, mixing

    def _pooled(self, value: Any) -> Any:
        if value is None:
            return None
        return tf.reshape(value, [self.num_inducing, self.pool_size, *value.shape[1:]])

    def gram(self, kernel: Kernel) -> tf.Tensor:
        return self.layer(kernel).gram()

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        return self.layer(kernel).evaluate(X)

    def cross(self, other: Features, kernel: Kernel) -> tf.Tensor | None:
        if not isinstance(other, NeuronFeatures):
            return None
        mine, theirs = self.layer(kernel), other.layer(kernel)
        if isinstance(mine, RidgeLayer) and isinstance(theirs, RidgeLayer):
            return mine.cross(theirs)
        return None


def _per_neuron(values: Any, name: str, count: int) -> gpflow.Parameter | None:
    if values is None:
        return None
    if np.size(values) not in (1, count):
        raise ValueError(f"{name} has {np.size(values)} entries, but W has {count} rows.")
    return gpflow.Parameter(as_matrix(np.ravel(values), name)[:, 0] * np.ones(count))


def _check_norm(norm: float, activation: ClosedForm) -> None:
    if norm > activation.max_norm * (1 + 1e-12):
        raise ValueError(
            f"A {type(activation).__name__} neuron is outside this kernel's RKHS once |w| exceeds "
            f"{activation.max_norm:.3g}, and W has a row of length {norm:.3g}. Divide W by "
            f"{1.02 * norm / activation.max_norm:.3g} and make the features again, or use a zonal "
            "kernel."
        )
