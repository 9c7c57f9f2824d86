"""Neurons, harmonics and quadrature features beside inducing points: at equal time, then equal M.

Each cell is stored as it finishes, so a run resumes where it stopped. Delete the results folder
after changing the library.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from tqdm import tqdm

from .common import FIGURES, RESULTS, UCI_SETS, parser_with_data, print_table
from .comparison_families import FAMILIES, MAIN_FAMILIES
from .comparison_size import CLASSIFICATION, equal_size
from .comparison_time import RIVALS, Task, last_layer, shallow

LARGE_SETS = ("kin40k", "pol", "protein", "elevators")
BUDGETS = (5, 15, 60)
OTHERS = tuple(family for family in MAIN_FAMILIES if family not in RIVALS)


def jobs(folder: Path, is_quick: bool) -> Iterator[Callable[[], list[dict[str, Any]]]]:
    budgets = (0.2,) if is_quick else BUDGETS
    for name in ("airfoil",) if is_quick else LARGE_SETS:
        tasks = [Task(folder, name, seconds) for seconds in budgets]
        yield partial(all_budgets, tasks, budgets)
    for name in ("airfoil",) if is_quick else (*UCI_SETS, CLASSIFICATION):
        yield partial(equal_size, folder, name, 48, list(FAMILIES))
    if not is_quick:  # All the harmonics up to degree 3.
        yield partial(equal_size, folder, "energy", 210, ["points", "harmonics"])


def all_budgets(tasks: list[Task], budgets: tuple[float, ...]) -> list[dict[str, Any]]:
    rows = [row for task in tasks for row in shallow(task, RIVALS, budgets)]
    return rows + shallow(tasks[0], OTHERS, budgets) + last_layer(tasks[0], MAIN_FAMILIES)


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


def report_time(rows: pd.DataFrame) -> None:
    for setting, part in rows.groupby("setting", sort=False):
        for score in ("nlpd", "rmse", "steps", "tracing"):
            show(f"Equal time, {setting}: {score}", by_set(part, ["seconds", "family"], score))
        recipes = part.groupby(["seconds", "family", "set"], sort=False).recipe.first()
        show(f"Equal time, {setting}: kernel, M, optimizer, rate, batch", recipes.unstack("set"))
    rivals = rows[rows.setting == "shallow"].set_index(["seconds", "split", "set"])
    neurons, points = (rivals[rivals.family == family].nlpd for family in RIVALS[::-1])
    gains = (neurons - points).reset_index()
    show("NLPD of neurons less that of points", by_set(gains, ["seconds", "split"], "nlpd"))


def report_size(rows: pd.DataFrame) -> None:
    for size, part in rows.groupby("size"):
        chosen = part.loc[part.groupby(["family", "set", "split"], sort=False).elbo.idxmax()]
        for score in ("nlpd", "elbo", "seconds"):
            show(f"M = {size:.0f}, kernel by ELBO: {score}", by_set(chosen, ["family"], score))
        choosing = part[part.family.isin([*MAIN_FAMILIES, "corrected pools"])]
        show(f"M = {size:.0f}, by kernel: nlpd", by_set(choosing, ["family", "kernel"], "nlpd"))


def plot(rows: pd.DataFrame, path: Path) -> None:
    rivals = rows[(rows.setting == "shallow") & rows.family.isin(RIVALS)]
    sets = rivals.groupby("set", sort=False)
    figure, axes = plt.subplots(1, len(sets), figsize=(11, 3), layout="constrained", squeeze=False)
    for ax, (name, part) in zip(axes[0], sets, strict=True):
        for marker, (family, runs) in zip("os", part.groupby("family", sort=False), strict=True):
            ax.plot(runs.groupby("seconds").nlpd.mean(), marker=marker, label=family)
        ax.set(title=name, xlabel="CPU seconds", xscale="log")
        ax.set_xticks(ticks := part.seconds.unique(), [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
    axes[0, 0].set(ylabel="test NLPD (lower is better)")
    axes[0, 0].legend()
    figure.savefig(path, dpi=90)


def plot_means(rows: pd.DataFrame, path: Path) -> None:
    """The README's picture: means over the sets, with neurons on a network beside the rivals."""
    means = rows.groupby(["setting", "family", "seconds"]).nlpd.mean()
    figure, ax = plt.subplots(figsize=(7.5, 2.6), layout="constrained")
    for key, label, style, rise in [
        (("shallow", "points"), "inducing points", "o-C0", 6),
        (("shallow", "neurons"), "neurons, same kernel", "s-C1", -7),
        (("last layer", "neurons"), "deep neurons: a small network under the features", "DC2", 0),
    ]:
        curve = means[key]
        (line,) = ax.plot(curve, style)
        end = curve.index[-1], curve.iloc[-1]
        text = {"textcoords": "offset points", "va": "center", "color": line.get_color()}
        ax.annotate(label, end, (9, rise), annotation_clip=False, **text)
    ax.set(xlabel="CPU seconds of training", ylabel="test NLPD\n(lower is better)", xscale="log")
    ax.set_title(f"A stock SVGP, on average over {rows['set'].nunique()} data sets", size="medium")
    ax.set_xticks(ticks := rows.seconds.unique(), [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.margins(y=0.1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--quick", action="store_true", help="one small set, in a few minutes")
    parser.add_argument("--jobs", type=int, default=2, help="sets to work on at a time")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        futures = [pool.submit(job) for job in jobs(args.data, args.quick)]
        rows = pd.DataFrame([row for future in tqdm(futures) for row in future.result()])
    is_timed = rows.setting != "equal M"
    report_time(rows[is_timed])
    report_size(rows[~is_timed])
    folder = RESULTS if args.quick else FIGURES
    plot(rows[is_timed], folder / "comparison.png")
    plot_means(rows[is_timed], folder / "accuracy_against_time.png")


if __name__ == "__main__":
    main()
