"""What every accepted pair of features and kernel must satisfy."""

import copy

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from scipy.stats import norm


def prior_covariance(kernel, X):
    """K(X, X). The stock ArcCosine gives NaN when a cosine rounds above 1, so NumPy stands in."""
    if not isinstance(kernel, gpflow.kernels.ArcCosine):
        return kernel(X).numpy()
    X = np.asarray(X)[:, kernel.active_dims]
    products = (X * kernel.weight_variances.numpy()) @ X.T + kernel.bias_variance.numpy()
    lengths = np.sqrt(np.outer(np.diag(products), np.diag(products)))
    cos = np.clip(products / lengths, -1, 1)
    sin, rest = np.sqrt(1 - cos**2), np.pi - np.arccos(cos)
    J = [rest, sin + rest * cos, 3 * sin * cos + rest * (1 + 2 * cos**2)][kernel.order]
    return kernel.variance.numpy() / np.pi * lengths**kernel.order * J


def nystrom(features, kernel, X, jitter=1e-6):
    """Qff."""
    lower = np.linalg.cholesky(Kuu(features, kernel, jitter=jitter))
    whitened = np.linalg.solve(lower, Kuf(features, kernel, X))
    return whitened.T @ whitened


def residual_eigenvalue(features, kernel, X):
    """The least eigenvalue of Kff − Qff, scaled to a unit diagonal of Kff."""
    Kff = prior_covariance(kernel, X)
    scale = np.sqrt(np.diag(Kff)) + 1e-150
    return np.linalg.eigvalsh((Kff - nystrom(features, kernel, X)) / np.outer(scale, scale))[0]


def exact_evidence(model):
    X, Y = (values.numpy() for values in model.data)
    noise = model.likelihood.variance.numpy() * np.eye(len(X))
    lower = np.linalg.cholesky(prior_covariance(model.kernel, X) + noise)
    return norm.logpdf(np.linalg.solve(lower, Y)).sum() - np.log(np.diag(lower)).sum()


class Evaluated(gpflow.inducing_variables.InducingVariables):
    """Kuu and Kuf of an SGPR, computed once for all the checks."""

    def __init__(self, model):
        features, kernel = model.inducing_variable, model.kernel
        self.Kuu, self.Kuf = (
            Kuu(features, kernel, jitter=1e-6),
            Kuf(features, kernel, model.data[0]),
        )

    num_inducing = property(lambda self: self.Kuu.shape[0])
    shape = property(lambda self: (self.num_inducing, None, 1))


Kuu.add((Evaluated, gpflow.kernels.Kernel), lambda evaluated, kernel, jitter: evaluated.Kuu)
Kuf.add((Evaluated, gpflow.kernels.Kernel, object), lambda evaluated, kernel, X: evaluated.Kuf)


def evaluated(model):
    model = copy.copy(model)
    model.inducing_variable = Evaluated(model)
    return model


def assert_valid_bound(model, tolerance=1e-7):
    """For an SGPR. The tolerance is the rounding of kernels with a cusp, such as Matérn 1/2."""
    model, X = evaluated(model), model.data[0].numpy()
    assert residual_eigenvalue(model.inducing_variable, model.kernel, X) >= -tolerance
    evidence = exact_evidence(model)
    slack = tolerance * (len(X) + abs(evidence))
    assert float(model.elbo()) <= evidence + slack
    assert evidence <= float(model.upper_bound()) + slack


def finite_gradients(function, variables):
    """The gradients of `function()`, once it and all of them are known to exist and be finite."""
    with tf.GradientTape() as tape:
        value = function()
    gradients = tape.gradient(value, variables)
    assert np.all(np.isfinite(value))
    for variable, gradient in zip(variables, gradients, strict=True):
        assert gradient is not None, variable.name
        assert np.all(np.isfinite(tf.convert_to_tensor(gradient))), variable.name
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def regression_data(rows, columns, seed=0, on_sphere=False):
    """Rows of length about 1, whatever their width."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) / np.sqrt(columns)
    if on_sphere:
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X, np.sin(2 * X.sum(1, keepdims=True)) + 0.1 * rng.standard_normal((rows, 1))


def randomise(features, scale=0.3):
    rng = np.random.default_rng(1)
    for variable in features.trainable_variables:
        variable.assign_add(scale * rng.standard_normal(variable.shape))
    return features


def fibonacci_sphere(count):
    z, angle = 1 - (2 * np.arange(count) + 1) / count, np.pi * (1 + 5**0.5) * np.arange(count)
    return np.column_stack(
        [np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    )


def lbfgs(model, loss, steps):
    options = {"options": {"maxiter": steps}, "tf_fun_args": {"autograph": False}}
    gpflow.optimizers.Scipy().minimize(loss, model.trainable_variables, **options)
