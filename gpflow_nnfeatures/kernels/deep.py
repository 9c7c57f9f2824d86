"""A kernel on the output of a network, so that a sparse GP is the network's last layer.

k(h(x), h(x′)) is a kernel whatever h computes, and features of k, applied to h(x), are features of
it. So the ELBO stays a true bound while h trains, and a few dozen features are enough.

The ELBO does not pay for h's weights, however. Left alone, h overfits, and maps rows far from the
data onto rows near them. `DeepKernel.from_data` guards against both.
"""

from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel
from gpflow.kernels.base import ActiveDims

from ..batches import array_in_batches
from ..duplicates import row_hashes
from ..inputs import Array, Seed, check_count
from ..parameters import fixed
from ..tensors import inner, with_shape
from .base import SlicingKernel, active_columns
from .bodies import Body, Perceptron, inverse_spreads
from .zonal import ZonalMatern

MIN_ROWS = 1000
ROWS_PER_WEIGHT = 8
MIN_UNITS, MAX_UNITS = 4, 64
NUM_OUTPUTS = 4
OUTSIDE_SLOPE = 0.75


class TrainingRange(SlicingKernel):
    """A kernel with network weights, which say nothing of rows outside the training range."""

    range: Any = None

    def _set_range(self, X: Array) -> None:
        self.input_dim, self.range = X.shape[1], fixed([X.min(0), X.max(0)])
        # A constant column has no spread, so its size stands in.
        units, sizes = inverse_spreads(X), np.where(X[0] == 0, 1, np.abs(X[0]))
        self.slopes = fixed(OUTSIDE_SLOPE * np.where(units > 0, units, 1 / sizes))

    def outside(self, X: tf.Tensor) -> tf.Tensor:
        """r(x): how far each column lies outside its training range.

        :param X: [..., N, columns], after `active_dims`.
        :return: [..., N, columns]. It is signed, so that the two ends of a range are not alike.
        """
        if self.range is None:
            return tf.zeros_like(X[..., :1])
        return (X - tf.clip_by_value(X, *tf.unstack(self.range))) * self.slopes


