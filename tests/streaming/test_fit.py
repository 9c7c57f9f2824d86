import pickle
import warnings

import gpflow
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.kernels import (
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
    White,
)
from scipy.optimize import approx_fprime
from statsmodels.datasets import co2
from threadpoolctl import threadpool_info, threadpool_limits

from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from gpflow_nnfeatures.models import FittedSVGP
from gpflow_nnfeatures.streaming import BudgetWarning, collect_statistics, fit_streaming
from gpflow_nnfeatures.streaming.read.columns import StreamReader
from gpflow_nnfeatures.streaming.solve.evidence import Evidence
from gpflow_nnfeatures.streaming.solve.prior import Prior
from gpflow_nnfeatures.threads import BLAS, NUMPYS_BLAS, one_thread

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
X_TEST = np.random.default_rng(1).uniform(-0.9, 0.9, (30, 3))


@pytest.fixture(scope="module")
def model(data, kernel):
    return fit_streaming(data, kernel, 80)


def as_gpr(model, data, kernel):
    return gpflow.models.GPR(data, kernel, model.mean_function, likelihood=model.likelihood)


def wave(frequency, count=2000):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (count, 1))
    return x, np.sin(frequency * x) + 0.1 * rng.normal(size=x.shape)


def composite():
    return RationalQuadratic(active_dims=[0]) + SquaredExponential(active_dims=[1, 2]) + White()


@pytest.mark.parametrize("make", [composite, lambda: SparseANOVA([[0], [2, 1]], Matern12(), True)])
def test_evidence_and_predictions_equal_gprs_at_its_maximum(data, make):
    model = fit_streaming(data, make(), 120)
    assert type(model) is FittedSVGP
    exact = as_gpr(model, data, model.kernel)
    evidence = float(exact.log_marginal_likelihood())
    assert float(model.elbo(data)) == pytest.approx(evidence, abs=1e-8)
    inputs = np.vstack([X_TEST, 1.5 * X_TEST, 20 * X_TEST])
    for found, expected in zip(
        model.predict_f(inputs, True), exact.predict_f(inputs, True), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-8, rtol=0)
    for parameter in [*model.kernel.trainable_parameters, model.likelihood.variance]:
        best = parameter.numpy()
        for factor in (0.9, 1.1):
            parameter.assign(factor * best)
            assert exact.log_marginal_likelihood() < evidence + 0.05
        parameter.assign(best)


def test_the_written_out_gradient_matches_differences(data):
    kernel = RationalQuadratic(active_dims=[0]) + SparseANOVA(
        [[1], [1, 2]], Matern52(lengthscales=[1, 2])
    )
    statistics = collect_statistics((data[0], data[1] + data[0][:, :2]), kernel, 90)
    prior = Prior.of(kernel, statistics.basis.centre)
    theta = np.random.default_rng(0).uniform(-1, 0, len(prior.given))
    evidence = Evidence(statistics, prior)
    expected = approx_fprime(theta, lambda t: evidence(t).posterior.log_evidence, 1e-7)
    np.testing.assert_allclose(evidence(theta).gradient, expected, atol=1e-3)


