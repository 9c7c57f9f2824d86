"""Any pair, width, hyperparameters and weights: finite, symmetric, and a valid bound."""

import gpflow
import numpy as np
import pytest
from gpflow.covariances import Kuu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.contract import assert_valid_bound, finite_gradients, regression_data
from tests.pairs import PAIRS

pytestmark = pytest.mark.usefixtures("no_shape_checks")


@pytest.mark.slow
@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
@given(
    pair=st.sampled_from(PAIRS),
    columns=st.sampled_from([2, 3, 5, 12, 60]),
    count=st.integers(6, 24),
    spread=st.sampled_from([0.1, 1.0, 3.0]),
    seed=st.integers(0, 2**16),
)
def test_any_parameters_give_a_valid_bound(pair, columns, count, spread, seed):
    rng = np.random.default_rng(seed)
    X, Y = regression_data(20, columns, seed, pair.on_sphere)
    X = pair.rows(X)
    X[1] = X[0]
    features, kernel = pair.build(X, count + columns * pair.kernel.endswith("+linear"))
    for variable in kernel.trainable_variables:
        variable.assign_add(rng.uniform(-1, 2, variable.shape))
    if (
        not isinstance(features, gpflow.inducing_variables.InducingPoints)
        and "points" not in pair.family
    ):
        for variable in features.trainable_variables:
            step = spread * rng.standard_normal(variable.shape)
            if variable.shape.rank == 2:
                step[:, list(getattr(features, "index_columns", []))] = 0
            variable.assign_add(step)
    model = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)
    gram = Kuu(features, kernel).numpy()
    np.testing.assert_allclose(gram, gram.T, atol=1e-10)
    finite_gradients(model.elbo, model.trainable_variables)
    assert_valid_bound(model)
