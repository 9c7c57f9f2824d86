import json
from pathlib import Path

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import NeuronFeatures, kernels
from gpflow_nnfeatures.activations import Polynomial
from tests.contract import (
    assert_valid_bound,
    fibonacci_sphere,
    finite_gradients,
    lbfgs,
    nystrom,
    randomise,
    regression_data,
    residual_eigenvalue,
)
from tests.pairs import KERNELS, Pair, product

pytestmark = pytest.mark.usefixtures("no_shape_checks")
stock = gpflow.kernels
RHO = json.loads((Path(__file__).parents[1] / "reference/coefficients.json").read_text())["rho"]


@pytest.mark.parametrize("case", RHO, ids=lambda case: f"{case['tau']}-{case['sigma']}")
def test_inner_products_on_the_line_match_the_reference(case):
    kernel = {"exp": kernels.ExpDotProduct, "cosh": kernels.CoshDotProduct}.get(
        case["tau"], stock.Polynomial
    )()
    activation = Polynomial([0, 0, 1, 1]) if case["sigma"] == "x^2+x^3" else case["sigma"]
    for t, rho in zip(case["t"], case["rho"], strict=True):
        W, x = np.sqrt(abs(t)) * np.array([[1.0], [np.sign(t)]]), np.array([[0.3]])
        features = NeuronFeatures(W, activation=activation)
        # Kuf is σ over the neuron's norm, which undoes the scaling of Kuu.
        norms = features.activation(tf.constant(W @ x)) / Kuf(features, kernel, x)
        assert Kuu(features, kernel).numpy()[0, 1] * np.prod(norms) == pytest.approx(rho, rel=1e-10)


@pytest.mark.parametrize("activation", ["learned", "softplus", "relu", "cos"])
def test_Kuu_is_the_quadratic_form_of_the_inverse_kernel_on_a_dense_sphere(activation):
    kernel = kernels.ZonalMatern(3, 2.5, on_sphere=True, variance=2.0)
    W, X = regression_data(8, 3)[0], fibonacci_sphere(1200)
    features = randomise(NeuronFeatures(W, np.ones(8) / 4, activation, 4, pool_size=2))
    z = Kuf(features, kernel, X).numpy()
    np.testing.assert_allclose(
        z @ np.linalg.solve(kernel(X), z.T), Kuu(features, kernel), atol=2e-4
    )


@pytest.mark.parametrize("activation", ["learned", "cos", "sin", "exp", "polynomial"])
def test_Kuu_is_the_quadratic_form_of_the_inverse_kernel_on_a_dense_line(activation):
    kernel, X = stock.SquaredExponential(2.0, 0.8), np.linspace(-7, 7, 70)[:, None]
    features = randomise(
        NeuronFeatures([-1, 0.5, 0.2, 1], [0.3, 1, -1, 2], activation, 2, pool_size=2)
    )
    z = Kuf(features, kernel, X).numpy()
    form = z @ np.linalg.solve(kernel(X) + 1e-11 * np.eye(70), z.T)
    np.testing.assert_allclose(form, Kuu(features, kernel), atol=1e-7)


def test_exp_neurons_of_the_squared_exponential_are_inducing_points():
    (X, Y), lengthscales = regression_data(30, 2), np.array([0.3, 0.02])
    kernel = stock.SquaredExponential(lengthscales=lengthscales)
    ours = gpflow.models.SGPR((X, Y), kernel, NeuronFeatures(X[:7] / lengthscales, None, "exp"))
    theirs = gpflow.models.SGPR((X, Y), kernel, X[:7])
    assert float(ours.elbo()) == pytest.approx(float(theirs.elbo()), abs=1e-9)
    np.testing.assert_allclose(ours.predict_f(X + 0.01), theirs.predict_f(X + 0.01), atol=1e-10)


@pytest.mark.parametrize("name", ["matern32", "arccosine2", "spectrum", "se", "cosh", "polynomial"])
def test_a_learned_neuron_starts_as_an_inducing_point(name):
    X, kernel = regression_data(10, 3)[0], KERNELS[name](3)
    Z = regression_data(4, 3, seed=1)[0]
    points = gpflow.inducing_variables.InducingPoints(Z)
    true = nystrom(points, kernel, X, 0.0)
    np.testing.assert_allclose(
        nystrom(NeuronFeatures(Z), kernel, X, 0.0), true, atol=1e-5 * true.max()
    )


def test_a_lifted_relu_neuron_is_the_ordinary_one_up_to_truncation():
    X, W, b = regression_data(50, 2)[0], np.array([[1.0, -2.0]]), 0.4
    kernel = kernels.ZonalMatern(2, lengthscales=[0.5, 2.0])
    features = NeuronFeatures(W, [b], "relu", max_degree=40)
    values = Kuf(features, kernel, X)[0] / features.layer(kernel).scales()
    np.testing.assert_allclose(values, np.maximum(X / [0.5, 2.0] @ W[0] + b, 0), atol=0.04)