def test_the_average_information_matches_its_definition(data):
    X, Y = data[0][:60], data[1][:60] + data[0][:60, :2]
    kernel = SparseANOVA([[0], [1, 2]], Matern32())
    statistics = collect_statistics((X, Y), kernel, 40)
    prior = Prior.of(kernel, statistics.basis.centre)
    theta = np.random.default_rng(0).uniform(-1, 0, len(prior.given))

    def covariance(theta):
        K = QuadratureKernel(prior.kernel_at(theta), statistics.basis)(X).numpy()
        return K + np.exp(theta[-1]) * np.eye(len(X))

    K, steps = covariance(theta), 1e-5 * np.eye(len(theta))
    slopes = np.array([covariance(theta + step) - K for step in steps]) / 1e-5
    moved = slopes @ np.linalg.solve(K, Y - Y.mean(0))
    expected = np.einsum("inp,nm,jmp->ij", moved, np.linalg.inv(K), moved) / 2
    found = Evidence(statistics, prior)(theta).information
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("kind", "tolerance"), [(SquaredExponential, 1e-6), (Matern32, 3e-3)])
def test_more_features_approach_the_exact_gp(kind, tolerance):
    warnings.simplefilter("ignore", BudgetWarning)
    data, grid, errors = wave(2, 100), np.linspace(0.5, 9.5, 50)[:, None], []
    for num_features in (9, 25, 301):
        model = fit_streaming(data, kind(), num_features)
        exact = as_gpr(model, data, model.kernel.kernel)
        errors.append(
            [
                abs(model.elbo(data) - exact.log_marginal_likelihood()) / 10,
                np.abs(np.subtract(model.predict_f(grid), exact.predict_f(grid))).max(),
            ]
        )
    assert (np.diff(errors, axis=0) < 0).all()
    assert max(errors[-1]) < tolerance


@pytest.mark.slow
def test_the_signal_and_the_noise_are_recovered_as_by_an_exact_gp(model, data, kernel):
    parts = Matern32(active_dims=[0]) + Matern32(lengthscales=[1, 1], active_dims=[1, 2])
    exact = gpflow.models.GPR(data, parts, noise_variance=0.01)
    gpflow.optimizers.Scipy().minimize(
        exact.training_loss, exact.trainable_variables, options={"ftol": 1e-4}
    )
    X = np.random.default_rng(3).uniform(-1, 1, (1000, 3))
    truth = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
    ours, best = (np.linalg.norm(m.predict_f(X)[0][:, 0] - truth) for m in (model, exact))
    assert ours < 1.2 * best
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.15)
    np.testing.assert_array_equal(kernel.kernel.lengthscales, [1, 1])


def test_predictions_return_to_the_prior(model, data):
    mean, variance = model.predict_f(X_TEST + 100)
    np.testing.assert_allclose(mean, data[1].mean())
    np.testing.assert_allclose(variance, np.sum(model.kernel.kernel.kernel.variance))


def assert_forecasts_like_the_exact_gp(model, data, inputs):
    (mean, variance), exact = model.predict_y(inputs), as_gpr(model, data, model.kernel.kernel)
    true_mean, true_variance = exact.predict_y(inputs)
    assert np.max(np.abs(mean - true_mean) / np.sqrt(true_variance)) < 0.5
    assert np.abs(np.log(variance / true_variance)).max() < 2 * np.log(1.5)


def beyond(x):
    steps = np.linspace(0, np.ptp(x) / 4, 20)
    return np.r_[x.min() - steps, x.max() + steps][:, None]


@pytest.mark.parametrize("kind", [SquaredExponential, Matern32, RationalQuadratic])
@pytest.mark.parametrize(
    "trend", [lambda x: 3 * x, lambda x: x**2, np.zeros_like], ids=["line", "parabola", "level"]
)
def test_forecasts_follow_the_exact_gp_for_a_quarter_of_the_range(kind, trend):
    x, y = wave(2, 300)
    data = x, y + trend(x)
    assert_forecasts_like_the_exact_gp(fit_streaming(data, kind(), 128), data, beyond(x))


def test_the_rise_of_co2_goes_on_beyond_the_rows():
    warnings.simplefilter("ignore", BudgetWarning)
    readings = co2.load_pandas().data.dropna()[:"1995"]
    years = (readings.index.year + (readings.index.dayofyear - 1) / 365.25).to_numpy()
    data = np.c_[years, years % 1], readings.to_numpy()
    kernel = SquaredExponential(active_dims=[0]) + Matern32(active_dims=[0])
    model = fit_streaming(data, kernel + Matern52(active_dims=[1]), 256)
    assert_forecasts_like_the_exact_gp(model, data, np.c_[beyond(years), beyond(years) % 1])


