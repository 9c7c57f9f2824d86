import gpflow
import numpy as np
import pytest
import tensorflow as tf
from gpflow import kernels
from scipy import integrate, special

from gpflow_nnfeatures.kernels.anova import SparseANOVA
from gpflow_nnfeatures.kernels.fourier.structure import Structure, log_harmonics
from gpflow_nnfeatures.kernels.fourier.terms import SPECTRUM_OF

STOCK = [kind() for kind in SPECTRUM_OF] + [
    kernels.RationalQuadratic(alpha=a) for a in (3.0, 500.0)
]


def log_density(kernel, frequencies, dim, convert=np.asarray):
    measure, count = Structure(kernel, dim), len(frequencies)
    squares = np.outer(frequencies**2, np.ones(dim) / dim)
    arguments = (
        measure.scales.values(),
        np.zeros(count, int),
        squares,
        np.full((count, 1), 1.0 * dim),
    )
    return np.asarray(measure.log_densities(*map(convert, arguments), None))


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


@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_harmonics_of_the_periodic_squared_exponential_are_bessel_functions(convert):
    measure = Structure(kernels.Periodic(kernels.RBF(lengthscales=0.2)), 1)
    harmonics, values = np.arange(-3.0, 12), measure.scales.values()
    found = log_harmonics(measure.cycles[0].factor, convert(values), convert(harmonics))
    np.testing.assert_allclose(np.exp(found), special.ive(harmonics, 1 / 0.4**2), atol=2e-12)


def test_terms_follow_columns_lengthscales_and_sums():
    anova = SparseANOVA([[1, 0], [2]], kernels.Matern12(5.0, [6.0, 7.0]), active_dims=slice(1, 4))
    anova.kernel.variance.assign([5.0, 8.0])
    kernel = (
        kernels.Matern32(2.0, 0.5, active_dims=[0])
        + kernels.White()
        + kernels.RationalQuadratic(3.0, [1.5, 2.5], 9.0, active_dims=[2, 1])
        + anova
    )
    measure = Structure(kernel, 4)
    values = measure.scales.values().numpy()
    np.testing.assert_allclose(np.exp(measure.log_variances(np.log(values))), [2, 3, 5, 8])
    np.testing.assert_allclose(
        values[measure.lengthscales] * measure.has_lengthscale,
        [[0.5, 0, 0, 0], [0, 2.5, 1.5, 0], [0, 7, 6, 0], [0, 0, 0, 6]],
    )
    assert measure.terms[1].stationary[0].spectrum_at(values).alpha == pytest.approx(9)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.Polynomial(), "No spectral measure"),
        (kernels.Cosine() * kernels.White(), "No spectral measure"),
        (kernels.Periodic(kernels.Matern32()), "one column as `active_dims`"),
        (SparseANOVA([[0]], kernels.RBF()) * SparseANOVA([[1]], kernels.RBF()), "one SparseANOVA"),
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
        Structure(kernel, 3)


def test_a_method_that_is_replaced_on_one_kernel_is_refused():
    kernel = gpflow.kernels.Matern32()
    kernel.K_r = lambda r: kernel.variance / (1 + r)
    with pytest.raises(TypeError, match="redefines K_r"):
        Structure(kernel, 2)
