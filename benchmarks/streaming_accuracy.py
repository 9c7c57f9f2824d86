"""Time to accuracy on flights and terrain: `fit_streaming` beside stock GPflow and other tools.

`fit_streaming` gets the raw data and its whole call is timed. The baselines get standardised data,
and are scored at multiples of that time. NLPD is that of the standardised target throughout.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel, Matern32

import gpflow_nnfeatures as nnf

from .common import Split, nlpd, print_table, rmse, standardise
from .large_data import load_flights, load_terrain
from .streaming_baselines import Progress, boosted_trees, neighbours, sgpr, svgp, untrained_sgpr

SINGLES = [[column] for column in range(8)]
WITH_DATE = [*SINGLES, [0, 1]]
WITH_PAIRS = [*WITH_DATE, [4, 5], [6, 7]]
Baselines = dict[str, tuple[Callable[..., Progress], Callable[[], Kernel], Sequence[int]]]


def streaming(models: dict[str, tuple[Split, Kernel, int]]) -> float:
    """Prints each model's score, and returns the seconds of the first."""
    rows = []
    for name, (split, kernel, num_features) in models.items():
        times = []
        for _ in range(5 if not rows and num_features < 1000 else 1):
            start = time.process_time()
            model = nnf.fit_streaming((split.X, split.Y), kernel, num_features, progress=False)
            times.append(time.process_time() - start)
        score = nlpd(split.Y_test, *model.predict_y(split.X_test)) - np.log(split.Y.std())
        rows.append([name, model.kernel.rank, times[0], np.median(times), score])
    print_table(rows, ["Kernel", "Features", "First call, s", "Seconds", "NLPD"], ".3f")
    return rows[0][3]


def compare(split: Split, baselines: Baselines, unit: float, multiples: Sequence[int]) -> None:
    X, Y, X_test, Y_test = standardise(split)
    for name, (train, kernel, sizes) in baselines.items():
        for size in sizes:
            scores = {}
            for seconds, model in train(X, Y, kernel(), size, [unit * m for m in multiples]):
                predict = tf.function(model.predict_y, autograph=False)
                scores[f"{seconds / unit:.0f}×"] = nlpd(Y_test, *predict(X_test))
            report = ", ".join(f"{score:.3f} at {when}" for when, score in scores.items())
            print(f"{name}, {size} points: {report}", flush=True)


def other_tools(split: Split, **tree_settings: float) -> None:
    """Each takes its variance from the tenth of the training rows that it holds out."""
    X, Y, X_test, Y_test = standardise(split)
    trees, rows = partial(boosted_trees, objective="l2", **tree_settings), []
    for name, fit in {"LightGBM": trees, "nearest neighbours": neighbours}.items():
        start = time.process_time()
        model, held = fit(X, Y), slice(min(len(X) // 10, 5000))
        variance = rmse(Y[held, 0], model.predict(X[held])) ** 2
        seconds = time.process_time() - start
        rows.append([name, seconds, nlpd(Y_test[:, 0], model.predict(X_test), variance)])
    print_table(rows, ["Tool", "Seconds", "NLPD"], ".3f")


def _anova(subsets: list[list[int]]) -> Kernel:
    return nnf.kernels.SparseANOVA(subsets, Matern32())


def _joint() -> Kernel:
    return Matern32(lengthscales=np.full(8, 2.0))


def _additive() -> Kernel:
    parts = [Matern32(0.3, [1.0] if len(s) == 1 else [0.2, 0.2], active_dims=s) for s in WITH_DATE]
    return gpflow.kernels.Sum(parts)


def flights() -> None:
    split = load_flights()
    jittered = split._replace(X=split.X + np.random.default_rng(0).normal(0, 1e-3, split.X.shape))
    start = time.process_time()
    chosen = nnf.choose_subsets((split.X, split.Y), 512, progress=False)
    print(f"Chose {chosen} in {time.process_time() - start:.1f} s")
    models = {
        "each column, and month × day": (split, _anova(WITH_DATE), 192),
        "the same, with no value repeated": (jittered, _anova(WITH_DATE), 192),
        "each column, and month × day, larger": (split, _anova(WITH_DATE), 512),
        "chosen subsets": (split, _anova(chosen), 512),
        "each column, and three pairs": (split, _anova(WITH_PAIRS), 1024),
    }
    natural, sizes = partial(svgp, gamma=0.02), (128, 256, 512)
    baselines: Baselines = {
        "SVGP": (natural, _joint, sizes),
        "SGPR on subsamples": (partial(sgpr, rows=2500, solve_rows=50_000), _joint, sizes),
        "SVGP, our subsets": (partial(natural, batch=2048, move_points=False), _additive, sizes),
        "SGPR, untrained, our subsets": (untrained_sgpr, _additive, (256, 512, 1024)),
    }
    compare(split, baselines, streaming(models), [2, 10, 30])
    other_tools(split, learning_rate=0.1)


def terrain() -> None:
    split = load_terrain()
    unit = streaming({f"Matern32, {M}": (split, Matern32(), M) for M in (1280, 2048, 4096)})
    other_tools(split, num_leaves=255, learning_rate=0.2, max_bin=511)
    start = partial(Matern32, lengthscales=[0.3, 0.3])
    baselines: Baselines = {
        "SVGP": (partial(svgp, gamma=0.1, batch=2048), start, (256, 512, 1024)),
        "SGPR on subsamples": (
            partial(sgpr, rows=8000, solve_rows=len(split.X)),
            start,
            (256, 512, 1024),
        ),
    }
    compare(split, baselines, unit, [3, 10])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {"flights": flights, "terrain": terrain}
    parser.add_argument("name", choices=runs)
    runs[parser.parse_args().name]()
