"""Land surface temperature under clouds: `fit_streaming` beside GPBoost's Vecchia approximation.

Both have a Matérn 1/2 kernel and a constant mean, and get all 105,569 training rows.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from gpflow.kernels import Matern12

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import Array

from .common import parser_with_data, print_table, rmse


def ours(num_features: int, X: Array, y: Array, X_test: Array) -> Any:
    return nnf.fit_streaming((X, y), Matern12(), num_features, progress=False).predict_y(X_test)


def vecchia(X: Array, y: Array, X_test: Array) -> Any:
    import gpboost

    model = gpboost.GPModel(
        gp_coords=X, cov_function="exponential", gp_approx="vecchia", num_neighbors=20
    )
    model.fit(y - y.mean())
    found = model.predict(gp_coords_pred=X_test, predict_var=True)
    return found["mu"] + y.mean(), found["var"]


MODELS: dict[str, Callable[..., Any]] = {
    "1,024 features": partial(ours, 1024),
    "4,096 features": partial(ours, 4096),
    "Vecchia, 20 neighbours": vecchia,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    folder = parser_with_data(__doc__).parse_args().data
    for name in ("simulated_satellite", "satellite"):
        table, rows = pd.read_csv(folder / f"{name}.csv.gz").dropna(), []
        train, test = (part.to_numpy() for _, part in table.groupby("is_test"))
        for label, predict in MODELS.items():
            start = time.process_time()
            mean, variance = map(np.ravel, predict(train[:, :2], train[:, 2], test[:, :2]))
            seconds, errors = time.process_time() - start, test[:, 2] - mean
            coverage = np.mean(errors**2 < 1.96**2 * variance)
            rows.append([name, label, seconds, rmse(errors, 0), errors.mean(), coverage])
        print_table(rows, ["Map", "Model", "Seconds", "RMSE", "Mean error", "Coverage"])