UNITS = ("learned", "corrected")
DEGENERATE = [
    *[Pair(a, k) for a in (*UNITS, "relu") for k in ("ntk-relu", "matern12", "arccosine0")],
    *[Pair(a, "matern32-sphere") for a in (*UNITS, "relu", "sin")],
    *[Pair(a, "se") for a in (*UNITS, "cos", "sin", "erf", "gelu", "exp", "polynomial")],
    *product(UNITS, ["linear", "spectrum"]),
    *product(["learned"], ["stock-matern12", "stock-matern32", "rq", "se+linear"]),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*neurons share only")
@pytest.mark.parametrize("pool_size", [1, 2])
@pytest.mark.parametrize("pair", DEGENERATE, ids=str)
def test_degenerate_neurons_stay_finite_and_valid(pair, pool_size):
    """Zero rows and weights, w = ±x, duplicates, W = [w, 2w], and more neurons than dimensions."""
    X, Y = regression_data(8, 2, on_sphere=True)
    if not pair.on_sphere:
        X = 0.3 * X * (np.arange(8) > 0)[:, None]
    half = 0.3 * X if pair.on_sphere else X
    W = np.repeat(np.vstack([0 * half[:1], half, -half, 2 * half]), 2, axis=0)
    # Neighbours in a pool cancel exactly.
    mixing = np.resize([1.0, -1.0, 1.0, 1.0], len(W))
    kind = ("learned", 2) if pair.family == "corrected" else (pair.family,)
    features = NeuronFeatures(W, None, *kind, pool_size=pool_size, mixing=mixing)
    model = gpflow.models.SGPR((X, Y), KERNELS[pair.kernel](2), features, noise_variance=0.1)
    finite_gradients(model.elbo, model.trainable_variables)
    assert_valid_bound(model)


@pytest.mark.parametrize("activation", ["cos", "sin", "exp", "learned"])
def test_long_weights_do_not_overflow(activation):
    X, kernel = regression_data(10, 2)[0], kernels.ExpDotProduct()
    features = NeuronFeatures(100 * X, activation=activation)
    finite_gradients(
        lambda: Kuu(features, kernel) + Kuf(features, kernel, X), [*features.trainable_variables]
    )
    assert residual_eigenvalue(features, kernel, X) > -1e-9


@pytest.mark.parametrize("activation", ["erf", "gelu"])
def test_training_cannot_leave_the_radius(activation):
    X, kernel = regression_data(20, 2)[0], kernels.ExpDotProduct()
    features = NeuronFeatures(0.1 * X[:5], activation=activation)
    features.W.assign(30 * X[:5])
    finite_gradients(lambda: Kuu(features, kernel), features.trainable_variables)
    assert residual_eigenvalue(features, kernel, X) > -1e-9


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair", [Pair("corrected", "ntk-relu"), Pair("softplus", "matern32")], ids=str
)
def test_the_gradient_of_the_elbo_matches_finite_differences(pair):
    X, Y = regression_data(300, 3)
    features, kernel = pair.build(X, 29 if pair.family == "corrected" else 95)
    model = gpflow.models.SGPR((X, Y), kernel, randomise(features, 0.1))
    variables = model.trainable_variables
    traced = tf.function(lambda: tf.gradients(model.elbo(), variables), autograph=False)
    rng = np.random.default_rng(0)
    for variable, gradient in zip(variables, traced(), strict=True):
        step, values = 1e-5 * rng.standard_normal(variable.shape), []
        for move in (1, -2, 1):
            variable.assign_add(move * step)
            values.append(float(model.elbo()))
        assert np.sum(gradient * step) == pytest.approx(
            (values[0] - values[1]) / 2, rel=1e-3, abs=1e-9
        )


@pytest.mark.parametrize(
    ("activation", "kernel", "options", "message"),
    [
        ("relu", kernels.ExpDotProduct(), {}, "outside this kernel's RKHS.*diverges.*zonal"),
        ("tanh", stock.SquaredExponential(), {}, "diverges"),
        ("softplus", kernels.CoshDotProduct(), {}, "diverges"),
        ("sin", kernels.CoshDotProduct(), {}, "only even functions"),
        ("exp", kernels.CoshDotProduct(), {}, "only even functions"),
        ("cos", kernels.CoshDotProduct(), {"b": [1.0]}, "b=None"),
        ("erf", kernels.ExpDotProduct(), {}, "exceeds 0.707.*Divide W"),
        ("gelu", kernels.ExpDotProduct(), {}, "exceeds 1"),
        ("cos", stock.Polynomial(), {}, r"polynomials of degrees \(0, 1, 2, 3\)"),
        ("polynomial", stock.Linear(), {}, r"polynomials of degrees \(1,\)"),
        ("polynomial", kernels.PowerSeries([1, 0, 1]), {"b": [1.0]}, "b=None"),
        ("learned", stock.Polynomial(2.5), {}, "whole degrees"),
        ("learned", kernels.NTK(3), {}, "3 columns where 2 are expected"),
        ("swish", kernels.NTK(2), {}, "Unknown activation 'swish'. Choose from"),
        ("relu", kernels.NTK(2), {"b": [1.0, 2.0]}, "b has 2 entries"),
        ("relu", kernels.NTK(2), {"pool_size": 2}, "no multiple of pool_size"),
        ("relu", kernels.NTK(2), {"max_degree": 1000}, "at most 64"),
    ],
)
def test_an_invalid_neuron_is_refused_with_the_remedy(activation, kernel, options, message):
    with pytest.raises(ValueError, match=message):
        Kuu(NeuronFeatures([[1.0, 1.0]], activation=activation, **options), kernel)


