"""Time to accuracy on flights and terrain: `fit_streaming` beside stock GPflow.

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

from .common import Split, nlpd, print_table, standardise
from .large_data import load_flights, load_terrain
from .streaming_baselines import Progress, sgpr, svgp, untrained_sgpr

SINGLES = [[column] for column in range(8)]
WITH_DATE = [*SINGLES, [0, 1]]
WITH_PAIRS = [*WITH_DATE, [4, 5], [6, 7]]
Baselines = dict[str, tuple[Callable[..., Progress], Kernel]]


def streaming(models: dict[str, tuple[Split, Kernel, int]]) -> float:
    """Prints each model's score, and returns the seconds of the first: a median of five."""
    rows = []
    for name, (split, kernel, num_features) in models.items():
        times = []
        for _ in range(1 if rows else 5):
            start = time.process_time()
            model = nnf.fit_streaming((split.X, split.Y), kernel, num_features, progress=False)
            times.append(time.process_time() - start)
        score = nlpd(split.Y_test, *model.predict_y(split.X_test)) - np.log(split.Y.std())
        rows.append([name, model.kernel.rank, times[0], np.median(times), score])
    print_table(rows, ["Kernel", "Features", "First call, s", "Seconds", "NLPD"], ".3f")
    return rows[0][3]


def compare(
    split: Split, baselines: Baselines, unit: float, multiples: Sequence[int], goal: float
) -> None:
    X, Y, X_test, Y_test = standardise(split)
    for name, (train, kernel) in baselines.items():
        scores = {}
        for seconds, model in train(X, Y, kernel, [unit * multiple for multiple in multiples]):
            predict = tf.function(model.predict_y, autograph=False)
            scores[f"{seconds / unit:.0f}×"] = nlpd(Y_test, *predict(X_test))
        first = next((when for when, score in scores.items() if score <= goal), "never")
        print(f"{name}\n  reaches {goal}: {first}")
        print("  " + ", ".join(f"{score:.3f} at {when}" for when, score in scores.items()))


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
    models = {
        "each column, and month × day": (split, _anova(WITH_DATE), 192),
        "the same, with no value repeated": (jittered, _anova(WITH_DATE), 192),
        "each column, and month × day, larger": (split, _anova(WITH_DATE), 512),
        "each column, and three pairs": (split, _anova(WITH_PAIRS), 1024),
    }
    natural = partial(svgp, rate=0.03, gamma=0.02)
    baselines: Baselines = {
        "SVGP, Adam": (partial(svgp, rate=0.01), _joint()),
        "SVGP, natural gradients": (natural, _joint()),
        "SGPR on subsamples": (partial(sgpr, rows=2500, solve_rows=50_000), _joint()),
        "SVGP, natural gradients, our subsets": (
            partial(natural, batch=2048, move_points=False),
            _additive(),
        ),
        "SGPR, untrained, our subsets": (untrained_sgpr, _additive()),
    }
    multiples = [1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 100]
    compare(split, baselines, streaming(models), multiples, 1.25)


def terrain() -> None:
    split = load_terrain()
    unit = streaming({"Matern32": (split, Matern32(), 1280)})
    start = partial(Matern32, lengthscales=[0.3, 0.3])
    baselines: Baselines = {
        "SVGP, Adam": (partial(svgp, rate=0.01), start()),
        "SVGP, natural gradients": (partial(svgp, rate=0.03, gamma=0.1, batch=2048), start()),
        "SGPR on subsamples": (partial(sgpr, rows=8000, solve_rows=len(split.X)), start()),
    }
    compare(split, baselines, unit, [3, 10], 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {"flights": flights, "terrain": terrain}
    parser.add_argument("name", choices=runs)
    runs[parser.parse_args().name]()
