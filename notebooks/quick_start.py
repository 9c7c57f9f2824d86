# %% [markdown]
# # Quick start
#
# One call trains every family of features on the same data, for the same time. The data are 138,632
# elevations around the Jacksboro fault in Tennessee, which ship with matplotlib. X holds each
# pixel's row and column, and y its height in metres. Neither needs standardising.

# %%
import matplotlib.pyplot as plt
import numpy as np
from gpflow.ci_utils import reduce_in_tests
from matplotlib.cbook import get_sample_data

import gpflow_nnfeatures as nnf

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
X, y = np.indices(elevation.shape).reshape(2, -1).T, elevation.ravel()

result = nnf.compare((X, y), num_inducing=reduce_in_tests(128, 16), seconds=reduce_in_tests(6, 1))
print(result)

# %% [markdown]
# The scores depend on your machine's speed. [The guide](../docs/choosing.md) says how to read them.
# The result holds the trained models, which take X as `compare` did.

# %%
figure = plt.figure(figsize=(14, 6), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[1, 2])
result.plot(left.subplots())

coarse = X.reshape(*elevation.shape, 2)[::4, ::4]
maps = {"data": elevation}
for name, model in result.models.items():
    maps[name] = model.predict_f(coarse.reshape(-1, 2))[0].numpy().reshape(coarse.shape[:2])
axes = right.subplots(3, 3)
for ax, (title, heights) in zip(axes.flat, maps.items(), strict=True):
    image = ax.imshow(heights, "terrain", vmin=elevation.min(), vmax=elevation.max())
    ax.set(title=title, xticks=[], yticks=[])
right.colorbar(image, ax=axes, label="elevation (m)")
figure.savefig("demo.png", dpi=80)
print("Saved demo.png")

# %% [markdown]
# What the ridge neurons are, and what they still miss:

# %%
report = nnf.diagnose(result.models["relu"], X)
