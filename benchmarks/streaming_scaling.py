"""The rate of a pass beside bare BLAS, and time and memory from one to ten million rows."""

import resource
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from gpflow.kernels import Matern32
from scipy.linalg.blas import dsyrk

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.inputs import Array

from .common import print_table, seconds

CHUNK_ROWS = 100_000


@dataclass
class Ripples:
    """Chunks of a surface with noise of standard deviation 0.1, made as they are read."""

    num_rows: int

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        rng = np.random.default_rng(0)
        for _ in range(self.num_rows // CHUNK_ROWS):
            X = rng.uniform(-3, 3, (CHUNK_ROWS, 2))
            yield X, np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + 0.1 * rng.normal(size=CHUNK_ROWS)


def pass_rate(num_rows: int = 32_768, num_features: int = 1024) -> None:
    rng = np.random.default_rng(0)
    X, y = rng.random((num_rows, 8)), rng.random(num_rows)
    subsets = [[i] for i in range(8)] + [[0, 1], [4, 5], [6, 7]]
    anova = nnf.kernels.SparseANOVA(subsets, Matern32(1, 0.1))
    cases = {
        "lattice, 1 column": (X, Matern32(lengthscales=0.1, active_dims=[0]), "equispaced"),
        "lattice, 2 columns": (X, Matern32(lengthscales=0.1, active_dims=[0, 1]), "equispaced"),
        "lattices, 11 subsets": (X, anova, "equispaced"),
        "the same, 51 values a column": (np.round(50 * X) / 50, anova, "equispaced"),
        "Sobol nodes, 8 columns": (X, Matern32(), "sobol"),
    }

    def bare_syrk(block: Array) -> None:
        total = np.zeros((block.shape[1],) * 2, order="F")
        for _ in range(num_rows // len(block)):
            dsyrk(1.0, block, 1.0, total, trans=1, overwrite_c=True)

    rows = []
    for name, (X, kernel, rule) in cases.items():
        basis = nnf.kernels.QuadratureKernel.from_data(X, kernel, num_features, rule, 0).basis
        size = len(basis.feature_nodes)
        runs = [partial(nnf.Statistics.from_basis, (X, y), basis, progress=False)]
        runs += [partial(bare_syrk, rng.random((size, length)).T) for length in (256, 2048)]
        ours, *bare = np.median([[seconds(run) for run in runs] for _ in range(3)], 0)
        rows.append([name, size, num_rows / ours, num_rows / min(bare), f"{min(bare) / ours:.0%}"])
    print_table(rows, ["Nodes", "Features", "Pass, rows/s", "syrk, rows/s", "Ratio"], ",.0f")


def growth(num_features: int = 256) -> None:
    rows = []
    for millions in (1, 2, 5, 10):
        tracemalloc.start()
        start = time.process_time()
        model = nnf.fit_streaming(
            Ripples(millions * 10**6), Matern32(), num_features, progress=False
        )
        elapsed, heap = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In KiB, on Linux.
        noise = np.sqrt(model.likelihood.variance.numpy())
        rows.append([millions, elapsed, elapsed / millions, heap >> 20, resident >> 10, noise])
    headers = [
        "Million rows",
        "Seconds",
        "Per million",
        "Peak heap, MiB",
        "Peak RSS, MiB",
        "Noise sd",
    ]
    print_table(rows, headers)


if __name__ == "__main__":
    growth()  # First, since the peak RSS of a process never falls.
    pass_rate()
