"""The one list of (features, kernel) pairs. A test fails when a public name is missing from it."""

import warnings
from functools import partial
from typing import NamedTuple

import gpflow
import keras
import numpy as np
import tensorflow as tf
from gpflow.kernels.categorical import Categorical

import gpflow_nnfeatures as nnf
from gpflow_nnfeatures import kernels
from gpflow_nnfeatures.activations import BY_NAME
from gpflow_nnfeatures.inducing_variables.finite_rank import FiniteRankFeatures
from tests.contract import regression_data
from tests.networks.examples import random_arrays

stock = gpflow.kernels


class Cauchy(kernels.ZonalKernel):
    """A user's own τ."""

    @staticmethod
    def tau(t):
        return 3 / (2 - t)


class Swish(nnf.activations.Activation):
    """A user's own activation."""

    def __call__(self, x):
        return x * tf.sigmoid(x)


class Tanh(tf.Module):
    """A user's own body, which counts its calls."""

    def __init__(self, width):
        super().__init__()
        self.W, self.calls = tf.Variable(np.random.default_rng(0).normal(size=(width, 2))), 0

    def __call__(self, X):
        self.calls += 1
        return tf.tanh(X @ self.W)


class Laplace(stock.Kernel):
    """A user's own kernel, which takes plain matrices only."""

    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.rate = gpflow.Parameter(0.8, transform=gpflow.utilities.positive())

    def K(self, X, X2=None):
        differences = X[:, None, :] - (X if X2 is None else X2)[None, :, :]
        return tf.exp(-self.rate * tf.reduce_mean(tf.abs(differences), 2))

    def K_diag(self, X):
        return tf.ones_like(X[:, 0])


class Lookup(stock.Kernel):
    """A user's own kernel of an index."""

    def indices(self, X):
        return tf.cast(X[:, 0], tf.int32)

    def K(self, X, X2=None):
        rows = tf.gather(0.5 + np.eye(3), self.indices(X))
        return tf.gather(rows, self.indices(X if X2 is None else X2), axis=1)

    def K_diag(self, X):
        return 1.5 * tf.ones_like(X[:, 0])


def change_points(D):
    kernel = stock.ChangePoints([stock.Matern32(), stock.RBF(2.0)], [0.0], 3.0)
    if D == 1:
        return kernel
    kernel.active_dims = [D - 1]
    return kernel * stock.RBF()


def categorical(D):
    np.random.seed(0)  # It draws the places of its labels.
    parts = stock.RBF(), stock.Matern52()
    return Categorical(*parts, 3, active_dims=[D - 1, 0])


def hierarchical(D):
    condition = stock.hierarchical.ActivityCondition({0: 1})
    node = stock.HierarchyNode("leaf", [1], [[-3.0, 3.0]], condition)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*experimental")
        return stock.WedgeHierarchical([node], active_dims=[0, D - 1])


def deep(top):
    # Smaller rows than the contract's, so that those leave the range.
    return lambda D: kernels.DeepKernel(Tanh(D), top(), regression_data(24, D)[0] / 2)


def neuron_kernel(activation, D, active_dims=None):
    # Smaller rows than the contract's, so that those leave the range.
    columns = active_dims or range(D)
    X = np.zeros((24, max(columns) + 1))
    X[:, columns] = regression_data(24, D)[0] / 2
    return kernels.NeuronKernel.from_data(X, 6, activation, 0, active_dims=active_dims)


