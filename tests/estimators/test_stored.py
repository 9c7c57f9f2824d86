"""Estimators of every release open, and read every kind of column as they did.

`python -m tests.estimators.test_stored tests/fixtures/NAME` made each folder. Never write one
again.
"""

import pickle
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = {"tables_v1": ("small", "classes"), "tables_v2": ("small", "classes", "large")}


def table(count, seed):
    rng = np.random.RandomState(seed)  # Its stream never changes.
    times = pd.Series(pd.to_datetime(rng.randint(8000, size=count), unit="h", origin="2020"))
    columns = {
        "skewed": np.where(
            rng.rand(count) < 0.1, np.nan, np.maximum(rng.lognormal(size=count), 0.6)
        ),
        "shop": [f"Shop {number} " for number in rng.geometric(0.06, count)],
        "postcode": [f"{number:03}" for number in rng.randint(5, size=count)],
        "dose": [value if value > 0.2 else "none" for value in rng.rand(count)],
        "day": times.dt.strftime("%d/%m/%Y"),
        "offsets": times.dt.tz_localize("UTC").dt.tz_convert("America/New_York").astype(str),
        "zoned": times.dt.tz_localize(ZoneInfo("Asia/Tokyo")),
        "wait": pd.to_timedelta(rng.randint(99, size=count), "min"),
    }
    X = pd.DataFrame(columns)
    return X, np.log(X.skewed.fillna(1)) + times.dt.hour / 9 + X.shop.str.len() + rng.rand(count)


def fitted(name):
    X, y = table(2000 if name == "large" else 150, 0)
    if name == "classes":
        return NeuronGPClassifier(0).fit(X, pd.qcut(y, 3, labels=False))
    return NeuronGPRegressor(0, effort=0.1).fit(X, y)


def outputs(model):
    X = table(40, 1)[0]
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X, True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder, names in FOLDERS.items() for name in names]
)
def test_stored_estimators_predict_as_they_did(folder, name):
    model = pickle.loads((FIXTURES / folder / f"{name}.pickle").read_bytes())
    np.testing.assert_allclose(outputs(model), np.load(FIXTURES / folder / f"{name}.npy"), 1e-7)
    assert model.column_summary_.used.all()


if __name__ == "__main__":
    for name in FOLDERS[(folder := Path(sys.argv[1])).name]:
        np.save(folder / f"{name}.npy", outputs(model := fitted(name)))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
