"""Kernel error of each rule on held-out pairs, beside random features and Nystroem; and speed."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem, RBFSampler

from gpflow_nnfeatures import quadrature as q
from gpflow_nnfeatures.inputs import Array
from gpflow_nnfeatures.sklearn import QuadratureSampler

from .common import FIGURES, load_uci, parser_with_data, print_table, seconds

OURS = ("auto", "dense", "equispaced", "sparse", "reweighted", "subsampled", "sobol")
METHODS = (*OURS, "random", "RBFSampler", "Nystroem")
SEEDS = {"random": 20, "RBFSampler": 20, "sobol": 5, "subsampled": 5}  # Others get two.
NUM_PAIRS = 4000
SPEED_CASES = [(dim, 1000, "float64") for dim in (2, 8, 64)]
SPEED_CASES += [(8, 100, "float64"), (8, 1000, "float32"), (8, 100, "float32")]


def errors(method: str, data: Array, size: int) -> tuple[float, float, str]:
    """RMS and maximum error, and auto's choices. `data` is a stack [N, S, D] in lengthscales."""
    rng = np.random.default_rng(0)
    train, test = np.array_split(rng.permutation(data), 2)
    first, second = rng.integers(len(test), size=(2, NUM_PAIRS))
    first, second = first[first != second], second[first != second]
    table = rng.integers(data.shape[1], size=len(first))
    x, y = test[first, table], test[second, table]
    exact = np.exp(-0.5 * np.sum((x - y) ** 2, 1))
    runs, chosen = [], set()
    for seed in range(SEEDS.get(method, 2)):
        if method in ("RBFSampler", "Nystroem"):
            kind = RBFSampler if method == "RBFSampler" else Nystroem
            sampler = kind(gamma=0.5, n_components=size, random_state=seed)
            sampler.fit(train.reshape(-1, data.shape[2]))
            estimate = np.sum(sampler.transform(x) * sampler.transform(y), 1)
        else:
            try:
                rule = q.fit_rule(train, size, rule=method, seed=seed, signed=method == "sparse")
            except q.RuleUnavailable:
                return np.nan, np.nan, ""
            estimate = rule.kernel(x - y)
            chosen.add(rule.name)
        runs.append(np.abs(estimate - exact))
    return np.sqrt(np.mean(np.square(runs))), np.max(runs, 1).mean(), ", ".join(sorted(chosen))


def with_diameter(X: Array, diameter: float) -> Array:
    return (X[:3000] * diameter / pdist(X[:3000]).max())[:, None]


def gaussian(dim: int, diameter: float) -> Array:
    return with_diameter(np.random.default_rng(0).normal(size=(3000, dim)), diameter)


def table(cases: dict[str, tuple[Array, int]]) -> None:
    rows = []
    for name, (data, size) in cases.items():
        found = {method: errors(method, data, size) for method in METHODS}
        gain = found["random"][0] / found["auto"][0]
        rms = ["" if np.isnan(e[0]) else f"{e[0]:.1e}" for e in found.values()]
        rows.append([name, size, *rms, found["auto"][2], f"{gain:.3g}"])
    print_table(
        rows, ["data, diameter", "features", *METHODS, "auto chose", "random / auto"], ".1e"
    )


def plot(cases: dict[str, tuple[Array, list[int]]]) -> None:
    figure, axes = plt.subplots(2, 3, figsize=(11, 6), sharex="col", layout="constrained")
    for column, (name, (data, sizes)) in zip(axes.T, cases.items(), strict=True):
        for method in ("dense", "sparse", "reweighted", "auto", *METHODS[-3:]):
            found = np.array([errors(method, data, size)[:2] for size in sizes])
            style = {"auto": "k.:"}.get(method, "o-" if method in OURS else "x--")
            label = {"random": "random cos/sin", "sparse": "sparse (signed)"}.get(method, method)
            for ax, values in zip(column, found.T, strict=True):
                ax.loglog(sizes, values, style, label=label)
        column[0].set_title(name)
        column[1].set_xlabel("features")
        column[1].set_xticks(sizes, map(str, sizes))
        column[1].set_xticks([], minor=True)
    axes[0, 0].set_ylabel("RMS kernel error")
    axes[1, 0].set_ylabel("maximum kernel error")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(FIGURES / "quadrature_error.png", dpi=80)


def speed() -> None:
    rows = []
    for dim, width, dtype in SPEED_CASES:
        X = np.random.default_rng(0).normal(size=(1_000_000, dim)).astype(dtype)
        settings = {"gamma": 0.5 / dim, "n_components": width, "random_state": 0}
        ours, theirs = QuadratureSampler(**settings), RBFSampler(**settings).fit(X)
        fits = [seconds(ours.fit, X[:size]) for size in (1000, len(X))]
        batch = X[: 10**7 // width]
        ratios = [
            seconds(ours.transform, batch) / seconds(theirs.transform, batch) for _ in range(9)
        ]
        rows.append([dim, width, dtype, *fits, np.median(ratios)])
    headers = ["columns", "width", "type", "fit, 10³ rows", "fit, 10⁶ rows", "transform ratio"]
    print_table(rows, headers, ".2f")


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("parts", nargs="*", default=["table", "plot", "speed"])
    arguments = parser.parse_args()
    airfoil, kin40k = (load_uci(arguments.data, name, 0).X for name in ("airfoil", "kin40k"))
    patches = load_digits().data[:, q.image_patches((8, 8), 3)] / 16 / 3
    if "table" in arguments.parts:
        cases = {f"Gaussian 2-D, {d}": (gaussian(2, d), 100) for d in (3, 10)}
        cases |= {f"airfoil 5-D, {d}": (with_diameter(airfoil, d), 244) for d in (1, 10)}
        cases["kin40k 8-D, 3"] = (with_diameter(kin40k, 3), 256)
        cases |= {f"Gaussian 25-D, {d}": (gaussian(25, d), 1352) for d in (1, 3)}
        cases["digits, 3×3 patches, ℓ=3"] = (patches, 180)
        table(cases)
    if "plot" in arguments.parts:
        plot(
            {
                "2 columns, diameter 3": (gaussian(2, 3), [16, 36, 64, 100, 196]),
                "25 columns, diameter 1": (gaussian(25, 1), [52, 150, 450, 1352]),
                "3×3 patches of digits, ℓ=3": (patches, [20, 60, 182, 520]),
            }
        )
    if "speed" in arguments.parts:
        speed()


if __name__ == "__main__":
    main()
