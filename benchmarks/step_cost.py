"""The cost of one training step on kin40k, beside GPflow's own with stock points."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.kernels import Coregion, Linear, Matern32, SquaredExponential

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures.training.adam import Adam, State
from gpflow_nnfeatures.training.minibatches import Batch
from gpflow_nnfeatures.training.natural import Q
from gpflow_nnfeatures.training.objectives import OnePass
from gpflow_nnfeatures.training.variables import Variables

from . import THREADS
from .common import Split, load_uci, parser_with_data, print_table
from .timed import gpflow_step

BATCH, WIDTH = 1024, 8
ROUNDS, STEPS = 7, 3
RATES = 1e-3, 0.1


def matern(**options: Any) -> Any:
    return Matern32(lengthscales=np.ones(WIDTH), **options)


KERNELS: dict[str, Callable[[], Any]] = {
    "Matern32": matern,
    "SquaredExponential": lambda: SquaredExponential(lengthscales=np.ones(WIDTH)),
    "ZonalMatern": partial(nnf.kernels.ZonalMatern, WIDTH),
    "NTK": partial(nnf.kernels.NTK, WIDTH),
    "Matern32 × Linear": lambda: matern() * Linear(),
    "Matern32 × Coregion": lambda: (
        matern(active_dims=slice(WIDTH)) * Coregion(2, 1, active_dims=[WIDTH])
    ),
}
neurons = partial(nnf.NeuronFeatures.from_data, seed=0)
FEATURES: dict[str, Callable[..., Any]] = {
    "points": lambda X, kernel, M: X[-M:],
    **{f"pools of {size}": partial(neurons, pool_size=size) for size in (1, 2, 4)},
    "softplus": partial(neurons, activation="softplus"),
    "harmonics": nnf.SphericalHarmonicFeatures.from_data,
}
ZONAL_ONLY = ("softplus", "harmonics")
# A kernel, and how the model differs from a default SVGP.
MODELS = {name: (name, {}) for name in KERNELS} | {
    "Matern32, q_diag": ("Matern32", {"q_diag": True}),
    "Matern32, unwhitened": ("Matern32", {"whiten": False}),
    "Matern32, SGPR": ("Matern32", None),
}

Steps = Callable[[], Any]


def model_and_batch(data: Split, name: str, family: str, M: int) -> tuple[Any, Any, Any]:
    kernel_name, options = MODELS[name]
    X, kernel = data.X, KERNELS[kernel_name]()
    if "Coregion" in name:
        X = np.c_[X, np.arange(len(X)) % 2]
    features, batch = FEATURES[family](X, kernel, M), (X[:BATCH], data.Y[:BATCH])
    if options is None:
        model = gpflow.models.SGPR(batch, kernel, features)
        loss = model.training_loss
        model.training_loss = lambda _: loss()
    else:
        likelihood = gpflow.likelihoods.Gaussian()
        model = gpflow.models.SVGP(kernel, likelihood, features, num_data=len(X), **options)
    return model, *batch


def steps_of_gpflow(model: Any, X: Any, Y: Any, natural: bool) -> Steps:
    step = gpflow_step(model, natural)
    return lambda: [step(X, Y, *RATES) for _ in range(STEPS)]


def steps_of_fit(model: Any, X: Any, Y: Any) -> Steps:
    objective = OnePass(model, model.num_data)
    variables = Variables(objective.variables, model, Y)
    state = State.at(variables, Q.prior(1, objective.latents.size).cast(tf.float32))
    adam = Adam(objective, variables, tf.float32, state, batch := Batch(X, Y, np.ones(len(X))))

    def steps() -> None:
        nonlocal state
        state = adam.run(
            state, Batch(*(np.stack([A] * STEPS) for A in batch)), np.stack([RATES] * STEPS), 0
        )[0]

    return steps


def ratios(steps: dict[str, Steps]) -> list[Any]:
    """The first one's time, and the others' ratios to it.

    Rounds are interleaved, so that drift in the machine's speed falls on all alike.
    """
    clock = time.process_time if THREADS == "1" else time.perf_counter
    samples = np.empty((ROUNDS, len(steps)))
    for row in samples:
        for column, run in enumerate(steps.values()):
            run()
            start = clock()
            run()
            row[column] = (clock() - start) * 1000 / STEPS
    first, *others = np.median(samples, 0)
    return [f"{first:.1f} ms", *(others / first)]


def fit_table(data: Split, sizes: list[int]) -> None:
    rows = []
    for name, M in product(("Matern32", "SquaredExponential"), sizes):
        build = partial(model_and_batch, data, name, M=M)
        steps = {
            "GPflow, natural gradients": steps_of_gpflow(*build("points"), natural=True),
            "fit, points": steps_of_fit(*build("points")),
            "fit, pools of 2": steps_of_fit(*build("pools of 2")),
        }
        rows.append([name, M, *ratios(steps)])
    print_table(rows, ["Kernel", "M", *steps], ".3f")


def adam_table(data: Split, sizes: list[int]) -> None:
    rows = []
    for name, M in product(MODELS, sizes):
        families = [f for f in FEATURES if f not in ZONAL_ONLY or name == "ZonalMatern"]
        steps = {f: steps_of_gpflow(*model_and_batch(data, name, f, M), False) for f in families}
        rows.append([name, M, *ratios(steps)])
    print_table(rows, ["Model", "M", *FEATURES], ".2f")


def main() -> None:
    tables = {"fit": fit_table, "adam": adam_table}
    parser = parser_with_data(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256, 512])
    parser.add_argument("--tables", nargs="+", default=list(tables), choices=list(tables))
    args = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    warnings.filterwarnings("ignore", ".*neurons explain only")
    for name in args.tables:
        tables[name](load_uci(args.data, "kin40k", 0), args.sizes)


if __name__ == "__main__":
    main()
