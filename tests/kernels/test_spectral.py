import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow import kernels
from scipy import integrate, special

from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.spectral import SPECTRA, SpectralMeasure

STOCK = [kind() for kind in SPECTRA] + [kernels.RationalQuadratic(alpha=a) for a in (3.0, 500.0)]


def log_density(kernel, frequencies, dim, convert=np.asarray):
    ones = np.ones(len(frequencies))
    alpha = float(kernel.alpha.numpy()) if hasattr(kernel, "alpha") else 1.0
    arguments = (ones.astype(int) - 1, frequencies**2, dim * ones, alpha * ones)
    return np.asarray(SpectralMeasure(kernel, dim).log_density(*map(convert, arguments)))


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("kernel", STOCK, ids=lambda k: type(k).__name__)
def test_density_is_the_fourier_transform_of_the_stock_kernel(kernel, dim):
    # The radial transform, tapered so that heavy tails converge.
    r, frequencies = np.linspace(1e-9, 1500, 150_001), np.array([0.4, 1.0, 2.5])
    values = kernel.K_r2(tf.constant(r**2)).numpy() * np.exp(-((r / 600) ** 4))
    waves = [np.cos, special.j0, lambda z: np.sin(z) / z][dim - 1](np.outer(frequencies, r))
    expected = np.log(integrate.simpson(values * r ** (dim - 1) * waves, x=r))
    found = log_density(kernel, frequencies, dim)
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-5)
    np.testing.assert_allclose(log_density(kernel, frequencies, dim, tf.constant), found)


def test_terms_follow_columns_lengthscales_and_sums():
    anova = SparseANOVA([[1, 0], [2]], kernels.Matern12(5.0, [6.0, 7.0]), active_dims=slice(1, 4))
    anova.kernel.variance.assign([5.0, 8.0])
    kernel = (
        kernels.Matern32(2.0, 0.5, active_dims=[0])
        + kernels.White()
        + kernels.RationalQuadratic(3.0, [1.5, 2.5], 9.0, active_dims=[2, 1])
        + anova
    )
    measure = SpectralMeasure(kernel, 4)
    values = measure.values().numpy()
    np.testing.assert_allclose(values[measure.variance], [2, 3, 5, 8])
    np.testing.assert_allclose(
        values[measure.lengthscales] * measure.sees,
        [[0.5, 0, 0, 0], [0, 2.5, 1.5, 0], [0, 7, 6, 0], [0, 0, 0, 6]],
    )
    assert measure.spectrum(1, values).alpha == pytest.approx(9)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.Linear(), "No spectral measure"),
        (kernels.Cosine(), "No spectral measure"),
        (kernels.Matern32() * kernels.Matern32(), "No spectral measure"),
        (SparseANOVA([[0]], kernels.Linear()), "No spectral measure"),
        (kernels.White(), "White alone"),
        (kernels.Matern32(active_dims=[3]), "out of range"),
        (SparseANOVA([[3]], gpflow.kernels.Matern32()), "out of range"),
        (kernels.Matern32(lengthscales=[1, 2]), "3 columns where 2"),
    ],
)
def test_other_kernels_are_refused(kernel, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SpectralMeasure(kernel, 3)


def test_a_method_that_is_replaced_on_one_kernel_is_refused():
    kernel = gpflow.kernels.Matern32()
    kernel.K_r = lambda r: kernel.variance / (1 + r)
    with pytest.raises(TypeError, match="redefines K_r"):
        SpectralMeasure(kernel, 2)