def test_statistics_give_the_same_model_and_it_pickles(model, statistics, kernel):
    again = pickle.loads(pickle.dumps(fit_streaming(statistics, kernel)))
    np.testing.assert_allclose(again.predict_y(X_TEST), model.predict_y(X_TEST), atol=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e5, 1e12)])
def test_units_do_not_matter(model, data, kernel, scale, offset):
    def convert(X):
        return X * [1e-5, 1e4, 1] + [0, 1.7e9, -40]

    scaled = fit_streaming((convert(data[0]), scale * data[1] + offset), kernel, 80)
    (mean, variance), expected = scaled.predict_y(convert(X_TEST)), model.predict_y(X_TEST)
    np.testing.assert_allclose((mean - offset) / scale, expected[0], atol=2e-3)
    np.testing.assert_allclose(variance / scale**2, expected[1], rtol=1e-2)


@pytest.mark.slow
def test_each_output_has_its_own_scale_and_noise(data, kernel):
    X, y = data
    second = 1e4 * (np.cos(4 * X[:, :1]) + 0.3 * np.random.default_rng(2).normal(size=y.shape))
    Y = np.hstack([y, second])
    model = fit_streaming((X, Y), kernel, 80)
    np.testing.assert_allclose(np.sqrt(model.likelihood.variance), [0.1, 3e3], rtol=0.1)
    mean, variance = model.posterior().predict_f(X_TEST)
    evidence = 0.0
    for i, part in enumerate(model.kernel.kernels):
        constant, noise = gpflow.functions.Constant(Y[:, i].mean()), model.likelihood.variance[i]
        exact = gpflow.models.GPR((X, Y[:, [i]]), part, constant, noise)
        evidence += float(exact.log_marginal_likelihood())
        found = np.array([mean[:, i, None], variance[:, i, None]])
        units = Y[:, i].std() ** np.array([1, 2])[:, None, None]
        np.testing.assert_allclose(
            found / units, exact.predict_f(X_TEST) / units, rtol=0, atol=1e-8
        )
    assert float(model.elbo((X, Y))) == pytest.approx(evidence, rel=1e-8)

    # The whole of Kff − Qff for each output: in the box, across the window, and beyond it.
    rows = np.vstack([X_TEST, 1.5 * X_TEST, 20 * X_TEST])
    _, residuals = gpflow.conditionals.conditional(
        rows, model.inducing_variable, model.kernel, 0 * model.q_mu, full_cov=True, white=True
    )
    for part, residual in zip(model.kernel.kernels, residuals, strict=True):
        assert np.linalg.eigvalsh(residual / part.K_diag(rows)[0])[0] > -1e-10


def test_nodes_suit_the_learned_lengthscale_whatever_the_start():
    model = fit_streaming(wave(30), Matern52(lengthscales=50.0), 300)
    grid = np.linspace(0.1, 9.9, 200)[:, None]
    assert np.sqrt(np.mean((model.predict_f(grid)[0] - np.sin(30 * grid)) ** 2)) < 0.04


@pytest.mark.parametrize(
    ("function", "width", "kernel", "num_features"),
    [
        (lambda X: 30 * X[:, 0] - 10 * X[:, 1], 2, SquaredExponential(), 128),
        (lambda X: np.sin(5 * X[:, 0]), 4, SquaredExponential(), 128),
        (lambda X: X[:, 0] + 0.3 * np.sin(40 * X[:, 0]), 1, SquaredExponential(), 200),
    ],
    ids=["steep plane", "irrelevant columns", "ripple on a trend"],
)
def test_the_search_for_nodes_reaches_the_noise(function, width, kernel, num_features):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (3000, width))
    model = fit_streaming((X, function(X) + 0.1 * rng.normal(size=3000)), kernel, num_features)
    assert model.likelihood.variance.numpy() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("function", "width", "kernel"),
    [
        (lambda X: np.sin(X.sum(1)) + X[:, 0] ** 2, 3, RationalQuadratic()),
        (lambda X: np.sin(2 * X[:, 0]) * np.cos(X[:, 1]), 2, Matern12()),
    ],
    ids=["bowl", "product"],
)
def test_nodes_that_did_worse_on_the_subsample_are_not_used(function, width, kernel):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (9000, width))
    model = fit_streaming((X, function(X) + 0.01 * rng.normal(size=9000)), kernel, 200)
    assert np.sqrt(model.likelihood.variance.numpy()) < 0.0125


