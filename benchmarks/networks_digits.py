"""How well a classifier's variance finds digits that it never saw."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from benchmarks import networks_peers as peers
from benchmarks.common import print_table
from gpflow_nnfeatures.networks import from_network
from gpflow_nnfeatures.networks.tangent import TangentKernel
from gpflow_nnfeatures.tensors import as_tensor


def main() -> None:
    X, digits = load_digits(return_X_y=True)
    X, is_test = X / 16, np.arange(len(X)) % 3 == 0
    X_test, aurocs, losses = X[is_test], defaultdict(list), []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        is_seen = np.isin(digits, rng.permutation(10)[3:])
        rows = rng.permutation(np.flatnonzero(is_seen & ~is_test))
        train, validation = peers.hold_out(X[rows], digits[rows])
        members = [peers.train(train, 5 * seed + i, MLPClassifier, max_iter=200) for i in range(5)]
        mlp, model = members[0], from_network(members[0], train, validation)
        probabilities = np.array([member.predict_proba(X_test) for member in members])
        tangent = TangentKernel(model.kernel.gradients, train[0], 1500)
        H, H_test = (peers.last_layer(mlp, rows) for rows in (train[0], X_test))
        scores = {
            "from_network": model.predict_f(X_test)[1][:, 0],
            "1 − largest probability": -probabilities[0].max(1),
            "ensemble's spread": probabilities.var(0).sum(1),
            "Nyström residual": peers.nystrom(mlp, X_test),
            "distance to the nearest training row": cdist(X_test, train[0]).min(1),
        }
        # These peers get the best of their priors on the test rows.
        squares = np.square(tangent.feature_map(as_tensor(X_test)))
        for ridge in np.logspace(-3, 3, 7):
            scores[f"tangent kernel|{ridge}"] = squares @ (1 / (tangent.power.numpy() + ridge))
            solved = np.linalg.solve(H.T @ H + ridge * np.eye(H.shape[1]), H_test.T)
            scores[f"last layer|{ridge}"] = np.sum(H_test.T * solved, 0)
        for name, score in scores.items():
            aurocs[name].append(roc_auc_score(~is_seen[is_test], score))
        seen = np.flatnonzero(is_seen[is_test])
        labels = np.searchsorted(mlp.classes_, digits[is_test][seen])
        both = probabilities[0], model.predict_y(X_test)[0].numpy()
        losses.append([-np.mean(np.log(p[seen, labels])) for p in both])

    best = {}
    for name in sorted(aurocs, key=lambda name: np.mean(aurocs[name])):
        best[name.split("|")[0]] = [np.mean(aurocs[name]), np.min(aurocs[name])]
    rows = sorted(([name, *scores] for name, scores in best.items()), key=lambda row: -row[1])
    print_table(rows, ["Score", "Mean AUROC", "Worst AUROC"], ".3f")
    print("Log loss on seen digits: network {:.3f}, predict_y {:.3f}".format(*np.mean(losses, 0)))


if __name__ == "__main__":
    main()
