"""Deep neurons beside tuned inducing points at equal time, their coverage, and what earns the gain.

Each run is kept in benchmarks/results/deep, so this can stop and go on. Delete that to start anew.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import deep_models, deep_points
from benchmarks.common import UCI_SETS, Split, load_uci, parser_with_data, print_table
from benchmarks.networks_error_bars import tail_rows
from benchmarks.timed import remembered, validation_split

LARGE = ("kin40k", "pol", "protein", "elevators")
SPLITS = range(3)
DEEP_GPS = [(4, 64), (4, 128), (8, 64)]


def runs(folder: Path, name: str, label: str, model: Callable[..., Any], seconds: float) -> Any:
    def compute(split: int) -> Any:
        return model(load_uci(folder, name, split), seconds, split)

    return [remembered(f"{label}-{name}-{s}-{seconds}", partial(compute, s)) for s in SPLITS]


def points(folder: Path, name: str, seconds: float) -> list[Any]:
    recipe = deep_points.tuned(folder, name, seconds)
    print(f"{name}, {seconds} s: {recipe}")
    return [deep_points.run(folder, name, split, seconds, recipe) for split in SPLITS]


def tuned_deep_gp(folder: Path, name: str) -> Callable[..., Any]:
    def loss(shape: tuple[int, int]) -> float:
        def compute() -> Any:
            return deep_models.deep_gp(validation_split(load_uci(folder, name, 0)), 20, 0, *shape)

        return remembered(f"gpflux-{name}-{shape[0]}-{shape[1]}", compute)["nlpd"]

    width, size = DEEP_GPS[np.nanargmin(list(map(loss, DEEP_GPS)))]
    return partial(deep_models.deep_gp, width=width, size=size)


def on_tails(split: Split, seconds: float, seed: int) -> Any:
    """Train without a tenth at each end of the most used column, and test on those rows."""
    is_cut, is_test = tail_rows(split, seed, 0.1)
    X, Y = (
        np.r_[split.X[is_cut], split.X_test[is_test]],
        np.r_[split.Y[is_cut], split.Y_test[is_test]],
    )
    return deep_models.deep(Split(split.X[~is_cut], split.Y[~is_cut], X, Y), seconds, seed)


def mean(results: list[Any], score: str) -> float:
    return float(np.mean([result[score] for result in results]))


def imported(results: list[Any]) -> list[Any]:
    return [result["imported"] for result in results]


def equal_time(folder: Path) -> None:
    models = {
        "deep neurons": {n: runs(folder, n, "default", deep_models.deep, 20) for n in LARGE},
        "tuned points": {n: points(folder, n, 20) for n in LARGE},
    }
    models["deep neurons, then from_network"] = {
        n: imported(models["deep neurons"][n]) for n in LARGE
    }
    for label in ("points", "relu"):
        model = partial(deep_models.deep, last_layer=label)
        models[f"same body, {label}"] = {
            n: runs(folder, n, f"top-{label}", model, 20) for n in LARGE
        }
    models["plain network"] = {
        n: runs(folder, n, "plain", deep_models.plain_network, 20) for n in LARGE
    }
    models["deep GP"] = {n: runs(folder, n, "gpflux", tuned_deep_gp(folder, n), 20) for n in LARGE}
    for score in ("nlpd", "rmse", "coverage", "steps", "tracing", "seconds", "error bars"):
        rows = [
            [label, *(values := [mean(by_set[n], score) for n in LARGE]), np.mean(values)]
            for label, by_set in models.items()
            if score in by_set["pol"][0]
        ]
        print_table(rows, [score, *LARGE, "mean"], ".3f")


def time_to_accuracy(folder: Path) -> None:
    rows = []
    for name in ("kin40k", "pol"):
        ours, theirs = runs(folder, name, "default", deep_models.deep, 4), points(folder, name, 120)
        rows.append([name, *(mean(r, s) for r in (ours, theirs) for s in ("nlpd", "tracing"))])
    print_table(rows, ["", "NLPD at 4 s", "tracing", "points at 120 s", "tracing"], ".3f")


def coverage(folder: Path) -> None:
    rows = []
    for name in UCI_SETS:
        inside = runs(folder, name, "default", deep_models.deep, 20 if name in LARGE else 10)
        tails = runs(folder, name, "tails", on_tails, 10)
        groups = inside, imported(inside), tails, imported(tails)
        rows.append([name, mean(inside, "nlpd"), *(mean(group, "coverage") for group in groups)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], 0)])
    print_table(rows, ["", "NLPD", "test rows", "from_network", "tails", "from_network"], ".3f")


def main() -> None:
    folder = parser_with_data(__doc__).parse_args().data
    for table in (coverage, time_to_accuracy, equal_time):
        table(folder)


if __name__ == "__main__":
    main()