def test_two_kernels_on_one_column_learn_two_scales():
    x, y = wave(15)
    kernel = SquaredExponential() + SquaredExponential()
    learned = fit_streaming((x, y + 10 * np.sin(x / 2)), kernel, 200).kernel.kernel
    short, long = sorted(part.lengthscales.numpy() for part in learned.kernels)
    assert long > 5 * short


def test_given_lengthscales_say_which_of_two_kernels_is_the_trend_unless_the_rows_do():
    warnings.simplefilter("ignore", BudgetWarning)

    def is_first_longer(data, kernel):
        first, second = fit_streaming(data, kernel, 200).kernel.kernel.kernels[:2]
        return first.lengthscales.numpy() > second.lengthscales.numpy()

    readings = co2.load_pandas().data.dropna()[:"1977"]
    either, season = (readings.index, readings.co2), Periodic(SquaredExponential(), 365.25)
    assert is_first_longer(either, SquaredExponential(lengthscales=1e4) + Matern32() + season)
    assert not is_first_longer(either, SquaredExponential() + Matern32() + season)
    x, y = wave(0, 400)
    rough = np.linalg.cholesky(Matern12(0.3, 0.2)(x) + 1e-9 * np.eye(400)) @ (10 * y[::-1])
    cubic = fit_streaming((x, y + rough + x**3), SquaredExponential() + Matern12(1, 5), 200)
    assert cubic.predict_f([[11.0]])[0].numpy() == pytest.approx(11**3, rel=0.02)


def test_the_budget_goes_to_the_term_that_needs_it():
    x, y = wave(12)
    others = np.random.default_rng(1).random((len(x), 3))
    kernel = SparseANOVA([[0], [1], [2], [3]], Matern32())
    basis = collect_statistics((np.hstack([others, x]), y), kernel, 120).basis
    assert len(basis.feature_nodes) <= 120
    assert np.mean(basis.terms == 3) > 0.6


def test_a_column_of_few_values_leaves_the_budget_to_the_others():
    x, y = wave(12)
    levels = np.random.default_rng(1).integers(8, size=x.shape)
    data = np.hstack([levels, x]), y + np.cos(levels**2)
    basis = collect_statistics(data, SparseANOVA([[0], [1]], Matern32()), 300).basis
    assert np.mean(basis.terms == 0) < 0.15


def test_a_small_budget_is_reported_with_a_figure():
    finding = r"15 features .* at least 9\d% .* columns \[0\]"
    with pytest.warns(BudgetWarning, match=finding) as caught:
        fit_streaming(wave(30), Matern32(), 16)
    assert caught[0].filename == __file__
    x, y = wave(0)
    y += np.cumsum(np.random.default_rng(1).normal(size=len(x)))[x[:, 0].argsort().argsort(), None]
    with pytest.warns(BudgetWarning, match="finer detail"):
        statistics = collect_statistics((x, y), Matern12(), 30)
    with pytest.warns(BudgetWarning, match=r"would be \d+% higher"):
        fit_streaming(statistics, Matern12())


def test_fixed_and_bounded_hyperparameters_are_respected():
    kernel = Matern32(lengthscales=0.7)
    gpflow.set_trainable(kernel.lengthscales, False)
    bounded = tfp.bijectors.Sigmoid(np.float64(5), np.float64(9))
    kernel.variance = gpflow.Parameter(7.0, transform=bounded)
    learned = fit_streaming(wave(2), kernel, 80).kernel.kernel
    assert learned.lengthscales.numpy() == kernel.lengthscales.numpy()
    assert learned.variance.numpy() == pytest.approx(5)


