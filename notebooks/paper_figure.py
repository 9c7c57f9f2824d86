# %% [markdown]
# # What the Nyström residual measures
#
# Sun, Shi and Grosse (*Neural Networks as Inter-Domain Inducing Points*) treat the hidden units of
# a trained network as inducing variables, and give it the variance
# $k(x, x) - K_{fu} K_{uu}^{-1} K_{uf}$, which is called the Nyström residual. We rebuild both
# panels of their Figure 1, on toy data of our own. Each stands beside the full sparse posterior on
# the same neurons, and the exact GP.

# %%
import gpflow
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
from gpflow.ci_utils import reduce_in_tests

import gpflow_nnfeatures as nnf

rng = np.random.default_rng(0)


def train_network(X, Y, activation, units, scale, use_bias):
    """One hidden layer under squared loss. Returns the network and that layer as [W, b]."""
    W = tf.Variable(rng.normal(0, scale, (X.shape[1], units)))
    b = tf.Variable(rng.normal(0, scale / 2, units) * use_bias)
    a = tf.Variable(np.zeros((units, 1)))

    def network(X):
        return activation(X @ W + b) @ a

    def loss():
        return tf.reduce_mean((network(X) - Y) ** 2) + 1e-3 * tf.reduce_sum(a**2)

    options = {"maxiter": reduce_in_tests(200)}
    variables = [W, a, b] if use_bias else [W, a]
    gpflow.optimizers.Scipy().minimize(loss, variables, compile=False, options=options)
    return network, [W.numpy(), b.numpy()]


def three_views(network, features, exact, X_new):
    """Mean and standard deviation of f, by title."""
    sparse = gpflow.models.SGPR(exact.data, exact.kernel, features, likelihood=exact.likelihood)
    views = {
        "Network and Nyström residual": (
            network(X_new),
            nnf.nystrom_residual(features, exact.kernel, X_new),
        ),
        "Full posterior, same neurons": sparse.predict_f(X_new),
        "Exact GP": exact.predict_f(X_new),
    }
    return {title: (np.ravel(m), np.sqrt(np.ravel(v))) for title, (m, v) in views.items()}


# %% [markdown]
# ## (a) Twenty cosine units, with the kernel cosh(x·x′)
#
# Both the units and the kernel's functions are even, so the data are too.

# %%
x = np.r_[rng.uniform(0, 0.3, 12), rng.uniform(2.0, 2.3, 18)] * rng.choice([-1, 1], 30)
X, Y = x[:, None], (np.cos(2 * x) + 0.1 * rng.standard_normal(30))[:, None]
network, layer = train_network(X, Y, tf.cos, units=20, scale=1.5, use_bias=False)

kernel = nnf.kernels.CoshDotProduct()
features = nnf.neurons_from_layer(layer, X, kernel, activation="cos").features
exact = gpflow.models.GPR((X, Y), kernel, noise_variance=0.01)
grid = np.linspace(-3.2, 3.2, 401)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
# Twenty cosines of one input are nearly dependent, and the usual jitter would hide most of them.
with gpflow.config.as_context(gpflow.config.Config(jitter=1e-12)):
    views = three_views(network, features, exact, grid[:, None])
for ax, (title, (mean, sd)) in zip(axes, views.items(), strict=True):
    ax.fill_between(grid, mean - 2 * sd, mean + 2 * sd, alpha=0.3, lw=0, label="± 2 sd")
    ax.plot(grid, mean, label="mean")
    ax.plot(x, Y, "k.", label="data")
    ax.set(title=title, xlabel="x", xlim=(-3.2, 3.2), ylim=(-3, 3))
axes[0].set_ylabel("f(x)")
axes[0].legend(loc="upper center", ncols=3)
plt.show()

# %% [markdown]
# The residual vanishes in the gaps between the data, and explodes where the neurons stop spanning
# the kernel, though there are data there. The widening in the gaps comes from the term that it
# leaves out, the variance of q(u).
#
# ## (b) A hundred erf units on the sphere, with their neural tangent kernel
#
# Two moons, with labels 0 and 1, are mapped to the sphere by reading each point as two angles.


# %%
def on_sphere(angles):
    polar, azimuth = angles.T
    return np.c_[np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]


labels = np.arange(80) % 2
turn = rng.uniform(0, np.pi, 80)
moons = np.c_[labels + np.cos(turn), (1 - 2 * labels) * np.sin(turn) + labels / 2]
moons += 0.1 * rng.standard_normal(moons.shape)
angles = (0.15 + 0.7 * (moons - moons.min(0)) / np.ptp(moons, 0)) * [np.pi, np.pi / 2]
X, Y = on_sphere(angles), labels[:, None].astype(float)
network, layer = train_network(X, Y, tf.math.erf, units=100, scale=2.0, use_bias=True)

kernel = nnf.kernels.NTK(3, "erf", weight_variance=4.0, bias_variance=1.0, on_sphere=True)
imported = nnf.neurons_from_layer(layer, X, kernel, activation="erf", max_degree=20)
print(f"Truncation moved no neuron by more than {imported.truncation.max():.2%}.")
exact = gpflow.models.GPR((X, Y), kernel, noise_variance=0.02)

size = reduce_in_tests(80, 10)
polar, azimuth = np.meshgrid(np.linspace(0, np.pi, size), np.linspace(0, np.pi / 2, size))
views = three_views(
    network, imported.features, exact, on_sphere(np.c_[polar.ravel(), azimuth.ravel()])
)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
levels = np.linspace(0, max(sd.max() for _, sd in views.values()), 25)
for ax, (title, view) in zip(axes, views.items(), strict=True):
    mean, sd = np.reshape(view, (2, size, size))
    shading = ax.contourf(polar, azimuth, sd, levels, cmap="Blues")
    for sign, style in [(0, "solid"), (-1, "dashed"), (1, "dashed")]:
        ax.contour(polar, azimuth, mean + sign * sd, [0.5], colors="k", linestyles=style)
    ax.scatter(*angles.T, c=np.where(labels, "darkorange", "white"), s=18, edgecolors="k", lw=0.5)
    ax.set(title=title, xlabel="polar angle")
axes[0].set_ylabel("azimuth")
figure.colorbar(shading, ax=axes, label="sd of f", format="%.2f")
figure.suptitle("Solid: mean = 0.5. Dashed: mean ± sd = 0.5.", fontsize="medium")
plt.show()

# %% [markdown]
# The posterior's variance dips along the moons. The residual does not: it is a function of the
# neurons and the kernel alone, and says how well the one spans the other. For error bars on a
# trained network, use `nnf.from_network`, as in [the notebook on error bars](error_bars.py).
