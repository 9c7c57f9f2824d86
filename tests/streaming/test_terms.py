"""Choosing the terms of an additive model, and reading them."""

import gpflow
import numpy as np
import pytest
from gpflow.kernels import RBF, Linear, Matern32, Periodic

import gpflow_nnfeatures as nnf

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("no_shape_checks"),
]
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (2000, 8))
NOISE = rng.normal(size=2000)


def test_each_terms_posterior_is_the_exact_gps():
    x, y = (
        X[:150],
        np.sin(2 * np.pi * X[:150, 0]) + X[:150, 1] + np.cos(X[:150, 2]) + NOISE[:150] / 9,
    )
    kernel = Periodic(RBF(active_dims=[0])) + RBF(active_dims=[2]) + Linear(active_dims=[1])
    model = nnf.fit_streaming((x, y), kernel, 100)
    rows = np.vstack([X[200:220], 99 * X[:3]])
    terms, centred = (nnf.predict_terms(model, rows, on) for on in (None, x))
    assert [(term.name, term.columns) for term in terms] == [
        ("Periodic", (0,)),
        ("SquaredExponential", (2,)),
        ("Linear", (1,)),
        ("Constant", ()),
    ]
    offset, exact = model.mean_function.c.numpy(), model.kernel.kernel
    total = sum(term.mean for term in terms) + offset
    np.testing.assert_allclose(total, model.predict_f(rows)[0][:, 0], atol=1e-9)

    inverse = np.linalg.inv(exact(x) + model.likelihood.variance * np.eye(150))
    both = np.vstack([rows, x])
    for i, part in enumerate(exact.kernels[:2]):
        cross = part(both, x).numpy()
        mean, cov = cross @ inverse @ (y - offset), part(both).numpy() - cross @ inverse @ cross.T
        for found, average in [(terms[i], 0), (centred[i], 1 / 150)]:
            A = np.c_[np.eye(len(rows)), np.full((len(rows), 150), -average)]
            np.testing.assert_allclose(found.mean, A @ mean, atol=1e-4)
            np.testing.assert_allclose(found.variance, np.diag(A @ cov @ A.T), rtol=1e-2)


@pytest.mark.parametrize("q_diag", [False, True])
def test_terms_of_a_stock_svgp_with_part_of_the_basis(q_diag):
    kernel = nnf.kernels.QuadratureKernel.from_data(X[:, :1], Matern32(), 21, "equispaced")
    features = nnf.QuadratureFeatures.from_data(X[:, :1], kernel, 9)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_diag=q_diag)
    model.q_mu.assign(NOISE[:9, None])
    model.q_sqrt.assign(model.q_sqrt / 3)
    (term,) = nnf.predict_terms(model, 2 * X[:30, 0])
    np.testing.assert_allclose(
        [term.mean, term.variance], np.squeeze(model.predict_f(2 * X[:30, :1]))
    )


def test_terms_of_one_output_of_several():
    model = nnf.fit_streaming(
        (X[:99, 0], np.c_[X[:99, 0], X[:99, 0] ** 2] + NOISE[:99, None]), RBF(), 30
    )
    (term,) = nnf.predict_terms(model, X[:9, 0], output=1)
    np.testing.assert_allclose(term.variance, model.predict_f(X[:9, 0])[1][:, 1], atol=1e-10)
    with pytest.raises(TypeError, match="fit_streaming"):
        nnf.predict_terms(gpflow.models.GPR((X[:9], X[:9]), RBF()), X)


@pytest.mark.parametrize("noise", [0.5, 0.003])
def test_the_columns_and_pairs_that_matter_are_chosen(noise):
    y = np.sin(2 * X[:, 0]) + X[:, 3] ** 2 + X[:, 1] * X[:, 6] + noise * NOISE
    assert nnf.choose_subsets((X * np.logspace(-3, 4, 8), y), 200) == [[0], [3], [1, 6]]


def test_labels_and_correlated_columns_get_no_needless_terms():
    bernoulli = gpflow.likelihoods.Bernoulli()
    assert nnf.choose_subsets((X, X[:, 2] * X[:, 5] > NOISE / 4), 200, likelihood=bernoulli) == [
        [2, 5]
    ]
    inputs = np.c_[X[:, 0], X[:, 0] + X[:, 1] / 4, X[:, 2], np.ones(2000)]
    assert nnf.choose_subsets((inputs, np.sin(2 * X[:, 0]) + X[:, 2] + NOISE / 9), 200) == [
        [0],
        [2],
    ]


@pytest.mark.parametrize("is_negated", [False, True])
def test_a_rare_flag_is_found_either_way_round(is_negated):
    flag = np.arange(2000) < 6
    inputs = np.c_[X[:, :2], flag != is_negated]
    assert nnf.choose_subsets((inputs, X[:, 0] + 5 * flag + NOISE / 2), 60) == [[0], [2]]


def test_a_small_budget_goes_to_the_strongest_columns_and_noise_gets_one():
    assert nnf.choose_subsets((X, X @ np.arange(8) ** 2 + NOISE), 24) == [[5], [6], [7]]
    assert len(nnf.choose_subsets((X, NOISE), 200)) == 1
