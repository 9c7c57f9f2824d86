"""Adam on the hyperparameters and natural gradients on q(u), many steps to one traced call."""

from typing import Any, NamedTuple

import tensorflow as tf

from ..inputs import Array
from ..tensors import traced
from .minibatches import Batch
from .variables import Variables

BETA_1, BETA_2 = 0.9, 0.99


class State(NamedTuple):
    """All that steps change. Tensors are immutable, so keeping a State is enough to undo them."""

    values: tf.Tensor
    q: Any
    first: tf.Tensor
    second: tf.Tensor
    count: tf.Tensor

    @classmethod
    def at(cls, values: tf.Tensor, q: Any) -> "State":
        zeros = tf.zeros_like(values)
        return cls(values, q, zeros, zeros, tf.zeros([], tf.float64))


class Adam:
    """Traces the steps of `objective` on batches of the shapes of `example`."""

    def __init__(
        self, objective: Any, variables: Variables, dtype: tf.DType, state: State, example: Batch
    ) -> None:
        self.objective, self.variables, self.dtype = objective, variables, dtype
        self._traced = traced(
            self._steps,
            tf.nest.map_structure(tf.TensorSpec.from_tensor, state),
            Batch(*(tf.TensorSpec([None, *A.shape], tf.float64) for A in example)),
            tf.TensorSpec([None, 2], tf.float64),
            tf.TensorSpec([], tf.int32),
        )

    def run(self, state: State, batches: Batch, rates: Array, seed: int) -> tuple[State, Array]:
        """A step on each batch, at Adam's rate and the γ in its row of `rates`, and the losses.

        The model's variables must hold `state.values`, and end with those of the new state.
        """
        state, losses = self._traced(
            state, batches.tensors(), tf.constant(rates), tf.constant(seed)
        )
        return state, losses.numpy()

    def _steps(self, state: State, batches: Batch, rates: Any, seed: Any) -> Any:
        def step(i: tf.Tensor, state: State, losses: tf.TensorArray) -> Any:
            rate, gamma = tf.unstack(rates[i])
            found = self.objective.step(state.q, batches.take(i), gamma, seed + i, self.dtype)
            # Relative to the loss, so that the vast gradients of a poor start are soon forgotten.
            gradient = self.variables.flat(found.gradients) / (1 + tf.nn.relu(found.loss))
            state = self._moved(state, gradient, rate)._replace(q=found.q)
            with tf.control_dependencies([state.values]):
                self.variables.assign(state.values)
            return i + 1, state, losses.write(i, found.loss)

        count = tf.shape(rates)[0]
        start = 0, state, tf.TensorArray(tf.float64, count, element_shape=[])
        _, state, losses = tf.while_loop(
            lambda i, *_: i < count, step, start, parallel_iterations=1
        )
        return state, losses.stack()

    def _moved(self, state: State, gradient: tf.Tensor, rate: tf.Tensor) -> State:
        count = state.count + 1
        first = state.first + (1 - BETA_1) * (gradient - state.first)
        second = state.second + (1 - BETA_2) * (tf.square(gradient) - state.second)
        size = tf.sqrt(second / (1 - BETA_2**count)) + 1e-12
        # A step of the usual scale would ruin an entry as sharp as a period. So none may change the
        # loss by more than about the rate.
        scales = tf.minimum(self.variables.scales(state.values), 1 / size)
        values = state.values - rate / (1 - BETA_1**count) * scales * first / size
        return State(values, state.q, first, second, count)
