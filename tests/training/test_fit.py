"""`fit` ends where GPflow's own optimizers do, and keeps its promises on the way."""

import itertools
import pickle
import warnings

import gpflow
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow import kernels, likelihoods
from gpflow.models import GPR, SGPR

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.training import adam, history
from gpflow_nnfeatures.training.held_out import held_out_folds
from tests.training.examples import example, matern, points, pools, regression, svgp, values_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_shape_checks")]
MANY = 9000  # With 32 features, too many rows for L-BFGS.


def gain_of_scipy(model, *data, steps=40):
    """What L-BFGS on GPflow's own loss can still gain."""
    before = float(model.training_loss(*data))
    options = {"options": {"maxiter": steps}, "tf_fun_args": {"autograph": False}}
    gpflow.optimizers.Scipy().minimize(
        lambda: model.training_loss(*data), model.trainable_variables, **options
    )
    return before - float(model.training_loss(*data))


@pytest.fixture
def ticks(monkeypatch):
    """A clock that gains 10 ms at each reading, whatever the machine's speed."""
    readings = itertools.count()
    monkeypatch.setattr(history, "clock", lambda: next(readings) / 100)


def after_round(monkeypatch, number, action):
    """Pass the result of one call of Adam's steps through `action`."""
    run, calls = adam.Adam.run, itertools.count()

    def patched(self, *arguments):
        result = run(self, *arguments)
        return action(self, *result) if next(calls) == number else result

    monkeypatch.setattr(adam.Adam, "run", patched)


@pytest.mark.parametrize(
    "name",
    ["unwhitened q_diag", "priors and a mean", "harmonics", "labels", "counts", "joint", "mixed"],
)
def test_it_ends_at_an_optimum_of_gpflows_own_loss(name):
    model, X, Y = example(name, 200)
    result = nnf.fit(model, (X, Y))
    assert result.converged
    assert result.final_elbo == pytest.approx(float(model.elbo((X, Y))), rel=1e-7)
    assert gain_of_scipy(model, (X, Y)) < 0.01 * len(X)


def test_with_enough_features_it_finds_the_exact_gps_hyperparameters():
    X, Y = regression(80)
    exact, sparse = GPR((X, Y), matern()), SGPR((X, Y), matern(), X.copy())
    gain_of_scipy(exact, steps=500)
    assert nnf.fit(sparse).final_elbo == pytest.approx(
        float(exact.log_marginal_likelihood()), abs=0.1
    )
    other = GPR((X, Y), matern())
    assert nnf.fit(other).final_elbo == pytest.approx(
        float(exact.log_marginal_likelihood()), abs=0.01
    )


def test_two_stages_in_float32_end_with_the_exact_q_in_float64(ticks):
    X, Y = regression(3000)
    model = svgp(X, kernel=kernels.Matern32(lengthscales=[2.0, 2.0]), size=192)
    result = nnf.fit(model, (X, Y), seconds=3)
    collapsed = SGPR((X, Y), model.kernel, model.inducing_variable, likelihood=model.likelihood)
    assert result.precision == "float32"
    assert result.seconds[-1] < 3
    assert result.final_elbo == pytest.approx(float(collapsed.elbo()), rel=1e-8)
    np.testing.assert_allclose(model.predict_f(X[:50]), collapsed.predict_f(X[:50]), atol=1e-7)
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.2)
    assert all(p.dtype == tf.float64 and p.trainable for p in model.parameters)
    twin = pickle.loads(pickle.dumps(gpflow.utilities.deepcopy(model)))
    np.testing.assert_array_equal(twin.predict_f(X[:5]), model.predict_f(X[:5]))


def test_float64_takes_over_where_float32_cannot_tell_rows_apart(ticks):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 12, (MANY, 1)) + 1e4 * rng.integers(2, size=(MANY, 1))
    Y = np.sin(X) + 0.05 * rng.standard_normal(X.shape)
    model = svgp(X, None, kernels.SquaredExponential(), points, 48)
    assert nnf.fit(model, (X, Y), seconds=4).precision == "float64"
    assert np.std(model.predict_f(X)[0] - np.sin(X)) < 0.01


