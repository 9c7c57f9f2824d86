"""The estimators and their peers, as functions from a split to its scores."""

import time
import warnings
from collections.abc import Iterator
from itertools import chain, takewhile
from types import SimpleNamespace
from typing import Any

import catboost
import gpflow
import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import ParameterSampler
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.common import Split
from benchmarks.timed import scores, validation_split
from gpflow_nnfeatures.networks.noise import HeldOutErrors, fit_noise
from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor

SMALL = 2000
LIGHTGBMS = "plain LightGBM", "tuned LightGBM"
SEARCH = {
    "num_leaves": [7, 15, 31, 63, 127, 255],
    "learning_rate": stats.loguniform(0.03, 0.2),
    "min_child_samples": [2, 5, 10, 20, 50],
    "colsample_bytree": stats.uniform(0.5, 0.5),
    "subsample": stats.uniform(0.6, 0.4),
    "subsample_freq": [1],
    "reg_lambda": stats.loguniform(0.001, 10),
    "extra_trees": [False, True],
}
warnings.simplefilter("ignore", ConvergenceWarning)


def timed_fit(model: Any, X: Any, y: Any) -> dict[str, float]:
    start = time.process_time()
    model.fit(X, y)
    return {"seconds": time.process_time() - start}


def tested(model: Any, split: Split) -> dict[str, float]:
    """Fit to all the training rows a model that gives its own probabilities or variance."""
    result = timed_fit(model, split.X, split.Y)
    if is_classifier(model):
        return result | {"log loss": log_loss(split.Y_test, model.predict_proba(split.X_test))}
    mean, sd = model.predict(split.X_test, return_std=True)
    return result | scores(split.Y_test, mean, sd**2)


def with_constant_variance(model: Any, split: Split) -> dict[str, float]:
    inner = validation_split(split)
    variance = np.mean((model.predict(inner.X_test) - inner.Y_test) ** 2)
    return scores(split.Y_test, model.predict(split.X_test), variance)


def boosted(split: Split, seed: int, budget: float, is_label: bool) -> Iterator[tuple[Any, Any]]:
    """The plain LightGBM, and then the best of a random search that goes on until `budget`.

    The last tenth of the rows stops each fit and chooses among them. On a small table, it also
    picks the plain one's size of a leaf. A fit that starts within the budget may finish.
    """
    inner, start = validation_split(split), time.process_time()
    kind = lightgbm.LGBMClassifier if is_label else lightgbm.LGBMRegressor
    usual = {"num_leaves": 63, "learning_rate": 0.05, "n_estimators": 5000, "n_jobs": 1}

    def fitted(settings: dict[str, Any]) -> Any:
        model = kind(**(usual | settings), random_state=seed, verbose=-1)
        stop = lightgbm.early_stopping(50, verbose=False)
        return model.fit(*inner[:2], eval_X=inner.X_test, eval_y=inner.Y_test, callbacks=[stop])

    def best(models: Any) -> tuple[Any, dict[str, float]]:
        model = min(models, key=lambda model: min(model.best_score_["valid_0"].values()))
        return model, {"seconds": time.process_time() - start}

    leaves = (20, 5, 2) if len(split.X) < SMALL else (20,)
    yield (plain := best(fitted({"min_child_samples": leaf}) for leaf in leaves))
    start = time.process_time() - plain[1]["seconds"]
    trials = ParameterSampler(SEARCH, 10_000, random_state=seed)
    in_time = takewhile(lambda _: time.process_time() - start < budget, trials)
    yield best(chain(plain[:1], map(fitted, in_time)))


def with_our_head(model: Any, ours: NeuronGPRegressor, split: Split) -> dict[str, float]:
    """`model`'s mean, with our noise fitted to its errors.

    The head reads its prediction, and our last hidden layer or else our encoded columns.
    """

    def rows(X: Any, y: Any) -> HeldOutErrors:
        Z, mean = ours.encoder_.transform(X), model.predict(X)
        is_deep = isinstance(ours.model_, gpflow.models.SVGP)
        units = ours.model_.likelihood.variance.network.last_sums(Z)[0] if is_deep else Z
        return HeldOutErrors(np.c_[units, mean], (y - mean)[:, None], np.ones(len(y)))

    inner, test = validation_split(split), rows(split.X_test, split.Y_test)
    network = SimpleNamespace(last_sums=lambda A: [A[:, :-1], A[:, -1:]])
    trained, held_out = rows(inner.X[:8192], inner.Y[:8192]), rows(inner.X_test, inner.Y_test)
    head, scale = fit_noise(network, trained, held_out)
    return scores(test.errors[:, 0], 0, head(test.X).numpy()[:, 0] + scale * test.epistemic)


