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
from gpflow.kernels import Kernel, Matern32

import gpflow_nnfeatures as nnf

from .common import Split, nlpd, print_table, standardise
from .large_data import load_flights, load_terrain
from .streaming_baselines import Progress, sgpr, svgp

SINGLES = [[column] for column in range(8)]
WITH_DATE = [*SINGLES, [0, 1]]
WITH_PAIRS = [*WITH_DATE, [4, 5], [6, 7]]
NATURAL = partial(svgp, rate=0.03, gamma=0.02)
Baselines = dict[str, tuple[Callable[..., Progress], Kernel]]


def streaming(split: Split, models: dict[str, tuple[Kernel, int]]) -> float:
    """Prints each model's score, and returns the seconds of the first: a median of three."""
    rows = []
    for name, (kernel, num_features) in models.items():
        times = []
        for _ in range(1 if rows else 3):
            start = time.process_time()
            model = nnf.fit_streaming((split.X, split.Y), kernel, num_features, progress=False)
            times.append(time.process_time() - start)
        score = nlpd(split.Y_test, *model.predict_y(split.X_test)) - np.log(split.Y.std())
        rows.append([name, model.kernel.rank, np.median(times), score])
    print_table(rows, ["Kernel", "Features", "Seconds", "NLPD"], ".3f")
    return rows[0][2]


def compare(split: Split, baselines: Baselines, unit: float, multiples: Sequence[int]) -> None:
    X, Y, X_test, Y_test = standardise(split)
    rows = []
    for name, (train, kernel) in baselines.items():
        scores = {
            f"{seconds / unit:.0f}×": nlpd(Y_test, *model.predict_y(X_test))
            for seconds, model in train(X, Y, kernel, [unit * multiple for multiple in multiples])
        }
        rows.append([name, ", ".join(f"{score:.3f} at {when}" for when, score in scores.items())])
    print_table(rows, ["Baseline", "NLPD at multiples of the first row's time"])


def _anova(subsets: list[list[int]]) -> Kernel:
    return nnf.kernels.SparseANOVA(subsets, Matern32())


def _joint() -> Kernel:
    return Matern32(lengthscales=np.full(8, 2.0))


def _additive() -> Kernel:
    parts = [Matern32(0.3, [1.0] if len(s) == 1 else [0.2, 0.2], active_dims=s) for s in WITH_DATE]
    return gpflow.kernels.Sum(parts)


def flights() -> None:
    split = load_flights()
    models = {
        "each column, and month × day": (_anova(WITH_DATE), 256),
        "each column": (_anova(SINGLES), 512),
        "each column, and three pairs": (_anova(WITH_PAIRS), 1024),
    }
    baselines: Baselines = {
        "SVGP, Adam": (partial(svgp, rate=0.01), _joint()),
        "SVGP, natural gradients": (NATURAL, _joint()),
        "the same, with our kernel's subsets": (NATURAL, _additive()),
        "SGPR on subsamples": (partial(sgpr, rows=4000, solve_rows=100_000), _joint()),
    }
    compare(split, baselines, streaming(split, models), [10, 15, 20, 25, 30])


def flights_early() -> None:
    """A closer look at the start of the two strongest baselines."""
    split = load_flights()
    unit = streaming(split, {"each column, and month × day": (_anova(WITH_DATE), 256)})
    baselines: Baselines = {
        "SVGP, natural gradients, our kernel's subsets": (NATURAL, _additive()),
        "SGPR on subsamples": (partial(sgpr, rows=3000, solve_rows=50_000), _joint()),
    }
    compare(split, baselines, unit, [2, 3, 4, 6, 8, 10])


def terrain() -> None:
    split = load_terrain()
    unit = streaming(split, {"Matern32": (Matern32(), 1280)})
    start = partial(Matern32, lengthscales=[0.3, 0.3])
    baselines: Baselines = {
        "SVGP, Adam": (partial(svgp, rate=0.01), start()),
        "SVGP, natural gradients": (partial(svgp, rate=0.03, gamma=0.1, batch=2048), start()),
        "SGPR on subsamples": (partial(sgpr, rows=8000, solve_rows=len(split.X)), start()),
    }
    compare(split, baselines, unit, [3, 10])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {"flights": flights, "flights-early": flights_early, "terrain": terrain}
    parser.add_argument("name", choices=runs)
    runs[parser.parse_args().name]()