def test_a_period_and_large_units_need_no_tuning():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 300, (MANY, 1))
    Y = 500 + 100 * np.sin(2 * np.pi * X / 7) + 10 * rng.standard_normal(X.shape)
    kernel = kernels.Periodic(kernels.SquaredExponential(), 7.01)
    model = svgp(X, None, kernel, points, 32, mean_function=gpflow.functions.Constant())
    nnf.fit(model, (X, Y))
    assert kernel.period.numpy() == pytest.approx(7, abs=0.002)
    assert model.likelihood.variance.numpy() == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize("unit", [0.03, 1e4])
def test_the_units_of_y_do_not_matter(unit):
    X, Y = regression(200)
    model, scaled = svgp(X, size=12), svgp(X, size=12)
    elbo = nnf.fit(scaled, (X, unit * Y)).final_elbo + len(X) * np.log(unit)
    assert elbo == pytest.approx(nnf.fit(model, (X, Y)).final_elbo, abs=0.02 * len(X))


def test_the_seed_alone_sets_the_model_even_with_random_draws(monkeypatch):
    X, Y = regression(700)
    labels, models = np.digitize(Y, [-0.5, 0.5]), []
    for seed, tick in [(0, 1e-4), (0, 10.0), (1, 1e-4)]:
        monkeypatch.setattr(history, "clock", itertools.count(0, tick).__next__)
        models.append(svgp(X, likelihoods.Softmax(3), num_latent_gps=3))
        nnf.fit(models[-1], (X, labels), seed=seed, progress=False)
    np.testing.assert_equal(values_of(models[0]), values_of(models[1]))
    assert not np.array_equal(models[0].q_mu, models[2].q_mu)
    assert np.mean(np.argmax(models[0].predict_f(X)[0], 1) == labels[:, 0]) > 0.85


@pytest.mark.parametrize("frozen", ["kernel", "inducing_variable", "q_sqrt"])
def test_frozen_parameters_and_all_flags_stay(frozen, ticks):
    X, Y = regression(MANY)
    model = svgp(X, size=32)
    gpflow.set_trainable(getattr(model, frozen), False)
    before, parameters = values_of(model), gpflow.utilities.parameter_dict(model)
    nnf.fit(model, (X, Y), seconds=1)
    for name, value in values_of(model).items():
        assert parameters[name].trainable == (frozen not in name)
        assert np.array_equal(value, before[name]) == (frozen in name)


def test_a_q_that_is_frozen_at_the_prior_gets_a_warning():
    model, X, Y = example("points")
    gpflow.set_trainable([model.q_mu, model.q_sqrt], False)
    with pytest.warns(UserWarning, match="q_mu is frozen at zero"):
        nnf.fit(model, (X, Y))


def test_a_subclass_is_trained_on_its_own_bound():
    class Penalised(gpflow.models.SVGP):
        def elbo(self, data):
            return super().elbo(data) - 1e4 * (self.kernel.variance - 3) ** 2

    X, Y = regression()
    model = Penalised(matern(), likelihoods.Gaussian(), X[:6].copy())
    nnf.fit(model, (X, Y))
    assert model.kernel.variance.numpy() == pytest.approx(3, abs=0.01)


def test_a_strong_prior_holds_its_parameter(ticks):
    X, Y = regression(MANY)
    model = svgp(X, size=32)
    model.kernel.variance.prior = tfp.distributions.Normal(np.float64(5), np.float64(0.01))
    nnf.fit(model, (X, Y), seconds=2)
    assert model.kernel.variance.numpy() == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("name", ["pools", "labels"])
