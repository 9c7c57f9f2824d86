"""Do what each message says."""

import re
import warnings

import gpflow
import numpy as np
import pytest
from gpflow.covariances import Kuu

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import kernels
from tests.contract import assert_valid_bound, regression_data
from tests.pairs import FAMILIES, points

stock = gpflow.kernels
X, Y = regression_data(20, 2)
NAMED = {
    "InducingPoints": points,
    "NeuronFeatures": FAMILIES["learned"],
    "QuadratureFeatures": FAMILIES["quadrature"],
}


@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize(
    ("kernel", "family", "expected"),
    [
        (stock.RBF() * stock.Matern32(), "relu", "NeuronFeatures"),
        (stock.RBF() * stock.RBF(), "quadrature", "NeuronFeatures"),
        (stock.Periodic(stock.RBF()), "harmonics", "NeuronFeatures"),
        (stock.Matern32(), "corrected", "QuadratureKernel"),
        (kernels.SparseANOVA([[0], [1]], stock.Matern32()), "quadrature", "QuadratureKernel"),
        (
            kernels.SparseANOVA([[0], [1]], kernels.ExpDotProduct()),
            "corrected",
            "QuadratureFeatures",
        ),
        (stock.Polynomial(), "quadrature", "NeuronFeatures"),
        (stock.RBF(), "harmonics", "NeuronFeatures"),
    ],
)
def test_every_family_that_a_refusal_names_serves_the_kernel(kernel, family, expected):
    with pytest.raises(TypeError, match=re.escape(expected)) as refusal:
        FAMILIES[family](X, kernel, 6)
    message = str(refusal.value)
    for name in filter(message.__contains__, NAMED):
        served = kernel
        if name == "QuadratureFeatures" and "QuadratureKernel" in message:
            served = kernels.QuadratureKernel.from_data(X, kernel, 18, seed=0)
        assert_valid_bound(gpflow.models.SGPR((X, Y), served, NAMED[name](X, served, 6)))


def test_the_least_num_inducing_that_a_sum_names_is_enough():
    anova = kernels.SparseANOVA([[0], [1], [0, 1]], stock.RBF())
    kernel = stock.RBF() + anova + stock.Constant()
    with pytest.raises(ValueError, match="at least 5"):
        nnf.QuadratureFeatures.from_data(X, kernel, 2)
    assert nnf.QuadratureFeatures.from_data(X, kernel, 5).num_inducing == 5


def test_neurons_outside_the_rkhs_are_inside_after_the_remedy():
    kernel, W = kernels.ExpDotProduct(), np.ones((1, 2))
    with pytest.raises(ValueError, match="b=None and offset=None"):
        Kuu(nnf.NeuronFeatures(W / 3, None, "erf", offset=[1.0]), kernel)
    with pytest.raises(ValueError, match="make the features again") as refusal:
        Kuu(nnf.NeuronFeatures(W, None, "erf"), kernel)
    divisor = float(re.search(r"Divide W by (\S+)", str(refusal.value))[1])
    assert_valid_bound(
        gpflow.models.SGPR((X, Y), kernel, nnf.NeuronFeatures(W / divisor, None, "erf"))
    )


@pytest.mark.parametrize(
    ("kernel", "activation", "degree"),
    [(stock.ArcCosine(1), "tanh", 6), (kernels.NNGP(2, "erf"), "relu", 2)],
)
def test_linear_neurons_curve_after_the_remedy(kernel, activation, degree):
    with pytest.warns(UserWarning, match="act as linear.*offset") as caught:
        Kuu(nnf.NeuronFeatures(X, None, activation, degree), kernel)
    degree += "max_degree" in str(caught[0].message)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gram = Kuu(nnf.NeuronFeatures(X, None, activation, degree, offset=0.1), kernel)
    assert np.linalg.matrix_rank(gram, 1e-6) > 4
