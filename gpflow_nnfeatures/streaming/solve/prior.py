"""The user's kernel as the fit sees it: one vector θ of log hyperparameters, and its limits.

θ is the logarithm of `structure.scales.values()`, with the noise variance last. Periods are not in
it: they move the nodes, and so are settled before the pass. Reading a GPflow Parameter takes
longer than a step of a small fit, so each is read once, here, and written once, by `kernel_at`.
"""

from typing import Any, NamedTuple

import gpflow
import numpy as np
from gpflow.kernels import Kernel

from ...inputs import Array
from ...kernels.dot_product import Trend
from ...kernels.fourier.structure import Structure
from ...kernels.fourier.terms import LINES, Terms
from ...parameters import parameter_like

# Unconstrained values at which a transform shows its range, whichever way it runs.
PROBES = np.outer([-1, 1], [1e-300, 1, 1e300, np.inf]).ravel()


class Prior(NamedTuple):
    kernel: Kernel
    """A copy that suits raw columns: see `_working_copy`."""
    structure: Structure
    given: Array
    """The θ to keep wherever the data say nothing, as of a constant column."""
    limits: Array
    """The least and greatest θ that the parameters' transforms and trainability allow."""
    periods: Array
    pivots: Array

    @classmethod
    def of(cls, kernel: Kernel, centre: Array, with_trends: bool = True) -> "Prior":
        kernel = _working_copy(kernel, centre, with_trends)
        structure = Structure(kernel, len(centre))
        given = np.append(np.log(structure.scales.values().numpy()), 0.0)
        ranges = [log_limits(parameter) for parameter, _ in structure.scales.parameters]
        periods, pivots = structure.periods.values().numpy(), structure.pivot_table().numpy()
        limits = np.hstack([*ranges, [[-np.inf], [np.inf]]])
        return cls(kernel, structure, given, limits, periods, pivots)

    def with_noise(self, least: float, most: float) -> "Prior":
        """The same, with these limits on the log noise variance."""
        return self._replace(limits=np.c_[self.limits[:, :-1], [least, most]])

    def with_variances(self, theta: Array, log_variances: Array) -> Array:
        """The θ nearest to this one at which the terms have these variances, as far as it may."""
        structure, slopes = self.structure, np.zeros((len(log_variances), len(theta)))
        np.add.at(
            slopes, (np.arange(len(slopes))[:, None], structure.variances), structure.has_variance
        )
        theta = np.clip(theta, *self.limits)
        is_free, change = slopes.any(0) & (self.limits[0] < self.limits[1]), np.zeros(len(theta))
        change[is_free] = np.linalg.lstsq(slopes[:, is_free], log_variances - slopes @ theta, None)[
            0
        ]
        return theta + change

    def kernel_at(self, theta: Array) -> Kernel:
        kernel = gpflow.utilities.deepcopy(self.kernel)
        terms = Terms(kernel, self.structure.num_columns)
        terms.scales.assign(np.exp(theta))
        terms.periods.assign(self.periods)
        return kernel


def _working_copy(kernel: Kernel, centre: Array, with_trends: bool) -> Kernel:
    """Without White, with a scale for each column, and with a Trend for a Linear summand."""
    terms = Terms(gpflow.utilities.deepcopy(kernel), len(centre))
    for parameter, _ in terms.periods.parameters:
        check_learnable(parameter)
    for parameter, _ in terms.scales.parameters:
        if check_learnable(parameter):
            _widen(terms, parameter)
    parts = [
        Trend(k, centre[k.active_dims])
        if with_trends and type(k) is gpflow.kernels.Linear and is_trainable(k.variance)
        else k
        for k in terms.summands
    ]
    return parts[0] if len(parts) == 1 else gpflow.kernels.Sum(parts)


def is_trainable(parameter: Any) -> bool:
    return bool(getattr(parameter, "trainable", getattr(parameter, "trainable_variables", ())))


def check_learnable(parameter: Any) -> bool:
    """Whether the fit is to learn a hyperparameter. Raise a ValueError if it should and cannot."""
    if not is_trainable(parameter):
        return False
    transform: Any = getattr(parameter, "transform", None)
    if not isinstance(parameter, gpflow.Parameter) or transform.forward_min_event_ndims:
        raise ValueError(
            "fit_streaming learns each hyperparameter on its own, so it must be a gpflow.Parameter "
            "whose transform acts on one number at a time. To tie two, give both the same "
            "Parameter."
        )
    if parameter.prior is not None:
        raise ValueError(
            "fit_streaming maximises the marginal likelihood and would ignore a hyperparameter's "
            "prior. Set its `prior` to None. A transform can keep it within bounds."
        )
    return True


def _widen(terms: Terms, parameter: gpflow.Parameter) -> None:
    """Give each column its own scale, unless that would untie what the user has tied."""
    leaves = [leaf for run in terms.runs for leaf in terms.terms[run[0]].leaves]
    users = [(k, name) for k in leaves for name, v in vars(k.owner).items() if v is parameter]
    if not users:
        return
    first, width = users[0][0], users[0][0].columns.shape[1]
    if width > 1 and all(
        name == ("variance" if type(leaf.kernel) in LINES else "lengthscales")
        and np.array_equal(np.sort(leaf.columns), np.sort(first.columns))
        for leaf, name in users
    ):
        values = np.broadcast_to(parameter.numpy().reshape(*first.rows, -1), (*first.rows, width))
        wide = parameter_like(parameter, values)
        for leaf, name in users:
            setattr(leaf.owner, name, wide)


def log_limits(parameter: Any) -> Array:
    """[2, size]: the logarithms of the least and greatest size that each entry may take."""
    if not is_trainable(parameter):
        return np.tile(np.log(np.abs(np.ravel(parameter))), (2, 1))
    probes = np.multiply.outer(PROBES, np.ones(parameter.shape))
    values = np.reshape(parameter.transform.forward(probes), (len(PROBES), -1))
    ends = np.log(np.maximum([np.nanmin(values, 0), np.nanmax(values, 0)], 1e-300))
    return ends + np.array([[1e-9], [-1e-9]])


def log_noise_limits(likelihood: Any) -> Array:
    """[2, size]: on the variance of a Gaussian likelihood, or on the squared scale of any."""
    if likelihood is None:
        return np.array([[-np.inf], [np.inf]])
    is_scale = likelihood.scale is not None
    parameter = likelihood.scale if is_scale else likelihood.variance
    if isinstance(parameter, gpflow.functions.Function):
        raise ValueError(
            "fit_streaming takes no noise that is a function of X. Give the likelihood a constant, "
            "and pass data as (X, Y, weights), with weights of one over each row's variance."
        )
    limits = log_limits(parameter) * (1 + is_scale)
    if check_learnable(parameter):  # GPflow's default floor knows nothing of the units of y.
        limits[0, limits[0] < np.log(1.001e-6)] = -np.inf
    return limits
