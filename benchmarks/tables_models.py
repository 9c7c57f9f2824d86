"""The estimators and their peers, as functions from a split to its scores."""

import time
import warnings
from types import SimpleNamespace
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.common import Split
from benchmarks.timed import scores, validation_split
from gpflow_nnfeatures.networks.noise import HeldOutErrors, fit_noise
from gpflow_nnfeatures.sklearn import NeuronGPClassifier, NeuronGPRegressor

SMALL = 2000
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


def boosted(kind: type, split: Split, seed: int) -> tuple[Any, dict[str, float]]:
    """LightGBM, stopped on the last tenth. On a small table that also picks the size of a leaf."""
    inner, start, fits = validation_split(split), time.process_time(), []
    for leaf in (20, 5, 2) if len(split.X) < SMALL else (20,):
        model = kind(
            num_leaves=63,
            learning_rate=0.05,
            n_estimators=5000,
            min_child_samples=leaf,
            n_jobs=1,
            random_state=seed,
            verbose=-1,
        )
        stop = lightgbm.early_stopping(50, verbose=False)
        fits.append(
            model.fit(*inner[:2], eval_X=inner.X_test, eval_y=inner.Y_test, callbacks=[stop])
        )
    best = min(fits, key=lambda model: min(model.best_score_["valid_0"].values()))
    return best, {"seconds": time.process_time() - start}


def with_our_head(model: Any, ours: NeuronGPRegressor, split: Split) -> dict[str, float]:
    """`model`'s mean, with our noise head fitted to its errors.

    The head reads its prediction, and our last hidden layer or else our encoded columns.
    """

    def rows(X: Any, y: Any) -> HeldOutErrors:
        Z, mean = ours.encoder_.transform(X), model.predict(X)
        units = ours.model_.mean_function.last_sums(Z)[0] if ours.held_out_losses_ else Z
        return HeldOutErrors(np.c_[units, mean], (y - mean)[:, None], np.ones(len(y)))

    inner, test = validation_split(split), rows(split.X_test, split.Y_test)
    network = SimpleNamespace(last_sums=lambda A: [A[:, :-1], A[:, -1:]])
    trained, held_out = rows(inner.X[:8192], inner.Y[:8192]), rows(inner.X_test, inner.Y_test)
    head, scale = fit_noise(network, trained, held_out)
    return scores(test.errors[:, 0], 0, head(test.X).numpy()[:, 0] + scale * test.doubt)


def ours_and_lightgbm(split: Split, seed: int) -> dict[str, Any]:
    ours = NeuronGPRegressor(seed, progress=False)
    results: dict[str, Any] = {"ours": tested(ours, split)}
    losses = ours.held_out_losses_
    results["ours"]["sinusoids"] = bool(losses) and losses["sinusoids"] < losses["plain"]
    model, seconds = boosted(lightgbm.LGBMRegressor, split, seed)
    results["LightGBM"] = seconds | with_constant_variance(model, split)
    results["LightGBM, our head"] = with_our_head(model, ours, split)
    return results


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


def our_classifier(split: Split, seed: int) -> dict[str, Any]:
    return {"ours": tested(NeuronGPClassifier(seed, progress=False), split)}


def other_classifiers(split: Split, seed: int) -> dict[str, Any]:
    model, seconds = boosted(lightgbm.LGBMClassifier, split, seed)
    loss = log_loss(split.Y_test, model.predict_proba(split.X_test))
    models = {
        "HistGradientBoosting": _boosting(HistGradientBoostingClassifier, seed),
        "MLP": _scaled(_perceptron(MLPClassifier, split, seed)),
        "logistic regression": _scaled(LogisticRegression(max_iter=2000)),
    }
    if len(split.X) < SMALL and pd.Series(split.Y).nunique() == 2:
        kernel = kernels.ConstantKernel() * kernels.RBF(split.X.shape[1] ** 0.5)
        models["exact GP"] = _scaled(GaussianProcessClassifier(kernel))
    results = {name: tested(model, split) for name, model in models.items()}
    return {"LightGBM": seconds | {"log loss": loss}} | results
