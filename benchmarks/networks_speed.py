"""Time to accuracy on all of kin40k: a network with `from_network`, against a stock SVGP."""

import time

import gpflow
import numpy as np

from benchmarks import networks_peers as peers
from benchmarks.common import Split, load_uci, nlpd, parser_with_data, print_table, rmse
from benchmarks.timed import kmeans, training
from gpflow_nnfeatures.networks import from_network


def train_svgp(split: Split, seconds: float) -> gpflow.models.SVGP:
    model = gpflow.models.SVGP(
        gpflow.kernels.SquaredExponential(lengthscales=np.full(split.X.shape[1], 2.0)),
        gpflow.likelihoods.Gaussian(0.1),
        kmeans(split.X, 256),
        num_data=len(split.X),
    )
    next(training(model, split[:2], [seconds], lambda *_: (0.01, 0.0), 1024, natural=False))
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
