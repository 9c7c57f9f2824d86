# %% [markdown]
# # Points, harmonics, quadrature features and neurons
#
# Every family trains in the same stock SGPR at the same M, on a corner of matplotlib's elevation
# map. [The benchmarks](../docs/benchmarks/features.md) compare them on more data, and at equal
# time.

# %%
from functools import partial

import gpflow
import matplotlib.pyplot as plt
import numpy as np
from gpflow.ci_utils import reduce_in_tests
from matplotlib.cbook import get_sample_data
from scipy.cluster.vq import kmeans2

import gpflow_nnfeatures as nnf

SIZES = (16, 32, 64)[: reduce_in_tests(3, 1)]
SECONDS = reduce_in_tests(5, 1)

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"][:60, :60].astype(float)
grid = np.indices(elevation.shape).reshape(2, -1).T
X = (grid - grid.mean(0)) / grid.std(0)
Y = (elevation.reshape(-1, 1) - elevation.mean()) / elevation.std()
train, test = np.split(np.random.default_rng(0).permutation(len(X)), [reduce_in_tests(1000, 100)])

# %% [markdown]
# Each family is a kernel and a way to make M features. Equal M favours the default neurons, whose
# pools look at the map in twice as many places.


# %%
def points(X, kernel, M):
    return gpflow.inducing_variables.InducingPoints(kmeans2(X, X[:M], minit="matrix")[0])


def relu_with_points(X, kernel, M):
    relu = nnf.NeuronFeatures.from_data(X, kernel, M // 2, "relu", seed=0)
    return nnf.ConcatenatedFeatures([relu, points(X, kernel, M // 2)])


matern = partial(gpflow.kernels.Matern32, lengthscales=[1.0, 1.0])
squared_exponential = partial(gpflow.kernels.SquaredExponential, lengthscales=[1.0, 1.0])
zonal = partial(nnf.kernels.ZonalMatern, input_dim=2)
neurons = partial(nnf.NeuronFeatures.from_data, seed=0)

families = {
    "points, Matern32": (matern, points),
    "points": (zonal, points),
    "harmonics": (zonal, nnf.SphericalHarmonicFeatures.from_data),
    "quadrature": (squared_exponential, partial(nnf.QuadratureFeatures.from_data, seed=0)),
    "ReLU": (zonal, partial(neurons, activation="relu")),
    "softplus": (zonal, partial(neurons, activation="softplus")),
    "ReLU with points": (zonal, relu_with_points),
    "pools of one": (zonal, partial(neurons, pool_size=1)),
    "default neurons": (zonal, neurons),
}

# %%
figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
print(f"{'':18}{'M':>4}{'ELBO':>9}{'RMSE':>7}{'NLPD':>7}")
for name, (make_kernel, make_features) in families.items():
    scores = []
    for M in SIZES:
        kernel = make_kernel()
        features = make_features(X[train], kernel, M)
        model = gpflow.models.SGPR((X[train], Y[train]), kernel, features, noise_variance=0.1)
        nnf.fit(model, seconds=SECONDS, progress=False)
        scores.append(-np.mean(model.predict_log_density((X[test], Y[test]))))
        rmse = np.sqrt(np.mean((model.predict_f(X[test])[0] - Y[test]) ** 2))
        print(f"{name:18}{M:4}{model.elbo():9.1f}{rmse:7.3f}{scores[-1]:7.3f}")
    ax.plot(SIZES, scores, "o-", label=name)
ax.set(xlabel="M", ylabel="test NLPD", xticks=SIZES)
figure.legend(loc="outside right center")

# %% [markdown]
# The shape of the last model's neurons, and what its features still miss:

# %%
nnf.diagnose(model, X[train])
figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
nnf.plotting.plot_activations(model, ax=axes[0])
nnf.plotting.plot_fit(model, X[train[:300]], Y[train[:300]], ax=axes[1])
plt.show()