def network_kernel(task, D):
    X = regression_data(24, D)[0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The network predicts")  # It is not trained.
        arrays = random_arrays([D, 4, 1])
        return nnf.from_network(
            arrays, (X, X[:, 0] > 0), activation="tanh", task=task, max_rank=12
        ).kernel


def traced_kernel(task, D):
    """Of a network that is no dense chain. Its rows are small, so the contract's lie far out."""
    X = regression_data(24, D)[0] / 4
    keras.utils.set_random_seed(0)
    kind = {"dtype": "float64"}
    layers = [keras.layers.Dense(4, "tanh", **kind), keras.layers.LayerNormalization(**kind)]
    network = keras.Sequential([keras.Input((D,), **kind), *layers, keras.layers.Dense(1, **kind)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The network predicts")
        return nnf.from_network(network, (X, X[:, 0] > 0), task=task, max_rank=12).kernel


def imported_deep_kernel(D):
    X, Y = regression_data(24, D)
    kernel = KERNELS["deep-se"](D)
    features = nnf.NeuronFeatures.from_data(X, kernel, 4, seed=0)
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, q_mu=Y[:4])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The network predicts")
        return nnf.from_network(model, (X, Y), max_rank=12).kernel


def streamed_kernel(D):
    X, Y = regression_data(24, D)
    anova = kernels.SparseANOVA(subsets(D), stock.Matern32())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nnf.BudgetWarning)
        # Smaller rows than the contract's, so that those cross the window.
        return nnf.fit_streaming((X / 2, Y), anova, 18).kernel


def season():
    return stock.Periodic(stock.RBF(active_dims=[0]), 0.7)


def streamed_trend(D):
    X, Y = regression_data(24, D)
    seasonal = stock.Linear(active_dims=[0]) + stock.RBF(active_dims=[0]) * season()
    return nnf.fit_streaming((X / 2, Y), seasonal, 18).kernel


# Each takes the number of columns, and passes keywords such as `active_dims` on.
ZONAL = {
    "nngp-relu": kernels.NNGP,
    "ntk-erf-deep": partial(kernels.NTK, activation="erf", depth=2, bias_variance=0.3),
    "matern32": kernels.ZonalMatern,
    "zonal-se": partial(kernels.ZonalSquaredExponential, chordal_lengthscale=0.7, variance=2.0),
    "spectrum": partial(kernels.ZonalSpectrum, max_degree=6),
    "arccosine1": lambda D, **kw: stock.ArcCosine(1, 2.0, np.linspace(0.5, 2, D), 0.7, **kw),
}
ZONAL_VARIANTS = {
    "nngp-erf": partial(kernels.NNGP, activation="erf", weight_variance=4.0),
    "nngp-relu-deep": partial(kernels.NNGP, depth=3, weight_variance=2.0, bias_variance=0.1),
    "ntk-relu": kernels.NTK,
    "matern12": partial(kernels.ZonalMatern, nu=0.5, variance=1.0),
    "matern52-short": partial(kernels.ZonalMatern, nu=2.5, chordal_lengthscale=0.1),
    "matern32-sphere": partial(kernels.ZonalMatern, on_sphere=True),
    "arccosine0": lambda D, **kw: stock.ArcCosine(0, **kw),
    "arccosine2": lambda D, **kw: stock.ArcCosine(2, **kw),
    "users-own": Cauchy,
}
EXPONENTIAL = {
    "exp": lambda D, **kw: kernels.ExpDotProduct(1.5, np.linspace(1.2, 2, D), **kw),
    "se": lambda D, **kw: stock.SquaredExponential(1.5, np.linspace(0.7, 2, D), **kw),
}
FINITE = {
    "power-series": lambda D, **kw: kernels.PowerSeries([0.5, 0, 2, 1], **kw),
    "polynomial": lambda D, **kw: stock.Polynomial(3, 0.5, 2.0, **kw),
    "linear": lambda D, **kw: stock.Linear(np.linspace(0.5, 2, D), **kw),
}
# Only RBF units serve these. Those named "index:" take labels in column 0.
ANY = {
    "stock-matern12": lambda D, **kw: stock.Matern12(2.0, **kw),
    "stock-matern32": lambda D, **kw: stock.Matern32(0.5, np.linspace(0.7, 2, D), **kw),
    "stock-matern52": lambda D, **kw: stock.Matern52(**kw),
    "exponential": lambda D, **kw: stock.Exponential(**kw),
    "rq": lambda D, **kw: stock.RationalQuadratic(alpha=0.7, **kw),
    "periodic": lambda D, **kw: stock.Periodic(stock.RBF(lengthscales=2.0, **kw), 3.0),
    "cosine": lambda D, **kw: stock.Cosine(lengthscales=5.0, **kw),
    "constant": lambda D, **kw: stock.Constant(**kw),
    "product": lambda D, **kw: stock.Matern52(**kw) * stock.Polynomial(1, active_dims=[0]),
    "nested": lambda D: (
        (stock.RBF() + stock.White(0.1)) * stock.Periodic(stock.RBF(active_dims=[0]), 3.0)
        + stock.Matern32(active_dims=[D - 1])
        + stock.White(0.01)
    ),
    "change-points": change_points,
    "users-kernel": lambda D, **kw: Laplace(**kw),
    "index:coregion": lambda D: stock.Coregion(3, 1, active_dims=[0]),
    "index:product": lambda D: stock.Matern32() * stock.Coregion(3, 2, active_dims=[0]),
    "index:categorical": categorical,
    "index:hierarchical": hierarchical,
    "index:users": lambda D: stock.RBF() + Lookup(active_dims=[0]),
}
KERNELS = {
    **ANY,
    "white": lambda D, **kw: stock.White(**kw),
    "convolutional": lambda D: stock.Convolutional(stock.RBF(), [D, 1], [max(D - 1, 1), 1]),
    **ZONAL,
    **ZONAL_VARIANTS,
    **EXPONENTIAL,
    **FINITE,
    "cosh": lambda D, **kw: kernels.CoshDotProduct(lengthscales=1.5, **kw),
    "matern+white": lambda D, **kw: kernels.ZonalMatern(D, **kw) + stock.White(0.1),
    "ntk+se+constant": lambda D, **kw: (
        kernels.NTK(D, **kw) + stock.SquaredExponential(**kw) + stock.Constant()
    ),
    "se+linear": lambda D, **kw: stock.SquaredExponential(**kw) + stock.Linear(active_dims=[0]),
    "anova-se": lambda D, **kw: kernels.SparseANOVA(subsets(D), stock.SquaredExponential(), **kw),
    "anova-exp": lambda D, **kw: kernels.SparseANOVA(subsets(D), kernels.ExpDotProduct(), **kw),
    "anova-cosh": lambda D, **kw: kernels.SparseANOVA(subsets(D), kernels.CoshDotProduct(), **kw),
    "anova-zonal": lambda D, **kw: kernels.SparseANOVA(
        [[0], [D - 1]][:D], kernels.ZonalMatern(1), shared=True, **kw
    ),
    "tangent": partial(network_kernel, "regression"),
    "tangent-angle": partial(network_kernel, "classification"),
    "traced": partial(traced_kernel, "regression"),
    "traced-angle": partial(traced_kernel, "classification"),
    "imported-deep": imported_deep_kernel,
    "streamed": streamed_kernel,
    "streamed-trend": streamed_trend,
    "deep": lambda D: kernels.DeepKernel.from_data(regression_data(1000, D)[0] / 2, seed=0),
    "deep-sinusoids": lambda D: kernels.DeepKernel.from_data(
        regression_data(1000, D)[0] / 2, seed=0, sinusoids=True, column_scales=True
    ),
    "deep-se": deep(stock.SquaredExponential),
    "deep-matern32": deep(stock.Matern32),
    "deep-spectrum": deep(partial(kernels.ZonalSpectrum, 2, 3)),
    "deep-ntk": deep(partial(kernels.NTK, 2)),
    "deep-product": deep(lambda: stock.Matern52() * stock.Linear()),
    "deep-sum": deep(lambda: kernels.ZonalMatern(2) + stock.Linear()),
    "deep+white": lambda D: KERNELS["deep-se"](D) + stock.White(0.1),
    "deep+se": lambda D: KERNELS["deep-sum"](D) + stock.SquaredExponential(),
    **{f"layer-{name}": partial(neuron_kernel, name) for name in BY_NAME if name != "learned"},
    "layer-users": partial(neuron_kernel, Swish()),
    "layer+white": lambda D: neuron_kernel("relu", D) + stock.White(0.1),
    "layer+matern": lambda D: (
        kernels.NeuronKernel.from_data(regression_data(24, D)[0], 3, seed=0) + stock.Matern32()
    ),
    "layer*matern": lambda D: neuron_kernel("cos", D) * stock.Matern32(),
    "deep-layer": deep(lambda: neuron_kernel("tanh", 2)),
    # `Pair.build` turns these into QuadratureKernels.
    "rule:se": EXPONENTIAL["se"],
    "rule:matern12": lambda D, **kw: stock.Matern12(**kw),
    "rule:matern32": lambda D, **kw: stock.Matern32(**kw),
    "rule:rq+white": lambda D, **kw: stock.RationalQuadratic(**kw) + stock.White(0.1),
    "rule:periodic": lambda D: stock.Periodic(stock.Matern32(active_dims=[0]), 0.7),
    "rule:season": lambda D: stock.RBF(active_dims=[0]) * season(),
    "rule:cosine+constant": lambda D: stock.Cosine() + stock.Constant(),
    "rule:slope": lambda D: stock.Linear(active_dims=[0]) * stock.Matern52(),
    "rule:anova": lambda D, **kw: kernels.SparseANOVA(subsets(D), stock.Matern52(), **kw),
}


def subsets(D):
    return [[0], [0, D - 1]] if D > 1 else [[0]]


def neurons(activation, **options):
    return partial(nnf.NeuronFeatures.from_data, activation=activation, seed=0, **options)


def points(X, kernel, M):
    return gpflow.inducing_variables.InducingPoints(X[:M] * 1.00001)


def converted(X, kernel, M):
    model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), X[:M])
    return nnf.to_neurons(model).inducing_variable


