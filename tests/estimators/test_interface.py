"""The estimators behave as scikit-learn expects, and refuse bad input as it does."""

import pickle

import gpflow
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor, estimators

pytestmark = pytest.mark.usefixtures("no_shape_checks")
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
y = np.sin(X.a) + 0.1 * rng.normal(size=60)
BOTH = [(NeuronGPRegressor(0), y), (NeuronGPClassifier(0), y > 0)]


@parametrize_with_checks([NeuronGPRegressor(effort=0.3), NeuronGPClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "y"), BOTH)
def test_they_work_in_scikit_learns_tools(estimator, y):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    assert cross_val_score(make_pipeline(StandardScaler(), estimator), X, y, cv=2).min() > 0.8
    search = GridSearchCV(estimator, {"effort": [0.01, 1]}, cv=2).fit(X, y)
    assert isinstance(search.best_estimator_.model_, gpflow.models.GPR)
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(("estimator", "y"), BOTH)
def test_bad_input_is_refused_with_its_cause(estimator, y):
    estimator = clone(estimator)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    holes = [y.where(y.index > 0), y.convert_dtypes().where(y.index > 0), [None, *y[1:]]]
    for targets in [*holes, np.ma.array(y, mask=y.index == 0)]:
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(X, targets)
    for arguments, message in [
        ((X, y[::-1]), "another order"),
        ((X, y, -np.ones(60)), "negative"),
        ((X.assign(c=1j), y), "Complex"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(*arguments)
    with pytest.raises(ValueError, match="effort"):
        clone(estimator).set_params(effort=0).fit(X, y)
    estimator.fit(X, y)
    for table, message in [(X[["b", "a"]], "same order"), (X.assign(b="tall"), "'b' held numbers")]:
        with pytest.raises(ValueError, match=message):
            estimator.predict(table)


def test_labels_come_back_as_they_were_given():
    is_high = y > 0
    for labels in [
        is_high.astype("boolean"),
        is_high.map({True: "high", False: "low"}).astype("category"),
        (7 * is_high).astype(object),
    ]:
        predicted = NeuronGPClassifier(0).fit(X, labels).predict(X)
        assert np.mean(predicted == labels.to_numpy()) > 0.9
        assert type(predicted.tolist()[0]) is type(labels.tolist()[0])
    for labels, message in [
        (["a"], "one class"),
        (["a", 1], "astype"),
        (["a", "b", np.nan], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            NeuronGPClassifier().fit(X, (60 * labels)[:60])


@pytest.mark.parametrize("progress", [True, False])
def test_a_long_fit_shows_progress(progress, monkeypatch, capsys):
    monkeypatch.setattr(estimators, "PROGRESS_DELAY", 0)
    NeuronGPRegressor(progress=progress).fit(X, y)
    assert ("100%" in capsys.readouterr().err) == progress
