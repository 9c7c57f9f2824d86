import pickle

import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow.kernels import RBF, Linear, Matern32, Periodic
from gpflow.likelihoods import Bernoulli, Exponential, Gaussian, Poisson, StudentT
from scipy import stats

from gpflow_nnfeatures.streaming import fit_streaming
from gpflow_nnfeatures.streaming.solve import passes

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("no_shape_checks"),
]
CASES = {
    "probit": (Bernoulli, lambda f, rng: rng.normal(f) > 0),
    "logit": (lambda: Bernoulli(tf.sigmoid), lambda f, rng: rng.logistic(f) > 0),
    "counts": (lambda: Poisson(binsize=3.0), lambda f, rng: rng.poisson(3 * np.exp(f))),
    "heavy tails": (StudentT, lambda f, rng: f + 0.2 * rng.standard_t(3, f.shape)),
}


def truth(x):
    return 1.5 * np.sin(x)


def draw(name, count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (count, 1))
    return x, 1.0 * CASES[name][1](truth(x), rng)


def natural_gradient_svgp(model, data, likelihood):
    """A stock SVGP at the model's hyperparameters, trained from the prior."""
    stock = gpflow.models.SVGP(
        model.kernel, likelihood, model.inducing_variable, mean_function=model.mean_function
    )
    loss, optimiser = (
        stock.training_loss_closure(data, compile=False),
        gpflow.optimizers.NaturalGradient(1.0),
    )
    step = tf.function(
        lambda: optimiser.minimize(loss, [(stock.q_mu, stock.q_sqrt)]), autograph=False
    )
    optimiser.gamma = tf.Variable(0.0, dtype=tf.float64)
    for gamma in np.r_[np.geomspace(1e-3, 0.5, 40), [0.5] * 60]:
        optimiser.gamma.assign(gamma)
        step()
    return stock


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_fit_is_a_natural_gradient_svgps_optimum(name):
    data, likelihood = draw(name, 200), CASES[name][0]()
    model = fit_streaming(data, Matern32(), 40, likelihood=likelihood)
    if name == "probit":
        likelihood = model.likelihood  # GPflow's own stops at 0.001.
    if isinstance(likelihood, StudentT):
        assert likelihood.scale.numpy() == pytest.approx(1)
        likelihood.scale.assign(model.likelihood.scale)
    stock, elbo = natural_gradient_svgp(model, data, likelihood), float(model.elbo(data))
    assert elbo == pytest.approx(float(stock.elbo(data)), abs=1e-4)
    np.testing.assert_allclose(model.predict_f(data[0]), stock.predict_f(data[0]), atol=1e-4)
    for parameter in [*model.kernel.trainable_parameters, *model.likelihood.trainable_parameters]:
        best = parameter.numpy()
        for factor in (0.97, 1.03):
            parameter.assign(factor * best)
            assert model.elbo(data) < elbo + 0.01
        parameter.assign(best)


@pytest.mark.parametrize("name", ["probit", "counts", "heavy tails"])
def test_passes_over_more_rows_than_the_subsample_reach_the_optimum(name):
    x, y = draw(name, 12_000)
    chunks = list(zip(np.array_split(x, 3), np.array_split(y, 3), strict=True))
    model = fit_streaming(chunks, Matern32(), 40, CASES[name][0]())
    with tf.GradientTape() as tape:
        elbo = model.elbo((x, y))
    # Twice the nats that one more Newton step would gain.
    slope = (
        model.q_sqrt[0].numpy().T @ tape.gradient(elbo, model.q_mu.unconstrained_variable).numpy()
    )
    assert np.sum(slope**2) < 0.01
    assert np.std(model.predict_f(x)[0] - truth(x)) < 0.07
    assert model.num_data == 12_000


@pytest.mark.parametrize("count", [300, 9000])
def test_copies_count_once(count):
    x, y = draw("heavy tails", count)
    model = fit_streaming([(x, y), (x, y)], Matern32(), 40, likelihood=StudentT())
    assert model.num_data == count
    assert model.likelihood.scale.numpy() == pytest.approx(0.2, rel=0.15)


def test_a_weight_stands_for_that_many_labels():
    x, y = draw("probit", 400)
    x = np.round(x)
    cells, weights = np.unique(np.c_[x, y], axis=0, return_counts=True)
    gpflow.set_trainable(kernel := RBF(lengthscales=1.5), False)
    grouped, single = (
        fit_streaming(data, kernel, 60, likelihood=Bernoulli())
        for data in [(*cells.T, weights), (x, y)]
    )
    assert single.num_data == 400
    np.testing.assert_allclose(grouped.predict_f(x), single.predict_f(x), atol=0.01)


def test_heavy_tails_ignore_gross_outliers_in_any_units_and_take_weights():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 1000)
    sd = np.where(x < 5, 0.05, 0.5)
    y = (
        truth(x)
        + sd * rng.standard_t(3, 1000)
        + (rng.random(1000) < 0.05) * rng.normal(0, 1e4, 1000)
    )
    model = fit_streaming((x, 1e-7 * y, sd**-2), Matern32(), 60, likelihood=StudentT())
    assert np.std(1e7 * model.predict_f(x)[0][:, 0] - truth(x)) < 0.08
    assert model.likelihood.scale.numpy() == pytest.approx(1e-7, rel=0.25)