def joined(*families):
    return lambda X, kernel, M: nnf.ConcatenatedFeatures(
        [FAMILIES[family](X, kernel, M // len(families)) for family in families]
    )


FAMILIES = {
    **{name: neurons(name) for name in BY_NAME},
    "unpooled": neurons("learned", pool_size=1),
    "pools-of-9": neurons("learned", pool_size=9),
    "corrected": neurons("learned", pool_size=4, max_degree=2),
    "converted": converted,
    "pooled-cos": neurons("cos", pool_size=2),
    "swish": neurons(Swish()),
    "harmonics": nnf.SphericalHarmonicFeatures.from_data,
    "quadrature": partial(nnf.QuadratureFeatures.from_data, seed=0),
    "weights": lambda X, kernel, M: FiniteRankFeatures(min(M, kernel.rank)),
    "all-weights": lambda X, kernel, M: FiniteRankFeatures(kernel.rank),
    "points": points,
    "relu+points": joined("relu", "points"),
    "cos+points": joined("points", "cos"),
    "learned+exp": joined("learned", "corrected", "exp"),
    "learned+relu+harmonics": joined("learned", "relu", "harmonics"),
}


class Pair(NamedTuple):
    family: str
    kernel: str

    def __str__(self):
        return f"{self.family}/{self.kernel}"

    @property
    def on_sphere(self):
        return self.kernel.endswith("sphere")

    def rows(self, X):
        """X, with labels in the column that the kernel reads as an index."""
        if not self.kernel.startswith("index:"):
            return X
        return np.column_stack([np.arange(len(X)) % 3, X[:, 1:]])

    def build(self, X, num_inducing=6, width=None, **options):
        """The features and the kernel, for data X of which the kernel sees `width` columns."""
        kernel = KERNELS[self.kernel](width or X.shape[1], **options)
        if self.kernel.startswith("rule:"):
            kernel = kernels.QuadratureKernel.from_data(X, kernel, 3 * num_inducing, seed=0)
            num_inducing = kernel.rank
        with warnings.catch_warnings():
            # Many pairs are here because they are valid, not because they are any good.
            warnings.filterwarnings("ignore", r"\w+ neurons (explain only|share only)")
            return FAMILIES[self.family](X, kernel, num_inducing), kernel


def product(families, kernel_names):
    return [Pair(family, kernel) for family in families for kernel in kernel_names]


UNIT_PAIRS = [
    *product(["learned"], [*ANY, "white", "convolutional", "anova-se", "rule:matern32"]),
    *product(["unpooled", "pools-of-9"], ["stock-matern32", "nested"]),
    *product(["converted"], ["se", "nested", "index:product", "ntk-relu", "deep-se"]),
]
PAIRS = [
    *UNIT_PAIRS,
    *product(["corrected"], [*ZONAL, *EXPONENTIAL, *FINITE, "cosh", "matern12", "matern32-sphere"]),
    *product(["corrected"], ["ntk+se+constant", "se+linear", "deep"]),
    *product([*BY_NAME, "harmonics", "quadrature", "relu+points"], ZONAL),
    *product(["learned", "relu", "harmonics"], ZONAL_VARIANTS),
    *product(["unpooled", "pooled-cos", "swish", "learned+relu+harmonics"], ["matern32"]),
    *product(["points"], ["ntk-relu", "matern32", "spectrum", "exp", "cosh", "power-series"]),
    *product(["learned", "cos", "sin", "exp", "erf", "gelu", "polynomial"], EXPONENTIAL),
    *product(["quadrature"], [*EXPONENTIAL, "cosh", "ntk-relu", "matern32-sphere", "se+linear"]),
    *product(["quadrature"], [name for name in KERNELS if name.startswith(("anova", "rule:"))]),
    *product(["unpooled", "pooled-cos", "cos+points", "learned+exp"], ["se"]),
    *product(["learned", "cos", "polynomial"], ["cosh"]),
    *product(["learned", "polynomial"], FINITE),
    *product(["learned", "harmonics", "relu+points"], ["matern+white"]),
    *product(["weights"], ["tangent", "tangent-angle", "streamed"]),
    *product(["learned", "relu", "harmonics", "quadrature"], ["deep"]),
    *product(["points", "relu+points", "learned+relu+harmonics"], ["deep-ntk"]),
    *product(["unpooled", "cos", "quadrature"], ["deep-se"]),
    *product(["learned"], ["deep-sinusoids", "deep-product", "deep-sum", "deep+white", "deep+se"]),
    *product(["harmonics", "quadrature"], ["deep-sum"]),
    Pair("learned", "deep-matern32"),
    Pair("harmonics", "deep-spectrum"),
    *product(["weights", "all-weights"], ["traced", "traced-angle", "imported-deep"]),
    *product(["all-weights"], ["streamed", "streamed-trend"]),
    *product(["learned"], ["ntk+se+constant", "se+linear"]),
    *product(["learned"], [name for name in KERNELS if "layer" in name]),
    *product(["points", "quadrature"], ["layer-cos"]),
]

# For the tests that are too slow to run on all: one pair for each family, and for each code path.
ONE_PER_FAMILY = [
    Pair("learned", "matern32"),
    Pair("harmonics", "zonal-se"),
    Pair("quadrature", "se"),
    Pair("quadrature", "rule:matern32"),
    Pair("cos+points", "se"),
]
REPRESENTATIVES = [
    *ONE_PER_FAMILY,
    *product(["learned", "corrected"], ["se"]),
    Pair("softplus", "nngp-relu"),
    Pair("learned", "layer-softplus"),
]
