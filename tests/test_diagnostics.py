import gpflow
import matplotlib.pyplot as plt
import numpy as np
import pytest
from gpflow.covariances import Kuu

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import plotting
from tests.contract import nystrom, regression_data
from tests.pairs import REPRESENTATIVES, Pair

X, Y = regression_data(40, 2)


def sgpr(features, kernel, X=X):
    return gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.05)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("pair", [*REPRESENTATIVES, Pair("learned", "ntk+se+constant")], ids=str)
def test_figures_match_dense_algebra(pair, capsys):
    features, kernel = pair.build(X)
    report = nnf.diagnose(sgpr(features, kernel), X.tolist())
    prior, explained = np.trace(kernel(X)), np.trace(nystrom(features, kernel, X))
    assert report.explained_share == pytest.approx(explained / prior)
    assert report.cost_per_row * len(X) == pytest.approx((prior - explained) / (2 * 0.05), abs=1e-8)
    gram = Kuu(features, kernel, jitter=1e-6)
    assert report.condition_number == pytest.approx(np.linalg.cond(gram), rel=1e-4)
    assert f"{report.explained_share:.3%}" in capsys.readouterr().out


def test_missing_degrees_and_truncation_are_reported():
    relu = nnf.NeuronFeatures(X[:10], None, "relu", max_degree=6)
    report = nnf.diagnose(sgpr(relu, nnf.kernels.ZonalMatern(2, chordal_lengthscale=0.3)), X)
    assert (report.kernel_lacks, report.activation_lacks) == (set(), {3, 5, 7, 8})
    assert "misses degrees" in str(report)
    # Without even degrees a ReLU is t/2, at an angle of 45° to itself.
    with pytest.warns(UserWarning, match="share only"):
        report = nnf.diagnose(sgpr(relu, nnf.kernels.NNGP(2, "erf")), X)
    assert report.kernel_lacks == {0, 2, 4, 6, 8}
    assert report.truncation_error == pytest.approx(np.sqrt(0.5), abs=0.01)
    assert report.num_redundant == 8


def test_collapse_to_noise_is_named():
    features, kernel = Pair("learned", "matern32").build(X)
    kernel.variance.assign(1e-6)
    assert "pure noise" in str(nnf.diagnose(sgpr(features, kernel), X))


def test_classifiers_and_several_outputs():
    features, kernel = Pair("learned", "se").build(X, 3)
    single = nnf.diagnose(sgpr(features, kernel), X)
    model = gpflow.models.SVGP(
        gpflow.kernels.SharedIndependent(kernel, 2),
        gpflow.likelihoods.Bernoulli(),
        gpflow.inducing_variables.SharedIndependentInducingVariables(features),
        num_latent_gps=2,
    )
    assert nnf.diagnose(model, X).cost_per_row is None
    report = nnf.diagnose(model, X, X > 0)
    assert report.explained_share == pytest.approx(single.explained_share)
    assert 0 < report.cost_per_row < 2 * 1.5 * (1 - single.explained_share)
    model.likelihood = gpflow.likelihoods.Gaussian([0.05, 0.1])
    assert nnf.diagnose(model, X).cost_per_row == pytest.approx(1.5 * single.cost_per_row)


def test_the_spectrum_plot_shows_known_series():
    model = sgpr(nnf.NeuronFeatures(X[:2], None, "cos"), nnf.kernels.ExpDotProduct())
    kernel, activation = plotting.plot_spectrum(model, 3).containers
    np.testing.assert_allclose(kernel.datavalues, np.array([6, 6, 3, 1]) / 16)
    np.testing.assert_allclose(activation.datavalues, [2 / 3, np.nan, 1 / 3, np.nan], atol=1e-6)


def test_an_untrained_learned_activation_is_drawn_as_tau():
    model = sgpr(*Pair("learned", "zonal-se").build(X))
    ax = plt.subplots()[1]
    assert plotting.plot_activations(model, 3, ax) is ax
    t, curve = ax.lines[2].get_data()
    np.testing.assert_allclose(curve, np.exp((t - 1) / 0.7**2))
    assert len(plotting.plot_spectrum(model).containers) == 2


def test_node_plots():
    positive, negative = plotting.plot_nodes(nnf.quadrature.sparse_grid(2, 3)).collections
    assert len(positive.get_offsets()) + len(negative.get_offsets()) == 29
    features, _ = Pair("quadrature", "se").build(X)
    assert len(plotting.plot_nodes(features).collections[0].get_offsets()) == features.num_inducing
    _, kernel = Pair("quadrature", "rule:se").build(X[:, :1])
    assert plotting.plot_nodes(kernel).collections[0].get_offsets()[:, 1].sum() == pytest.approx(
        1.5
    )


def test_fit_plots_draw_the_predictive_mean():
    model = sgpr(*Pair("learned", "se").build(X[:, :1]), X[:, :1])
    x, mean = plotting.plot_fit(model, X[:, 0], Y[:, 0]).lines[0].get_data()
    np.testing.assert_allclose(mean, model.predict_f(x[:, None])[0][:, 0])
    model = sgpr(*Pair("learned", "se").build(X))
    mesh = plotting.plot_fit(model, X, Y).collections[0]
    corner = mesh.get_coordinates()[0, -1].data[None]
    assert mesh.get_array()[0, -1] == pytest.approx(float(model.predict_f(corner)[0][0, 0]))
    with pytest.raises(ValueError, match="1 or 2 columns"):
        plotting.plot_fit(model, np.eye(3), np.ones(3))


def test_draws_from_the_model_itself_are_calibrated():
    model, rows = sgpr(*Pair("learned", "se").build(X)), regression_data(5000, 2)[0]
    mean, variance = model.predict_y(rows)
    targets = np.random.default_rng(1).normal(mean, np.sqrt(variance))
    nominal, observed = plotting.plot_calibration(model, rows, targets).lines[0].get_data()
    np.testing.assert_allclose(observed, nominal, atol=0.025)
