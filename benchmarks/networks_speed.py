"""Time to accuracy on all of kin40k: a network with `from_network`, against a stock SVGP."""

import time

import gpflow
import numpy as np
import tensorflow as tf
from scipy.cluster.vq import kmeans2

from benchmarks import networks_peers as peers
from benchmarks.common import Split, load_uci, nlpd, parser_with_data, print_table, rmse
from gpflow_nnfeatures.networks import from_network


def train_svgp(split: Split, seconds: float) -> gpflow.models.SVGP:
    start, rng = time.process_time(), np.random.default_rng(0)
    model = gpflow.models.SVGP(
        gpflow.kernels.SquaredExponential(lengthscales=np.full(split.X.shape[1], 2.0)),
        gpflow.likelihoods.Gaussian(0.1),
        kmeans2(split.X[:5000], 256, minit="points", seed=0)[0],
        num_data=len(split.X),
    )
    optimiser = gpflow.keras.tf_keras.optimizers.Adam(0.01)

    @tf.function
    def step(X: tf.Tensor, Y: tf.Tensor) -> None:
        optimiser.minimize(lambda: model.training_loss((X, Y)), model.trainable_variables)

    while time.process_time() - start < seconds:
        rows = rng.integers(len(split.X), size=1024)
        step(split.X[rows], split.Y[rows])
    return model


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--svgp-seconds", type=float, default=120)
    arguments = parser.parse_args()
    split, rows = load_uci(arguments.data, "kin40k", 0), []

    def record(name: str, model: gpflow.models.SVGP, *seconds: float | None) -> None:
        mean, variance = model.predict_y(split.X_test)
        rows.append([name, *seconds, nlpd(split.Y_test, mean, variance), rmse(split.Y_test, mean)])

    train, validation = peers.hold_out(split.X, split.Y)
    for widths, epochs in [((64,), 40), ((256,), 20), ((64, 64), 20)]:
        start = time.process_time()
        mlp = peers.train(train, 0, hidden_layer_sizes=widths, max_iter=epochs)
        trained = time.process_time()
        model = from_network(mlp, train, validation)
        name = f"{'×'.join(map(str, widths))} units, {epochs} epochs"
        record(name, model, time.process_time() - start, time.process_time() - trained)
    start = time.process_time()
    record(
        "SVGP, 256 points",
        train_svgp(split, arguments.svgp_seconds),
        time.process_time() - start,
        None,
    )
    print_table(rows, ["Model", "CPU seconds", "Of which from_network", "NLPD", "RMSE"])


if __name__ == "__main__":
    main()
