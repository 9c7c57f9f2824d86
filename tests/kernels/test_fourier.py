import copy
import pickle
from functools import partial

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gpflow.kernels import (
    Constant,
    Cosine,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Product,
    RationalQuadratic,
    SquaredExponential,
    White,
)

from gpflow_nnfeatures import fit
from gpflow_nnfeatures.inducing_variables.finite_rank import FiniteRankFeatures
from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.fourier.fitted_nodes import BudgetWarning
from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from gpflow_nnfeatures.quadrature import RULES

X = np.random.default_rng(0).uniform(-1, 1, (40, 3))
MIXED = np.vstack([X[:6], 1.3 * X[6:12], 2 * X[12:18], X[18:24] + 9 * np.eye(3)[0]])


def composite():
    anova = SparseANOVA([[0], [2, 1]], RationalQuadratic(0.5, 1.5, 2.0))
    return (
        Matern32(active_dims=[0])
        + SquaredExponential(2.0, [1, 2], active_dims=[1, 2])
        + White(0.1)
        + anova
    )


@pytest.fixture(scope="module")
def kernel():
    return QuadratureKernel.from_data(X, composite(), 300, "equispaced", seed=0)


@pytest.mark.parametrize(
    ("kind", "tolerance"),
    [
        (SquaredExponential, 1e-9),
        (Matern52, 1e-4),
        (Matern32, 2e-3),
        (Matern12, 0.05),
        (RationalQuadratic, 0.01),
    ],
)
def test_matches_the_kernel_and_follows_its_hyperparameters(kind, tolerance):
    exact = kind(1.5, 0.6, active_dims=[1])
    approximate = QuadratureKernel.from_data(X, exact, 101, "equispaced", seed=0)
    assert approximate.rank <= 101
    np.testing.assert_allclose(approximate(X), exact(X), atol=tolerance)
    for changed in (exact, approximate.kernel):
        changed.variance.assign(0.7)
        changed.lengthscales.assign(0.5)
    np.testing.assert_allclose(approximate(X), exact(X), atol=tolerance)


def periodic(kind=SquaredExponential, period=0.7, columns=(0,)):
    return Periodic(kind(1.3, 0.8, active_dims=list(columns)), period)


def cosine(period):
    return Cosine(1.5, period, active_dims=[0])


PRODUCTS = {
    "periodic": (lambda: periodic(Matern32) + periodic(RationalQuadratic, 0.4), 1e-5),
    "periodic in two columns": (lambda: periodic(period=[0.7, 1.1], columns=[2, 0]), 1e-8),
    "finite": (
        lambda: Cosine(2.0, [0.5, 0.9, 3]) + Linear() * Linear([1, 2, 3]) + Constant(),
        1e-12,
    ),
    "changing season": (lambda: periodic() * SquaredExponential(2.0, 3.0, active_dims=[0]), 1e-6),
    "beats": (lambda: cosine(0.5) * cosine(0.8) * Matern52(active_dims=[0]), 1e-3),
    "squared": (lambda: Product([periodic()] * 2), 1e-8),
    "two stationary": (
        lambda: Matern52(active_dims=[0]) * SquaredExponential(active_dims=[1]),
        1e-2,
    ),
    "multiplied out": (
        lambda: (
            (Linear(active_dims=[1]) + Constant(2.0)) * (Matern52(active_dims=[2]) + periodic())
        ),
        1e-3,
    ),
    "subsets": (lambda: SparseANOVA([[1], [2]], SquaredExponential(2.0)) * periodic(), 1e-4),
}


@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize("name", PRODUCTS)
def test_periods_slopes_and_products_match_stock_kernels_near_and_far(name):
    exact, tolerance = PRODUCTS[name][0](), PRODUCTS[name][1]
    kernel = QuadratureKernel.from_data(X, exact, 400, "equispaced", seed=0)
    assert kernel.rank <= 400
    for rows in (X, X + 30):
        scale = np.abs(exact(rows)).max()
        np.testing.assert_allclose(kernel(rows), exact(rows), atol=tolerance * scale, rtol=0)
    K, features = kernel(MIXED).numpy(), kernel.feature_map(MIXED).numpy()
    np.testing.assert_allclose(kernel.K_diag(MIXED), exact(MIXED, full_cov=False))
    np.testing.assert_allclose(np.diag(K), kernel.K_diag(MIXED))
    np.testing.assert_allclose(kernel(MIXED[None], MIXED[:5])[0], K[:, :5], atol=1e-12 * K.max())
    assert np.linalg.eigvalsh(K - features @ features.T).min() > -1e-12 * K.max()


