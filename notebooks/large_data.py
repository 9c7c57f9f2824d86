# %% [markdown]
# # A million rows in one pass
#
# With fixed quadrature nodes, Gaussian regression needs only a few sums over the rows.
# `fit_streaming` takes those sums once, learns the hyperparameters from them, and returns an
# SVGP. Here it models a year of readings from sensors scattered over a region.

# %%
import tempfile
from pathlib import Path

import gpflow
import matplotlib.pyplot as plt
import numpy as np
from gpflow.ci_utils import reduce_in_tests

import gpflow_nnfeatures as nnf

ROWS_PER_CHUNK = reduce_in_tests(100_000, 1000)
NUM_FEATURES = reduce_in_tests(400, 200)

# %% [markdown]
# ## Data that need not fit in memory
#
# Any object will do that yields `(X, y)` chunks each time it is iterated over. The columns are
# metres east, metres north and the day. Nothing is standardised.


# %%
def temperature(X):
    east, north, day = X.T
    weather = 2 * np.sin(day / 6) * np.cos(day / 17)
    return 285 + 3 * np.sin(east / 9e3) * np.cos(north / 14e3) - 8 * np.cos(day / 58) + weather


class Readings:
    def __init__(self, seeds):
        self.seeds = seeds

    def __iter__(self):
        for seed in self.seeds:
            rng = np.random.default_rng(seed)
            X = rng.uniform([4.0e5, 5.60e6, 0], [4.6e5, 5.66e6, 365], (ROWS_PER_CHUNK, 3))
            yield X, temperature(X) + 0.5 * rng.normal(size=len(X))


# %% [markdown]
# ## Fit
#
# The kernel only gives the form of the prior: a map plus a season. The lengthscales start from the
# data, and the features go to the term that has most use for them.

# %%
kernel = nnf.kernels.SparseANOVA([[0, 1], [2]], gpflow.kernels.SquaredExponential())
statistics = nnf.collect_statistics(Readings(range(10)), kernel, NUM_FEATURES)
model = nnf.fit_streaming(statistics, kernel)
print(statistics)
print(f"Noise: {np.sqrt(model.likelihood.variance.numpy()):.3f} K, where the truth is 0.5 K")

# %% [markdown]
# `nnf.fit_streaming(Readings(range(10)), kernel, NUM_FEATURES)` does both steps at once.
#
# Over the data the model is sharp. Beyond the last day it grows unsure, as the exact GP would,
# though the sinusoids that represent it repeat.

# %%
east, north = np.meshgrid(np.linspace(4.0e5, 4.6e5, 60), np.linspace(5.60e6, 5.66e6, 60))
midsummer = np.c_[east.ravel(), north.ravel(), np.full(east.size, 182.0)]
days = np.linspace(0, 700, 700)
one_place = np.c_[np.full_like(days, 4.3e5), np.full_like(days, 5.63e6), days]
mean, variance = (part.numpy()[:, 0] for part in model.predict_f(one_place))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
surface = model.predict_f(midsummer)[0].numpy().reshape(east.shape)
figure.colorbar(left.contourf(east / 1e3, north / 1e3, surface, 12), label="K")
left.set(title="Mean on day 182", xlabel="km east", ylabel="km north")
right.axvspan(0, 365, color="0.92", label="days with data")
right.fill_between(
    days, mean - 2 * variance**0.5, mean + 2 * variance**0.5, alpha=0.3, label="±2 sd"
)
right.plot(days, mean, label="mean")
right.set(title="One place", xlabel="day", ylabel="K")
right.legend(loc="lower left")
plt.show()

# %% [markdown]
# ## The terms
#
# An additive model can be taken apart: here into the map and the course of the year.

# %%
X, y = next(iter(Readings([0])))
nnf.plotting.plot_terms(model, X)
plt.show()

# %% [markdown]
# ## Labels
#
# Another likelihood takes a few weighted passes. This time the sample chooses the subsets.

# %%
data, bernoulli = (
    (X, y + np.random.default_rng(1).normal(size=len(y)) > 288),
    gpflow.likelihoods.Bernoulli(),
)
subsets = nnf.choose_subsets(data, NUM_FEATURES // 2, likelihood=bernoulli)
chosen = nnf.kernels.SparseANOVA(subsets, gpflow.kernels.SquaredExponential())
classifier = nnf.fit_streaming(data, chosen, NUM_FEATURES // 2, likelihood=bernoulli)
is_right = (classifier.predict_y(X)[0][:, 0] > 0.5) == data[1]
print(f"With the subsets {subsets}, {np.mean(is_right):.1%} of warm readings are told from cold")

# %% [markdown]
# ## Add rows later
#
# The statistics stand in for the rows. Their file stops growing after some thousands of rows.

# %%
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "readings.npz"
    statistics.save(path)
    print(f"{path.stat().st_size / 1e6:.1f} MB on disk")
    updated = nnf.Statistics.load(path).update(Readings(range(10, 12)))

model = nnf.fit_streaming(updated, kernel)
error = model.predict_f(midsummer)[0].numpy()[:, 0] - temperature(midsummer)
print(f"{updated}: RMS error {np.sqrt(np.mean(error**2)):.3f} K")
