"""A first stage on a quarter of the features, whose steps cost a tenth as much.

It brings the hyperparameters near their best values. The other features then join, and those that
`from_data` placed are first placed again, under the lengthscales that have been learned.
"""

import copy
import warnings
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.inducing_variables import InducingPoints

from ..inducing_variables.neurons import NeuronFeatures
from ..inducing_variables.nystrom import nystrom_residual
from ..inputs import Array
from ..parameters import parameter_like
from ..plugin.whitened import Factor
from .latents import Latents
from .natural import Q

STRIDE = 4
MIN_FEATURES = 192  # With fewer, a second trace costs more than the stage saves.


class Quarter:
    """Its `model` shares all with `whole` but the features, of which it has every fourth."""

    def __init__(self, whole: Any) -> None:
        self.whole, features = whole, whole.inducing_variable
        self.is_kept = np.arange(int(features.num_inducing)) % STRIDE == 0
        self.is_own_row = np.repeat(self.is_kept, getattr(features, "pool_size", 1))
        self.names = [
            name for name in ("Z", "W", "mixing") if getattr(features, name, None) is not None
        ]
        # Through `__dict__`, since a shallow copy shares the original's checkpoint entries.
        self.features, self.model = copy.copy(features), copy.copy(whole)
        for name in self.names:
            parameter = getattr(features, name)
            vars(self.features)[name] = parameter_like(
                parameter, parameter.numpy()[self.is_own_row]
            )
        vars(self.model)["inducing_variable"] = self.features

    @classmethod
    def of(cls, model: Any, X: Array) -> "Quarter | None":
        """None where a first stage would not help. X is a sample of the rows."""
        features, latents = model.inducing_variable, Latents(model)
        is_pools = type(features) is NeuronFeatures and features.are_units
        is_points = type(features) is InducingPoints and not latents.is_joint
        if not (is_pools or is_points) or latents.size < MIN_FEATURES:
            return None
        if not features.parameters or any(p.prior for p in features.parameters):
            return None
        quarter, prior = cls(model), np.mean(model.kernel(X, full_cov=False))
        few, all_ = (
            nystrom_residual(part, model.kernel, X).mean() for part in (quarter.features, features)
        )
        # If the other features resolve much that a quarter cannot, it would learn to call it noise.
        return None if few > max(0.05 * prior, 4 * all_) else quarter

    def join(self, q: Q, X: Array | None = None, rng: Any = None) -> Q:
        """Give the whole model the trained features, and return the same posterior in its terms.

        With the rows X, the other features may be placed again.
        """
        features, kernel = self.whole.inducing_variable, self.whole.kernel
        values = {name: getattr(features, name).numpy() for name in self.names}
        if X is not None and getattr(features, "are_as_started", False) and features.W.trainable:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X needs standardising")
                count, size = int(np.sum(~self.is_kept)), features.pool_size
                others: Any = NeuronFeatures.from_data(X, kernel, count, seed=rng, pool_size=size)
            values["W"][~self.is_own_row] = others.W.numpy()
        for name, value in values.items():
            if getattr(features, name).trainable:
                value[self.is_own_row] = getattr(self.features, name).numpy()
                getattr(features, name).assign(value)

        # The quarter's whitened variables are T·v, and T has orthonormal rows.
        Kuu: Any = Latents(self.whole).prior(tf.float64)[0]
        own = np.flatnonzero(self.is_kept)
        T = Factor(tf.gather(tf.gather(Kuu, own, axis=1), own, axis=2)).solve(
            tf.gather(Factor(Kuu).L, own, axis=1)
        )
        gained = q.precision - tf.eye(len(own), dtype=tf.float64)
        precision = tf.matmul(T, gained @ T, transpose_a=True) + np.eye(len(self.is_kept))
        return Q.of(q.mean @ T[0], precision)