def test_a_weight_counts_as_that_many_equal_rows(name):
    weighted, X, Y = example(name, 150)
    repeated, counts = gpflow.utilities.deepcopy(weighted), np.arange(len(X)) % 3
    rows, repeated.num_data = (np.repeat(X, counts, 0), np.repeat(Y, counts, 0)), None
    elbo = nnf.fit(weighted, (X, Y), weights=pd.Series(counts)).final_elbo
    assert elbo == pytest.approx(float(weighted.elbo(rows)))
    assert elbo == pytest.approx(nnf.fit(repeated, rows).final_elbo, abs=0.5)
    with pytest.raises(ValueError, match="none may be negative"):
        nnf.fit(weighted, (X, Y), weights=-counts)


@pytest.mark.parametrize("rows, size", [(300, 16), (MANY, 32), (MANY, 192)])
def test_a_budget_of_steps_is_kept(rows, size):
    X, Y = regression(rows)
    model = svgp(X, size=size)
    assert nnf.fit(model, (X, Y), steps=31, batch_size=256).steps[-1] == 31
    assert np.std(model.predict_f(X[:500])[0] - Y[:500]) < 0.2


def test_num_data_is_set_and_tables_are_read():
    X, Y = regression()
    right, missing, wrong = svgp(X), svgp(X), svgp(X)
    missing.num_data, wrong.num_data = None, 5000
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        nnf.fit(right, (X, Y))
        nnf.fit(missing, (pd.DataFrame(X), pd.Series(Y[:, 0])))
    with pytest.warns(UserWarning, match="num_data was 5,000"):
        nnf.fit(wrong, (X, Y))
    for model in (missing, wrong):
        assert model.num_data == len(X)
        np.testing.assert_equal(values_of(model), values_of(right))


def test_a_second_call_carries_on_and_never_ends_worse(ticks):
    X, Y = regression(MANY)
    model = svgp(X, size=32)
    elbos = [nnf.fit(model, (X, Y), seconds=seconds).final_elbo for seconds in (0.9, 4, 1)]
    assert elbos[0] + 10 < elbos[1] <= elbos[2] + 1e-6
    assert elbos[2] == pytest.approx(float(model.elbo((X, Y))))


def test_a_short_budget_on_many_rows_reads_only_some(ticks):
    X, Y = regression(200_000)
    model = svgp(X, size=16)
    result = nnf.fit(model, (X, Y), seconds=1.5)
    assert not result.converged
    assert history.clock() < 1.6
    assert result.final_elbo == pytest.approx(float(model.elbo((X, Y))), abs=0.03 * len(X))
    assert np.std(model.predict_f(X[:500])[0] - Y[:500]) < 0.2


@pytest.mark.parametrize("size", [32, 192])
def test_an_interrupted_call_leaves_a_trained_model(size, monkeypatch):
    def interrupt(steps, state, losses):
        steps.variables.assign(state.values * np.nan)
        raise KeyboardInterrupt

    X, Y = regression(MANY)
    model = svgp(X, size=size, whiten=False)
    after_round(monkeypatch, 13, interrupt)
    with pytest.raises(KeyboardInterrupt):
        nnf.fit(model, (X, Y))
    assert float(model.elbo((X, Y))) > 0
    assert np.std(model.predict_f(X[:500])[0] - Y[:500]) < 0.15


@pytest.mark.parametrize("factor", [np.nan, -20.0])
def test_a_bad_round_is_undone(factor, monkeypatch):
    def spoil(steps, state, losses):
        steps.variables.assign(state.values * factor)
        return state._replace(values=state.values * factor), losses

    X, Y = regression(MANY)
    model = svgp(X, size=32)
    after_round(monkeypatch, 14, spoil)
    result = nnf.fit(model, (X, Y))
    assert result.undone >= 1
    assert result.converged
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.2)


