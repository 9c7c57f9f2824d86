"""Land surface temperature under clouds: `fit_streaming` beside GPBoost's Vecchia approximation.

Both have a Matérn 1/2 kernel and a constant mean, and get all 105,569 training rows. The test
rows are warmer than the rows beside them. So the clouds are also moved, to hide training rows.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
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


def splits(table: pd.DataFrame) -> Iterator[tuple[str, Array, Array]]:
    """The competition's, and its training rows under a mirror image of its clouds."""
    rows, is_test = table.to_numpy(float)[:, :3], table.is_test.to_numpy(bool)
    yield "as published", rows[~is_test], rows[is_test]
    x, y = (np.unique(rows[:, axis].round(4), return_inverse=True)[1] for axis in (0, 1))
    is_cloudy = np.ones((x.max() + 1, y.max() + 1), bool)
    is_cloudy[x, y] = is_test
    is_hidden = is_cloudy[x, y.max() - y]
    yield "mirrored", rows[~is_test & ~is_hidden], rows[~is_test & is_hidden]


MODELS: dict[str, Callable[..., Any]] = {
    "1024": partial(ours, 1024),
    "4096": partial(ours, 4096),
    "vecchia": vecchia,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", nnf.BudgetWarning)
    parser = parser_with_data(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments, rows = parser.parse_args(), []
    for name in ("simulated_satellite", "satellite"):
        table = pd.read_csv(arguments.data / f"{name}.csv.gz").dropna()
        for (clouds, train, test), label in product(splits(table), arguments.models):
            start = time.process_time()
            mean, variance = map(np.ravel, MODELS[label](train[:, :2], train[:, 2], test[:, :2]))
            seconds, errors = time.process_time() - start, test[:, 2] - mean
            coverage = np.mean(errors**2 < 1.96**2 * variance)
            rows.append([name, clouds, label, seconds, rmse(errors, 0), errors.mean(), coverage])
    print_table(rows, ["Map", "Clouds", "Model", "Seconds", "RMSE", "Mean error", "Coverage"])
