import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from gpflow.kernels import RBF, Linear, Matern32, Periodic

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import plotting

pytestmark = pytest.mark.usefixtures("no_shape_checks")
rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (5000, 8))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_many_rows_do_not_bury_the_map():
    y = X[:, 0] * X[:, 1] + X[:, 2] / 9
    ax = plotting.plot_fit(nnf.fit_streaming((X[:, :2], y), RBF(), 50), X[:, :2], y)
    assert len(ax.collections[-1].get_offsets()) == 300


@pytest.mark.parametrize(
    ("subsets", "labels"),
    [([[0], [7], [0, 3]], "0 3"), ([[5], [7]], "5 7"), ([[6]], "6 weight")],
)
def test_nodes_are_drawn_in_columns_that_they_use(subsets, labels):
    anova = nnf.kernels.SparseANOVA(subsets, Matern32())
    ax = plotting.plot_nodes(nnf.kernels.QuadratureKernel.from_data(X, anova, 60, "equispaced"))
    assert [ax.get_xlabel().split()[-1], ax.get_ylabel().split()[-1]] == labels.split()
    assert np.ptp(ax.collections[0].get_offsets(), axis=0).all()


def test_each_term_gets_a_panel_that_shows_its_effect():
    hours = np.arange(600)
    table = pd.DataFrame(X[:600, :3], columns=list("abc"))
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")
    y = np.sin(2 * np.pi * hours / 24) + table.a * table.b + 2 * table.c + X[:600, 7] / 9
    kernel = Periodic(RBF(active_dims=[3])) + RBF(active_dims=[0, 1]) + Linear(active_dims=[2])
    model = nnf.fit_streaming((table, y), kernel + RBF(active_dims=[0, 1, 2]), 200)
    daily, pair, slope, wide = plotting.plot_terms(model, table)
    assert [ax.get_xlabel() for ax in (daily, pair, slope, wide)] == ["when", "a", "c", "a"]
    days, effect = daily.lines[0].get_data()
    assert np.ptp(days) == pytest.approx(2)
    np.testing.assert_allclose(effect, np.sin(2 * np.pi * days), atol=0.03)
    assert len(wide.lines[0].get_xdata()) == 600
    with pytest.raises(ValueError, match="needs 4 panels"):
        plotting.plot_terms(model, table, axes=plt.subplots(2)[1])
