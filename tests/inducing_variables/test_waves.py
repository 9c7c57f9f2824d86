import copy
import pickle
from functools import cache

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Matern32, SquaredExponential, White

from gpflow_nnfeatures import NeuronFeatures, kernels, quadrature
from gpflow_nnfeatures.inducing_variables.base import Features
from gpflow_nnfeatures.inducing_variables.nystrom import explained_share
from gpflow_nnfeatures.inducing_variables.waves import QuadratureFeatures
from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.fourier.kernel import QuadratureKernel
from tests.contract import assert_valid_bound, exact_evidence, residual_eigenvalue

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = np.sin(X[:, :1]) + 0.1 * rng.normal(size=(60, 1))

KERNELS = {
    "windowed": lambda: SquaredExponential(2.0, [1.0, 2.0], active_dims=[2, 0]),
    "exp": lambda: kernels.ExpDotProduct(variance=0.5, lengthscales=2.5),
    "cosh": lambda: kernels.CoshDotProduct(lengthscales=2.5),
    "zonal": lambda: kernels.ZonalMatern(3),
    "arc cosine": lambda: gpflow.kernels.ArcCosine(1),
    "anova": lambda: SparseANOVA([[0], [0, 1], [1, 2]], SquaredExponential()),
    "anova, exp": lambda: SparseANOVA([[0], [1, 2]], kernels.ExpDotProduct(lengthscales=2.0), True),
    "anova, zonal": lambda: SparseANOVA([[0, 1], [1, 2]], kernels.ZonalSquaredExponential(2)),
    "finite rank": lambda: QuadratureKernel.from_data(X, Matern32(), 40, seed=0),
    "sum": lambda: (
        SquaredExponential(active_dims=[0]) + SquaredExponential(active_dims=[1, 2]) + White(0.01)
    ),
}


@cache
def pair(name):
    kernel = KERNELS[name]()
    return kernel, QuadratureFeatures.from_data(X, kernel, 24, "sobol", seed=0)


def sgpr(kernel, features, data=(X, Y), noise=0.1):
    return gpflow.models.SGPR(data, kernel, features, noise_variance=noise)


@pytest.mark.parametrize("name", KERNELS)
def test_the_bound_is_true_near_and_far_and_after_any_training(name):
    kernel, features = copy.deepcopy(pair(name))
    assert isinstance(features, QuadratureFeatures) and 20 <= features.num_inducing <= 24
    np.testing.assert_allclose(np.diag(Kuu(features, kernel)), 1)
    model = sgpr(kernel, features)
    assert_valid_bound(model)
    rng = np.random.default_rng(0)
    if name == "cosh":
        gpflow.set_trainable(features, True)  # Centres and phases must not break the symmetry.
    for variable in model.trainable_variables:
        variable.assign_add(0.3 * rng.normal(size=variable.shape))
    assert residual_eigenvalue(features, kernel, np.vstack([X, 2.5 * X[:20]])) > -1e-7