@pytest.mark.parametrize(
    "transform",
    [
        tfp.bijectors.Reciprocal(),
        tfp.bijectors.Reciprocal()(tfp.bijectors.Softplus()),
        tfp.bijectors.Exp()(tfp.bijectors.Scale(np.float64(-1))),
    ],
    ids=["reciprocal", "of softplus", "exp of minus"],
)
def test_a_decreasing_transform_gives_the_same_fit(transform):
    kernel = Matern52()
    expected = fit_streaming(wave(2), kernel, 60).kernel.kernel.lengthscales.numpy()
    kernel.lengthscales = gpflow.Parameter(1.0, transform=transform)
    found = fit_streaming(wave(2), kernel, 60).kernel.kernel.lengthscales.numpy()
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("columns", "name"),
    [([1, 2], "lengthscales"), ([0], "lengthscales"), ([0], "variance")],
)
def test_a_shared_parameter_stays_shared_and_maximises_the_evidence(data, columns, name):
    parts = [Matern52(active_dims=[1, 2]), SquaredExponential(active_dims=columns)]
    setattr(parts[1], name, getattr(parts[0], name))
    model = fit_streaming(data, gpflow.kernels.Sum(parts), 120)
    first, second = (getattr(part, name) for part in model.kernel.kernel.kernels)
    assert first is second
    exact = as_gpr(model, data, model.kernel)
    evidence, best = float(exact.log_marginal_likelihood()), first.numpy()
    assert float(model.elbo(data)) == pytest.approx(evidence, abs=1e-6)
    for factor in (0.9, 1.1):
        first.assign(factor * best)
        assert exact.log_marginal_likelihood() < evidence + 0.05


def test_a_hyperparameter_that_is_computed_from_another_is_refused(data):
    first, second = Matern52(active_dims=[0]), Matern52(active_dims=[1])
    second.lengthscales = tfp.util.DeferredTensor(first.lengthscales, tfp.bijectors.Square())
    with pytest.raises(ValueError, match="give both the same Parameter"):
        fit_streaming(data, first + second, 60)


def test_constant_columns_are_harmless():
    x, y = wave(2, 300)
    clean = fit_streaming((x, y), Matern52(), 50).predict_y(x)
    padded = np.hstack([np.full_like(x, 3), x])
    found = fit_streaming((padded, y), Matern52(), 50).predict_y(padded)
    np.testing.assert_allclose(found, clean, atol=1e-6)


@pytest.mark.parametrize("kind", [SquaredExponential, Matern12, Matern52, RationalQuadratic])
def test_a_constant_column_that_moves_later_is_as_unsure_as_in_the_exact_gp(kind):
    x, y = wave(1, 300)
    data = np.c_[x, 0 * x + 3], y
    model, rows = fit_streaming(data, kind(), 150), np.c_[[5.0] * 4, [2.5, 3.2, 3.5, 9]]
    found, true = (m.predict_f(rows)[1] for m in (model, as_gpr(model, data, model.kernel.kernel)))
    assert np.all((0.95 * true < found) & (found < 2.5 * true))


def test_noise_free_clumps_far_from_zero_keep_their_sums_positive():
    x = 1.7e9 + np.repeat(np.r_[:40, 900:940], 500) / 10
    y = np.round(np.sin((x - 1.7e9) / 2), 1)
    mean = fit_streaming((x, y), SquaredExponential(), 300).predict_f(x[::500])[0]
    np.testing.assert_allclose(mean[:, 0], y[::500], atol=0.1)


