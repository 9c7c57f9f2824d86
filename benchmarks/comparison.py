"""Every family of features beside inducing points, at equal M.

Each cell is stored as it finishes, so a run resumes where it stopped. Delete the results folder
after changing the library.
"""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from tqdm import tqdm

from .common import FIGURES, RESULTS, UCI_SETS, parser_with_data, print_table
from .comparison_cells import BASELINE, CLASSIFICATION, DEFAULT, FAMILIES, Cell, run

MAIN_FAMILIES = (BASELINE, DEFAULT, "harmonics")
SCORES = ["ELBO", "RMSE", "NLPD", "seconds"]


def stages(quick: bool) -> list[tuple[Any, ...]]:
    """Families, sets, splits, M, rows and steps. The ablations follow the default neurons."""
    others = [family for family in FAMILIES if family not in MAIN_FAMILIES]
    if quick:
        return [
            (MAIN_FAMILIES, ("airfoil",), (1, 2), 24, 500, 100),
            (others, ("airfoil",), (1, 2), 24, 500, 100),
            (MAIN_FAMILIES, ("airfoil",), (1,), 48, 500, 100),
        ]
    sets = (*UCI_SETS, CLASSIFICATION)
    return [
        (MAIN_FAMILIES, sets, (1, 2, 3), 48, 3000, 400),
        (others, sets, (1, 2, 3), 48, 3000, 400),
        (MAIN_FAMILIES, UCI_SETS, (1,), 128, 3000, 400),
        (MAIN_FAMILIES, ("kin40k", "pol"), (1,), 256, None, 600),
    ]


def cells_of(stage: tuple[Any, ...], folder: Path) -> Iterator[Cell]:
    families, datasets, splits, *settings = stage
    for family, dataset, split in product(families, datasets, splits):
        kernels = FAMILIES[family][1]
        if not kernels:
            defaults = [Cell(dataset, split, *settings, DEFAULT, k) for k in FAMILIES[DEFAULT][1]]
            kernels = (max(defaults, key=lambda cell: cell.result(folder)["ELBO"]).kernel,)
        yield from (Cell(dataset, split, *settings, family, kernel) for kernel in kernels)


def best_by_elbo(cells: list[Cell], folder: Path) -> pd.DataFrame:
    """One row for each family, set, split and size: that of the kernel with the best ELBO."""
    table = pd.DataFrame([cell._asdict() | cell.result(folder) for cell in cells])
    table["model"] = np.where(table.max_rows.isna(), "SVGP", "L-BFGS")
    keys = ["model", "size", "family", "dataset", "split"]
    return table.loc[table.groupby(keys, sort=False).ELBO.idxmax()]


def with_spread(values: pd.Series, digits: int = 3) -> str:
    spread = f" ± {values.sem():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def report(table: pd.DataFrame) -> None:
    for (model, size), part in table.groupby(["model", "size"], sort=False):
        print(f"## M={size}, {model}: mean ± standard error over splits\n")
        datasets = list(part.dataset.unique())
        for score in SCORES:
            rows = [
                [
                    family,
                    *(
                        with_spread(runs[score][runs.dataset == d], 0 if score == "seconds" else 3)
                        for d in datasets
                    ),
                ]
                for family, runs in part.groupby("family", sort=False)
            ]
            print_table(rows, [score, *datasets])
        scores = part.pivot(index=["dataset", "split"], columns="family", values="NLPD")
        gains = scores.sub(scores[BASELINE], axis=0)
        regression = gains.drop(CLASSIFICATION, errors="ignore").groupby("split").mean()
        rows = [
            [
                family,
                with_spread(regression[family]),
                *(with_spread(gains[family][d]) for d in datasets),
            ]
            for family in part.family.unique()
            if family != BASELINE
        ]
        print_table(rows, ["NLPD minus points', paired", "regression mean", *datasets])
        chosen = part[part.family == DEFAULT].groupby("dataset").kernel.agg(", ".join)
        print_table(list(chosen.items()), ["Set", "Kernels that default neurons chose"])


def plot(table: pd.DataFrame, path: Path) -> None:
    """Means over the regression sets, on the split that every size has."""
    runs = table[(table.model != "SVGP") & (table.dataset != CLASSIFICATION) & (table.split == 1)]
    means = runs.groupby(["family", "size"], sort=False)[["NLPD", "seconds"]].mean().reset_index()
    doubled = means.family == "twice the points"
    means.loc[doubled, "size"] *= 2
    means.loc[doubled, "family"] = BASELINE
    figure, (by_size, by_time) = plt.subplots(
        1, 2, figsize=(10, 4), sharey=True, layout="constrained"
    )
    for marker, (family, line) in zip(
        "osD^v<>Px", means.groupby("family", sort=False), strict=False
    ):
        line = line.sort_values("size")
        by_size.plot(line["size"], line.NLPD, marker=marker, label=family)
        by_time.plot(line.seconds, line.NLPD, marker=marker)
    by_size.set(xlabel="M", ylabel="test NLPD, mean over sets", xticks=means["size"].unique())
    by_time.set(xlabel="CPU seconds to train")
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--quick", action="store_true", help="one small set, in a few minutes")
    parser.add_argument("--jobs", type=int, default=2, help="cells to train at a time")
    args = parser.parse_args()
    folder, cells = RESULTS / "comparison", []
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        for stage in stages(args.quick):
            cells += cells_of(stage, folder)
            missing = [cell for cell in cells if not cell.path(folder).exists()]
            jobs = [pool.submit(run, cell, args.data, folder) for cell in missing]
            for job in tqdm(as_completed(jobs), total=len(jobs)):
                job.result()
    table = best_by_elbo(cells, folder)
    report(table)
    plot(table, (RESULTS if args.quick else FIGURES) / "comparison.png")


if __name__ == "__main__":
    main()
