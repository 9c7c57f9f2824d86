"""Coverage of 95% intervals for networks that underfit or overfit, with and without validation."""

import numpy as np

from benchmarks import networks_peers as peers
from benchmarks.common import load_uci, parser_with_data, print_table
from benchmarks.networks_error_bars import SETS, covered
from gpflow_nnfeatures.networks import from_network

NETWORKS = {
    "100 ReLU, 30 epochs": (
        500,
        {"hidden_layer_sizes": 100, "max_iter": 30, "learning_rate_init": 1e-3},
    ),
    "128×128 ReLU, 80 epochs": (4000, {"hidden_layer_sizes": (128, 128), "max_iter": 80}),
    "64 ReLU, L-BFGS": (300, {"solver": "lbfgs"}),
    "32×32 tanh, L-BFGS": (
        600,
        {"hidden_layer_sizes": (32, 32), "activation": "tanh", "solver": "lbfgs"},
    ),
    "4×64×64 ReLU, L-BFGS": (600, {"hidden_layer_sizes": (4, 64, 64), "solver": "lbfgs"}),
}


def main() -> None:
    folder, rows = parser_with_data(__doc__).parse_args().data, []
    splits = [load_uci(folder, name, 0) for name in SETS]
    for name, (count, options) in NETWORKS.items():
        scores = []
        for split in splits:
            train, validation = peers.hold_out(split.X[:count], split.Y[:count])
            mlp = peers.train(train, 0, **options)
            X, y = split.X_test[:1000], split.Y_test[:1000, 0]
            variances = [np.mean((train[1][:, 0] - mlp.predict(train[0])) ** 2)]
            for held_out in (None, validation):
                variances.append(np.ravel(from_network(mlp, train, held_out).predict_y(X)[1]))
            scores.append([covered(y - mlp.predict(X), variance) for variance in variances])
        cells = zip(np.mean(scores, 0), np.min(scores, 0), strict=True)
        rows.append([name, count, *[f"{mean:.2f} ({worst:.2f})" for mean, worst in cells]])
    print_table(rows, ["Network", "Rows", "Training error", "No validation", "Validation"])


if __name__ == "__main__":
    main()
