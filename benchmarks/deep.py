"""Deep neurons under `fit`: their accuracy in time, their coverage, and what earns the gain.

Each run is stored as it finishes, so this resumes where it stopped.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import deep_models
from benchmarks.common import UCI_SETS, Split, load_uci, print_table, run_parts
from benchmarks.fit_tasks import REGRESSION
from benchmarks.networks_error_bars import tail_rows
from benchmarks.timed import remembered, validation_split

SECONDS = 5
SPLITS = range(3)
DEEP_GPS = [(4, 64), (4, 128), (8, 64)]


def runs(
    folder: Path, name: str, label: str, model: Callable[..., Any], seconds: float, splits: Any
) -> list[Any]:
    def compute(split: int) -> Any:
        return model(load_uci(folder, name, split), seconds, split)

    return [remembered(f"{label}-{name}-{s}-{seconds}", partial(compute, s)) for s in splits]


def tuned_deep_gp(folder: Path, name: str) -> Callable[..., Any]:
    def loss(shape: tuple[int, int]) -> float:
        def compute() -> Any:
            return deep_models.deep_gp(validation_split(load_uci(folder, name, 0)), 20, 0, *shape)

        return remembered(f"gpflux-{name}-{shape[0]}-{shape[1]}", compute)["nlpd"]

    width, size = DEEP_GPS[np.nanargmin(list(map(loss, DEEP_GPS)))]
    return partial(deep_models.deep_gp, width=width, size=size)


def without_tails(split: Split, seed: int) -> Split:
    """A tenth at each end of the most used column becomes the test rows."""
    is_cut, is_test = tail_rows(split, seed, 0.1)
    X, Y = (
        np.r_[split.X[is_cut], split.X_test[is_test]],
        np.r_[split.Y[is_cut], split.Y_test[is_test]],
    )
    return Split(split.X[~is_cut], split.Y[~is_cut], X, Y)


def on_tails(split: Split, seconds: float, seed: int) -> Any:
    return deep_models.deep(without_tails(split, seed), seconds, seed)


def mean(results: list[Any], score: str) -> float:
    return float(np.mean([result[score] for result in results]))


def budgets(folder: Path) -> None:
    rows, scores = [], ("nlpd", "coverage", "seconds")
    for name in UCI_SETS:
        results = [runs(folder, name, "neurons", deep_models.deep, s, SPLITS) for s in (5, 20)]
        rows.append([name, *(mean(result, score) for result in results for score in scores)])
    print_table(rows, ["", *(f"{score}, {s} s" for s in (5, 20) for score in scores)], ".3f")


def tails(folder: Path) -> None:
    results = [runs(folder, name, "tails", on_tails, SECONDS, [0]) for name in UCI_SETS]
    print_table([["tails", *(mean(r, "coverage") for r in results)]], ["", *UCI_SETS], ".2f")


def nlpd_table(results: dict[str, list[list[Any]]]) -> None:
    rows = [
        [label, *(values := [mean(result, "nlpd") for result in by_set]), np.mean(values)]
        for label, by_set in results.items()
    ]
    print_table(rows, ["NLPD", *REGRESSION, "Mean"], ".2f")


def last_layers(folder: Path) -> None:
    def by_set(label: str, **options: Any) -> list[list[Any]]:
        model = partial(deep_models.deep, **options)
        return [runs(folder, name, label, model, SECONDS, [0]) for name in REGRESSION]

    results = {label: by_set(label, last_layer=label) for label in deep_models.LAST_LAYERS}
    imported = by_set("imported", imports=True)
    nlpd_table(results | {"from_network": [[run["imported"]] for (run,) in imported]})


def peers(folder: Path) -> None:
    plain = deep_models.plain_network
    nlpd_table(
        {
            "plain network": [runs(folder, n, "plain", plain, 20, SPLITS) for n in REGRESSION],
            "deep GP": [
                runs(folder, n, "gpflux", tuned_deep_gp(folder, n), 20, SPLITS) for n in REGRESSION
            ],
        }
    )


if __name__ == "__main__":
    run_parts(__doc__, budgets, tails, last_layers, peers)