@pytest.mark.slow
@pytest.mark.parametrize("name", ["anova", "anova, zonal"])
def test_traced_values_and_gradients_match_eager_ones(name):
    kernel, features = pair(name)
    variables = kernel.trainable_variables + features.trainable_variables

    def loss(rows):
        with tf.GradientTape() as tape:
            value = tf.reduce_sum(Kuu(features, kernel) @ Kuf(features, kernel, rows) ** 3)
        return [value, *map(tf.convert_to_tensor, tape.gradient(value, variables))]

    signature = [tf.TensorSpec([None, 3], tf.float64)]
    traced = tf.function(loss, signature, autograph=False)
    for ours, expected in zip(traced(X), loss(X), strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(ours, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("name", ["windowed", "zonal", "anova", "finite rank", "sum"])
def test_pickling_and_freezing_keep_the_covariances(name):
    kernel, features = pair(name)
    for copied in (pickle.loads(pickle.dumps(features)), gpflow.utilities.freeze(features)):
        np.testing.assert_allclose(Kuf(copied, kernel, X), Kuf(features, kernel, X), atol=1e-13)


def test_a_checkpoint_restores_random_nodes(tmp_path):
    kernel, features = pair("windowed")
    other = QuadratureFeatures.from_data(X + 1, kernel, 24, "random", seed=1)
    tf.train.Checkpoint(other).read(tf.train.Checkpoint(features).write(str(tmp_path / "saved")))
    np.testing.assert_array_equal(Kuf(other, kernel, X), Kuf(features, kernel, X))


def test_windowed_covariances_are_the_integrals_that_define_them():
    kernel = SquaredExponential(1.7, [0.8, 1.5])
    features = QuadratureFeatures.from_data(X[:, :2] + 3, kernel, 7, "random", seed=0)
    nodes, phases, centre, window = (
        p.numpy()[0] for p in (features.nodes, features.phases, features.centre, features.window)
    )
    grid = quadrature.dense_grid(2, 40)
    points = centre + window * grid.nodes
    functionals = grid.weights * np.cos(nodes @ grid.nodes.T + phases[:, None])
    gram = functionals @ kernel(points).numpy() @ functionals.T
    norms = np.sqrt(np.diag(gram))[:, None]
    np.testing.assert_allclose(Kuu(features, kernel), gram / norms / norms.T, atol=1e-7)
    expected = functionals @ kernel(points, X[:, :2] + 3).numpy() / norms
    np.testing.assert_allclose(Kuf(features, kernel, X[:, :2] + 3), expected, atol=1e-7)


@pytest.mark.parametrize("kernel", [kernels.ExpDotProduct(), kernels.CoshDotProduct()])
def test_dot_product_gram_is_the_inner_product_of_taylor_series(kernel):
    features = QuadratureFeatures.from_data(0.5 * X[:, :1] + 0.3, kernel, 5, "dense")
    # ⟨f, g⟩ = Σ n!·fₙ·gₙ. The values are entire, so a Chebyshev fit recovers the series.
    x = 3 * np.cos(np.linspace(0, np.pi, 200))
    values = Kuf(features, kernel, x[:, None]).numpy()
    fits = [np.polynomial.Chebyshev.fit(x, row, 30) for row in values]
    series = np.array([fit.convert(kind=np.polynomial.Polynomial).coef[:22] for fit in fits])
    factorials = np.cumprod([1.0, *range(1, 22)])
    np.testing.assert_allclose(Kuu(features, kernel), series * factorials @ series.T, atol=1e-3)


def test_a_narrow_window_turns_dot_product_waves_into_plain_neurons():
    kernel, features = copy.deepcopy(pair("exp"))
    W = features.nodes.numpy()[0] / 2
    features.window.assign(np.full((1, 3), 2.5e-6))
    features.nodes.assign(1e6 * W[None])
    features.centre.assign(np.zeros((1, 3)))
    neurons = NeuronFeatures(W, features.phases.numpy()[0], "cos")
    np.testing.assert_allclose(Kuf(features, kernel, X), Kuf(neurons, kernel, X), atol=1e-8)


def test_a_window_beats_plain_neurons_of_any_scale_under_a_dot_product_kernel():
    kernel, x = kernels.ExpDotProduct(lengthscales=1.7), X[:, :2]
    features = QuadratureFeatures.from_data(x, kernel, 64, "equispaced")
    W, b = features.nodes.numpy()[0], features.phases.numpy()[0]
    neurons = (NeuronFeatures(scale * W, b, "cos") for scale in np.geomspace(0.03, 3, 9))
    plain = max(explained_share(layer, kernel, x) for layer in neurons)
    assert 100 * (1 - explained_share(features, kernel, x)) < 1 - plain


class NaivePlugIn(Features):
    """The true kernel with Kuu = I and Kuf = z(x)."""

    rule = quadrature.dense_grid(1, 9).merged()
    num_inducing = 9

    def gram(self, kernel):
        return tf.eye(9, dtype=tf.float64)

    def evaluate(self, kernel, X):
        return tf.constant(self.rule.features(X.numpy()).T)


def test_the_contract_catches_the_naive_plug_in():
    x, kernel, features = np.linspace(0, 12, 80)[:, None], SquaredExponential(), NaivePlugIn()
    model = sgpr(kernel, features, (x, np.sin(features.rule.nodes[1] * x)), 0.01)
    np.testing.assert_allclose(np.square(Kuf(features, kernel, x)).sum(0), 1)  # Looks perfect.
    assert residual_eigenvalue(features, kernel, x) < -1
    assert model.elbo() > exact_evidence(model) + 5
    with pytest.raises(AssertionError):
        assert_valid_bound(model)


@pytest.mark.parametrize(
    ("dim", "rows", "extent", "count", "nats"), [(1, 500, 20, 40, 1), (2, 1000, 8, 256, 5)]
)
def test_windowed_features_come_close_to_the_evidence(dim, rows, extent, count, nats):
    rng, kernel = np.random.default_rng(0), SquaredExponential()
    x = rng.uniform(0, extent, (rows, dim))
    y = np.linalg.cholesky(kernel(x) + 0.01 * np.eye(rows)) @ rng.normal(size=(rows, 1))
    model = sgpr(kernel, QuadratureFeatures.from_data(x, kernel, count, seed=0), (x, y), 0.01)
    assert 0 <= exact_evidence(model) - model.elbo() < nats


@pytest.mark.parametrize(
    "kernel", [kernels.ExpDotProduct(lengthscales=2.0), kernels.ZonalMatern(2)]
)
def test_the_gap_falls_with_more_features(kernel):
    x = X[:, :2]
    models = [
        sgpr(kernel, QuadratureFeatures.from_data(x, kernel, count, "equispaced"), (x, Y))
        for count in (8, 64)
    ]
    few, many = (exact_evidence(model) - model.elbo() for model in models)
    assert 0 <= many < few / 5


@pytest.mark.parametrize("rule", quadrature.RULES)
def test_every_rule_gives_useful_waves(rule):
    kernel = SquaredExponential(lengthscales=2.0)
    features = QuadratureFeatures.from_data(X, kernel, 30, rule, seed=0)
    assert features.rules == (rule,) and features.num_inducing <= 30
    assert 0.95 < explained_share(features, kernel, X) <= 1


def test_a_kernel_without_odd_degrees_gets_few_sines():
    features = pair("arc cosine")[1]
    assert np.count_nonzero(features.phases) == 4


def test_a_whole_finite_rank_basis_is_exact_and_a_part_keeps_its_sines():
    kernel = QuadratureKernel.from_data(X[:, :1], SquaredExponential(), 31, "equispaced")
    model = sgpr(kernel, QuadratureFeatures.from_data(X[:, :1], kernel, 1000), (X[:, :1], Y))
    assert float(model.elbo()) == pytest.approx(exact_evidence(model), abs=1e-3)
    assert (
        explained_share(QuadratureFeatures.from_data(X[:, :1], kernel, 15), kernel, X[:, :1]) > 0.99
    )


def test_the_graph_does_not_grow_with_the_number_of_subsets():
    def size(length):
        kernel = SparseANOVA(quadrature.sliding_windows(length, 2), SquaredExponential())
        rows = np.random.default_rng(0).normal(size=(30, length))
        features = QuadratureFeatures.from_data(rows, kernel, 3 * (length - 1), "equispaced")
        function = tf.function(lambda x: Kuf(features, kernel, x), autograph=False)
        operations = function.get_concrete_function(rows).graph.get_operations()
        assert not any("While" in operation.type for operation in operations)
        return len(operations)

    assert size(120) == size(10)


def test_units_offsets_constant_columns_and_containers_change_nothing():
    def elbo(rows, lengthscales):
        kernel = SquaredExponential(lengthscales=lengthscales)
        features = QuadratureFeatures.from_data(rows, kernel, 15, "dense")
        return float(sgpr(kernel, features, (np.asarray(rows), Y)).elbo())

    raw = pd.DataFrame({"a": 1e9 + 1e4 * X[:, 0], "b": 0.1, "c": 1e-4 * X[:, 1]})
    assert elbo(raw, [1e4, 1.0, 1e-4]) == pytest.approx(elbo(X[:, :2], 1.0), abs=1e-5)


@pytest.mark.parametrize("name", ["windowed", "cosh", "zonal"])
@pytest.mark.parametrize(("rows", "count"), [(1, 10), (60, 1)])
def test_one_row_or_feature(name, rows, count):
    kernel = KERNELS[name]()
    features = QuadratureFeatures.from_data(X[:rows], kernel, count, "equispaced")
    assert features.num_inducing <= count
    assert residual_eigenvalue(features, kernel, X) > -1e-7
    assert explained_share(features, kernel, X[:rows, kernel.active_dims]) > 0.05


@pytest.mark.parametrize(
    "kernel",
    [
        Matern32(),
        gpflow.kernels.Polynomial(),
        kernels.PowerSeries([1.0, 1.0]),
        SquaredExponential() * SquaredExponential(),
        SparseANOVA([[0], [1]], Matern32()),
    ],
)
def test_other_kernels_are_refused_with_a_remedy(kernel):
    with pytest.raises(TypeError, match=r"no bound.*With this kernel use"):
        QuadratureFeatures.from_data(X, kernel, 10)


@pytest.mark.parametrize(
    ("made_for", "used_with"),
    [
        ("exp", "cosh"),
        ("exp", "zonal"),
        ("zonal", "exp"),
        ("exp", "anova"),
        ("anova, zonal", "anova, exp"),
        ("anova", "exp"),
        ("exp", "finite rank"),
        ("finite rank", "exp"),
    ],
)
def test_features_refuse_a_kernel_that_they_cannot_bound(made_for, used_with):
    with pytest.raises(TypeError, match="no bound"):
        Kuu(pair(made_for)[1], pair(used_with)[0])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("exp", {"rule": "best"}, "rule must be"),
        ("exp", {"num_inducing": 0}, "num_inducing must be"),
        ("exp", {"num_inducing": 10**6}, "stops at 4,096"),
        ("anova", {"num_inducing": 2}, "at least 3"),
        ("anova", {"X": X[:, :2]}, "out of range"),
        ("zonal", {"X": X[:, :2]}, "2 columns"),
        ("exp", {"X": X * np.nan}, "NaN"),
    ],
)
def test_bad_arguments_are_refused(name, settings, message):
    with pytest.raises(ValueError, match=message):
        QuadratureFeatures.from_data(
            **{"X": X, "kernel": KERNELS[name](), "num_inducing": 9, **settings}
        )
