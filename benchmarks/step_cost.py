"""The cost of one SVGP training step on kin40k, beside stock points with the same kernel."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

import gpflow_nnfeatures as nnf

from .common import Split, load_uci, parser_with_data, print_table

BATCH = 1024
ROUNDS = 7

KERNELS: dict[str, Callable[[int], Any]] = {
    "Matern32": lambda D: gpflow.kernels.Matern32(lengthscales=np.ones(D)),
    "SquaredExponential": lambda D: gpflow.kernels.SquaredExponential(lengthscales=np.ones(D)),
    "ZonalMatern": nnf.kernels.ZonalMatern,
    "NTK": nnf.kernels.NTK,
    "Matern32 × Linear": lambda D: KERNELS["Matern32"](D) * gpflow.kernels.Linear(),
}
neurons = partial(nnf.NeuronFeatures.from_data, seed=0)
FEATURES: dict[str, Callable[..., Any]] = {
    "points": lambda X, kernel, M: X[-M:],
    **{f"pools of {size}": partial(neurons, pool_size=size) for size in (1, 2, 4)},
    "softplus": partial(neurons, activation="softplus"),
    "harmonics": nnf.SphericalHarmonicFeatures.from_data,
}
ZONAL_ONLY = ("softplus", "harmonics")


def adam_step(data: Split, kernel: Any, inducing: Any) -> Callable[[], Any]:
    """One compiled step, with every parameter trainable."""
    model = gpflow.models.SVGP(
        kernel, gpflow.likelihoods.Gaussian(), inducing, num_data=len(data.X)
    )
    optimizer = gpflow.keras.tf_keras.optimizers.legacy.Adam(1e-3)
    batch = tf.constant(data.X[:BATCH]), tf.constant(data.Y[:BATCH])

    @tf.function(autograph=False)
    def step(batch: Any) -> None:
        optimizer.minimize(lambda: model.training_loss(batch), model.trainable_variables)

    step(batch)
    return lambda: step(batch)


def median_milliseconds(steps: dict[Any, Callable[[], Any]], clock: Any) -> dict[Any, float]:
    """Rounds are interleaved, so that drift in the machine's speed falls on all alike."""
    samples: dict[Any, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            step()
            start = clock()
            for _ in range(3):
                step()
            samples[name].append((clock() - start) * 1000 / 3)
    return {name: float(np.median(values)) for name, values in samples.items()}


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256, 512])
    parser.add_argument("--kernels", nargs="+", default=list(KERNELS), choices=list(KERNELS))
    parser.add_argument("--wall-clock", action="store_true", help="for several threads")
    args = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    warnings.filterwarnings("ignore", ".*neurons explain only")
    data, rows = load_uci(args.data, "kin40k", 0), []
    for name, M in product(args.kernels, args.sizes):
        steps = {}
        for family, features in FEATURES.items():
            kernel = KERNELS[name](data.X.shape[1])
            if family not in ZONAL_ONLY or name == "ZonalMatern":
                steps[family] = adam_step(data, kernel, features(data.X, kernel, M))
        times = median_milliseconds(
            steps, time.perf_counter if args.wall_clock else time.process_time
        )
        points = times.pop("points")
        rows.append([name, M, f"{points:.1f} ms", *(ms / points for ms in times.values())])
    print_table(rows, ["Kernel", "M", *FEATURES], ".2f")


if __name__ == "__main__":
    main()
