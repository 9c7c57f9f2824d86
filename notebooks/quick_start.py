# %% [markdown]
# # Quick start
#
# Swap the inducing points of a stock SVGP for neurons, and train as before. The data are 138,632
# elevations around the Jacksboro fault in Tennessee, which ship with matplotlib.

# %%
import time

import gpflow
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from gpflow.ci_utils import reduce_in_tests
from matplotlib.cbook import get_sample_data
from scipy.cluster.vq import kmeans2
from tqdm.auto import trange

import gpflow_nnfeatures as nnf

NUM_INDUCING = reduce_in_tests(128, 16)
STEPS = reduce_in_tests(1200, 20)
BATCH = 512

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
grid = np.indices(elevation.shape).reshape(2, -1).T
X = (grid - grid.mean(0)) / grid.std(0)
Y = (elevation.reshape(-1, 1) - elevation.mean()) / elevation.std()
test, train = np.split(np.random.default_rng(0).permutation(len(X)), [10_000])

# %% [markdown]
# The two models differ in their kernel and their inducing variable, and in nothing else.

# %%
stock_kernel = gpflow.kernels.Matern32(lengthscales=[0.3, 0.3])
points, _ = kmeans2(X[train[:5000]], X[train[:NUM_INDUCING]], minit="matrix")

kernel = nnf.kernels.ZonalMatern(input_dim=2, lengthscales=[3.0, 3.0], chordal_lengthscale=0.1)
neurons = nnf.NeuronFeatures.from_data(X[train], kernel, NUM_INDUCING, seed=0)

models = {
    name: gpflow.models.SVGP(k, gpflow.likelihoods.Gaussian(0.3), inducing, num_data=len(train))
    for name, k, inducing in [("points", stock_kernel, points), ("neurons", kernel, neurons)]
}


# %%
def fit(name, model):
    rate = gpflow.keras.tf_keras.optimizers.schedules.CosineDecay(0.02, STEPS)
    optimizer = gpflow.keras.tf_keras.optimizers.Adam(rate)

    @tf.function
    def step(batch):
        optimizer.minimize(lambda: model.training_loss(batch), model.trainable_variables)

    rng = np.random.default_rng(0)
    for _ in trange(STEPS, desc=name):
        rows = rng.choice(train, BATCH)
        step((X[rows], Y[rows]))


report = [f"{'':10}{'test RMSE':>10}{'test NLPD':>11}{'seconds':>9}"]
for name, model in models.items():
    start = time.perf_counter()
    fit(name, model)
    seconds = time.perf_counter() - start
    rmse = np.sqrt(np.mean((model.predict_f(X[test])[0] - Y[test]) ** 2))
    nlpd = -np.mean(model.predict_log_density((X[test], Y[test])))
    report.append(f"{name:10}{rmse:10.3f}{nlpd:11.3f}{seconds:9.0f}")
print("\n".join(report))

# %%
coarse = X.reshape(*elevation.shape, 2)[::4, ::4]
maps = {"data": elevation}
for name, model in models.items():
    mean = model.predict_f(coarse.reshape(-1, 2))[0].numpy().reshape(coarse.shape[:2])
    maps[f"{NUM_INDUCING} {name}"] = elevation.mean() + elevation.std() * mean

figure, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
for ax, (title, heights) in zip(axes, maps.items(), strict=True):
    image = ax.imshow(heights, "terrain", vmin=elevation.min(), vmax=elevation.max())
    ax.set(title=title, xticks=[], yticks=[])
figure.colorbar(image, ax=axes, label="elevation (m)")
figure.savefig("demo.png", dpi=110)
print("Saved demo.png")
