"""Adam steps the weights of our own networks along the principal axes of their gradients.

Adam scales each entry on its own, so it crawls where a layer's inputs or its errors are correlated.
For a layer's gradient G, the eigenvectors U of E[GGᵀ] and V of E[GᵀG] take most of that correlation
out, and Adam runs on UᵀGV. This is SOAP (Vyas et al., 2024).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..inputs import Array
from ..kernels.bodies import Perceptron

MAX_SIDE = 256  # A longer side keeps its axes, since turning them would cost more than the layer.

Axes = list[dict[int, tf.Tensor]]
"""For each layer, U under the key 0 and V under 1."""


class Layers:
    """The matrices of weights in the vector of `variables`, each with its biases as a last row."""

    def __init__(self, variables: Sequence[tf.Variable], kernel: Any) -> None:
        bodies = [k for k in kernel.submodules if isinstance(k, Perceptron) and k.is_trainable]
        shapes = {k.weights.unconstrained_variable.ref(): np.add(k.shapes, [1, 0]) for k in bodies}
        self.sizes, self.shapes = list[int](), dict[int, list[int]]()
        """The vector's parts, and the shapes of those that are layers."""
        for variable in variables:
            if variable.ref() not in shapes:
                self.sizes.append(variable.shape.num_elements())
            for shape in shapes.get(variable.ref(), []):
                self.shapes[len(self.sizes)] = shape.tolist()
                self.sizes.append(shape.prod())

    def first_axes(self) -> Axes:
        return [
            {side: tf.eye(size) for side, size in enumerate(shape) if size <= MAX_SIDE}
            for shape in self.shapes.values()
        ]

    def principal_axes(self, gradients: Array) -> Axes:
        """Of these gradients, [steps, variables]."""
        axes, parts = self.first_axes(), np.hsplit(gradients, np.cumsum(self.sizes))
        for (i, shape), own in zip(self.shapes.items(), axes, strict=True):
            G = (parts[i] / (np.abs(parts[i]).max() or 1)).astype(np.float32).reshape(-1, *shape)
            for side in own:
                rows = G.swapaxes(0, 1 + side).reshape(shape[side], -1)
                own[side] = tf.constant(np.linalg.eigh(rows @ rows.T)[1])
        return axes

    def turned(self, vector: tf.Tensor, axes: Axes, back: bool = False) -> tf.Tensor:
        """`vector` with UᵀGV in place of each layer's G, or with UGVᵀ to turn it back."""
        if not axes:
            return vector
        parts = tf.split(vector, self.sizes)
        for (i, shape), own in zip(self.shapes.items(), axes, strict=True):
            G = tf.reshape(tf.cast(parts[i], tf.float32), shape)
            G = tf.matmul(own[0], G, transpose_a=not back) if 0 in own else G
            G = tf.matmul(G, own[1], transpose_b=back) if 1 in own else G
            parts[i] = tf.cast(tf.reshape(G, [-1]), tf.float64)
        return tf.concat(parts, 0)
