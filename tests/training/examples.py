"""Small models of every structure that `fit` takes, with data for each."""

import gpflow
import numpy as np
import tensorflow_probability as tfp
from gpflow import inducing_variables as wrappers
from gpflow import kernels, likelihoods
from gpflow.models import SVGP

import gpflow_nnfeatures as nnf


def regression(count=60, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((count, 2))
    return X, np.sin(2 * X[:, :1]) + 0.5 * X[:, 1:] + noise * rng.standard_normal((count, 1))


def matern():
    return kernels.Matern52(lengthscales=[1.0, 1.3])


def pools(X, kernel, size=6):
    return nnf.NeuronFeatures.from_data(X, kernel, size, seed=0)


def points(X, kernel=None, size=6):
    return wrappers.InducingPoints(X[:size] + 0.1)


def svgp(X, likelihood=None, kernel=None, features=pools, size=6, **options):
    kernel, likelihood = kernel or matern(), likelihood or likelihoods.Gaussian(0.5)
    return SVGP(kernel, likelihood, features(X, kernel, size), num_data=len(X), **options)


def _plain(**options):
    return lambda X, Y: (svgp(X, **options), X, Y)


def _labels(likelihood, classes, **options):
    def make(X, Y):
        labels = np.digitize(Y, np.linspace(-1, 1, classes + 1)[1:-1])
        return svgp(X, likelihood(), **options), X, 1.0 * labels

    return make


def _with_priors(X, Y):
    model = svgp(X, mean_function=gpflow.functions.Linear(np.ones((2, 1)) / 3))
    model.kernel.variance.prior = tfp.distributions.Gamma(np.float64(3), np.float64(2))
    return model, X, Y


def _coregionalised(features):
    def make(X, Y):
        output = np.arange(len(X))[:, None] % 2
        X, coregion = np.c_[X, output], kernels.Coregion(2, 1, active_dims=[2])
        kernel = kernels.Matern32(active_dims=[0, 1]) * coregion
        noises = likelihoods.SwitchedLikelihood([likelihoods.Gaussian(), likelihoods.Gaussian(0.3)])
        return svgp(X, noises, kernel, features), X, np.c_[Y * (1 + output), output]

    return make


def _two_outputs(kernel, wrapper, **options):
    def make(X, Y):
        def features(X, kernel, size):
            parts = [pools(X, k) for k in kernel.latent_kernels]
            if "Shared" in wrapper.__name__:
                return wrapper(parts[0])
            return wrapper([parts[0], pools(X[::2], kernel.latent_kernels[-1])])

        model = svgp(X, None, kernel(), features, num_latent_gps=2, **options)
        return model, X, np.c_[Y, np.cos(X[:, :1])]

    return make


def _joint(X, Y):
    q = {"q_mu": np.zeros((12, 1)), "q_sqrt": np.eye(12)[None]}
    return svgp(X, None, _mixed(), points, **q), X, np.c_[Y, np.cos(X[:, :1])]


def _deep(X, Y):
    return svgp(X, None, nnf.kernels.DeepKernel.from_data(X[:20], 0, units=4)), X, Y


def _shared():
    return kernels.SharedIndependent(matern(), 2)


def _separate():
    return kernels.SeparateIndependent([matern(), kernels.SquaredExponential()])


def _mixed():
    return kernels.LinearCoregionalization([matern(), matern()], [[1.0, 0.4], [-0.3, 0.8]])


def _with_kernel(kernel, features):
    return lambda X, Y: (svgp(X, None, kernel(), features), X, Y)


SHARED = wrappers.SharedIndependentInducingVariables
SEPARATE = wrappers.SeparateIndependentInducingVariables
MODELS = {
    "pools": _plain(),
    "points": _plain(features=points),
    "q_diag": _plain(q_diag=True),
    "unwhitened": _plain(whiten=False),
    "unwhitened q_diag": _plain(whiten=False, q_diag=True),
    "priors and a mean": _with_priors,
    "points of a sum": _with_kernel(lambda: matern() + kernels.Linear() + kernels.White(), points),
    "zonal points": _with_kernel(lambda: nnf.kernels.ZonalMatern(2), points),
    "harmonics": _with_kernel(
        lambda: nnf.kernels.ZonalMatern(2), nnf.SphericalHarmonicFeatures.from_data
    ),
    "waves": _with_kernel(
        kernels.SquaredExponential, lambda *args: nnf.QuadratureFeatures.from_data(*args, seed=0)
    ),
    "deep": _deep,
    "labels": _labels(likelihoods.Bernoulli, 2),
    "counts": _labels(likelihoods.Poisson, 6),
    "classes": _labels(lambda: likelihoods.MultiClass(3), 3, num_latent_gps=3),
    "coregionalised pools": _coregionalised(pools),
    "coregionalised points": _coregionalised(lambda X, kernel, size: X[:size].copy()),
    "shared": _two_outputs(_shared, SHARED),
    "separate": _two_outputs(_separate, SEPARATE, whiten=False),
    "separate features": _two_outputs(_shared, SEPARATE, q_diag=True),
    "mixed": _two_outputs(_mixed, SHARED),
    "mixed fallback": _two_outputs(_mixed, wrappers.FallbackSeparateIndependentInducingVariables),
    "joint": _joint,
}


def example(name, count=60):
    """A model, X and Y."""
    return MODELS[name](*regression(count))


def values_of(model):
    return {name: p.numpy() for name, p in gpflow.utilities.parameter_dict(model).items()}
