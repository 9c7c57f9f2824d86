"""Mauna Loa CO2, six years ahead: `fit_streaming` on the raw dates, beside stock GPR.

"Gap" is the largest distance from the mean of the exact GP with our hyperparameters, in its
standard deviations, and "ratio" the largest factor between the two standard deviations. Both are
over a quarter of the data's range beyond each end. The evidence is that exact GP's.
"""

import time
import warnings
from typing import Any

import gpflow
import numpy as np
import pandas as pd
from gpflow.kernels import RBF, Kernel, Linear, Matern32, Matern52, Periodic
from statsmodels.datasets import co2, elec_equip, elnino

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import Array

from .common import print_table, rmse

YEAR = nnf.as_days(pd.Timedelta(days=365.2425))
HEADERS = ["From", "Model", "Seconds", "RMSE", "Coverage", "Evidence", "Gap", "Ratio"]


def seasonal(year: float) -> Kernel:
    """Two terms for the trend and for what is irregular, and a season that changes slowly."""
    return RBF() + Matern32() + RBF() * Periodic(RBF(), year)


def started() -> Kernel:
    """For GPR, in years: with the parts that our fit gives the terms, and sizes to suit."""
    kernel = seasonal(1.0)
    irregular, trend, season = kernel.kernels
    for part, variance, years in [
        (irregular, 0.2, 0.2),
        (trend, 2500, 60),
        (season.kernels[0], 5, 100),
    ]:
        part.variance.assign(variance)
        part.lengthscales.assign(years)
    return kernel


def scores(y: pd.Series, mean: Any, variance: Any) -> list[Any]:
    errors = y.to_numpy() - np.ravel(mean)
    return [rmse(errors, 0), f"{np.mean(np.abs(errors) < 1.96 * np.sqrt(np.ravel(variance))):.0%}"]


def beside_exact(model: Any, X: Array, y: Any, rows: Array) -> list[float]:
    data = X, np.reshape(np.asarray(y), (-1, 1))
    exact = gpflow.models.GPR(
        data, model.kernel.kernel, model.mean_function, likelihood=model.likelihood
    )
    (mean, variance), (true_mean, true_variance) = model.predict_y(rows), exact.predict_y(rows)
    gap = np.max(np.abs(mean - true_mean) / np.sqrt(true_variance))
    ratio = np.exp(np.abs(np.log(variance / true_variance)).max() / 2)
    return [float(exact.log_marginal_likelihood()), gap, ratio]


def beyond(x: Array) -> Array:
    steps = np.ptp(x) * np.r_[0, np.geomspace(3e-4, 0.25, 60)]
    return np.r_[x.min() - steps, x.max() + steps]


def ours(past: pd.Series, future: pd.Series, num_features: int) -> list[Any]:
    start = time.process_time()
    model = nnf.fit_streaming((past.index, past), seasonal(YEAR), num_features)
    seconds, X = time.process_time() - start, nnf.as_days(past.index)[:, None]
    exact = beside_exact(model, X, past, beyond(X)[:, None])
    return [seconds, *scores(future, *model.predict_y(future.index)), *exact]


def learned(past: pd.Series) -> Kernel:
    """For GPR, in years: the kernel of our fit with 1,024 features."""
    return nnf.fit_streaming(
        (nnf.as_days(past.index) / YEAR, past), seasonal(1.0), 1024
    ).kernel.kernel


def monthly() -> list[list[Any]]:
    """The RMSE over two years from each of six cut-offs, beside that of repeating the last year."""
    series = {
        "CO2": co2.load_pandas().data.co2.resample("MS").mean().interpolate(),
        "El Niño": elnino.load_pandas().data.drop(columns="YEAR"),
        "Electrical equipment": elec_equip.load_pandas().data,
    }
    kernels, rows = [seasonal(12.0), Linear() + RBF() * Periodic(RBF(), 12.0)], []
    for name, table in series.items():
        y, errors = np.ravel(table), []
        for cut in len(y) - 24 - 12 * np.arange(6):
            fits = (nnf.fit_streaming((np.arange(cut), y[:cut]), k, 256) for k in kernels)
            means = [np.ravel(model.predict_y(cut + np.arange(24))[0]) for model in fits]
            errors.append(np.array([*means, np.tile(y[cut - 12 : cut], 2)]) - y[cut : cut + 24])
        rows.append([name, *np.sqrt(np.mean(np.square(errors), (0, 2)))])
    return rows


def stock(past: pd.Series, future: pd.Series, kernel: Kernel) -> list[Any]:
    """In years, with the periods fixed. The clock leaves out compilation."""
    X, X_test = (nnf.as_days(part.index)[:, None] / YEAR for part in (past, future))
    model = gpflow.models.GPR(
        (X, past.to_numpy()[:, None] - past.mean()), kernel, noise_variance=0.1
    )
    gpflow.set_trainable([k.period for k in model.kernel.submodules if type(k) is Periodic], False)
    times: list[float] = []
    gpflow.optimizers.Scipy().minimize(
        model.training_loss,
        model.trainable_variables,
        options={"maxiter": 40, "ftol": 1e-5},
        callback=lambda _: times.append(time.process_time()),
        tf_fun_args={"jit_compile": True, "autograph": False},
    )
    mean, variance = model.predict_y(X_test)
    evidence = float(model.log_marginal_likelihood())
    return [times[-1] - times[0], *scores(future, mean + past.mean(), variance), evidence]


def without_a_period(past: pd.Series, future: pd.Series) -> list[Any]:
    """With the time of year as a second column."""

    def columns(years: Array) -> Array:
        return np.c_[years, years % 1]

    X, X_test = (columns(nnf.as_days(part.index) / YEAR) for part in (past, future))
    kernel = RBF(active_dims=[0]) + Matern32(active_dims=[0]) + Matern52(active_dims=[1])
    start = time.process_time()
    model = nnf.fit_streaming((X, past), kernel, 256)
    seconds = time.process_time() - start
    return [
        seconds,
        *scores(future, *model.predict_y(X_test)),
        *beside_exact(model, X, past, columns(beyond(X[:, 0]))),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    print_table(monthly(), ["Series", "Two scales and a season", "A line and a season", "Naive"])
    readings = co2.load_pandas().data.co2.dropna()
    for year in (1996, 1990, 1984, 1978):
        parts = readings[: str(year - 1)], readings[str(year) : str(year + 5)]
        rows = [[year, f"{size:,} features", *ours(*parts, size)] for size in (256, 1024)]
        rows.append([year, "no period, 256 features", *without_a_period(*parts)])
        rows.append([year, "stock GPR", *stock(*parts, started())])
        rows.append([year, "stock GPR from our fit", *stock(*parts, learned(parts[0]))])
        print_table(rows, HEADERS)