class DeepKernel(TrainingRange):
    """A kernel on the output h(x) of a network, whose weights train with the model's.

        k(x, x′) = kernel(h(x), h(x′)) + Σⱼ rⱼ(x) rⱼ(x′)

    where rⱼ is how far column j lies outside its training range, in standard deviations, times
    0.75. Any family of our features can be the last layer: give this kernel to its `from_data`.

    :param body: h, as a Keras 3 model, a tf_keras model or a callable tf.Module, in float32 or
        float64. It is trained in place unless it is frozen, and always runs with `training=False`.
        Rows [N, D] are reshaped to a Keras model's input shape, and its output to [N, H].
    :param kernel: any kernel on H columns. Under a multi-output one, the latents share the body.
    :param X: the training rows [N, D], which set the range. Without them, r is zero.
    :param active_dims: the columns that the body gets.
    :param name: as for any tf.Module.
    """

    def __init__(
        self,
        body: Any,
        kernel: Kernel,
        X: Any = None,
        active_dims: ActiveDims | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(active_dims=active_dims, name=name)
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be a kernel object, such as Matern32(), not {kernel!r}.")
        self.network, self.kernel = Body(body), kernel
        if X is not None:
            self._set_range(active_columns(self, X))

    @classmethod
    def from_data(
        cls,
        X: Any,
        seed: Seed = None,
        *,
        sinusoids: bool = False,
        column_scales: bool = False,
        units: int | None = None,
        num_outputs: int = NUM_OUTPUTS,
        active_dims: ActiveDims | None = None,
    ) -> "DeepKernel":
        """A kernel with a network that is sized for X, and safe to train by the ELBO alone.

        The network standardises X, and has two SiLU layers of up to 64 units with one weight for
        every eight distinct rows. Each weight has a N(0, 1) prior, which `training_loss` adds. Its
        output is a point of a sphere, with a `ZonalMatern` on top.

        Under 1,000 distinct rows, or with too many columns for four units, a network would overfit.
        Then the body only standardises, and the top kernel trains a lengthscale for each column.

        :param X: all the training rows, [N, D], in any units. Y should be standardised.
        :param seed: of the first weights.
        :param sinusoids: whether the network starts with up to 16 trained sinusoids of each column,
            which let it follow steps and calendars. **They overfit under the ELBO alone:** stop on
            held-out rows, and pass those to `from_network`. There is then always a network.
        :param column_scales: whether the network trains a factor for each column. Its N(0, 1) prior
            switches irrelevant columns off, and all of them if it acts before a signal is found.
            So let the weight of `log_prior_density` in the loss rise from zero.
        :param units: the width of the two layers, in place of the safe one.
        :param num_outputs: the dimension of the sphere. Many classes need more than four.
        :param active_dims: the columns to use.
        :return: a kernel whose `trainable_variables` include the network's weights.
        """
        rows = active_columns(gpflow.kernels.Constant(active_dims=active_dims), X)
        count, width = len(np.unique(row_hashes(rows))), rows.shape[1]
        check_count(num_outputs, "num_outputs")
        if units is None:
            units = _affordable_units(count, np.count_nonzero(inverse_spreads(rows)), num_outputs)
            units = max(units, MIN_UNITS) if sinusoids else units
        else:
            check_count(units, "units")
        if units:
            top = ZonalMatern(num_outputs + 1, on_sphere=True)
            gpflow.set_trainable(top.chordal_lengthscale, False)  # The last layer sets the scale.
        else:
            top = ZonalMatern(width, lengthscales=np.full(width, width**0.5))
        # With more rows, the weights need less regularisation.
        gain = float(np.clip((count / 3000) ** 0.28, 1, 2))
        widths = [units, units, num_outputs] if units else []
        body = Perceptron(rows, widths, gain, np.random.default_rng(seed), sinusoids, column_scales)
        return cls(body, top, X, active_dims)

    @property
    def body(self) -> Any:
        """The network, as it was given."""
        return self.network.network

    @property
    def has_layers(self) -> bool:
        """False where `from_data` found too few rows for a network."""
        return not isinstance(self.body, Perceptron) or len(self.body.shapes) > 0

    @property
    def can_overfit(self) -> bool:
        """Whether there are weights to train, so that `fit` must hold out rows."""
        return len(self.network.trainable_variables) > 0

    def sliced(self, X: Any) -> tf.Tensor:
        """The columns that the body gets.

        :param X: [..., N, D], as a tensor, an array or a table.
        :return: [..., N, columns], in float64.
        """
        return self._prepare(X, presliced=False)

    def embed(self, X: tf.Tensor) -> tf.Tensor:
        """The network's output h(x), on which the top kernel acts.

        :param X: [..., N, columns], from `sliced`.
        :return: [..., N, H].
        """
        if X.shape.rank == 2:
            return with_shape(self.network(X), [X.shape[0], None])
        h = self.network(tf.reshape(X, [-1, X.shape[-1]]))
        h = tf.reshape(h, tf.concat([tf.shape(X)[:-1], h.shape[-1:]], 0))
        return with_shape(h, X.shape[:-1] + h.shape[-1:])

    def _K(self, X: tf.Tensor, X2: tf.Tensor | None) -> tf.Tensor:
        h2, r2 = (None, None) if X2 is None else (self.embed(X2), self.outside(X2))
        return self._single()(self.embed(X), h2) + inner(self.outside(X), r2)

    def _K_diag(self, X: tf.Tensor) -> tf.Tensor:
        top, growth = self._single(), tf.reduce_sum(tf.square(self.outside(X)), -1)
        # Where k(x, x) is constant, the body need not run again.
        if type(top).K_diag is gpflow.kernels.Stationary.K_diag:
            return growth + top.variance
        if getattr(top, "on_sphere", False):
            return growth + top(np.eye(1, top.input_dim), full_cov=False, presliced=True)[0]
        return growth + top(self.embed(X), full_cov=False)

    def _single(self) -> Any:
        if isinstance(self.kernel, gpflow.kernels.MultioutputKernel):
            raise TypeError(
                f"A DeepKernel with a {type(self.kernel).__name__} on top works only in an SVGP, "
                "with features in one of GPflow's multi-output wrappers. Make those from "
                "DeepKernel(body, k), for each latent's own kernel k."
            )
        return self.kernel


def _affordable_units(num_rows: int, num_columns: int, num_outputs: int) -> int:
    """The width of each hidden layer, or 0 if the rows are too few for any."""
    units = np.arange(MIN_UNITS, MAX_UNITS + 1)
    weights = (num_columns + units + 2) * units + (units + 1) * num_outputs
    is_affordable = weights * ROWS_PER_WEIGHT <= num_rows
    return int(units[is_affordable].max(initial=0)) if num_rows >= MIN_ROWS else 0


def is_deep(kernel: Kernel) -> bool:
    """Whether `kernel` is a DeepKernel or holds one."""
    return any(isinstance(part, DeepKernel) for part in (kernel, *kernel.submodules))


def top_of(X: Any, kernel: DeepKernel) -> tuple[Array, Kernel]:
    """What the last layer sees: h of the user's rows, and the top kernel."""
    return array_in_batches(kernel.embed, active_columns(kernel, X)), kernel._single()