def test_it_says_so_when_steps_keep_failing():
    class Fragile(likelihoods.Gaussian):
        def _variational_expectations(self, X, Fmu, Fvar, Y):
            values = super()._variational_expectations(X, Fmu, Fvar, Y)
            return values + 0 * tf.math.log(self.variance - 0.4)

    X, Y = regression(300)
    model = svgp(X, Fragile(0.5))
    with pytest.warns(RuntimeWarning, match="stopped early"):
        result = nnf.fit(model, (X, Y))
    assert not result.converged
    assert np.isfinite(model.elbo((X, Y)))


def test_held_out_rows_keep_a_wide_network_honest():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2600, 8))
    Y = np.sin(2 * X[:, :1]) + 0.3 * rng.standard_normal((len(X), 1))
    kernel = nnf.kernels.DeepKernel.from_data(X[:600], 0, units=64, sinusoids=True)
    model = svgp(X[:600], kernel=kernel, size=16)
    result = nnf.fit(model, (X[:600], Y[:600]))
    mean, variance = model.predict_y(X[600:])
    assert 0.9 < np.mean((mean - Y[600:]) ** 2 < 1.96**2 * variance) < 0.99
    assert np.std(mean - Y[600:]) < 0.5
    assert "precision" not in vars(kernel.body)
    ax = nnf.plotting.plot_history(result)
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [result.seconds, result.elbo])
    assert len(ax.figure.axes[1].lines[0].get_xdata()) == np.isfinite(result.held_out).sum() > 3
    plt.close("all")


def test_held_out_rows_keep_duplicates_together_in_any_order():
    X = np.repeat(regression(1000)[0], 3, 0)
    (held,), order = held_out_folds(X), np.random.default_rng(0).permutation(len(X))
    assert held.sum() == pytest.approx(300, abs=3)
    assert np.all(held.reshape(-1, 3) == held[::3, None])
    np.testing.assert_array_equal(held_out_folds(X[order]), [held[order]])
    folds = np.array(held_out_folds(X[:600]))
    np.testing.assert_array_equal(folds.sum(0), 1)
    np.testing.assert_allclose(folds.sum(1), [120] * 5, atol=3)


@pytest.mark.parametrize("is_collapsed", [False, True])
def test_on_few_rows_the_noise_counts_outliers_that_the_first_fold_lacks(is_collapsed):
    X, Y = regression(250, noise=0.05)
    outliers = np.flatnonzero(~held_out_folds(X)[0])[:5]
    Y[outliers] += 2
    kernel = nnf.kernels.NeuronKernel.from_data(X, 32, "cos", seed=0)
    model = svgp(X, kernel=kernel, size=32)
    if is_collapsed:
        model = SGPR((X, Y), kernel, model.inducing_variable)
    for _ in range(2):
        nnf.fit(model, (X, Y), steps=300)
        assert 0.06 < model.likelihood.variance.numpy() < 0.16  # The outliers add 0.08.


def test_a_fold_without_weight_is_not_held_out():
    X, Y = regression(250)
    model = svgp(X, kernel=nnf.kernels.NeuronKernel.from_data(X, 32, "cos", seed=0), size=32)
    nnf.fit(model, (X, Y), steps=300, weights=~held_out_folds(X)[0])
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.5)


def test_validation_rows_set_the_noise_of_an_sgpr(ticks):
    X, Y = regression(600)
    kernel = matern()
    model = SGPR((X, Y), kernel, pools(X, kernel, 16))
    nnf.fit(model, seconds=2, validation=regression(500, noise=0.5, seed=1))
    assert model.likelihood.variance.numpy() == pytest.approx(0.25, rel=0.25)


def test_long_calls_show_progress(capsys, monkeypatch):
    model, X, Y = example("pools")
    nnf.fit(model, (X, Y), progress=False)
    assert "fit" not in capsys.readouterr().err
    monkeypatch.setattr(history, "PROGRESS_DELAY", 0)
    nnf.fit(model, (X, Y))
    assert "ELBO" in capsys.readouterr().err