@pytest.mark.slow
def test_compiled_gradients_of_a_product_are_the_stock_kernels_even_in_the_period():
    exact = PRODUCTS["changing season"][0]() + Linear(active_dims=[1]) * cosine(0.9)
    kernel = QuadratureKernel.from_data(X, exact, 400, seed=0)

    def gradients(kernel, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(kernel(rows) * np.cos(np.arange(40)))
        return tf.stack(tape.gradient(loss, kernel.trainable_variables))

    signature = [tf.TensorSpec([None, 3], tf.float64)]
    compiled = tf.function(lambda rows: gradients(kernel, rows), signature, jit_compile=True)
    np.testing.assert_allclose(compiled(X), gradients(exact, X), atol=1e-5)
    frozen = gpflow.utilities.freeze(pickle.loads(pickle.dumps(kernel)))
    np.testing.assert_allclose(frozen(MIXED), kernel(MIXED))
    assert frozen.basis == kernel.basis


def test_too_few_harmonics_are_pointed_out():
    with pytest.warns(BudgetWarning, match=r"9 features leave out \d+% .* Periodic") as caught:
        QuadratureKernel.from_data(X[:, :1], Periodic(Matern12(lengthscales=0.02)), 9)
    assert caught[0].filename == __file__


def test_sums_match_on_the_data_and_are_exact_far_away(kernel):
    np.testing.assert_allclose(kernel(X), composite()(X), atol=0.03)
    np.testing.assert_allclose(kernel(X + 50), composite()(X), atol=1e-10)
    np.testing.assert_array_equal(kernel(X, X + 50), 0)


def test_features_leave_a_positive_remainder_across_the_window(kernel):
    K, features = kernel(MIXED).numpy(), kernel.feature_map(MIXED).numpy()
    np.testing.assert_allclose(np.diag(K), kernel.K_diag(MIXED))
    assert np.linalg.eigvalsh(K - features @ features.T).min() > 0.1 - 1e-12  # White's variance.


def test_a_column_out_of_range_affects_only_the_terms_that_see_it(kernel):
    moved = X + 50 * np.eye(3)[0]
    np.testing.assert_allclose(kernel(X, moved), composite()(X, moved), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_gives_positive_weights_and_a_lengthscale_that_trains(rule):
    rng, inputs = np.random.default_rng(0), X[:, :2]
    y = np.sin(2 * inputs[:, :1]) + 0.05 * rng.normal(size=(40, 1))
    start = SquaredExponential(lengthscales=[0.8, 0.8])
    kernel = QuadratureKernel.from_data(inputs, start, 60, rule, seed=0)
    assert kernel.rules == [rule]
    assert np.exp(kernel.log_weights()).sum() == pytest.approx(1)
    model = gpflow.models.GPR((inputs, y), kernel, noise_variance=0.01)
    gpflow.optimizers.Scipy().minimize(
        model.training_loss, model.trainable_variables, compile=False, options={"maxiter": 4}
    )
    relevant, irrelevant = kernel.kernel.lengthscales.numpy()
    assert irrelevant > 2 * relevant
    np.testing.assert_allclose(start.lengthscales, 0.8)


@pytest.mark.parametrize(
    ("rule", "num_features", "offset"),
    [("auto", 60, 20), ("equispaced", 40, 20), ("dense", 9, 2), ("dense", 7, 3), ("sobol", 60, 0)],
)
def test_the_data_are_never_repeated_with_confidence(rule, num_features, offset):
    x = np.r_[np.linspace(0, 1, 30), offset + np.linspace(0, 1, 30)][:, None]
    kernel = QuadratureKernel.from_data(x, SquaredExponential(), num_features, rule, seed=0)
    grid = np.linspace(-60, 80, 2801)[:, None]
    distance = np.abs(grid - x.T)
    if rule == "dense":  # Too small for these data, yet it must not repeat them outside their box.
        distance[(grid[:, 0] > -0.05) & (grid[:, 0] < offset + 1.05)] = 0
    assert np.abs(kernel(grid, x).numpy()[distance > 3]).max() < 0.35
    model = gpflow.models.GPR((x, np.sin(x)), kernel, noise_variance=1e-3)
    mean, variance = model.predict_f(grid[(grid[:, 0] < -1.5) | (grid[:, 0] > offset + 2.5)])
    np.testing.assert_allclose(mean, 0, atol=1e-12)
    np.testing.assert_allclose(variance, 1)


def test_batch_dimensions(kernel):
    A, B = MIXED.reshape(2, 12, 3), MIXED[::2].reshape(3, 4, 3)
    np.testing.assert_allclose(tf.reshape(kernel(A, B), [24, 12]), kernel(MIXED, MIXED[::2]))
    np.testing.assert_allclose(kernel(A)[1], kernel(A[1]), atol=1e-12)


@pytest.mark.slow
def test_compiled_gradients_are_finite_across_the_window():
    kernel = QuadratureKernel.from_data(X, SparseANOVA([[0], [2, 1]], Matern32()), 40, "sobol", 0)
    # Drawn nodes start with equal weights, and at that tie their least has no gradient.
    kernel.kernel.kernel.lengthscales.assign(1.1 * kernel.kernel.kernel.lengthscales)

    def gradients(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(kernel(inputs) ** 2)
        found = tape.gradient(loss, [inputs, *kernel.trainable_variables])
        return tf.concat([tf.reshape(g, [-1]) for g in found], 0)

    signature = [tf.TensorSpec([None, 3], tf.float64)]
    compiled = tf.function(gradients, input_signature=signature, jit_compile=True)(MIXED)
    assert np.isfinite(compiled).all()
    np.testing.assert_allclose(compiled, gradients(tf.constant(MIXED)), atol=1e-7)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, gpflow.utilities.freeze, lambda k: pickle.loads(pickle.dumps(k))]
)
def test_copies_give_the_same_values(kernel, clone):
    np.testing.assert_allclose(clone(kernel)(MIXED), kernel(MIXED))


@pytest.mark.slow
def test_checkpoints_and_saved_models_keep_the_nodes(tmp_path):
    first, second = (
        QuadratureKernel.from_data(seed * X, Matern32(), 20, "random", seed) for seed in (1, 2)
    )
    tf.train.Checkpoint(second).read(tf.train.Checkpoint(first).write(str(tmp_path / "weights")))
    np.testing.assert_array_equal(second(MIXED), first(MIXED))

    model = gpflow.models.SVGP(
        first,
        gpflow.likelihoods.Gaussian(),
        FiniteRankFeatures(20),
        q_mu=X[:20, :1],
        q_sqrt=0.1 * np.eye(20)[None],
    )
    signature = [tf.TensorSpec([None, 3], tf.float64)]
    model.predict = tf.function(model.predict_f, input_signature=signature)
    tf.saved_model.save(model, str(tmp_path / "model"))
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    np.testing.assert_allclose(loaded.predict(MIXED), model.predict_f(MIXED), atol=1e-12)


def test_awkward_inputs():
    def build(inputs, exact):
        return QuadratureKernel.from_data(inputs, exact, 80, seed=0)

    clean = build(X[:, :1], Matern52())(X[:, :1])
    padded = np.c_[X[:, 0], np.full(40, 7.0)]
    np.testing.assert_allclose(build(pd.DataFrame(padded), Matern52())(padded), clean, atol=1e-4)
    stamps = 1e9 + 1e3 * X[:, :1]
    np.testing.assert_allclose(build(stamps, Matern52(lengthscales=1e3))(stamps), clean, atol=1e-4)
    np.testing.assert_allclose(build([[1, 2]], Matern52(3.0))([[1, 2], [9, 9]]), 3 * np.eye(2))


def test_unscaled_columns_are_pointed_out():
    with pytest.warns(BudgetWarning, match="spans up to 1.*e.03 lengthscales.*standardising"):
        QuadratureKernel.from_data(X * [1, 1000, 1], Matern32(), 50, seed=0)


def test_mistakes_are_explained(kernel):
    with pytest.raises(ValueError, match="at least 12"):
        QuadratureKernel.from_data(X, composite(), 11)
    with pytest.raises(ValueError, match="at most 32"):
        QuadratureKernel.from_data(np.eye(40), Periodic(SquaredExponential()), 50)
    with pytest.raises(ValueError, match="squared exponential alone"):
        QuadratureKernel.from_data(X, Matern32(), 50, "dense")
    with pytest.raises(ValueError, match="2 columns where 3"):
        kernel(X[:, :2])
    with pytest.raises(ValueError, match="same subsets"):
        QuadratureKernel(Matern32(), kernel.basis)


def with_a_gap(rng, count):
    x = rng.uniform(0, 8, (count, 1))
    return x + 2 * (x > 4)


def draws_around_a_gap(exact):
    """Twenty functions at 3,000 rows, and in the gap between those."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 10, 1000)[:, None]
    x = with_a_gap(rng, 3000)
    draws = np.linalg.cholesky(exact(grid) + 1e-8 * np.eye(1000)) @ rng.normal(size=(1000, 20))
    Y = np.transpose([np.interp(x[:, 0], grid[:, 0], f) for f in draws.T])
    return (x, Y), (grid[400:600], draws[400:600])


def score(model, X, Y):
    mean, variance = model.predict_y(X)
    return np.sqrt(np.mean((mean - Y) ** 2 / variance))


ROUGH = pytest.mark.parametrize(
    ("kind", "scale"), [(Matern12, 2.0), (Matern32, 0.5), (SquaredExponential, 0.2)]
)


@pytest.mark.usefixtures("no_shape_checks")
@ROUGH
@pytest.mark.filterwarnings("ignore::gpflow_nnfeatures.BudgetWarning")
def test_too_few_features_are_not_too_sure_in_a_gap(kind, scale):
    """Without the prior for the detail, the errors there are eight deviations and more."""
    (x, Y), gap = draws_around_a_gap(kind(1.0, scale))
    kernel = QuadratureKernel.from_data(x, kind(1.0, scale), 24, seed=0)
    Phi = kernel.feature_map(x).numpy()
    noise = np.mean((Y - Phi @ np.linalg.lstsq(Phi, Y, None)[0]) ** 2)
    model = gpflow.models.SGPR(
        (x, Y), kernel, FiniteRankFeatures(kernel.rank), noise_variance=noise
    )
    assert 0.7 < score(model, *gap) < 1.4


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
@ROUGH
@pytest.mark.filterwarnings("ignore::gpflow_nnfeatures.BudgetWarning")
def test_training_with_too_few_features_keeps_the_variance_and_the_gap_sane(kind, scale):
    """Without that prior, the variance runs into the thousands."""
    (x, Y), (gap, truth) = draws_around_a_gap(kind(1.0, scale))
    kernel = QuadratureKernel.from_data(x, kind(), 24, seed=0)
    model = gpflow.models.SVGP(
        kernel, gpflow.likelihoods.Gaussian(), FiniteRankFeatures(kernel.rank), num_latent_gps=20
    )
    fit(model, (x, Y))
    assert kernel.kernel.variance.numpy() < 30
    assert np.sqrt(np.mean((model.predict_f(gap)[0] - truth) ** 2)) < 1.5
    assert 0.4 < score(model, gap, truth) < 1.4


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.filterwarnings("ignore::gpflow_nnfeatures.BudgetWarning")
@pytest.mark.parametrize(("scale", "count", "radius"), [(1.5, 99, 2), (3.0, 59, 1)])
def test_a_trained_model_covers_a_wide_or_a_small_hole(scale, count, radius):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (1200, 2))
    root = np.linalg.cholesky(Matern32(1.0, scale)(X) + 1e-3 * np.eye(len(X)))
    Y, is_hole = root @ rng.normal(size=(len(X), 30)), np.linalg.norm(X - 5, axis=1) < radius
    kernel = QuadratureKernel.from_data(X[~is_hole], Matern32(1.0, 2.0), count, seed=0)
    fit(model := gpflow.models.SGPR((X[~is_hole], Y[~is_hole]), kernel, FiniteRankFeatures(count)))
    mean, variance = model.predict_y(X[is_hole])
    squares = np.array((mean - Y[is_hole]) ** 2 / variance)
    assert np.mean(squares < 1.96**2) > 0.9
    assert squares.mean() > 0.4


def seasonal(scale):
    return Matern32(lengthscales=scale) * Periodic(SquaredExponential(), 1.0)


@pytest.mark.slow
@pytest.mark.usefixtures("no_shape_checks")
@pytest.mark.parametrize(
    ("exact", "start", "count", "rule"),
    [(seasonal(1.5), seasonal(2.0), 40, "auto"), (Matern32(1.0, 0.5), Matern32(), 24, "sobol")],
)
@pytest.mark.filterwarnings("ignore::gpflow_nnfeatures.BudgetWarning")
def test_periods_and_drawn_nodes_are_not_too_sure_in_a_gap_either(exact, start, count, rule):
    (x, Y), (gap, truth) = draws_around_a_gap(exact)
    kernel = QuadratureKernel.from_data(x, start, count, rule, seed=0)
    model = gpflow.models.SGPR((x, Y), kernel, FiniteRankFeatures(kernel.rank))
    fit(model)
    assert np.sqrt(np.mean((model.predict_f(gap)[0] - truth) ** 2)) < 2
    assert score(model, gap, truth) < 1.4


@pytest.fixture(scope="module")
def ring():
    """More rows than features, around a hole."""
    rows = np.random.default_rng(0).uniform(-2, 2, (700, 3))
    return rows[np.sum(rows[:, :2] ** 2, 1) > 1.5]


def mixed_terms():
    line = Linear(active_dims=[1]) * Matern52(active_dims=[2])
    return SparseANOVA([[0], [0, 1]], Matern32()) + line + periodic() + White(0.1)


@pytest.fixture(scope="module")
def detailed(ring):
    return QuadratureKernel.from_data(ring, mixed_terms(), 120, "equispaced", seed=0)


def test_the_detail_brings_a_rough_kernel_nearer_to_the_exact_one(ring):
    exact = Matern32(active_dims=[0, 1])
    kernel = QuadratureKernel.from_data(ring, exact, 100, "equispaced", seed=0)
    plain = QuadratureKernel(exact, kernel.basis)
    assert np.std(kernel(ring) - exact(ring)) < 0.7 * np.std(plain(ring) - exact(ring))


def test_with_detail_the_bound_is_valid_everywhere_and_tight_on_the_rows(ring, detailed):
    rows = np.vstack([ring[:40], MIXED, 0.1 * MIXED])
    K, features = detailed(rows).numpy(), detailed.feature_map(rows).numpy()
    np.testing.assert_allclose(np.diag(K), mixed_terms()(rows, full_cov=False))
    assert np.linalg.eigvalsh(K - features @ features.T).min() > 0.1 - 1e-9  # White's variance.
    np.testing.assert_allclose(detailed(rows[None], rows[:5])[0, 5:], K[5:, :5], atol=1e-9)
    features = detailed.feature_map(ring).numpy()
    np.testing.assert_allclose(
        detailed(ring) - features @ features.T, 0.1 * np.eye(len(ring)), atol=1e-9
    )


@pytest.mark.parametrize("kind", ["drawn nodes", "season"])
def test_the_bound_is_valid_off_the_rows_for_the_detail_of_every_term(ring, kind):
    season = Matern32(active_dims=[0]) * Periodic(SquaredExponential(active_dims=[0]), 1.0)
    exact, rule = (season, "auto") if kind == "season" else (Matern32(), "sobol")
    kernel = QuadratureKernel.from_data(ring, exact, 100, rule, seed=0)
    rows = np.vstack([ring[:40], MIXED, 0.1 * MIXED])
    K, features = kernel(rows).numpy(), kernel.feature_map(rows).numpy()
    assert np.abs(K - QuadratureKernel(exact, kernel.basis)(rows)).max() > 1e-3
    np.testing.assert_allclose(np.diag(K), 1)
    assert np.linalg.eigvalsh(K - features @ features.T).min() > -1e-9


def test_enough_features_bridge_a_gap():
    x, grid = with_a_gap(np.random.default_rng(0), 2000), np.linspace(0.1, 9.9, 50)[:, None]
    kernel = QuadratureKernel.from_data(x, SquaredExponential(), 41, "equispaced")
    np.testing.assert_allclose(kernel(grid), SquaredExponential()(grid), atol=1e-6)


@pytest.mark.slow
def test_a_checkpoint_brings_its_own_detail_or_none(ring, detailed, tmp_path):
    def value_and_gradients(kernel, rows):
        with tf.GradientTape() as tape:
            tape.watch(rows)
            loss = tf.reduce_sum(kernel(rows) ** 2)
        found = tape.gradient(loss, [rows, *kernel.trainable_variables])
        return tf.concat([[loss], *(tf.reshape(each, [-1]) for each in found)], 0)

    other = QuadratureKernel.from_data(1.1 * ring, mixed_terms(), 120, "equispaced", seed=1)
    rows, signature = tf.constant(MIXED), [tf.TensorSpec([None, 3], tf.float64)]
    for saved in (detailed, QuadratureKernel(mixed_terms(), detailed.basis)):
        path = tf.train.Checkpoint(saved).write(str(tmp_path / "weights"))
        tf.train.Checkpoint(other).read(path).assert_consumed()
        compiled = tf.function(partial(value_and_gradients, other), signature, jit_compile=True)
        expected = value_and_gradients(saved, rows)
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(compiled(rows), expected, 1e-6, 1e-6)
        for clone in (gpflow.utilities.freeze(other), pickle.loads(pickle.dumps(other))):
            np.testing.assert_allclose(clone(rows), saved(rows), atol=1e-9)