@pytest.mark.parametrize("value", [0.1, 1e9 / 3])
def test_a_constant_target_is_fitted_without_a_warning_and_trusted_only_near_the_rows(value):
    x, y = wave(2, 300)
    model = fit_streaming((x, np.full(300, value)), Matern32(4.0), 60)
    mean, variance = model.predict_y([[5.0], [1e4]])
    np.testing.assert_array_equal(mean, value)
    np.testing.assert_allclose(variance[:, 0], [0, 4], atol=1e-4)
    both = fit_streaming((x, np.c_[y, np.full(300, value)]), Matern32(), 60)
    assert both.likelihood.variance[0].numpy() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize(("y", "prior"), [([0.5], 2.0), ([3e4] * 2, 9e8), ([1.0, 7.0], 9.0)])
def test_one_value_of_x_leaves_the_prior_elsewhere(y, prior):
    model = fit_streaming(([2.0] * len(y), y), Matern32(2.0), 60)
    np.testing.assert_allclose(model.predict_f([[20.0]])[1], prior)
    assert model.predict_y([[2.0]])[1] > prior / 4


@pytest.mark.parametrize("scale", [1e-4, 1e7])
def test_draws_have_the_predicted_spread_in_any_units(scale):
    x, y = wave(2, 300)
    model, grid = fit_streaming((x, scale * y), SquaredExponential(), 60), np.linspace(0, 10, 50)
    tf.random.set_seed(0)
    spread = np.std(model.predict_f_samples(grid, 2000), 0)
    np.testing.assert_allclose(spread, np.sqrt(model.predict_f(grid)[1]), rtol=0.1)


def test_many_rows_are_predicted_a_batch_at_a_time(model, monkeypatch):
    lengths, inputs = [], StreamReader.inputs

    def recorded(reader, X, *arguments, **keywords):
        lengths.append(len(X))
        return inputs(reader, X, *arguments, **keywords)

    monkeypatch.setattr(StreamReader, "inputs", recorded)
    found = model.predict_y(np.tile(X_TEST, (1400, 1)))
    assert max(lengths) < 20_000
    np.testing.assert_allclose(np.array(found)[:, -30:], model.predict_y(X_TEST), atol=1e-12)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([2.0], [5.0]),
        ([0, 1, 2, 3], [0.1] * 4),
        (np.linspace(0, 1, 20), np.linspace(0, 1, 20) ** 2),
    ],
    ids=["one row", "constant target", "no noise"],
)
def test_tiny_data_are_reproduced(x, y):
    mean, variance = fit_streaming((x, y), Matern52(), 60).predict_y(np.array(x, float)[:, None])
    np.testing.assert_allclose(mean[:, 0], y, atol=1e-3)
    assert np.all(variance > 0)


def test_mistakes_are_explained(data, kernel, statistics):
    with_prior = Matern32()
    with_prior.variance.prior = tfp.distributions.Gamma(np.float64(2), np.float64(2))
    for arguments, message in [
        ((data, kernel), "num_features must be an integer"),
        ((data, kernel, 5), "at least 6"),
        ((data, kernel, 10**5), "limit is 8,192"),
        ((data, with_prior, 50), "prior"),
        (((np.eye(40), np.ones(40)), Matern32(), 99), "at most 32"),
        ((statistics, Matern32()), r"terms on the columns \[\[0\], \[1, 2\]\]"),
        ((statistics, kernel, 20), "come with their nodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_streaming(*arguments)


def test_a_fit_leaves_the_threads_as_they_were_and_warns_at_its_caller():
    x = np.linspace(0, 100, 2000)
    with threadpool_limits(2, "blas"), pytest.warns(BudgetWarning) as caught:
        before = threadpool_info()
        fit_streaming((x, np.sin(x**2 / 30)), Matern32(), 9)
        assert threadpool_info() == before
    assert {warning.filename for warning in caught} == {__file__}


def test_fits_that_overlap_leave_the_threads_as_they_were():
    with threadpool_limits(2, "blas"):
        before, first, second = threadpool_info(), one_thread(NUMPYS_BLAS), one_thread(BLAS)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert {pool["num_threads"] for pool in BLAS.info()} == {1}
        second.__exit__(None, None, None)
        assert threadpool_info() == before