def ours_and_lightgbm(split: Split, seed: int) -> dict[str, Any]:
    ours = NeuronGPRegressor(seed, progress=False)
    results: dict[str, Any] = {"ours": tested(ours, split)}
    fits = boosted(split, seed, results["ours"]["seconds"], False)
    for name, (model, seconds) in zip(LIGHTGBMS, fits, strict=True):
        results[name] = seconds | with_constant_variance(model, split)
    return results | {"tuned, our head": with_our_head(model, ours, split)}


def with_uncertainty_loss(split: Split, seed: int) -> dict[str, Any]:
    inner, start = validation_split(split), time.process_time()
    model = catboost.CatBoostRegressor(
        iterations=3000,
        learning_rate=0.08,
        loss_function="RMSEWithUncertainty",
        early_stopping_rounds=100,
        random_seed=seed,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(*inner[:2], eval_set=tuple(inner[2:]))
    seconds = {"seconds": time.process_time() - start}
    return {"CatBoost": seconds | scores(split.Y_test, *model.predict(split.X_test).T)}


def _boosting(kind: type, seed: int) -> Any:
    return kind(max_iter=2000, early_stopping=True, n_iter_no_change=25, random_state=seed)


def _scaled(model: Any) -> Any:
    levels = OneHotEncoder(sparse_output=False), make_column_selector(dtype_include="category")
    return make_pipeline(make_column_transformer(levels, remainder=StandardScaler()), model)


def _perceptron(kind: type, split: Split, seed: int) -> Any:
    """A small table has too few batches in an epoch to stop early, so it runs to convergence."""
    if len(split.X) < SMALL:
        return kind(hidden_layer_sizes=(96, 96), alpha=0.01, max_iter=500, random_state=seed)
    return kind(hidden_layer_sizes=(96, 96), early_stopping=True, random_state=seed)


def other_regressors(split: Split, seed: int) -> dict[str, Any]:
    models = {
        "HistGradientBoosting": _boosting(HistGradientBoostingRegressor, seed),
        "MLP": _perceptron(MLPRegressor, split, seed),
    }
    results = {
        name: timed_fit(model, *validation_split(split)[:2]) | with_constant_variance(model, split)
        for name, model in models.items()
    }
    if len(split.X) < SMALL:
        shape = kernels.Matern(np.full(split.X.shape[1], 3.0), nu=2.5)
        kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(0.1)
        results["exact GP"] = tested(GaussianProcessRegressor(kernel), split)
    return results


def our_classifier_and_lightgbm(split: Split, seed: int) -> dict[str, Any]:
    results = {"ours": tested(NeuronGPClassifier(seed, progress=False), split)}
    fits = boosted(split, seed, results["ours"]["seconds"], True)
    for name, (model, seconds) in zip(LIGHTGBMS, fits, strict=True):
        loss = log_loss(split.Y_test, model.predict_proba(split.X_test))
        results[name] = seconds | {"log loss": loss}
    return results


def other_classifiers(split: Split, seed: int) -> dict[str, Any]:
    models = {
        "HistGradientBoosting": _boosting(HistGradientBoostingClassifier, seed),
        "MLP": _scaled(_perceptron(MLPClassifier, split, seed)),
        "logistic regression": _scaled(LogisticRegression(max_iter=2000)),
    }
    if len(split.X) < SMALL and pd.Series(split.Y).nunique() == 2:
        kernel = kernels.ConstantKernel() * kernels.RBF(split.X.shape[1] ** 0.5)
        models["exact GP"] = _scaled(GaussianProcessClassifier(kernel))
    return {name: tested(model, split) for name, model in models.items()}
