import gpflow
import mpmath
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from scipy.special import softmax

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.likelihoods import Categorical, Counts, Logistic, Probit

CASES = [(m, v) for m in (-300, -45, -3, 0.4, 20) for v in (1e-8, 0.3, 0.4, 4, 50, 800)]
MEANS, VARIANCES = np.array(CASES).T[..., None]
ONES = np.ones_like(MEANS)


def expectation(function, mean, variance):
    sd = variance**0.5
    centres = [0, sd, np.clip(-mean / sd, -40, 40)]
    cuts = sorted({c + d for c in centres for d in (-12, -1, -0.1, 0, 0.1, 1, 12)})
    return mpmath.quad(lambda z: function(mean + sd * z) * mpmath.npdf(z), cuts)


@pytest.fixture(scope="module")
def log_probabilities():
    def log_mean(m, v):
        scale = mpmath.exp(min(m + v / 2, 0) if m < -v else -(min(m, 0) ** 2) / (2 * v))
        return mpmath.log(scale * expectation(lambda f: 1 / (1 + mpmath.exp(-f)) / scale, m, v))

    return np.array([float(log_mean(*case)) for case in CASES])


@pytest.mark.slow
def test_two_classes_are_integrated_exactly_at_any_logit_and_variance(log_probabilities):
    likelihood = Logistic()
    for sign, Y in [(1, ONES), (-1, 0 * ONES)]:
        found = likelihood.predict_log_density(ONES, sign * MEANS, VARIANCES, Y)
        np.testing.assert_allclose(found, log_probabilities, atol=1e-6)
    p = likelihood.predict_mean_and_var(ONES, MEANS, VARIANCES)[0]
    np.testing.assert_allclose(p[:, 0], np.exp(log_probabilities), rtol=1e-6)
    true = [float(expectation(lambda f: -mpmath.log1p(mpmath.exp(-f)), *case)) for case in CASES]
    found = likelihood.variational_expectations(ONES, MEANS, VARIANCES, ONES)
    np.testing.assert_allclose(found, true, atol=1e-6)


def test_a_softmax_of_two_is_the_logistic_of_their_difference(log_probabilities):
    F, V = np.hstack([0 * MEANS, MEANS]), np.hstack([VARIANCES, VARIANCES]) / 2
    found = Categorical(2).predict_log_density(ONES, F, V, ONES)
    np.testing.assert_allclose(found, log_probabilities, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("variance", [0.0, 0.2, 1.0, 30.0, 800.0, 1e8])
def test_many_classes_match_brute_force(variance):
    rng = np.random.default_rng(0)
    F = rng.normal(0, 1 + variance**0.5, (3, 6))
    V = variance * rng.uniform(0.5, 1, F.shape)
    noise = stats.qmc.MultivariateNormalQMC(np.zeros(6), seed=0).random(2**17)
    true = softmax(F + np.sqrt(V) * noise[:, None], -1).mean(0)
    predict = tf.function(
        lambda F, V: Categorical(6).predict_mean_and_var(F, F, V)[0],
        [tf.TensorSpec([None, 6], tf.float64)] * 2,
        autograph=False,
    )
    np.testing.assert_allclose(predict(F, V), true, atol=1e-3)


def test_counts_are_negative_binomial():
    likelihood, Y = Counts(0.5), np.arange(3000.0)[:, None]
    F = np.ones_like(Y)
    true = stats.nbinom(2, 2 / (2 + np.e)).logpmf(Y[:, 0])
    np.testing.assert_allclose(likelihood.log_prob(Y, F, Y), true, rtol=1e-10)
    p = np.exp(likelihood.predict_log_density(Y, F, 0.2 * F, Y))
    mean, variance = np.array(likelihood.predict_mean_and_var(Y, F, 0.2 * F))[:, 0, 0]
    np.testing.assert_allclose([p @ Y, p @ (Y - mean) ** 2], [[mean], [variance]], rtol=1e-4)


def test_the_probit_is_right_far_into_both_tails():
    F, X = np.array([[-200.0], [-31], [-29], [-3.5], [0], [9]]), np.zeros((6, 1))
    for label in (0.0, 1.0):
        found = Probit().log_prob(X, F, X + label)
        np.testing.assert_allclose(found, stats.norm.logcdf((2 * label - 1) * F[:, 0]), 1e-6, 1e-12)
    np.testing.assert_allclose(
        Probit().predict_mean_and_var(X, F, X + 3)[0], stats.norm.cdf(F / 2), atol=1e-300
    )


def test_ordinal_labels_have_the_normal_probabilities_of_their_bins():
    likelihood, F = nnf.Ordinal([-1, 0.5]), np.array([[-2.0], [0.2], [1.5]])
    likelihood.sigma.assign(0.7)
    true = np.diff(stats.norm.cdf([-np.inf, -1, 0.5, np.inf], F, 0.7))
    for label in range(3):
        found = np.exp(likelihood.log_prob(F, F, label + 0 * F))
        np.testing.assert_allclose(found, true[:, label], atol=2e-3)  # GPflow's probit has a floor.
    np.testing.assert_allclose(likelihood.conditional_mean(F, F)[:, 0], true @ range(3), atol=5e-3)


@pytest.mark.slow
def test_fit_learns_ordinal_labels_or_names_the_likelihood_that_can():
    X = np.linspace(-2, 2, 200)[:, None]
    Y, edges = np.digitize(X, [-1, 0.5]), np.array([-1.0, 1.0])
    for kind in (gpflow.likelihoods.Ordinal, nnf.Ordinal):
        model = gpflow.models.SVGP(gpflow.kernels.Matern32(), kind(edges), X[::25].copy())
        if np.isnan(model.elbo((X, 1.0 * Y))):
            with pytest.raises(ValueError, match=r"Use gpflow_nnfeatures\.Ordinal"):
                nnf.fit(model, (X, Y))
    nnf.fit(model, (X, Y), steps=150)
    assert np.mean(np.round(model.predict_y(X)[0]) == Y) > 0.95
