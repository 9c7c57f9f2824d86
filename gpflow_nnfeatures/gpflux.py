"""Import this to have GPflux's `efficient_sample` draw from our features, as `draw_functions`."""

from typing import Any

import tensorflow as tf
from gpflow.base import TensorType
from gpflow.covariances import Kuf, Kuu
from gpflow.kernels import Kernel
from gpflux.sampling import KernelWithFeatureDecomposition, efficient_sample
from gpflux.sampling.sample import Sample

from .draws import FunctionDraws
from .expansions.overrides import require_unchanged
from .inducing_variables.base import Features
from .inducing_variables.stock_faults import ignores_active_dims, unsliced_parts
from .tensors import as_tensor, do_not_convert


class FunctionSample(FunctionDraws, Sample):
    """One function, [N, D] to [N, P], to which GPflux can add a mean function."""


@efficient_sample.register(Features, (Kernel, KernelWithFeatureDecomposition), object)
def sample_function(
    features: Features, kernel: Any, q_mu: Any, *, q_sqrt: Any = None, whiten: bool = False
) -> Sample:
    if isinstance(kernel, KernelWithFeatureDecomposition):
        require_unchanged(kernel)
        kernel = kernel._kernel
    return FunctionSample(features, kernel, q_mu, q_sqrt, whiten)


@Kuu.register(Features, KernelWithFeatureDecomposition)
def Kuu_decomposed(features: Features, kernel: Any, *, jitter: float = 0.0) -> tf.Tensor:
    """GPflux's own sampler needs this wrapper. Ours does not, and looks through it."""
    return Kuu(features, kernel._kernel, jitter=jitter)


@Kuf.register(Features, KernelWithFeatureDecomposition, object)
@do_not_convert
def Kuf_decomposed(features: Features, kernel: Any, Xnew: TensorType) -> tf.Tensor:
    X = kernel.slice(as_tensor(Xnew), None)[0]
    if parts := unsliced_parts(kernel._kernel, X.shape[-1]):
        remedy = "Pass the kernel itself, since our features need no decomposition"
        raise ignores_active_dims(type(kernel).__name__, parts[0], remedy)
    require_unchanged(kernel)
    return Kuf(features, kernel._kernel, X)
