"""Neurons, harmonics and quadrature features beside inducing points: at equal time, then equal M.

Each cell is stored as it finishes, so a run resumes where it stopped.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from .common import UCI_SETS, print_table, run_parts
from .comparison_families import FAMILIES, MAIN_FAMILIES
from .comparison_size import CLASSIFICATION, equal_size
from .fit_runs import SECONDS, best_size, run
from .fit_tasks import REGRESSION, Task


def show(title: str, table: pd.DataFrame, floatfmt: str = ".3f") -> None:
    print(f"## {title}\n")
    table = table.reset_index()
    print_table(table.to_numpy().tolist(), list(table.columns), floatfmt)


def by_set(rows: pd.DataFrame, index: list[str], score: str) -> pd.DataFrame:
    """Means over the splits, and then over the regression sets. A failed run makes a mean NaN."""
    means = rows.groupby([*index, "set"], sort=False)[score].agg(lambda x: x.mean(skipna=False))
    # `unstack(sort=False)` mislabels the rows of an index with several levels.
    table = means.unstack("set").loc[means.index.droplevel("set").unique(), rows["set"].unique()]
    regression = table.drop(columns=CLASSIFICATION, errors="ignore")
    return table.assign(mean=regression.mean(axis=1, skipna=False))


def equal_time(folder: Path) -> None:
    rows = []
    for family in MAIN_FAMILIES:
        tasks = [Task(folder, name) for name in REGRESSION]
        sizes = [best_size(task, family, SECONDS) for task in tasks]
        nlpds = [run(t, family, M, SECONDS)["test"] for t, M in zip(tasks, sizes, strict=True)]
        cells = [f"{nlpd:.3f} ({M})" for nlpd, M in zip(nlpds, sizes, strict=True)]
        rows.append([family, *cells, np.mean(nlpds)])
    print_table(rows, [f"NLPD (M) at {SECONDS} s", *REGRESSION, "Mean"], ".3f")


def equal_m(folder: Path) -> None:
    names = (*UCI_SETS, CLASSIFICATION)
    rows = [row for name in names for row in equal_size(folder, name, 48, list(FAMILIES))]
    rows += equal_size(folder, "energy", 210, ["points", "harmonics"])  # All up to degree 3.
    for size, part in pd.DataFrame(rows).groupby("size"):
        chosen = part.loc[part.groupby(["family", "set", "split"], sort=False).elbo.idxmax()]
        for score in ("nlpd", "elbo", "seconds"):
            show(f"M = {size:.0f}, kernel by ELBO: {score}", by_set(chosen, ["family"], score))
        choosing = part[part.family.isin([*MAIN_FAMILIES, "corrected pools"])]
        show(f"M = {size:.0f}, by kernel: nlpd", by_set(choosing, ["family", "kernel"], "nlpd"))


if __name__ == "__main__":
    run_parts(__doc__, equal_time, equal_m)
