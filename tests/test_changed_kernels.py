"""A kernel that a user has changed is served by default neurons, and refused by other features."""

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu

from gpflow_nnfeatures import kernels
from tests.contract import assert_valid_bound, regression_data
from tests.pairs import FAMILIES, KERNELS, Pair

pytestmark = pytest.mark.usefixtures("no_shape_checks")
X, Y = regression_data(20, 2)


def subclassed(kernel, name, method):
    kernel.__class__ = type("Changed", (type(kernel),), {name: method})


def overridden(kernel, name, method):
    setattr(kernel, name, lambda *args, **kwargs: method(kernel, *args, **kwargs))


CASES = [
    (Pair("corrected", "se"), "scaled_squared_euclid_dist"),
    (Pair("cos", "exp"), "tau"),
    (Pair("corrected", "polynomial"), "K_diag"),
    (Pair("corrected", "power-series"), "tau"),
    (Pair("harmonics", "arccosine1"), "_J"),
    (Pair("harmonics", "matern32"), "_K"),
    (Pair("relu", "zonal-se"), "taylor_coefficients"),
    (Pair("quadrature", "se"), "K_r2"),
    (Pair("quadrature", "ntk-relu"), "K"),
    (Pair("quadrature", "anova-se"), "term_K"),
    (Pair("quadrature", "rule:matern32"), "_K_diag"),
]


@pytest.mark.parametrize("change", [subclassed, overridden])
@pytest.mark.parametrize(("pair", "name"), CASES, ids=str)
def test_any_override_is_refused(pair, name, change):
    features, kernel = pair.build(X, 4)
    change(kernel, name, getattr(type(kernel), name))
    with pytest.raises(TypeError, match=f"redefines {name}.*default activation"):
        Kuf(features, kernel, X)


class Warped(gpflow.kernels.SquaredExponential):
    def __call__(self, X, X2=None, *, full_cov=True, presliced=False):
        X, X2 = (A if A is None or presliced else tf.tanh(A) for A in (X, X2))
        return super().__call__(X, X2, full_cov=full_cov, presliced=presliced)


class SquaredVariance(gpflow.kernels.SquaredExponential):
    """The same as its base until the variance leaves 1."""

    def K_r2(self, r2):
        return self.variance * super().K_r2(r2)


class Floored(gpflow.kernels.SquaredExponential):
    """The same as its base for any lengthscale near the first."""

    def K_r2(self, r2):
        return super().K_r2(r2 * tf.minimum(self.lengthscales / 0.1, 1.0))


class Unnormalised(kernels.ZonalSquaredExponential):
    @staticmethod
    def tau(t, lengthscale):
        return tf.exp(t / lengthscale**2)


class Mixed(gpflow.kernels.RationalQuadratic, gpflow.kernels.SquaredExponential):
    pass


class Mean(gpflow.kernels.Sum):
    _reduce = property(lambda self: lambda parts: tf.add_n(parts) / len(parts))


def without_variance():
    kernel = gpflow.kernels.SquaredExponential()
    kernel.K_r2 = lambda r2: tf.exp(-r2 / 2)
    return kernel


CHANGED = [
    Warped,
    SquaredVariance,
    Floored,
    Mixed,
    without_variance,
    lambda: Unnormalised(2),
    lambda: Mean([KERNELS["se"](2), KERNELS["exp"](2)]),
]


@pytest.mark.parametrize("make", [*CHANGED, lambda: Warped(active_dims=[1])])
def test_default_neurons_are_units_of_the_kernel_as_it_now_is(make):
    kernel = make()
    features = FAMILIES["unpooled"](X, kernel, 4)
    W = features.W.numpy()
    true = kernel(W, X) / np.sqrt(np.diag(kernel(W)))[:, None]
    np.testing.assert_allclose(Kuf(features, kernel, X), true, atol=1e-12)


@pytest.mark.parametrize("family", ["corrected", "quadrature"])
@pytest.mark.parametrize("make", CHANGED)
def test_features_that_rely_on_a_formula_are_refused(make, family):
    with pytest.raises(TypeError, match="no bound"):
        FAMILIES[family](X, make(), 4)


def test_a_subclass_that_overrides_nothing_is_served():
    class Described:
        def describe(self):
            return "short"

    class Short(Described, gpflow.kernels.SquaredExponential):
        def __init__(self):
            super().__init__(lengthscales=0.8)

    kernel = Short()
    assert_valid_bound(gpflow.models.SGPR((X, Y), kernel, FAMILIES["corrected"](X, kernel, 4)))


def test_the_terms_of_a_traced_anova_are_checked():
    subsets = [[0], [1]]
    kernel = kernels.SparseANOVA(subsets, gpflow.kernels.SquaredExponential())
    features = FAMILIES["quadrature"](X, kernel, 4)
    changed = kernels.SparseANOVA(subsets, SquaredVariance())
    with pytest.raises(TypeError, match="no bound"):
        tf.function(lambda: Kuu(features, changed))()
