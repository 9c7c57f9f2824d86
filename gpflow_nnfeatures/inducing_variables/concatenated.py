"""Several families of features, or inducing points, as one set of inducing variables."""

from collections.abc import Sequence

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from ..expansions.overrides import changes, require_unchanged
from ..inputs import Array
from ..kernels.base import signals_of
from ..kernels.deep import DeepKernel
from .base import Features

Part = Features | InducingPoints


class ConcatenatedFeatures(Features):
    """Several families of features, or inducing points, as one set of inducing variables.

    Use it to give each summand of a kernel the family that suits it, or to back one family with a
    few points. Kuu has a block for each pair of parts, with their exact covariances. Parts of
    different summands are independent, and a summand may go uncovered.

    :param parts: our features or GPflow's `InducingPoints`, in the order of their rows in q(u).
    :param summands: for each part, the index of the summand of a `Sum` that it covers. If left out,
        parts are matched in order to the summands other than White, or all cover the only one.
    :param name: as for any GPflow module.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        summands: Sequence[int] | Array | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not len(parts) or not all(isinstance(part, Part) for part in parts):
            raise TypeError("parts must be a list of our features or of gpflow's InducingPoints.")
        if summands is not None and len(summands) != len(parts):
            raise ValueError(f"{len(parts)} parts need as many summands, not {len(summands)}.")
        self.parts = list(parts)
        self.summands = None if summands is None else np.array(summands, int)

    @property
    def num_inducing(self) -> int:
        return sum(size_of(part) for part in self.parts)

    def covered(self, kernel: Kernel) -> Kernel:
        return kernel

    def is_last_layer(self, kernel: Kernel) -> bool:
        # Inducing points are rows of X, except for those that span a summand of the top kernel.
        return isinstance(kernel, DeepKernel) and (
            isinstance(kernel.kernel, gpflow.kernels.Sum)
            or all(isinstance(part, Features) for part in self.parts)
        )

    def part_kernels(self, kernel: Kernel) -> list[tuple[int, Kernel]]:
        """Which summand each part covers.

        :param kernel: the model's kernel.
        :return: for each part, the index of its summand, and that kernel.
        """
        if isinstance(kernel, gpflow.kernels.Sum):
            require_unchanged(kernel)
        kernels = signals_of(kernel)
        signals = list(kernels)
        indices = signals * len(self.parts) if len(signals) == 1 else signals
        if self.summands is not None:
            indices = self.summands.tolist()
        if len(indices) != len(self.parts) or not set(indices) <= set(signals):
            raise ValueError(
                f"Say which summand each of the {len(self.parts)} parts covers: pass `summands`, "
                f"with indices from {signals}."
            )
        return [(i, kernels[i]) for i in indices]

    def is_orthonormal(self, kernel: Kernel) -> bool:
        covered = self.part_kernels(kernel)
        return len({index for index, _ in covered}) == len(covered) and all(
            isinstance(part, Features) and part.is_orthonormal(part.innermost(k))
            for part, (_, k) in zip(self.parts, covered, strict=True)
        )

    def gram(self, kernel: Kernel) -> tf.Tensor:
        covered = self.part_kernels(kernel)
        blocks: list[list[tf.Tensor]] = []
        for i, (part, (index, k)) in enumerate(zip(self.parts, covered, strict=True)):
            row = [tf.transpose(blocks[j][i]) for j in range(i)] + [Kuu(part, k)]
            for other, (other_index, _) in zip(self.parts[i + 1 :], covered[i + 1 :], strict=True):
                independent = tf.zeros([size_of(part), size_of(other)], tf.float64)
                row.append(_cross(part, other, k) if index == other_index else independent)
            blocks.append(row)
        scales = self.scales(covered)
        return tf.concat([tf.concat(row, 1) for row in blocks], 0) * (scales[:, None] * scales)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        covered = self.part_kernels(kernel)
        values = [Kuf(part, k, X) for part, (_, k) in zip(self.parts, covered, strict=True)]
        return tf.concat(values, 0) * self.scales(covered)[:, None]

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        return X  # Each part slices for itself.

    def scales(self, covered: list[tuple[int, Kernel]]) -> tf.Tensor:
        """Factors that give points unit norm too, so that the jitter means the same for all parts.

        :param covered: the result of `part_kernels`.
        :return: [M].
        """
        scales = [
            tf.math.rsqrt(k(part.Z, full_cov=False) + 1e-100)
            if isinstance(part, InducingPoints)
            else tf.ones(part.num_inducing, tf.float64)
            for part, (_, k) in zip(self.parts, covered, strict=True)
        ]
        return tf.concat(scales, 0)


def size_of(part: Part) -> int:
    return part.Z.shape[0] if isinstance(part, InducingPoints) else part.num_inducing


def _cross(part: Part, other: Part, kernel: Kernel) -> tf.Tensor:
    # The reproducing property: ⟨z, k(Z, ·)⟩ = z(Z).
    if isinstance(other, InducingPoints):
        return Kuf(part, kernel, other.Z)
    if isinstance(part, InducingPoints):
        return tf.transpose(Kuf(other, kernel, part.Z))
    kernel = part.innermost(kernel)
    if (block := part.cross(other, kernel)) is not None:
        return block
    if (block := other.cross(part, kernel)) is not None:
        return tf.transpose(block)
    raise TypeError(
        f"No exact covariance is known between these {type(part).__name__} and "
        f"{type(other).__name__} under {type(kernel).__name__}. Join either with InducingPoints, "
        "or give each its own summand of a Sum kernel."
    )


def covered_by_units(kernel: Kernel) -> Kernel:
    """Default neurons cover any kernel whole, except that they cover only k in `k + White`."""
    if not isinstance(kernel, gpflow.kernels.Sum) or changes(kernel):
        return kernel
    signals = list(signals_of(kernel).values())
    return signals[0] if len(signals) == 1 else kernel
