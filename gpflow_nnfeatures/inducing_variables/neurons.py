"""Hidden units of a network as inducing variables: k(w, ·) by default, or σ(w·x + b)."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from .. import activations
from ..activations import ActivationLike, ClosedForm, Learned
from ..expansions import radial
from ..expansions.layers import ExpandedLayer, fixed_layer, learned_layer
from ..expansions.pools import PoolLayer, on_its_sphere, sliced, slices_first
from ..expansions.ridge import RidgeExpansion, has_expansion, ridge_expansion
from ..expansions.ridge_functions import RidgeLayer, gamma_of
from ..inputs import Seed, as_matrix, check_count
from ..kernels.base import active_columns
from ..kernels.neuron import NeuronKernel
from .base import MAX_FEATURES, Features
from .concatenated import covered_by_units
from .starts.neurons import check_sizes, start_neurons
from .starts.summands import per_summand
from .waves import NUM_ROWS, WeightFeatures

FIXED_DEGREE = 10


class NeuronFeatures(Features):
    """M inducing variables, each a trained sum of a pool of neurons. `from_data` makes them.

    A default neuron is the kernel's own k(w, ·), so a pool of one is an inducing point. A pool of
    two looks at the function in two places, yet adds only one row to Kuu and to q(u):

        z(x) = Σₖ mixingₖ · k(wₖ, x),    scaled to unit norm

    With a fixed activation σ, `W` and `b` act on the kernel's scaled inputs:

    - on R^d a neuron is a(x)·σ(w·x/ℓ + b), where a(x) is the kernel's own envelope;
    - on the sphere it is σ(w·x + b), as a polynomial of degree `max_degree`;
    - lifted, it is |x̃|·σ((w, b)·x̃/|x̃| + offset), likewise. For ReLU without an offset, that is
      σ(w·x/ℓ + b).

    :param W: [M·pool_size, D], a row for each neuron, pool by pool. D counts the columns that the
        kernel's `active_dims` leave. A default neuron's row is its centre, in X's own units.
    :param b: [M·pool_size] biases. Under a lift, a default neuron's is its last coordinate.
    :param activation: a fixed activation or its name. Leave it out for default neurons.
    :param max_degree: of a fixed activation on a sphere, 10 if left out. A default neuron that is
        given one trains a polynomial correction, and needs a dot-product or zonal kernel.
    :param pool_size: the number of neurons in each inducing variable.
    :param mixing: [M·pool_size] weights within the pools. They start at 1.
    :param offset: [M·pool_size] biases inside a fixed σ.
    :param gains: [max_degree + 1] factors on the degrees of a fixed σ on a sphere, which train.
    :param index_columns: columns of `W` that training must not move, such as Coregion's.
    :param name: as for any tf.Module.
    """

    index_columns: Any = ()  # Also for pickles that lack it.
    gains: Any = None
    _start: bytes | None = None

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
        gains: Any = None,
        index_columns: Sequence[int] = (),
        name: str | None = None,
    ) -> None:
        W = as_matrix(W, "W")
        super().__init__(W.shape[1], name)
        self.activation = activations.get(activation)
        is_learned = isinstance(self.activation, Learned)
        self.max_degree: Any = FIXED_DEGREE if max_degree is None and not is_learned else max_degree
        self.pool_size = check_count(pool_size, "pool_size")
        check_sizes(max(len(W) // pool_size, 1), pool_size, self.max_degree or 0)
        if len(W) % pool_size:
            raise ValueError(f"W has {len(W)} rows, which is no multiple of pool_size={pool_size}.")
        if is_learned and offset is not None:
            raise ValueError("Default neurons take no offset. Leave it out.")
        is_corrected = is_learned and max_degree is not None
        if mixing is None and (is_corrected or pool_size > 1):
            mixing = 1.0

        self.W = gpflow.Parameter(W)
        self.b = _per_neuron(b, "b", len(W))
        self.offset = _per_neuron(offset, "offset", len(W))
        self.mixing = _per_neuron(mixing, "mixing", len(W))
        if gains is not None:
            if is_learned or np.shape(gains) != ((self.max_degree or 0) + 1,):
                raise ValueError("gains needs a fixed activation, and an entry for each degree.")
            self.gains = gpflow.Parameter(as_matrix(gains, "gains")[:, 0])
        self.corrections = (
            gpflow.Parameter(np.zeros((len(W), (max_degree or 0) + 1))) if is_corrected else None
        )
        self.index_columns = np.array(
            [check_count(j, "An index column", 0, W.shape[1] - 1) for j in index_columns], int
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
        max_degree: int | str | None = None,
        pool_size: int | None = None,
    ) -> Features:
        """Neurons that are ready to train, to pass where a model takes its inducing points.

        :param X: the training inputs, [N, D].
        :param kernel: the model's kernel, which is left as it is. Default neurons serve every
            single-output kernel. A fixed activation or a correction needs a dot-product or zonal
            one, and shares M among the summands of a sum, in a ConcatenatedFeatures. A
            `NeuronKernel` has its neurons already: ask for its `rank`, and the features are those.
        :param num_inducing: M.
        :param activation: a fixed activation or its name. Leave it out for default neurons.
        :param seed: of the start.
        :param max_degree: as in the constructor. For a fixed activation, "lowest" is the first
            degree that offers a dimension for each neuron. A smooth one defaults to two more. One
            with a kink, such as ReLU, defaults to at least 6, and trains its `gains`.
        :param pool_size: 2 for default neurons, but 1 on a DeepKernel's network or with a fixed σ.
        :return: features with M inducing variables.
        """
        rng = np.random.default_rng(seed)

        def build(X: Any, kernel: Kernel, count: int, pool_size: Any = pool_size) -> Features:
            if isinstance(kernel, NeuronKernel):
                return _own_neurons(X, kernel, count, activation)
            new: Any = start_neurons(cls, X, kernel, count, activation, rng, max_degree, pool_size)
            new._start = new._digest()
            return new

        def on_network(H: Any, kernel: Kernel, count: int) -> Features:
            # The network will move the rows to suit the neurons, so a pool would only cost steps.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"\w+ neurons explain only|X needs standardising")
                return build(H, kernel, count, 1 if pool_size is None else pool_size)

        are_units = isinstance(activations.get(activation), Learned) and max_degree is None
        return per_summand(X, kernel, num_inducing, build, MAX_FEATURES, on_network, are_units)

    @property
    def num_inducing(self) -> int:
        return self.W.shape[0] // self.pool_size

    @property
    def are_units(self) -> bool:
        """Whether these are plain default neurons, which need nothing but the kernel's values."""
        return self.max_degree is None and self.b is None

    @property
    def are_as_started(self) -> bool:
        """Whether `from_data` placed these neurons, and nothing has moved them since."""
        return self._start == self._digest()

    def _digest(self) -> bytes:
        values = (np.asarray(p).tobytes() for p in (self.W, self.mixing) if p is not None)
        return hashlib.sha256(b"".join(values)).digest()

    def has_ridges(self, kernel: Kernel) -> bool:
        """Whether the neurons are functions of w·x, as in a feed-forward network.

        :param kernel: the `innermost` kernel.
        :return: True if they have a `ridge_layer`.
        """
        return not self.are_units or has_expansion(kernel)

    def covered(self, kernel: Kernel) -> Kernel:
        return covered_by_units(kernel) if self.are_units else super().covered(kernel)

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        if self.are_units:
            return self._checked_rows(kernel, sliced(kernel, X))
        return super().slice(kernel, X)

    def for_one_step(self, precision: tf.DType = tf.float64) -> Features:
        view = super().for_one_step(precision)
        view.__dict__.update(layer=cache(self.layer))
        return view

    def layer(self, kernel: Kernel) -> ExpandedLayer | PoolLayer:
        """These neurons, at their present values, as functions in the kernel's RKHS.

        :param kernel: the `innermost` kernel.
        :return: an object whose `gram()` and `evaluate(X)` give Kuu and Kuf.
        """
        # Ridge functions cope with overflow and with rounding at τ(1), as a kernel's K may not.
        if self.are_units and (radial.shape_of(kernel) or not has_expansion(kernel)):
            return self._pools(kernel)
        return self._ridges(kernel)

    def ridge_layer(self, kernel: Kernel) -> ExpandedLayer:
        """The same functions in terms of w·x, or a TypeError if the kernel has no such form.

        :param kernel: the `innermost` kernel.
        :return: as for `layer`.
        """
        layer = self.layer(kernel)
        if isinstance(layer, PoolLayer):
            return replace(self._ridges(kernel), known_scales=layer.scales)  # type: ignore[call-arg]
        return layer

    def units(self, kernel: Kernel) -> tuple[tf.Tensor, tf.Tensor]:
        """Plain default neurons as z(x) = Σₖ aₖ k(wₖ, x).

        :param kernel: the `innermost` kernel.
        :return: the sliced centres w as [M·pool_size, D], and the weights a as [M, pool_size].
        """
        layer: Any = self.layer(kernel)
        if isinstance(layer, PoolLayer):
            return layer.centres, layer.weights
        # A ridge function leaves out the amplitude of k(w, x) at w.
        z, centres = layer.unit_ridges(), on_its_sphere(kernel, tf.convert_to_tensor(self.W))
        sizes = z.beta if z.gamma is None else gamma_of(z)
        return centres, sizes[..., 0] / self._pooled(layer.expansion.embed(centres).amplitude)

    def _pools(self, kernel: Kernel) -> PoolLayer:
        W = tf.convert_to_tensor(self.W)
        if len(self.index_columns):
            W = tf.where(np.isin(range(W.shape[1]), self.index_columns), tf.stop_gradient(W), W)
        mixing = tf.ones(W.shape[0], tf.float64) if self.mixing is None else self.mixing
        return PoolLayer(kernel, self._pooled(W), self._pooled(mixing))

    def _ridges(self, kernel: Kernel) -> ExpandedLayer:
        expansion = ridge_expansion(kernel, self.W.shape[1])
        w, b, mixing = self.weights(expansion)
        if isinstance(self.activation, Learned):
            corrections = w[..., :0] if self.corrections is None else self._pooled(self.corrections)
            return learned_layer(expansion, w, mixing, corrections)
        layer = fixed_layer(expansion, self.activation, w, b, mixing, self.max_degree, self.gains)
        if expansion.sphere_dim is None and isinstance(self.activation, ClosedForm):
            _check_norm(self._given_norm, self.activation)
        return layer

    def weights(self, expansion: RidgeExpansion) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
        """The weights in the form σ(w·e(x) + b), where e(x) is the kernel's scaled or lifted row.

        :param expansion: the kernel, written as a function of e(x)·e(x′).
        :return: w, b or None, and the mixing weights, each with leading axes [M, pool_size].
        """
        w, offset = self._pooled(self.W), self._pooled(self.offset)
        b = None if self.b is None else tf.reshape(self.b, w.shape[:2])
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
        layer = self.layer(kernel)
        if isinstance(layer, PoolLayer | RidgeLayer):
            return layer.evaluate(X, self._precision)
        return layer.evaluate(X)

    def cross(self, other: Features, kernel: Kernel) -> tf.Tensor | None:
        mine = self.layer(kernel)
        if isinstance(mine, PoolLayer):
            is_sliced = slices_first(kernel) or getattr(other, "are_units", False)
            centres = mine.centres if is_sliced else other.slice(kernel, mine.centres)
            return mine.products_with(other.evaluate(kernel, centres))
        theirs = other.layer(kernel) if isinstance(other, NeuronFeatures) else None
        if isinstance(mine, RidgeLayer) and isinstance(theirs, RidgeLayer):
            return mine.cross(theirs)
        return None

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        """TensorFlow asks for each name in a checkpoint, and would skip in silence one we lack."""
        found = super()._lookup_dependency(name, cached_dependencies)
        if cached_dependencies and found is None and name in ("corrections", "parts"):
            raise ValueError(
                "This checkpoint holds neurons with corrections or in parts, and this model's have "
                "none. Make the features as they were made then: the defaults of version 0.1.0 "
                "were `pool_size=4, max_degree=2` in from_data, and `max_degree=2` otherwise."
            )
        return found


def _own_neurons(X: Any, kernel: NeuronKernel, count: int, activation: ActivationLike) -> Features:
    if not isinstance(activations.get(activation), Learned | type(kernel.activation)):
        raise ValueError(
            f"This NeuronKernel's neurons are {type(kernel.activation).__name__}. Leave "
            "`activation` out here, and pass it to NeuronKernel.from_data."
        )
    return WeightFeatures(kernel, active_columns(kernel, X)[:NUM_ROWS], count)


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
