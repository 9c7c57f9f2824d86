"""Adam on the hyperparameters and natural gradients on q(u), many steps to one traced call."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..inputs import Array
from ..tensors import traced
from .axes import Axes
from .minibatches import Batch
from .variables import Variables

BETA_1, BETA_2 = 0.9, 0.99
# From step FIRST_AXES, the layers get new axes whenever the steps have grown by AXES_GROWTH.
AXES_GROWTH, FIRST_AXES = 1.15, 50


class State(NamedTuple):
    """All that steps change. Tensors are immutable, so keeping a State is enough to undo them."""

    values: tf.Tensor
    q: Any
    first: tf.Tensor
    second: tf.Tensor
    count: tf.Tensor
    axes: Axes
    """Those along which the two moments are held."""

    @classmethod
    def at(cls, variables: Variables, q: Any) -> "State":
        zeros, count = tf.zeros_like(values := variables.read()), tf.zeros([], tf.float64)
        return cls(values, q, zeros, zeros, count, variables.layers.first_axes())


class Adam:
    """Traces the steps of `objective` on batches of the shapes of `example`."""

    def __init__(
        self, objective: Any, variables: Variables, dtype: tf.DType, state: State, example: Batch
    ) -> None:
        self.objective, self.variables, self.dtype = objective, variables, dtype
        self.layers = variables.layers
        self._traced = traced(
            self._steps,
            tf.nest.map_structure(tf.TensorSpec.from_tensor, state),
            Batch(*(tf.TensorSpec([None, *A.shape], tf.float64) for A in example)),
            tf.TensorSpec([None, 2], tf.float64),
            *[tf.TensorSpec([], tf.int32)] * 2,
        )

    def run(self, state: State, batches: Batch, rates: Array, seed: int) -> tuple[State, Array]:
        """A step on each batch, at Adam's rate and the γ in its row of `rates`, and the losses.

        The model's variables must hold `state.values`, and end with those of the new state.
        """
        counts = state.count.numpy() + np.array([0, len(rates)])
        ages = np.log(np.maximum(counts, FIRST_AXES)) // np.log(AXES_GROWTH)
        is_due = bool(state.axes and ages[0] < ages[1] and rates[:, 0].any())
        arguments = map(tf.constant, (rates, seed, is_due * len(rates)))
        state, losses, gradients = self._traced(state, batches.tensors(), *arguments)
        if is_due and np.isfinite(gradients).all():
            state = self._on_axes(state, self.layers.principal_axes(gradients.numpy()))
        return state, losses.numpy()

    def _on_axes(self, state: State, axes: Axes) -> State:
        turns = tf.nest.map_structure(partial(tf.matmul, transpose_a=True), state.axes, axes)
        first = self.layers.turned(state.first, turns)
        second = self.layers.turned(state.second, tf.nest.map_structure(tf.square, turns))
        return state._replace(first=first, second=second, axes=axes)

    def _steps(self, state: State, batches: Batch, rates: Any, seed: Any, kept: Any) -> Any:
        """The new state, the losses, and the gradients of the first `kept` steps."""

        def step(i: tf.Tensor, state: State, losses: Any, gradients: Any) -> Any:
            rate, gamma = tf.unstack(rates[i])
            found = self.objective.step(state.q, batches.take(i), gamma, seed + i, self.dtype)
            # Relative to the loss, so that the vast gradients of a poor start are soon forgotten.
            gradient = self.variables.flat(found.gradients) / (1 + tf.nn.relu(found.loss))
            state = self._moved(state, gradient, rate)._replace(q=found.q)
            with tf.control_dependencies([state.values]):
                self.variables.assign(state.values)
            # Later gradients overwrite one another, so a large network's are not all held.
            gradients = gradients.write(tf.minimum(i, kept), gradient)
            return i + 1, state, losses.write(i, found.loss), gradients

        count = tf.shape(rates)[0]
        logs = [tf.TensorArray(tf.float64, count, element_shape=s) for s in ((), state.first.shape)]
        _, state, losses, gradients = tf.while_loop(
            lambda i, *_: i < count, step, (0, state, *logs), parallel_iterations=1
        )
        return state, losses.stack(), gradients.gather(tf.range(kept))

    def _moved(self, state: State, gradient: tf.Tensor, rate: tf.Tensor) -> State:
        count, gradient = state.count + 1, self.layers.turned(gradient, state.axes)
        first = state.first + (1 - BETA_1) * (gradient - state.first)
        second = state.second + (1 - BETA_2) * (tf.square(gradient) - state.second)
        size = tf.sqrt(second / (1 - BETA_2**count)) + 1e-12
        # A step of the usual scale would ruin an entry as sharp as a period. So none may change the
        # loss by more than about the rate.
        scales = tf.minimum(self.variables.scales(state.values), 1 / size)
        step = self.layers.turned(scales * first / size, state.axes, back=True)
        values = state.values - rate / (1 - BETA_1**count) * step
        return State(values, state.q, first, second, count, state.axes)
