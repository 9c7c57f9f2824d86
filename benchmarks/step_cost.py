"""The cost of one SVGP training step on kin40k, beside stock inducing points with Matern32."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

import gpflow_nnfeatures as nnf

from .common import Split, load_uci, parser_with_data, print_table

BATCH = 1024
ROUNDS = 7

KERNELS: dict[str, Callable[[int], Any]] = {
    "ZonalMatern": nnf.kernels.ZonalMatern,
    "NTK": nnf.kernels.NTK,
    "SquaredExponential": lambda D: gpflow.kernels.SquaredExponential(lengthscales=np.ones(D)),
}
FEATURES: dict[str, Callable[..., Any]] = {
    "softplus, degree 10": lambda *a: nnf.NeuronFeatures.from_data(
        *a, "softplus", 0, max_degree=10
    ),
    "learned, unpooled": lambda *a: nnf.NeuronFeatures.from_data(*a, seed=0, pool_size=1),
    "default neurons": lambda *a: nnf.NeuronFeatures.from_data(*a, seed=0),
    "harmonics": nnf.SphericalHarmonicFeatures.from_data,
}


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
    parser.add_argument("--features", nargs="+", default=list(FEATURES), choices=list(FEATURES))
    parser.add_argument("--wall-clock", action="store_true", help="for several threads")
    args = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    warnings.filterwarnings("ignore", ".*neurons explain only")
    data = load_uci(args.data, "kin40k", 0)
    D = data.X.shape[1]
    points = ("inducing points", "Matern32")
    steps = {}
    for M in args.sizes:
        matern = gpflow.kernels.Matern32(lengthscales=np.ones(D))
        steps[points, M] = adam_step(data, matern, data.X[-M:])
        for family in args.features:
            for name in args.kernels:
                if name != "SquaredExponential" or family not in (
                    "harmonics",
                    "softplus, degree 10",
                ):
                    kernel = KERNELS[name](D)
                    steps[(family, name), M] = adam_step(
                        data, kernel, FEATURES[family](data.X, kernel, M)
                    )
    times = median_milliseconds(steps, time.perf_counter if args.wall_clock else time.process_time)
    rows = [
        [
            *row,
            *(
                f"{times[row, M]:.1f} ms, {times[row, M] / times[points, M]:.2f}×"
                for M in args.sizes
            ),
        ]
        for row in dict.fromkeys(row for row, _ in times)
    ]
    print_table(rows, ["Features", "Kernel", *(f"M={M}" for M in args.sizes)])


if __name__ == "__main__":
    main()
