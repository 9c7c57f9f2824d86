# %% [markdown]
# # Quadrature features
#
# A stationary kernel is an integral over frequencies. Random Fourier features sample it; a
# quadrature rule places its nodes with care. This notebook looks at the rules, at their error, and
# at two ways to put them in a GP.

# %%
import gpflow
import matplotlib.pyplot as plt
import numpy as np

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import quadrature

rng = np.random.default_rng(0)

# %% [markdown]
# ## The rules
#
# Area shows weight, and red is negative. A sparse grid needs negative weights, so it approximates a
# kernel but is no prior. Reweighting fits positive weights to pairs of rows, and keeps one of ±ω.

# %%
cloud = 0.5 * rng.normal(size=(1000, 2))
rules = [
    quadrature.dense_grid(2, 9),
    quadrature.sparse_grid(2, 3),
    quadrature.reweighted_grid(quadrature.pair_differences(cloud, seed=0), 20, seed=0),
    quadrature.random_nodes(2, 40, seed=0),
]
figure, axes = plt.subplots(1, 4, figsize=(12, 3.8), sharex=True, sharey=True, layout="compressed")
for ax, rule in zip(axes, rules, strict=True):
    colours = np.where(rule.weights > 0, "C0", "C3")
    ax.scatter(*rule.nodes.T, s=3 + 300 * np.abs(rule.weights), c=colours)
    ax.set(title=f"{rule.name}: {len(rule.nodes)} nodes", xlabel="ω₁", aspect="equal")
axes[0].set_ylabel("ω₂")

# %% [markdown]
# `fit_rule` measures each kind on held-out pairs of rows. Grids win on data a few lengthscales
# across, and lose their lead as the data widen.

# %%
for spread in (1, 6):
    rule = quadrature.fit_rule(spread * cloud, 100, seed=0)
    print(
        f"{spread}× as wide: {rule.name}", {k: f"{error:.0e}" for k, error in rule.errors.items()}
    )

# %% [markdown]
# ## In a GP
#
# Under a squared exponential, the features are sinusoids seen through a window, and the prior is
# untouched. A Matérn kernel is replaced over the data by a finite-rank one. Both give a true bound,
# and both return to the prior away from the data.

# %%
X = np.concatenate([rng.uniform(0, 4, (100, 1)), rng.uniform(6, 10, (100, 1))])
Y = np.sin(2 * X) + 0.1 * rng.normal(size=X.shape)
kernels = {
    "windowed, squared exponential": gpflow.kernels.SquaredExponential(),
    "finite rank, Matérn 5/2": nnf.kernels.QuadratureKernel.from_data(
        X, gpflow.kernels.Matern52(), 41, seed=0
    ),
}
grid = np.linspace(-8, 18, 400)[:, None]
figure, axes = plt.subplots(2, figsize=(9, 5), sharex=True, layout="constrained")
for ax, (title, kernel) in zip(axes, kernels.items(), strict=True):
    features = nnf.QuadratureFeatures.from_data(X, kernel, 41, seed=0)
    model = gpflow.models.SGPR((X, Y), kernel, features, noise_variance=0.1)
    nnf.fit(model)
    exact = gpflow.models.GPR((X, Y), kernel, likelihood=model.likelihood)
    mean, variance = (values.numpy()[:, 0] for values in model.predict_f(grid))
    ax.plot(X, Y, "k.", markersize=3)
    ax.plot(grid, mean)
    ax.fill_between(grid[:, 0], mean - 2 * variance**0.5, mean + 2 * variance**0.5, alpha=0.25)
    ax.set_title(
        f"{title}: ELBO {model.elbo():.2f}, log p(y) {exact.log_marginal_likelihood():.2f}"
    )
plt.show()
