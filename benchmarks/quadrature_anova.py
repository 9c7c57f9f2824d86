"""Sparse ANOVA kernels: features needed against the number of subsets, and digits classified."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, train_test_split

from gpflow_nnfeatures import quadrature as q
from gpflow_nnfeatures.inputs import Array
from gpflow_nnfeatures.sklearn import QuadratureSampler

from .common import FIGURES, print_table

ERROR = 0.01
ALPHAS = np.geomspace(1e-4, 100, 13)


def scaling() -> None:
    """Windows of 3 steps, each one lengthscale wide; the RMS error of their sum is fixed."""
    counts, rows = [1, 4, 16, 64, 256], []
    for count in counts:
        X = np.random.default_rng(0).uniform(size=(1000, count + 2))
        stack = X[:, q.sliding_windows(count + 2, 3)]
        differences = stack[500:750] - stack[750:]
        exact = np.exp(-0.5 * np.sum(differences**2, -1))
        for size in np.unique(np.geomspace(2, 400, 60).astype(int)):
            rule = q.fit_rule(stack[:500], size, seed=0)
            errors = rule.kernel(differences.reshape(-1, 3)).reshape(exact.shape) - exact
            if np.sqrt(np.mean(errors.sum(1) ** 2)) <= ERROR:
                break
        else:
            raise RuntimeError(f"No rule reached the error with {count} subsets.")
        # With independent draws for each subset, the mean square error is variance / nodes.
        variance = np.mean(np.sum((1 + exact**4) / 2 - exact**2, 1))
        needed = 2 * count * int(np.ceil(variance / ERROR**2))
        rows.append([count, count * rule.num_features, needed])
    print_table(rows, ["subsets", "quadrature", "random cos/sin"])

    figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
    for column, name in [(2, "random cos/sin"), (1, "quadrature")]:
        needed = np.array(rows)[:, column]
        slope = np.polyfit(np.log(counts), np.log(needed), 1)[0]
        ax.loglog(counts, needed, "o-", label=f"{name}: slope {slope:.2f}")
    ax.set(xlabel="subsets", ylabel=f"features for an RMS error of {ERROR}")
    ax.set_xticks(counts, map(str, counts))
    ax.set_xticks([], minor=True)
    ax.legend()
    figure.savefig(FIGURES / "quadrature_scaling.png", dpi=90)


def random_patch_features(X: Array, patches: Array, size: int, gamma: float, seed: int) -> Array:
    nodes = np.random.default_rng(seed).normal(size=(*patches.shape, size // 2))
    angles = np.einsum("nsw,swf->nsf", X[:, patches], np.sqrt(2 * gamma) * nodes)
    return np.hstack([np.cos(angles), np.sin(angles)]).reshape(len(X), -1) / np.sqrt(size // 2)


def digits(lengthscale: float, repeats: int = 5) -> list[list[object]]:
    images, labels = load_digits(return_X_y=True)
    X, patches, gamma = images / 16, np.array(q.image_patches((8, 8), 3)), 0.5 / lengthscale**2
    K = sum(rbf_kernel(X[:, patch], gamma=gamma) for patch in patches)
    splits = [
        train_test_split(np.arange(len(X)), test_size=0.5, stratify=labels, random_state=seed)
        for seed in range(repeats)
    ]
    exact = []
    for train, test in splits:
        ridge = GridSearchCV(KernelRidge(kernel="precomputed"), {"alpha": ALPHAS[::2]}, cv=3)
        ridge.fit(K[np.ix_(train, train)], np.eye(10)[labels[train]] - 0.1)
        exact.append(np.mean(ridge.predict(K[np.ix_(test, train)]).argmax(1) != labels[test]))
    rows: list[list[object]] = []
    for size in (10, 30, 90):
        scores = []
        for seed, (train, test) in enumerate(splits):
            sampler = QuadratureSampler(gamma, size * len(patches), "auto", seed, subsets=patches)
            ours = sampler.fit(X[train]).transform(X)
            for Z in (ours, random_patch_features(X, patches, size, gamma, seed)):
                model = RidgeClassifierCV(ALPHAS).fit(Z[train], labels[train])
                error = np.sqrt(np.mean((Z[test] @ Z[test].T - K[np.ix_(test, test)]) ** 2))
                scores.append(
                    [error / len(patches), 100 * (1 - model.score(Z[test], labels[test]))]
                )
        means = np.reshape(scores, (repeats, 2, 2)).mean(0)
        rows.append([lengthscale, size * len(patches), *means.T.ravel(), 100 * np.mean(exact)])
    return rows


def main() -> None:
    scaling()
    headers = ["ℓ", "features", "RMS, ours", "RMS, random"]
    headers += ["% wrong, ours", "% wrong, random", "% wrong, exact kernel"]
    print_table(digits(3.0) + digits(1.0), headers)


if __name__ == "__main__":
    main()
