import numpy as np
import pytest
from gpflow.kernels import Matern32

from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.streaming import collect_statistics


@pytest.fixture(scope="session")
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=600)
    return X, y[:, None]


@pytest.fixture(scope="session")
def kernel():
    return SparseANOVA([[0], [1, 2]], Matern32())


@pytest.fixture(scope="session")
def statistics(data, kernel):
    return collect_statistics(data, kernel, 80)


@pytest.fixture(scope="session")
def assert_same():
    def check(found, expected):
        assert found.basis == expected.basis
        assert found.count == expected.count
        for name in ("weight", "gram", "feature_sums", "mean", "projections", "squares"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-12, 1e-10)

    return check
