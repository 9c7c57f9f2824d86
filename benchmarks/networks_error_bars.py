"""`from_network` beside other error bars for the same network, in and out of distribution."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks import networks_peers as peers
from benchmarks.common import Split, load_uci, nlpd, parser_with_data, print_table
from gpflow_nnfeatures.inputs import Array
from gpflow_nnfeatures.networks import from_network
from gpflow_nnfeatures.networks.noise import HeldOutErrors, fit_noise

SETS = ("concrete", "energy", "airfoil", "elevators", "kin40k", "protein")
Prediction = tuple[str, Array, Array, Array]


def predictions(split: Split, seed: int) -> Iterator[Prediction]:
    """Each method's name, then its errors, variance and epistemic on the test rows."""
    train, validation = peers.hold_out(split.X, split.Y)
    members = [peers.train(train, 5 * seed + member) for member in range(5)]
    mlp, count = members[0], len(train[0])
    X, Y = (np.concatenate(parts) for parts in zip(train, validation, split[2:], strict=True))
    held, test = slice(count, len(split.X)), slice(len(split.X), None)
    outputs = np.array([member.predict(X) for member in members])
    errors, ensemble_errors = Y[:, 0] - outputs[0], Y[:, 0] - outputs.mean(0)

    for name, rows in [("from_network, no validation", None), ("from_network", validation)]:
        model = from_network(mlp, train, rows)
        mean, variance = (np.ravel(x) for x in model.predict_y(split.X_test))
        np.testing.assert_allclose(mean, outputs[0, test], rtol=0, atol=1e-12)
        yield name, split.Y_test[:, 0] - mean, variance, np.ravel(model.predict_f(split.X_test)[1])

    full, leverage = peers.laplace(peers.jacobian(mlp, X), count, held, errors[held])
    last = peers.laplace(peers.last_layer(mlp, X), count, held, errors[held])[0]
    for name, epistemic, e in [
        ("constant", np.ones(len(X)), errors),
        ("Nyström residual", peers.nystrom(mlp, X), errors),
        ("last-layer Laplace", last, errors),
        ("full linearised Laplace", full, errors),
        ("ensemble's spread", outputs.var(0), errors),
        ("ensemble's spread and mean", outputs.var(0), ensemble_errors),
    ]:
        a, b = peers.calibrate(epistemic[held], e[held])[1]
        yield name, e[test], a + b * epistemic[test], epistemic[test]
        noise, scale = fit_noise(
            model.mean_function,
            HeldOutErrors(X[:count], (e[:count] / (1 - leverage))[:, None], epistemic[:count]),
            HeldOutErrors(X[held], e[held, None], epistemic[held]),
        )
        variance = np.ravel(noise(split.X_test)) + scale * epistemic[test]
        yield f"{name} + our noise", e[test], variance, epistemic[test]


def tail_rows(split: Split, seed: int, share: float) -> tuple[Array, Array]:
    """The training and test rows in up to `share` at each end of the most used column with ends."""
    mlp = peers.train((split.X[:6000], split.Y[:6000]), seed)
    use = np.mean((peers.unit_slopes(mlp, split.X) @ mlp.coefs_[0].T) ** 2, 0)
    low, high = np.quantile(split.X, [share, 1 - share], 0)
    outside, test_outside = ((low > X) | (high < X) for X in (split.X, split.X_test))
    column = np.argmax(use * (outside.mean(0) > 0.05))
    return outside[:, column], test_outside[:, column]


def covered(errors: Array, variance: Array) -> float:
    return float(np.mean(errors**2 < 1.96**2 * variance))


def main() -> None:
    folder = parser_with_data(__doc__).parse_args().data
    inside, shifted = defaultdict(list), defaultdict(list)
    for name in SETS:
        for seed in range(3):
            split = load_uci(folder, name, seed, 6000)
            for method, errors, variance, _ in predictions(split, seed):
                rank = spearmanr(variance, np.abs(errors))[0] if np.ptp(variance) else 0.0
                inside[method].append([nlpd(errors, 0, variance), covered(errors, variance), rank])
            is_cut, is_tail = tail_rows(split, seed, 0.12)
            split = split._replace(X=split.X[~is_cut], Y=split.Y[~is_cut])
            for method, errors, variance, epistemic in predictions(split, seed):
                tail = errors[is_tail], variance[is_tail]
                # Energy's tails are so far off that they would decide the mean alone.
                density = np.nan if name == "energy" else nlpd(tail[0], 0, tail[1])
                scores = [roc_auc_score(is_tail, score) for score in (epistemic, variance)]
                shifted[method].append([*scores, density, covered(*tail)])

    headers = ["NLPD", "95% coverage", "Rank correlation"]
    headers += ["Tails AUROC, epistemic", "Tails AUROC, total", "Tails NLPD", "Tails coverage"]
    rows = [[m, *np.mean(inside[m], 0), *np.nanmean(shifted[m], 0)] for m in inside]
    print_table(rows, ["Variance", *headers], ".3f")
    by_set = {m: np.reshape(inside[m], (len(SETS), 3, -1)).mean(1) for m in inside}
    rows = [[f"NLPD, {m}", *by_set[m][:, 0]] for m in ("constant", "from_network")]
    rows += [[headers[i], *by_set["from_network"][:, i]] for i in (1, 2)]
    print_table(rows, ["", *SETS], ".3f")


if __name__ == "__main__":
    main()
