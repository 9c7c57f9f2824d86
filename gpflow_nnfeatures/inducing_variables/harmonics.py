"""Spherical harmonics, the eigenfunctions of every zonal kernel, as inducing variables."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import tensorflow as tf
from gpflow.kernels import Kernel

from ..expansions.ridge import RidgeExpansion, ridge_expansion
from ..expansions.ridge_functions import RidgeLayer, flatten, pool_rows
from ..inputs import Seed, as_matrix, check_count
from ..kernels.zonal import MAX_HARMONIC_DEGREE, ZonalSpectrum, unit_start
from ..polynomials.harmonics import harmonics
from ..polynomials.profiles import TINY, safe_sqrt
from ..polynomials.recurrences import MAX_DEGREE, num_harmonics
from .base import Features
from .neurons import NeuronFeatures
from .starts.checks import checked_rows
from .starts.summands import per_summand

MAX_HARMONICS = 100_000
# There is no jitter, so this alone keeps Kff − Qff above its rounding error.
KEPT_SHARE = 1 - 1e-13


class SphericalHarmonicFeatures(Features):
    """Spherical harmonics as inducing variables: the Fourier series of a zonal kernel.

    They have no locations to train and Kuu = I, so a step is cheap. Make them with `with_kernel`,
    or with `from_data` for a kernel of your own. A harmonic φ of degree n gives the feature

        z(x) = √(k(x, x)·cₙ/Nₙ) · φ(x̃/|x̃|)

    where x̃ is the row on the kernel's sphere, cₙ is degree n's share of the kernel's variance, and
    Nₙ is the number of harmonics of that degree. φ has a mean square of 1 on the sphere.

    :param input_dim: the number of columns that the kernel sees.
    :param counts: how many harmonics to take of each degree, from degree 0.
    :param name: as for any GPflow module.
    """

    input_dim: int

    def __init__(self, input_dim: int, counts: Sequence[int], name: str | None = None) -> None:
        super().__init__(check_count(input_dim, "input_dim"), name)
        check_count(len(counts) - 1, "The top degree", 0, MAX_HARMONIC_DEGREE)
        self.counts = np.array([check_count(n, "each count", 0, MAX_HARMONICS) for n in counts])
        check_count(self.num_inducing, "The sum of counts", 1, MAX_HARMONICS)

    @classmethod
    def from_data(cls, X: Any, kernel: Kernel, num_inducing: int, seed: Seed = None) -> Features:
        """Harmonics from the lowest degrees that a kernel has.

        :param X: the training inputs, [N, D], standardised.
        :param kernel: a zonal kernel or the stock `ArcCosine`, alone, in a sum or on a DeepKernel.
        :param num_inducing: M.
        :param seed: unused, since nothing is random. It keeps the call like the other families'.
        :return: features with exactly M inducing variables. Under a sum, a ConcatenatedFeatures.
        """

        def build(X: Any, kernel: Kernel, count: int) -> Features:
            rows, expansion = checked_rows(X, kernel)
            return cls(rows.shape[1], _lowest_degrees(expansion, _sphere_dim(expansion), count))

        return per_summand(X, kernel, num_inducing, build, MAX_HARMONICS)

    @classmethod
    def with_kernel(
        cls, X: Any, num_inducing: int, *, on_sphere: bool = False
    ) -> tuple[ZonalSpectrum, Features]:
        """The kernel under which harmonics do best, and `num_inducing` of them.

        Under a Matérn kernel, the bound pays for all the degrees that the harmonics leave out. This
        kernel stops at their top degree, and trains the prior variance of each degree. It pays for
        nothing if `num_inducing` completes that degree.

        :param X: the training inputs, [N, D], standardised.
        :param num_inducing: M. The degree that it takes may be at most 64.
        :param on_sphere: whether rows are unit vectors, which are not lifted.
        :return: a `ZonalSpectrum`, and its harmonics.
        """
        width = as_matrix(X).shape[1]
        totals = list(
            accumulate(num_harmonics(width + (not on_sphere), n) for n in range(MAX_DEGREE + 1))
        )
        check_count(num_inducing, "num_inducing", 1, min(totals[-1], MAX_HARMONICS))
        degree = max(bisect_left(totals, num_inducing), 1)
        start = {} if on_sphere else unit_start(width)
        kernel = ZonalSpectrum(width, degree, on_sphere=on_sphere, **start)
        return kernel, cls.from_data(X, kernel, num_inducing)

    @property
    def num_inducing(self) -> int:
        return int(self.counts.sum())

    @property
    def degrees(self) -> Any:
        """[M]: the degree of each feature."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def is_orthonormal(self, kernel: Kernel) -> bool:
        return True

    def gram(self, kernel: Kernel) -> tf.Tensor:
        self._expansion(kernel)
        return tf.eye(self.num_inducing, dtype=tf.float64)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        expansion = self._expansion(kernel)
        rows = expansion.embed(X)
        return self._on_sphere(expansion, rows.e, rows.amplitude)

    def cross(self, other: Features, kernel: Kernel) -> tf.Tensor | None:
        layer = other.layer(kernel) if isinstance(other, NeuronFeatures) else None
        if not isinstance(layer, RidgeLayer):
            return None
        # Within degree n, a ridge function is (γ + βₙ) times the kernel at its direction.
        z = flatten(layer.padded_ridges(len(self.counts)))
        weights = z.beta if z.gamma is None else z.beta + z.gamma[:, None]
        values = tf.transpose(self._on_sphere(self._expansion(kernel), z.w))
        products = values * tf.gather(weights, self.degrees, axis=1)
        return tf.transpose(pool_rows(products, *layer.ridges.w.shape[:2]))

    def _on_sphere(
        self, expansion: RidgeExpansion, e: tf.Tensor, amplitude: Any = 1.0
    ) -> tf.Tensor:
        roots = safe_sqrt(KEPT_SHARE * expansion.coefficients(len(self.counts) - 1), TINY)
        return harmonics(e, tuple(self.counts.tolist()), tf.gather(roots, self.degrees), amplitude)

    def _expansion(self, kernel: Kernel) -> RidgeExpansion:
        expansion = ridge_expansion(kernel, self.input_dim)
        dim = _sphere_dim(expansion)
        for degree, count in enumerate(self.counts):
            if count > num_harmonics(dim, degree):
                raise ValueError(
                    f"This kernel's sphere has {num_harmonics(dim, degree)} harmonics of degree "
                    f"{degree}, not {count}. Make the features with `from_data` and this kernel."
                )
        return expansion


def _sphere_dim(expansion: RidgeExpansion) -> int:
    if expansion.sphere_dim is None:
        raise TypeError(
            "Spherical harmonics need a zonal kernel, such as ZonalMatern, NTK or the stock "
            "ArcCosine. Use one of those, or NeuronFeatures with this kernel."
        )
    return expansion.sphere_dim


def _lowest_degrees(expansion: RidgeExpansion, dim: int, wanted: int) -> list[int]:
    degree = 8
    while True:
        counts: list[int] = []
        for n, c in enumerate(expansion.coefficients(degree).numpy()):
            counts.append(min(num_harmonics(dim, n), wanted - sum(counts)) if c > TINY else 0)
            if sum(counts) == wanted:
                return counts
        if degree >= MAX_HARMONIC_DEGREE or not any(counts[degree // 2 :]):
            raise ValueError(
                f"This kernel has rank {sum(counts)}, to float64 precision and up to degree "
                f"{MAX_HARMONIC_DEGREE}. Ask for at most that many harmonics, not {wanted}."
            )
        degree *= 2
