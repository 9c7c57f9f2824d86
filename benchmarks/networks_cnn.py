"""`from_network` on a Keras CNN: what it costs in log loss, and how well it finds unseen digits."""

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from benchmarks import networks_peers as peers
from benchmarks.common import print_table
from gpflow_nnfeatures.networks import from_network


def run(seed: int) -> list[list[float]]:
    """Log loss on seen digits and AUROC for unseen ones: of the network, then of its imports."""
    images, digits = load_digits(return_X_y=True)
    X, rng = images.reshape(-1, 8, 8, 1) / 16, np.random.default_rng(seed)
    labels, is_test = rng.permutation(10)[digits], np.arange(len(X)) % 3 == seed % 3
    rows = rng.permutation(np.flatnonzero((labels < 7) & ~is_test))
    train, validation = peers.hold_out(X[rows], labels[rows])
    keras.utils.set_random_seed(seed)
    convolutions = [keras.layers.Conv2D(width, 3, activation="relu") for width in (16, 32)]
    head = [keras.layers.Dense(32, "relu"), keras.layers.Dense(7, "softmax")]
    cnn = keras.Sequential([keras.Input(X.shape[1:]), *convolutions, keras.layers.Flatten(), *head])
    cnn.compile("adam", "sparse_categorical_crossentropy")
    cnn.fit(*train, epochs=40, verbose=0)

    X, labels = X[is_test], labels[is_test]
    seen, p = np.flatnonzero(labels < 7), cnn(X).numpy()
    results = [(p, -p.max(1))]
    for model in (from_network(cnn, train, validation), from_network(cnn, train)):
        results.append((model.predict_y(X)[0].numpy(), model.predict_f(X)[1][:, 0]))
    return [
        [-np.mean(np.log(p[seen, labels[seen]])), roc_auc_score(labels >= 7, novelty)]
        for p, novelty in results
    ]


def main() -> None:
    scores = np.array([run(seed) for seed in range(6)])
    rises = (scores[..., 0] - scores[:, :1, 0]).max(0)
    names = ["network", "from_network", "from_network, no validation rows"]
    rows = zip(
        names,
        scores[..., 0].mean(0),
        rises,
        scores[..., 1].mean(0),
        scores[..., 1].min(0),
        strict=True,
    )
    print_table(list(rows), ["", "Log loss", "Largest rise", "AUROC", "Worst AUROC"], ".3f")


if __name__ == "__main__":
    main()
