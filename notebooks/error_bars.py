# %% [markdown]
# # Error bars for a trained network
#
# `from_network` wraps a network in an SVGP. The predictions stay the network's, and they gain a
# variance in two parts. The epistemic variance grows away from the data, and the heteroscedastic
# noise follows the size of the errors near it.

# %%
import matplotlib.pyplot as plt
import numpy as np
from gpflow.ci_utils import reduce_in_tests
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier, MLPRegressor

import gpflow_nnfeatures as nnf

rng = np.random.default_rng(0)

# %% [markdown]
# ## Regression
#
# The data have a gap, and their noise grows to the right.


# %%
def draw(rows):
    x = rng.uniform(1, 3, rows) * rng.choice([-1, 1], rows)
    return x[:, None], np.sin(2 * x) + 0.12 * np.exp(x / 2.5) * rng.standard_normal(rows)


train, validation, (X_test, y_test) = draw(300), draw(150), draw(reduce_in_tests(3000, 50))
mlp = MLPRegressor(
    hidden_layer_sizes=(32,),
    activation="tanh",
    solver="lbfgs",
    alpha=0.02,
    max_iter=reduce_in_tests(2000),
    random_state=0,
).fit(*train)
model = nnf.from_network(mlp, train, validation)

# %%
grid = np.linspace(-4.5, 4.5, 400)
mean, epistemic = (np.ravel(value) for value in model.predict_f(grid[:, None]))
total = np.ravel(model.predict_y(grid[:, None])[1])

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 3.8), width_ratios=[2, 1], layout="constrained"
)
for variance, label, alpha in [(total, "predict_y", 0.2), (epistemic, "predict_f", 0.4)]:
    width = 1.96 * np.sqrt(variance)
    left.fill_between(grid, mean - width, mean + width, color="C0", alpha=alpha, lw=0, label=label)
left.plot(grid, mean, label="network")
left.plot(*train, "k.", markersize=2, label="training rows")
left.set(title="95% intervals", xlabel="x", ylabel="y", xlim=(-4.5, 4.5), ylim=(-3, 3))
left.legend(loc="upper center", ncols=4)

errors = np.abs(y_test - mlp.predict(X_test))
levels = np.linspace(0, 0.995, 50)
constant = np.mean((validation[1] - mlp.predict(validation[0])) ** 2)
for variance, label, colour in [
    (np.ravel(model.predict_y(X_test)[1]), "from_network", "C0"),
    (constant, "constant variance", "C1"),
]:
    inside = (errors / np.sqrt(variance))[:, None] < norm.ppf(0.5 + levels / 2)
    for side, style in [(X_test[:, 0] < 0, "-"), (X_test[:, 0] > 0, "--")]:
        right.plot(levels, inside[side].mean(0), style, color=colour, label=label * (style == "-"))
right.plot([0, 1], [0, 1], "k:", lw=1)
right.set(
    title="Left half (solid), right half (dashed)",
    xlabel="stated coverage",
    ylabel="coverage on test rows",
)
right.legend()
plt.show()

# %% [markdown]
# One constant variance is too wide on the left and too narrow on the right. Outside the data the
# band widens, which is a warning and not a promise of coverage.
#
# ## Classification
#
# A classifier learns the digits 0 to 6. The mean of `predict_f` is its logits, and the variance
# picks out the three digits that it never saw, on many of which its own probability is high.

# %%
X, digits = load_digits(return_X_y=True)
X, is_test = X / 16, np.arange(len(X)) % 3 == 0
rows = np.flatnonzero(~is_test & (digits < 7))[: reduce_in_tests(1000, 50)]
classifier = MLPClassifier((64,), solver="lbfgs", random_state=0).fit(X[rows], digits[rows])
model = nnf.from_network(classifier, (X[rows], digits[rows]))

scores = {
    "the network's largest probability": classifier.predict_proba(X[is_test]).max(1),
    "sd of the logits, from predict_f": np.sqrt(model.predict_f(X[is_test])[1][:, 0]),
}
figure, axes = plt.subplots(1, 2, figsize=(11, 3.2), layout="constrained")
is_seen = digits[is_test] < 7
for ax, (label, score) in zip(axes, scores.items(), strict=True):
    bins = np.histogram_bin_edges(score, 30)
    ax.hist(score[is_seen], bins, alpha=0.6, label="digits 0 to 6")
    ax.hist(score[~is_seen], bins, alpha=0.6, label="unseen digits 7 to 9")
    ax.set(xlabel=label, ylabel="test images")
axes[0].legend()
plt.show()
