"""The time and memory of a default fit as a raw table grows. Each size gets its own process."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import print_table, seconds
from benchmarks.timed import remembered, scores
from gpflow_nnfeatures.sklearn import NeuronGPRegressor

SIZES = (1000, 40_000, 100_000, 1_000_000)
NOISE = 0.3


def orders(count: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Eight numbers with holes in one, a date, and text with 5 and with 2,000 levels."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((count, 8)), columns=list("abcdefgh"))
    day, region, shop = (rng.integers(levels, size=count) for levels in (730, 5, 2000))
    y = np.sin(2 * table.a) * table.b + (day % 7 > 4) + region / 4 + np.sin(shop) / 2
    table["h"] = table.h.mask(rng.random(count) < 0.1)
    table["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    for name, codes in [("region", region), ("shop", shop)]:
        table[name] = pd.Series([f"{name} {code}" for code in range(2000)]).array[codes]
    return table, y + NOISE * rng.standard_normal(count)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(count: int) -> dict[str, Any]:
    start = peak_megabytes()
    (table, y), (new, y_new) = orders(count, 0), orders(10_000, 1)
    model = NeuronGPRegressor(0, progress=False)
    result = {"table, MB": table.memory_usage(deep=True).sum() / 2**20}
    result["fit, s"] = seconds(model.fit, table, y)
    result["peak growth, MB"] = peak_megabytes() - start
    start = time.process_time()
    mean, sd = model.predict(new, return_std=True)
    result["10,000 predictions, s"] = time.process_time() - start
    return result | scores(y_new, mean, sd**2)


def in_a_new_process(count: int) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, count).result()


def main() -> None:
    results = [remembered(f"scaling-{n}", partial(in_a_new_process, n), "tables") for n in SIZES]
    rows = [[count, *result.values()] for count, result in zip(SIZES, results, strict=True)]
    print_table(rows, ["rows", *results[0]], ".3f")


if __name__ == "__main__":
    main()