@pytest.mark.parametrize(
    "kernel",
    [stock.Matern32(), stock.Periodic(stock.RBF()), stock.Cosine(), stock.RBF() * stock.Linear()],
    ids=lambda kernel: type(kernel).__name__,
)
@pytest.mark.parametrize("options", [{"activation": "relu"}, {"max_degree": 2}], ids=str)
def test_a_fixed_activation_or_a_correction_refuses_other_kernels_by_name(kernel, options):
    with pytest.raises(TypeError, match=f"{type(kernel).__name__} is not.*default activation"):
        NeuronFeatures.from_data(np.eye(2), kernel, 2, **options)


def test_a_subclass_is_served_only_while_it_is_the_same_kernel():
    class Renamed(stock.SquaredExponential):
        pass

    class Redefined(stock.SquaredExponential):
        def K_r2(self, r2):
            return 1 / (1 + r2)

    features = NeuronFeatures(np.eye(2), max_degree=2)
    assert Kuu(features, Renamed())[0, 1].numpy() == pytest.approx(np.exp(-1))
    with pytest.raises(TypeError, match="Redefined redefines K_r2"):
        Kuu(features, Redefined())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_rows_are_refused(value):
    X, kernel = regression_data(10, 2)[0], stock.SquaredExponential()
    features = NeuronFeatures.from_data(X, kernel, 3)
    with pytest.raises(ValueError, match="1 columns where 2 are expected"):
        Kuf(features, kernel, X[:, :1])
    X[4, 1] = value
    with pytest.raises(ValueError, match="row 4, column 1"):
        NeuronFeatures.from_data(X, kernel, 3)
    with pytest.raises(ValueError, match="NaN or infinite"):
        Kuf(features, kernel, X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN or infinite"):
        tf.function(lambda X: Kuf(features, kernel, X))(X)


def test_a_fixed_activation_that_cannot_explain_the_prior_says_so():
    X = regression_data(100, 3)[0]
    with pytest.warns(UserWarning, match="explain only.*Leave `activation` out"):
        NeuronFeatures.from_data(
            X, kernels.ZonalMatern(3, chordal_lengthscale=0.3), 30, "relu", 0, max_degree=1
        )


def test_a_neuron_of_the_wrong_parity_says_that_it_is_linear():
    X, kernel = regression_data(10, 3, on_sphere=True)[0], kernels.NNGP(3, on_sphere=True)
    with pytest.warns(UserWarning, match="share only degrees 0 and 1.*bias"):
        gram = Kuu(NeuronFeatures(X, activation="erf"), kernel)
    assert np.linalg.matrix_rank(gram, 1e-9) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*neurons explain only")
@pytest.mark.parametrize("activation", ["learned", "relu", "softplus"])
def test_training_from_the_start_does_not_collapse_to_noise(activation):
    # A product has no linear part to lead the way, and six columns do not matter.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250, 8))
    Y = np.sin(X[:, :1]) * X[:, 1:2] + 0.1 * rng.standard_normal((250, 1))
    kernel = nnf.kernels.ZonalMatern(8)
    features = NeuronFeatures.from_data(X, kernel, 20, activation, seed=0)
    model = gpflow.models.SGPR((X, Y), kernel, features)
    lbfgs(model, model.training_loss, 150)
    assert model.likelihood.variance.numpy() < 0.25 * Y.var()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*neurons explain only")
@pytest.mark.parametrize("activation", ["softplus", "tanh"])
def test_a_few_smooth_neurons_fit_more_than_a_quadratic(activation):
    X = np.random.default_rng(0).standard_normal((200, 6))
    Y, noises = np.sin(2 * X[:, :1]) + X[:, 1:2] ** 3 / 4, []
    for degree in ("lowest", None):
        kernel = nnf.kernels.ZonalMatern(6)
        features = NeuronFeatures.from_data(X, kernel, 16, activation, 0, max_degree=degree)
        model = gpflow.models.SGPR((X, Y), kernel, features)
        lbfgs(model, model.training_loss, 200)
        noises.append(model.likelihood.variance.numpy())
    assert noises[1] < 0.7 * noises[0]
