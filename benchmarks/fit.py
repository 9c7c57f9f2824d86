"""`fit` beside tuned inducing points in GPflow and GPyTorch, and its memory on many rows.

Each run is stored as it finishes, so this resumes where it stopped.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gpflow
import matplotlib.pyplot as plt
import numpy as np

import gpflow_nnfeatures as nnf

from .common import FIGURES, print_table, run_parts
from .fit_peers import SHORT, curve, tuned
from .fit_runs import SECONDS, best_size, run
from .fit_tasks import OTHERS, REGRESSION, Task

SPLITS = range(3)
PEERS = {"GPflow": 120, "GPyTorch": 60}
FAMILIES = ("points", "neurons")
OTHER_SECONDS = 60


def ours(task: Task, family: str, seconds: float) -> tuple[int, float]:
    """M, which is chosen at `SECONDS`, and the mean test NLPD."""
    size = best_size(task, family, SECONDS)
    results = [run(task._replace(split=split), family, size, seconds) for split in SPLITS]
    return size, float(np.mean([result["test"] for result in results]))


def theirs(task: Task, peer: str, seconds: float) -> tuple[Any, Any]:
    """The recipe, and the mean test NLPD at each of its times."""
    recipe = tuned(task, peer, seconds)
    curves = [curve(task._replace(split=split), recipe) for split in SPLITS]
    return recipe, np.mean([[point["test"] for point in points] for points in curves], 0)


def regression(folder: Path) -> None:
    tasks, rows = [Task(folder, name) for name in REGRESSION], []

    def add(label: str, cells: list[tuple[Any, float]]) -> None:
        texts = [f"{nlpd:.3f} ({note})" for note, nlpd in cells]
        rows.append([label, *texts, np.mean([nlpd for _, nlpd in cells])])

    for peer, seconds in PEERS.items():
        results = [theirs(task, peer, seconds) for task in tasks]
        add(f"{peer}, {seconds} s", [(f"{r.size}, {r.rate}", nlpds[-1]) for r, nlpds in results])
    for family in FAMILIES:
        add(f"fit, {family}, {SECONDS} s", [ours(task, family, SECONDS) for task in tasks])
    for peer in PEERS:
        recipes = [(task, tuned(task, peer, SHORT)) for task in tasks]
        add(f"split 0: {peer}, {SHORT} s", [(r.size, curve(t, r)[-1]["test"]) for t, r in recipes])
    for family in FAMILIES:
        sizes = [(task, best_size(task, family, SECONDS)) for task in tasks]
        add(f"split 0: fit, {family}", [(M, run(t, family, M, SECONDS)["test"]) for t, M in sizes])
    print_table(rows, ["NLPD (M, rate)", *REGRESSION, "Mean"], ".3f")


def picture(folder: Path) -> None:
    """A peer's points lie along its one run, and each of ours is a whole call."""
    figure, axes = plt.subplots(1, 4, figsize=(11, 2.9), layout="constrained")
    for ax, name in zip(axes, REGRESSION, strict=True):
        task = Task(folder, name)
        for family, style in zip(FAMILIES, ("xC3", "DC0"), strict=True):
            ax.plot(SECONDS, ours(task, family, SECONDS)[1], style, label=f"fit, {family}")
        for (peer, seconds), style in zip(PEERS.items(), ("o-C1", "s-C2"), strict=True):
            recipe, nlpds = theirs(task, peer, seconds)
            ax.plot(recipe.times, nlpds, style, label=f"{peer}, points")
        ax.set(title=name, xlabel="CPU seconds", xscale="log")
        ax.set_xticks(ticks := [8, 15, 30, 60, 120], map(str, ticks))
        ax.minorticks_off()
    axes[0].set(ylabel="test NLPD (lower is better)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(FIGURES / "accuracy_against_time.png", dpi=90)


def likelihoods(folder: Path) -> None:
    rows = []
    for name in OTHERS:
        task, seconds = Task(folder, name), OTHER_SECONDS / 5
        recipe, size = tuned(task, "GPflow", OTHER_SECONDS), best_size(task, "neurons", seconds)
        peer = f"{recipe.size}, {'natural' if recipe.natural else 'Adam'}, {recipe.rate}"
        result = run(task, "neurons", size, seconds)
        rows.append([name, curve(task, recipe)[-1]["test"], peer, result["test"], size])
    print_table(rows, ["NLPD", "GPflow, 60 s", "M, optimizer, rate", "fit, 12 s", "M"], ".3f")


def peak_megabytes(count: int) -> list[float]:
    """The data's size, and the process's peak after training and after predicting at all rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, 8))
    Y = np.sin(X[:, :1] * X[:, 1:2]) + 0.1 * rng.standard_normal((count, 1))
    kernel = gpflow.kernels.Matern32(lengthscales=np.full(8, 3.0))
    features = nnf.NeuronFeatures.from_data(X, kernel, 128, seed=0)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features)
    sizes = [(X.nbytes + Y.nbytes) / 2**20]
    for work in (lambda: nnf.fit(model, (X, Y), progress=False), lambda: model.predict_y(X)):
        work()
        sizes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10)
    return sizes


def memory(folder: Path) -> None:
    rows = []
    for count in (100_000, 1_000_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append([count, *pool.submit(peak_megabytes, count).result()])
    print_table(rows, ["Rows", "Data, MiB", "Peak in fit", "Peak after predict_y"], ".0f")


if __name__ == "__main__":
    run_parts(__doc__, regression, picture, likelihoods, memory)
