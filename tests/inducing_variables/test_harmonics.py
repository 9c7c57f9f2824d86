import gpflow
import numpy as np
import pytest
from gpflow.covariances import Kuf, Kuu

from gpflow_nnfeatures import SphericalHarmonicFeatures, kernels
from tests.contract import nystrom, regression_data, residual_eigenvalue


def test_all_harmonics_of_a_finite_spectrum_rebuild_the_kernel():
    X, kernel = regression_data(20, 3)[0], kernels.ZonalSpectrum(3, 3, lengthscales=[1, 2, 3])
    features = SphericalHarmonicFeatures.from_data(X, kernel, 1 + 4 + 9 + 16)
    np.testing.assert_allclose(nystrom(features, kernel, X), kernel(X), atol=1e-12)
    with pytest.raises(ValueError, match=r"rank 30.*not 31"):
        SphericalHarmonicFeatures.from_data(X, kernel, 31)


@pytest.mark.parametrize(("columns", "count"), [(1, 1), (1, 301), (2, 50), (30, 100), (784, 900)])
def test_any_count_in_any_dimension(columns, count):
    X, kernel = regression_data(15, columns)[0], kernels.ZonalMatern(columns)
    features = SphericalHarmonicFeatures.from_data(X, kernel, count)
    assert Kuf(features, kernel, X).shape == (count, 15)
    np.testing.assert_array_equal(Kuu(features, kernel, jitter=1e-6), np.eye(count))
    assert residual_eigenvalue(features, kernel, X) > -1e-10


def test_on_the_circle_the_residual_vanishes_even_for_a_rough_kernel():
    X, kernel = regression_data(15, 1)[0], kernels.NTK(1)
    Q = nystrom(SphericalHarmonicFeatures.from_data(X, kernel, 401), kernel, X)
    assert np.all(np.diag(Q) > 0.998 * kernel(X, full_cov=False))


def test_degrees_that_the_kernel_lacks_are_skipped():
    X = regression_data(5, 2)[0]
    relu = SphericalHarmonicFeatures.from_data(X, kernels.NNGP(2), 12)
    erf = SphericalHarmonicFeatures.from_data(X, kernels.NNGP(2, "erf"), 12)
    assert relu.counts.tolist() == [1, 3, 5, 0, 3]
    assert erf.counts.tolist() == [0, 3, 0, 7, 0, 2]


@pytest.mark.parametrize(
    ("count", "counts"), [(1, [1]), (14, [1, 4, 9]), (15, [1, 4, 9, 1]), (30, [1, 4, 9, 16])]
)
def test_the_kernel_for_a_count_stops_at_the_top_degree(count, counts):
    X = regression_data(20, 3)[0]
    kernel, features = SphericalHarmonicFeatures.with_kernel(X, count)
    assert features.counts.tolist() == counts
    assert kernel.max_degree == max(len(counts) - 1, 1)
    is_whole = np.allclose(nystrom(features, kernel, X), kernel(X), atol=1e-12)
    assert is_whole == (count in (14, 30))


def test_refusals():
    with pytest.raises(ValueError, match="at most 129"):
        SphericalHarmonicFeatures.with_kernel(np.arange(5), 130)
    with pytest.raises(TypeError, match="need a zonal kernel"):
        SphericalHarmonicFeatures.from_data(np.eye(2), gpflow.kernels.SquaredExponential(), 3)
    with pytest.raises(ValueError, match="has 3 harmonics of degree 1, not 4"):
        Kuu(SphericalHarmonicFeatures(2, [1, 4]), kernels.NTK(2))
