"""Adam on the principal axes of a network's gradients, against Kronecker products."""

import gpflow
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.training import axes
from gpflow_nnfeatures.training.adam import Adam
from gpflow_nnfeatures.training.variables import Variables


def deep_model(X):
    kernel = nnf.kernels.DeepKernel.from_data(X, 0, units=16)
    features = nnf.NeuronFeatures.from_data(X, kernel, 12, seed=0)
    return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)


@pytest.mark.parametrize("width", [3, axes.MAX_SIDE])
def test_the_axes_decorrelate_each_layer_and_leave_the_rest(width):
    rng = np.random.default_rng(0)
    model = deep_model(X := rng.normal(size=(50, width)))
    variables = Variables(model.trainable_variables, model, X)
    layers = variables.layers
    gradients = rng.normal(size=(5, sum(variables.sizes))).cumsum(1)
    found = layers.principal_axes(gradients)
    assert list(found[0]) == ([1] if width == axes.MAX_SIDE else [0, 1])

    blocks = [np.eye(size) for size in layers.sizes]
    for (i, shape), own in zip(layers.shapes.items(), found, strict=True):
        blocks[i] = np.kron(own.get(0, np.eye(shape[0])), own[1])
    turned = np.array([layers.turned(tf.constant(g), found) for g in gradients])
    np.testing.assert_allclose(turned, gradients @ scipy.linalg.block_diag(*blocks), atol=2e-3)
    np.testing.assert_allclose(layers.turned(turned[0], found, back=True), gradients[0], atol=2e-3)
    for i, shape in layers.shapes.items():
        G = np.hsplit(turned, np.cumsum(layers.sizes))[i].reshape(-1, shape[1])
        moments = G.T @ G / np.sum(G**2)
        np.testing.assert_allclose(moments, np.diag(np.diag(moments)), atol=1e-5)


def test_frozen_weights_have_no_axes():
    model = deep_model(X := np.random.default_rng(0).normal(size=(50, 2)))
    model.kernel = gpflow.utilities.freeze(model.kernel)
    assert not Variables(model.trainable_variables, model, X).layers.shapes


def test_new_axes_keep_the_momentum_and_its_total_variance(monkeypatch):
    rng, renewals, on_axes = np.random.default_rng(0), [], Adam._on_axes

    def checked(self, old, axes):
        new = on_axes(self, old, axes)
        before, after = (self.layers.turned(s.first, s.axes, back=True) for s in (old, new))
        np.testing.assert_allclose(after, before, atol=1e-5 * np.abs(before).max())
        np.testing.assert_allclose(np.sum(new.second), np.sum(old.second), rtol=1e-5)
        renewals.append(not np.allclose(new.first, old.first))
        return new

    monkeypatch.setattr(Adam, "_on_axes", checked)
    X = rng.normal(size=(600, 2))
    nnf.fit(model := deep_model(X), (X, Y := np.sin(X[:, :1]) * X[:, 1:]), steps=150)
    assert len(renewals) > 1
    assert all(renewals)
    assert np.std(model.predict_f(X)[0] - Y) < 0.3 * Y.std()
