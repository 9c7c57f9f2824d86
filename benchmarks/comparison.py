"""Every family of features beside inducing points, at equal time and all through `fit`.

Each run is stored as it finishes, so this resumes where it stopped.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import gpflow
import numpy as np

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.comparison.families import FAMILIES
from gpflow_nnfeatures.kernels.zonal import unit_start

from .common import UCI_SETS, Split, load_uci, print_table, run_parts
from .deep import without_tails
from .fit import SPLITS, ours
from .fit_runs import SECONDS, fitted, on_cpu_clock
from .fit_tasks import REGRESSION, Task
from .timed import remembered, scores, validation_split

PRIORS = ["relu prior", "cos prior"]
SHORT = 4


@on_cpu_clock
def compared(split: Split, seed: int, seconds: float, **options: Any) -> dict[str, Any]:
    result = nnf.compare(
        split[:2], test=split[2:], seconds=seconds, seed=seed, progress=False, **options
    )
    return {
        name: {"nlpd": found["NLPD"].value, "coverage": found["coverage"].value}
        for name, found in result.scores.items()
    }


def means(folder: Path, name: str, label: str, run: Any) -> dict[str, dict[str, float]]:
    """Each family's scores under `run(split, seed)`, as means over the splits."""

    def compute(seed: int) -> Any:
        return run(load_uci(folder, name, seed), seed)

    runs = [remembered(f"{label} {name} {s}", partial(compute, s), "comparison") for s in SPLITS]
    return defaultdict(
        lambda: defaultdict(lambda: np.nan),
        {
            family: {score: np.mean([run[family][score] for run in runs]) for score in found}
            for family, found in runs[0].items()
        },
    )


def families(folder: Path) -> None:
    by_set = {}
    for name in UCI_SETS:
        run = partial(compared, seconds=SECONDS if name in REGRESSION else SHORT)
        by_set[name] = means(folder, name, "families", run)
    for score in ("nlpd", "coverage"):
        rows = [[by_set[name][family][score] for name in UCI_SETS] for family in FAMILIES]
        rows = [
            [family, *row, np.mean(row[4:])] for family, row in zip(FAMILIES, rows, strict=True)
        ]
        print_table(rows, [score, *UCI_SETS, "Mean of the last four"], ".3f")


def best_sizes(folder: Path) -> None:
    rows = []
    for family in ("points", *PRIORS):
        results = [ours(Task(folder, name), family, SECONDS) for name in REGRESSION]
        cells = [f"{nlpd:.3f} ({size})" for size, nlpd in results]
        rows.append([family, *cells, np.mean([nlpd for _, nlpd in results])])
    print_table(rows, ["NLPD (M)", *REGRESSION, "Mean"], ".3f")


def same_prior(folder: Path) -> None:
    kernel = gpflow.kernels.SquaredExponential(lengthscales=np.full(8, 8**0.5))
    names, rows = ["points", "quadrature"], []
    for size in (128, 256):
        run = partial(compared, seconds=SECONDS, kernel=kernel, families=names, num_inducing=size)
        found = means(folder, "kin40k", f"same prior {size}", run)
        rows.append([size, *(found[name]["nlpd"] for name in names)])
    print_table(rows, ["M", *names], ".3f")


def tails(folder: Path) -> None:
    def run(split: Split, seed: int) -> Any:
        return compared(without_tails(split, seed), seed, SHORT, families=PRIORS)

    by_set = [means(folder, name, "tails", run) for name in UCI_SETS]
    rows = [[found[family]["coverage"] for found in by_set] for family in PRIORS]
    rows = [[family, *row, np.mean(row)] for family, row in zip(PRIORS, rows, strict=True)]
    print_table(rows, ["Coverage", *UCI_SETS, "Mean"], ".2f")


def ridge_run(split: Split, kernel_name: str, options: dict[str, Any]) -> list[float]:
    """The share of the prior variance that the neurons explain at the start, and the final NLPD."""
    X, start = split.X, []

    def build() -> Any:
        D, kind = X.shape[1], getattr(nnf.kernels, kernel_name)
        kernel = kind(D, 6, **unit_start(D)) if kernel_name == "ZonalSpectrum" else kind(D)
        neurons = nnf.NeuronFeatures.from_data(X, kernel, 128, "relu", 0, **options)
        residual = nnf.nystrom_residual(neurons, kernel, X[:500])
        start.append(1 - residual.sum() / np.sum(kernel(X[:500], full_cov=False)))
        return gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.1), neurons)

    model = fitted(build, split[:2], SHORT, 0)[0]
    return [*start, scores(split.Y_test, *model.predict_y(split.X_test))["nlpd"]]


def ridges(folder: Path) -> None:
    """On split 0's validation rows, since these runs choose defaults."""
    settings = [("ZonalMatern", {"max_degree": degree}) for degree in (2, 4, 6, 10, 20)]
    settings += [("ZonalMatern", {}), ("ZonalMatern", {"pool_size": 2})]
    settings += [("ZonalSquaredExponential", {}), ("ZonalSpectrum", {})]
    splits = {name: validation_split(load_uci(folder, name, 0)) for name in REGRESSION}
    rows = []
    for setting in settings:
        key = " ".join(map(str, [setting[0], *setting[1], *setting[1].values()]))
        shares, nlpds = np.transpose(
            [
                remembered(f"{key} {name}", partial(ridge_run, split, *setting), "comparison")
                for name, split in splits.items()
            ]
        )
        rows.append([key, shares.mean(), *nlpds, nlpds.mean()])
    print_table(rows, ["ReLU neurons", "Explained", *REGRESSION, "Mean"], ".2f")


if __name__ == "__main__":
    run_parts(__doc__, ridges, families, best_sizes, same_prior, tails)
