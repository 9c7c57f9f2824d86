"""Data sets, scores and tables that the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from gpflow_nnfeatures.inputs import Array

UCI_SETS = ("yacht", "energy", "concrete", "airfoil", "pol", "elevators", "kin40k", "protein")
RESULTS = Path(__file__).parent / "results"
FIGURES = Path(__file__).parent.parent / "docs" / "figures"


class Split(NamedTuple):
    X: Array
    Y: Array
    X_test: Array
    Y_test: Array


def parser_with_data(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="folder of NAME.csv.gz and NAME.test_mask.csv.gz; see docs/benchmarks/README.md",
    )
    return parser


def run_parts(description: str | None, *parts: Callable[[Path], None]) -> None:
    """Call each part with the data's folder, or only those that `--parts` names."""
    by_name, parser = {part.__name__: part for part in parts}, parser_with_data(description)
    parser.add_argument("--parts", nargs="+", default=list(by_name), choices=list(by_name))
    args = parser.parse_args()
    for name in args.parts:
        by_name[name](args.data)


def standardise(split: Split) -> Split:
    """Scale inputs and targets by the training rows alone."""

    def scale(values: Array, train: Array) -> Array:
        spread = train.std(0)
        return (values - train.mean(0)) / np.where(spread > 1e-12, spread, 1.0)

    X, Y, X_test, Y_test = split
    return Split(scale(X, X), scale(Y, Y), scale(X_test, X), scale(Y_test, Y))


def load_uci(
    folder: Path, name: str, split: int, max_rows: int | None = None, unseen: Sequence[int] = ()
) -> Split:
    """One standardised 90/10 split, with the training rows shuffled and cut to `max_rows`.

    The test rows of the `unseen` splits are left out too.
    """
    table = np.loadtxt(folder / f"{name}.csv.gz", delimiter=",")
    is_test = np.loadtxt(folder / f"{name}.test_mask.csv.gz", delimiter=",") == 1
    is_train = ~is_test[:, [split, *unseen]].any(1)
    train = np.random.default_rng(split).permutation(table[is_train])[:max_rows]
    test = table[is_test[:, split]]
    return standardise(Split(train[:, :-1], train[:, -1:], test[:, :-1], test[:, -1:]))


def nlpd(Y: Any, mean: Any, variance: Any) -> float:
    """Mean negative log density of Gaussian predictions."""
    return float(np.mean(0.5 * np.log(2 * np.pi * variance) + 0.5 * (Y - mean) ** 2 / variance))


def rmse(Y: Any, mean: Any) -> float:
    return float(np.sqrt(np.mean((Y - mean) ** 2)))


def seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def print_table(
    rows: Sequence[Sequence[Any]], headers: Sequence[str], floatfmt: str = ".3g"
) -> None:
    print(tabulate(rows, headers, tablefmt="github", floatfmt=floatfmt), end="\n\n", flush=True)
