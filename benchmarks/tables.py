"""The estimators at their defaults, beside LightGBM, CatBoost and scikit-learn's models.

Each run is kept in benchmarks/results/tables, so this can stop and go on.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

from benchmarks import tables_models as models
from benchmarks.common import UCI_SETS, Split, load_uci, parser_with_data, print_table
from benchmarks.large_data import late_flights
from benchmarks.timed import remembered

SPLITS = range(3)
NOISY = "kin40k + noise"
LABELLED = {
    "breast cancer": partial(load_breast_cancer, return_X_y=True, as_frame=True),
    "digits": partial(load_digits, return_X_y=True, as_frame=True),
    "late flights": late_flights,
}


def regression_split(folder: Path, name: str, seed: int) -> Split:
    is_noisy = name == NOISY
    X, Y, X_test, Y_test = load_uci(folder, name.split()[0], seed, 6000 if is_noisy else None)
    rng = np.random.default_rng(seed)
    X, X_test = (np.c_[A, rng.standard_normal((len(A), 24 * is_noisy))] for A in (X, X_test))
    return Split(X, Y[:, 0], X_test, Y_test[:, 0])


def labelled_split(name: str, seed: int) -> Split:
    X, y = LABELLED[name]()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    share = 0.2 if len(X) < models.SMALL else 0.1
    X, X_test, y, y_test = train_test_split(X, y, test_size=share, stratify=y, random_state=seed)
    return Split(X, y.to_numpy(), X_test, y_test.to_numpy())


def runs(name: str, load: Callable[..., Split], *groups: Callable[..., Any]) -> list[Any]:
    """For each split, the scores of every model."""

    def run(group: Callable[..., Any], seed: int) -> Any:
        key = f"{group.__name__}-{name}-{seed}"
        return remembered(key, lambda: group(load(name, seed), seed), "tables")

    return [{k: v for group in groups for k, v in run(group, seed).items()} for seed in SPLITS]


def report(results: dict[str, list[Any]], *names: str) -> None:
    labels = list(next(iter(results.values()))[0])
    for score in names:
        rows = []
        for name, splits in results.items():
            means = [np.mean([s.get(k, {}).get(score, np.nan) for s in splits]) for k in labels]
            rows.append([name, *means, " ".join(f"{s['ours'][score]:.3f}" for s in splits)])
        print_table(rows, [score, *labels, "ours, by split"], ".3f")


def main() -> None:
    load = partial(regression_split, parser_with_data(__doc__).parse_args().data)
    groups = models.ours_and_lightgbm, models.with_uncertainty_loss, models.other_regressors
    results = {name: runs(name, load, *groups) for name in (*UCI_SETS, NOISY)}
    report(results, "nlpd", "rmse", "coverage", "seconds")
    groups = models.our_classifier_and_lightgbm, models.other_classifiers
    report({name: runs(name, labelled_split, *groups) for name in LABELLED}, "log loss", "seconds")


if __name__ == "__main__":
    main()
