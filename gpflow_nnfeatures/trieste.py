"""trieste's two sparse models, for Bayesian optimisation with our features.

trieste's own read the places of inducing points to update, and to draw trajectories. These do not.
"""

from typing import Any

import gpflow
import tensorflow as tf
from trieste.data import Dataset
from trieste.models import gpflow as stock
from trieste.models.interfaces import TrajectoryFunctionClass, TrajectorySampler

from .draws import draw_functions
from .inputs import check_columns
from .tensors import do_not_convert

__all__ = ["SparseGaussianProcessRegression", "SparseVariational"]


class Trajectory(TrajectoryFunctionClass):
    """[N, B, D] to [N, B, P], with a function of its own for each of the B places in a batch.

    :param wrapper: one of the two models. Later changes to it do not reach the trajectory.
    """

    def __init__(self, wrapper: Any) -> None:
        self.model, self.encoder = gpflow.utilities.deepcopy(wrapper.model), wrapper.encoder
        self.draws: Any = None

    @do_not_convert
    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        size = x.shape[-2]
        if self.draws is None:  # trieste tells B only now, and perhaps while tracing.
            with tf.init_scope():
                self.draws = draw_functions(self.model, size)
        if size != self.draws.count:
            raise ValueError(
                f"This trajectory serves batches of {self.draws.count}, not {size}. Get a new one."
            )
        values = self.draws(x if self.encoder is None else self.encoder(x))
        return tf.einsum("...bbp->...bp", values)


class Trajectories(TrajectorySampler):
    """Each trajectory is a new draw from the model as it then is."""

    def get_trajectory(self) -> Trajectory:
        return Trajectory(self._model)


class _WithoutPoints(stock.GPflowPredictor):
    def __init__(self, model: Any, optimizer: Any = None, *, encoder: Any = None) -> None:
        super().__init__(model, optimizer, encoder=encoder)

    def trajectory_sampler(self) -> Trajectories:
        return Trajectories(self)

    def get_inducing_variables(self) -> Any:
        raise NotImplementedError(
            "Features have no places, and train with the model. Read `.model.inducing_variable`, "
            "or use trieste's own wrapper with InducingPoints."
        )

    def covariance_between_points_encoded(self, X: tf.Tensor, X2: tf.Tensor) -> tf.Tensor:
        """[..., P, N, N2] for X [..., N, D] and X2 [N2, D]."""
        rows = tf.reshape(X, [-1, X.shape[-1]])
        count = tf.shape(rows)[0]
        block = self.predict_joint_encoded(tf.concat([rows, X2], 0))[1][:, :count, count:]
        shape = tf.concat([tf.shape(block)[:1], tf.shape(X)[:-1], tf.shape(X2)[:1]], 0)
        return tf.experimental.numpy.moveaxis(tf.reshape(block, shape), 0, -3)


class SparseVariational(_WithoutPoints, stock.SparseVariational):
    """trieste's `SparseVariational`, for an SVGP with our features or with inducing points.

    :param model: an SVGP with `num_data`, and without `q_diag`.
    :param optimizer: trieste's wrapper of an optimizer. Its default is Adam on batches of 100.
    :param encoder: a function that query points pass through first.
    """

    def update_encoded(self, dataset: Dataset) -> None:
        self.predict_encoded(dataset.query_points[:1])  # The features check the columns.
        self.model.num_data.assign(len(dataset.query_points))


class SparseGaussianProcessRegression(_WithoutPoints, stock.SparseGaussianProcessRegression):
    """trieste's `SparseGaussianProcessRegression`, for an SGPR with our features or with points.

    :param model: an SGPR.
    :param optimizer: trieste's wrapper of an optimizer. Its default is L-BFGS.
    :param encoder: a function that query points pass through first.
    """

    def update_encoded(self, dataset: Dataset) -> None:
        (X, Y), (new_X, new_Y) = self.model.data, dataset.astuple()
        check_columns(new_X.shape[-1], X.shape[-1], "query_points")
        check_columns(new_Y.shape[-1], Y.shape[-1], "observations")
        X.assign(new_X)
        Y.assign(new_Y)
        self.model.num_data.assign(len(new_X))
        self.update_posterior_cache()