def test_seasonal_counts_in_the_millions_are_forecast():
    days = np.arange(250.0)
    rates = np.exp(13 + days / 100 + np.sin(2 * np.pi * days / 7))
    data = days[:200], np.random.default_rng(0).poisson(rates[:200])
    model = fit_streaming(data, Linear() + Periodic(RBF(), 7.0), 30, likelihood=Poisson())
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict_y(days)[0][:, 0], rates, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "kernel"), [(100, Matern32()), (9000, RBF())])
def test_labels_that_a_boundary_separates_are_fitted(count, kernel):
    X = np.random.default_rng(0).normal(size=(count, 2))
    labels = np.sum(X**2, 1) < 1.4
    model = fit_streaming((X, labels), kernel, 80, likelihood=Bernoulli())
    assert np.mean((model.predict_y(X)[0][:, 0] > 0.5) == labels) > 0.98


@pytest.mark.parametrize(("likelihood", "y"), [(Bernoulli(), 1), (Poisson(), 0), (StudentT(), 7)])
def test_a_constant_target_is_predicted(likelihood, y):
    model = fit_streaming((np.arange(99), np.full(99, y)), Matern32(), 9, likelihood=likelihood)
    np.testing.assert_allclose(model.predict_y([3.5])[0], y, atol=0.02)


@pytest.mark.parametrize("likelihood", [Poisson(), Bernoulli()], ids=["counts", "labels"])
def test_events_too_rare_for_a_plain_sample_get_their_rate(likelihood):
    rng, grid = np.random.default_rng(2), np.array([0.1, 0.5, 0.9])
    x = rng.random(300_000)
    rate, truth = (1e-4 * 4 * np.exp(4 * t) / np.expm1(4) for t in (x, grid))
    model = fit_streaming((x, rng.random(len(x)) < rate), Matern32(), 16, likelihood=likelihood)
    assert model.num_data == len(x)
    mean, variance = map(np.ravel, model.predict_f(grid))
    f = np.log(truth) if isinstance(likelihood, Poisson) else stats.norm.ppf(truth)
    assert np.all(np.abs(mean - f) < 3 * np.sqrt(variance))
    assert float(model.predict_y(grid)[0][2, 0]) == pytest.approx(truth[2], rel=0.5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_rates_weighted_by_their_exposure_are_counts_with_a_binsize(unit):
    rng = np.random.default_rng(0)
    x, exposure = rng.uniform(0, 10, (500, 1)), unit * rng.lognormal(1, 1, (500, 1))
    counts = 1.0 * rng.poisson(exposure / unit * np.exp(truth(x)))
    model = fit_streaming((x, counts / exposure, exposure), RBF(), 30, likelihood=Poisson())
    assert np.abs(model.predict_f(x)[0] + np.log(unit) - truth(x)).mean() < 0.1
    with tf.GradientTape() as tape:
        binned = Poisson(binsize=exposure).variational_expectations(x, *model.predict_f(x), counts)
        elbo = tf.reduce_sum(binned) - model.prior_kl()
    slope = tape.gradient(elbo, model.q_mu.unconstrained_variable)
    assert np.sum((model.q_sqrt[0].numpy().T @ slope) ** 2) < 1e-4


def test_a_step_that_never_has_a_covariance_ends(monkeypatch):
    def failing(*arguments):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(passes, "Evidence", type("E", (passes.Evidence,), {"climb": failing}))
    with pytest.raises(RuntimeError, match="did not converge"):
        fit_streaming(draw("counts", 50), Matern32(), 9, likelihood=Poisson())


class Redrawn:
    rng = np.random.default_rng(1)

    def __iter__(self):
        x = np.linspace(0, 10, 20_000)
        yield x, self.rng.normal(truth(x)) > 0


def test_passes_that_do_not_converge_raise():
    with pytest.raises(RuntimeError, match=r"did not converge: after 1,.*Raise max_passes"):
        fit_streaming(draw("counts", 30_000), Matern32(), 30, likelihood=Poisson(), max_passes=1)
    with pytest.raises(RuntimeError, match="other rows in pass 2"):
        fit_streaming(Redrawn(), Matern32(), 30, likelihood=Bernoulli())


def test_mistakes_are_explained(statistics):
    x, y = draw("probit", 50)
    varying = Gaussian(scale=gpflow.functions.Linear())
    for data, likelihood, message in [
        ((x, 2 * y - 1), Bernoulli(), r"Y of chunk 0 has -1 at row \d+.*only 0 and 1"),
        ((x, y / 2), Bernoulli(), "has 0.5"),
        ((x, y - 1), Poisson(), "has -1.*whole numbers from 0"),
        ((x, y + 0.25), Poisson(), "whole numbers"),
        ((x, y), Poisson(binsize=1 + x), r"\(X, counts / exposure, exposure\)"),
        ((x, y, -y), Poisson(), "weights.*not negative"),
        ((x, np.c_[y, y]), Bernoulli(), "Fit each on its own"),
        ((x, y), varying, r"\(X, Y, weights\)"),
        ((x, y), Exponential(), "not Exponential.*QuadratureKernel"),
        (statistics, Poisson(), "only a Gaussian likelihood.*Pass the rows"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            fit_streaming(data, Matern32(), 20, likelihood=likelihood)
    with pytest.raises(TypeError, match="two likelihoods"):
        fit_streaming((x, y), Matern32(), 20, Poisson(), likelihood=Bernoulli())
    with pytest.raises(ValueError, match="only 0 and 1"):
        fit_streaming((x, y), Matern32(), 20, likelihood=Bernoulli()).predict_log_density((x, -y))
