# %% [markdown]
# # Quick start
#
# Swap the inducing points of a stock SVGP for neurons, then put a small network under them, and
# train each with one call. The data are 138,632 elevations around the Jacksboro fault in Tennessee,
# which ship with matplotlib.

# %%
import gpflow
import matplotlib.pyplot as plt
import numpy as np
from gpflow.ci_utils import reduce_in_tests
from matplotlib.cbook import get_sample_data
from scipy.cluster.vq import kmeans2

import gpflow_nnfeatures as nnf

NUM_INDUCING = reduce_in_tests(256, 16)
SECONDS = reduce_in_tests(10, 2)

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
grid = np.indices(elevation.shape).reshape(2, -1).T
X = (grid - grid.mean(0)) / grid.std(0)
Y = (elevation.reshape(-1, 1) - elevation.mean()) / elevation.std()
test, train = np.split(np.random.default_rng(0).permutation(len(X)), [10_000])

# %% [markdown]
# The three models differ in their kernel and their inducing variable, and in nothing else.

# %%
matern = gpflow.kernels.Matern32(lengthscales=[0.3, 0.3])
points, _ = kmeans2(X[train[:5000]], X[train[:NUM_INDUCING]], minit="matrix")

zonal = nnf.kernels.ZonalMatern(input_dim=2, lengthscales=[3.0, 3.0], chordal_lengthscale=0.1)
neurons = nnf.NeuronFeatures.from_data(X[train], zonal, NUM_INDUCING, seed=0)

deep = nnf.kernels.DeepKernel.from_data(X[train], seed=0)
last_layer = nnf.NeuronFeatures.from_data(X[train], deep, num_inducing=32, seed=0)

models = {
    name: gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(0.3), z)
    for name, kernel, z in [
        ("points", matern, points),
        ("neurons", zonal, neurons),
        ("deep neurons", deep, last_layer),
    ]
}

# %% [markdown]
# `fit` trains each for the same time, so the scores depend on your machine's speed.
# [The benchmarks](../docs/benchmarks/fit.md) compare it with GPflow's and GPyTorch's own training.

# %%
report = [f"{f'after {SECONDS} s':14}{'test RMSE':>10}{'test NLPD':>11}"]
for name, model in models.items():
    print(name, nnf.fit(model, (X[train], Y[train]), seconds=SECONDS))
    rmse = np.sqrt(np.mean((model.predict_f(X[test])[0] - Y[test]) ** 2))
    nlpd = -np.mean(model.predict_log_density((X[test], Y[test])))
    report.append(f"{name:14}{rmse:10.3f}{nlpd:11.3f}")
print("\n".join(report))

# %%
coarse = X.reshape(*elevation.shape, 2)[::4, ::4]
maps = {"data": elevation}
for name, model in models.items():
    mean = model.predict_f(coarse.reshape(-1, 2))[0].numpy().reshape(coarse.shape[:2])
    maps[f"{model.inducing_variable.num_inducing} {name}"] = (
        elevation.mean() + elevation.std() * mean
    )

figure, axes = plt.subplots(1, 4, figsize=(15, 3.3), layout="constrained")
for ax, (title, heights) in zip(axes, maps.items(), strict=True):
    image = ax.imshow(heights, "terrain", vmin=elevation.min(), vmax=elevation.max())
    ax.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=axes, label="elevation (m)")
figure.savefig("demo.png", dpi=110)
print("Saved demo.png")
