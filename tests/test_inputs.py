"""Data as people have them give the clean result, or a message that names the cause."""

import gpflow
import numpy as np
import pandas as pd
import pytest
from gpflow.covariances import Kuf
from scipy import sparse

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import as_data, as_matrix
from tests.contract import assert_valid_bound, finite_gradients, regression_data
from tests.pairs import REPRESENTATIVES, Pair

pytestmark = pytest.mark.usefixtures("no_shape_checks")
each_family = pytest.mark.parametrize("pair", REPRESENTATIVES, ids=str)
FORMS = [
    lambda X: pd.DataFrame({"a": X[:, 0].astype(int), "b": pd.array(X[:, 1], "Int64")}),
    lambda X: X.astype(int).tolist(),
    lambda X: np.asfortranarray(X, np.float32),
]


@each_family
def test_tables_lists_integers_and_float32_equal_float64(pair):
    X = np.random.default_rng(0).integers(-2, 3, (20, 2)).astype(float)
    features, kernel = pair.build(X)
    true = Kuf(features, kernel, X)
    for form in FORMS:
        # GPflow's InducingPoints are made only from float64, but ours may be evaluated on any form.
        built = (features, kernel) if "points" in pair.family else pair.build(form(X), width=2)
        np.testing.assert_allclose(Kuf(*built, form(X)), true, rtol=0, atol=1e-13)


@each_family
def test_kernels_and_features_read_booleans_but_no_masked_or_sparse_values(pair):
    X = np.random.default_rng(0).integers(0, 2, (20, 2)).astype(float)
    features, _ = built = pair.build(X)
    kernel = nnf.kernels.ZonalMatern(2)
    table = pd.DataFrame({"a": X[:, 0] > 0, "b": pd.array(X[:, 1] > 0, "boolean")})
    np.testing.assert_array_equal(Kuf(*built, table), Kuf(*built, X))
    np.testing.assert_array_equal(kernel(table), kernel(X))
    table.loc[3, "b"] = pd.NA
    for spoilt in (table, np.ma.masked_array(X, table.isna())):
        assert np.flatnonzero(np.isnan(kernel(spoilt, full_cov=False))).tolist() == [3]
        with pytest.raises(ValueError, match="masked"):
            Kuf(*built, spoilt)
    for call in (kernel, kernel.K, lambda X: Kuf(features, built[1], X)):
        with pytest.raises(ValueError, match=r"sparse.*toarray"):
            call(sparse.csr_matrix(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    "spoil",
    [lambda X: X * [1, 0] + [0, 0.5], lambda X: X[[0, 1] * 10], lambda X: X[:1]],
    ids=["constant column", "duplicated rows", "one row"],
)
@each_family
def test_degenerate_data_give_a_valid_model(pair, spoil):
    X = spoil(regression_data(20, 2)[0])
    features, kernel = pair.build(X)
    model = gpflow.models.SGPR((X, np.sin(X[:, :1])), kernel, features, noise_variance=0.1)
    finite_gradients(model.elbo, model.trainable_variables)
    assert_valid_bound(model)


@pytest.mark.parametrize(("scale", "offset"), [([1, 1e4], 0), (1, [0, 2000]), (1e-6, 0)])
@pytest.mark.parametrize("family", ["learned", "relu", "harmonics", "quadrature"])
def test_unscaled_columns_are_named(family, scale, offset):
    X = regression_data(20, 2)[0] * scale + offset
    with pytest.warns(UserWarning, match="needs standardising.*column [01]"):
        Pair(family, "matern32").build(X)


@pytest.mark.filterwarnings("error")
def test_lengthscales_that_match_the_columns_replace_standardising():
    X, scale = regression_data(30, 2)[0], np.array([1e-5, 1e4])
    values = []
    for unit in (np.ones(2), scale):
        kernel = nnf.kernels.NTK(2, lengthscales=unit)
        values.append(
            Kuf(nnf.NeuronFeatures.from_data(X * unit, kernel, 5, seed=0), kernel, X * unit)
        )
    np.testing.assert_allclose(*values, atol=1e-8)


@each_family
def test_float32_is_refused_with_the_reason(pair):
    float32 = gpflow.config.as_context(gpflow.config.Config(float=np.float32))
    with float32, pytest.raises(TypeError, match=r"needs float64.*set_default_float"):
        pair.build(regression_data(20, 2)[0].astype(np.float32))


def test_a_vector_is_one_column():
    X, Y = as_data((pd.Series([1, 2, 3]), [True, False, True]))
    np.testing.assert_array_equal(np.hstack([X, Y]), [[1, 1], [2, 0], [3, 1]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "table of numbers"),
        (pd.DataFrame({"a": pd.to_datetime(["2020-01-01", None])}), "dates"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}), "missing values"),
        (np.ma.masked_equal([[1, 2], [3, -999]], -999), "row 1, column 1"),
        ([[1, 2], [3]], "table of numbers"),
        (np.zeros((0, 2)), "empty"),
        (np.zeros((2, 2, 2)), "Reshape"),
        (np.array([1j]), "complex"),
    ],
)
def test_what_is_no_matrix_of_numbers_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        as_matrix(values)
