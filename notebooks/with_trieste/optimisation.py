# %% [markdown]
# # Bayesian optimisation with trieste
#
# Expected improvement and Thompson sampling minimise the Branin function, with an SGPR of 20 pools
# of neurons and one of 20 inducing points. This needs the `trieste` extra, and so TensorFlow 2.18.

# %%
import gpflow
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
import trieste
from gpflow.ci_utils import reduce_in_tests
from trieste.acquisition import ExpectedImprovement, GreedyContinuousThompsonSampling
from trieste.objectives import ScaledBranin
from trieste.objectives.utils import mk_observer

import gpflow_nnfeatures as nnf
import gpflow_nnfeatures.trieste

NUM_STEPS, NUM_SEEDS = reduce_in_tests(10, 2), reduce_in_tests(3, 1)
space, observer = ScaledBranin.search_space, mk_observer(ScaledBranin.objective)

# %% [markdown]
# ## The model
#
# Only the features and the wrapper differ. Both start from the same cover of the search space,
# since the first few observations are too few to place them.


# %%
def build(data, family):
    kernel, cover = (
        gpflow.kernels.Matern52(lengthscales=[0.3, 0.3]),
        space.sample_halton(20, seed=0),
    )
    if family == "neurons":
        features = nnf.NeuronFeatures.from_data(cover, kernel, 20, seed=0)
        wrap = nnf.trieste.SparseGaussianProcessRegression
    else:
        features, wrap = cover, trieste.models.gpflow.SparseGaussianProcessRegression
    model = gpflow.models.SGPR(data.astuple(), kernel, features, noise_variance=1e-3)
    gpflow.set_trainable(model.likelihood, False)
    limits = {"options": {"maxiter": reduce_in_tests(50, 5)}}
    return wrap(model, trieste.models.optimizer.Optimizer(gpflow.optimizers.Scipy(), limits, True))


# %% [markdown]
# ## The loop
#
# Regret is the gap between the best value so far and the true minimum.


# %%
def regret(family, acquisition, seed):
    tf.random.set_seed(seed)
    data = observer(space.sample(5, seed=seed))
    search = trieste.acquisition.optimizer.generate_continuous_optimizer(1000, 2)
    rule = trieste.acquisition.rule.EfficientGlobalOptimization(acquisition(), search)
    loop = trieste.ask_tell_optimization.AskTellOptimizer(space, data, build(data, family), rule)
    for _ in range(NUM_STEPS):
        loop.tell(observer(loop.ask()))
    return np.minimum.accumulate(loop.dataset.observations[:, 0])[4:] - float(ScaledBranin.minimum)


acquisitions = {
    "expected improvement": ExpectedImprovement,
    "Thompson sampling": GreedyContinuousThompsonSampling,
}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
for ax, (name, acquisition) in zip(axes, acquisitions.items(), strict=True):
    for family in ("neurons", "points"):
        median = np.median([regret(family, acquisition, seed) for seed in range(NUM_SEEDS)], 0)
        print(f"{name}, {family}: median regret {median[0]:.2g}, then {median[-1]:.2g}")
        ax.semilogy(median, label=family)
    ax.set(title=name, xlabel="step")
axes[0].set_ylabel("median regret")
axes[0].legend()
