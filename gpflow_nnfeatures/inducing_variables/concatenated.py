"""Several families of features, or inducing points, as one set of inducing variables."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.inducing_variables import InducingPoints
from gpflow.kernels import Kernel

from ..expansions.agreement import changes, check_agreement, errors_of_calls, probe_rows
from ..inputs import Array, as_matrix, check_count
from ..kernels.anova import SparseANOVA
from ..kernels.base import require_float64
from ..kernels.deep import DeepKernel, top_of
from .base import Features, signals_of

Part = Features | InducingPoints
Builder = Callable[[Any, Kernel, int], Features]


class ConcatenatedFeatures(Features):
    """`parts` one after the other, with their exact cross-covariances.

    Under a `Sum`, `summands[i]` is the index of the summand that part i covers, and parts of
    different summands are independent. Summands may go uncovered. Without `summands`, parts are
    matched in order to the summands other than White, or all cover the only such summand.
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
        return sum(_size(part) for part in self.parts)

    def covered(self, kernel: Kernel) -> Kernel:
        return kernel

    def is_last_layer(self, kernel: Kernel) -> bool:
        # Inducing points are rows of X, except for those that span a summand of the top kernel.
        return isinstance(kernel, DeepKernel) and (
            isinstance(kernel.kernel, gpflow.kernels.Sum)
            or all(isinstance(part, Features) for part in self.parts)
        )

    def part_kernels(self, kernel: Kernel) -> list[tuple[int, Kernel]]:
        """For each part, the index of the summand that it covers, and that kernel."""
        kernels = kernel.kernels if isinstance(kernel, gpflow.kernels.Sum) else [kernel]
        signals = [i for i, k in enumerate(kernels) if not isinstance(k, gpflow.kernels.White)]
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
                independent = tf.zeros([_size(part), _size(other)], tf.float64)
                row.append(_cross(part, other, k) if index == other_index else independent)
            blocks.append(row)
        scales = self._scales(covered)
        return tf.concat([tf.concat(row, 1) for row in blocks], 0) * (scales[:, None] * scales)

    def evaluate(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        covered = self.part_kernels(kernel)
        values = [Kuf(part, k, X) for part, (_, k) in zip(self.parts, covered, strict=True)]
        return tf.concat(values, 0) * self._scales(covered)[:, None]

    def slice(self, kernel: Kernel, X: tf.Tensor) -> tf.Tensor:
        check_sum(kernel, X.shape[-1])
        return X  # Each part slices for itself.

    def _scales(self, covered: list[tuple[int, Kernel]]) -> tf.Tensor:
        """Points get unit norm too, so that the jitter means the same for all parts."""
        scales = [
            tf.math.rsqrt(k(part.Z, full_cov=False) + 1e-100)
            if isinstance(part, InducingPoints)
            else tf.ones(part.num_inducing, tf.float64)
            for part, (_, k) in zip(self.parts, covered, strict=True)
        ]
        return tf.concat(scales, 0)


def _size(part: Part) -> int:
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


def check_sum(kernel: Kernel, width: int | None) -> None:
    """Refuse a Sum that a user has changed, unless it still adds its parts on `width` columns."""
    if isinstance(kernel, gpflow.kernels.Sum) and width is not None:
        check_agreement(kernel, _errors_of_sum, width)


def _errors_of_sum(kernel: Kernel, width: int, _: None) -> list[tf.Tensor]:
    X = tf.constant(probe_rows(width, 3.0))
    return errors_of_calls(kernel, X, sum(k(X) for k in kernel.kernels))


def covered_by_units(kernel: Kernel) -> Kernel:
    """RBF units cover any kernel whole, except that they are units of k in `k + White`."""
    if not isinstance(kernel, gpflow.kernels.Sum) or changes(kernel):
        return kernel
    signals = signals_of(kernel)
    return signals[0] if len(signals) == 1 else kernel


def per_summand(
    X: Any,
    kernel: Kernel,
    num_inducing: int,
    build: Builder,
    maximum: float = np.inf,
    on_network: Builder | None = None,
    are_units: bool = False,
) -> Features:
    """Share `num_inducing` among the summands, calling `build(X, summand, count)` for each.

    White needs no features. Constant and Linear are spanned exactly by a few fixed points. A kernel
    that is no Sum gets all of them. Under a DeepKernel, X becomes the body's output, and any
    `on_network` stands in for `build`. RBF units take a sum whole, unless it holds a DeepKernel.
    """
    require_float64()
    check_count(num_inducing, "num_inducing", 1, maximum)
    if isinstance(kernel, DeepKernel):
        build = on_network if on_network and kernel.has_layers else build
        return per_summand(*top_of(X, kernel), num_inducing, build, maximum, None, are_units)
    if not isinstance(kernel, gpflow.kernels.Sum):
        return build(X, kernel, num_inducing)
    if are_units and (
        changes(kernel) or not any(isinstance(k, DeepKernel) for k in kernel.kernels)
    ):
        return build(X, covered_by_units(kernel), num_inducing)
    columns = np.eye(as_matrix(X).shape[1])
    check_sum(kernel, len(columns))
    parts: dict[int, Part] = {}
    others = []
    for index, k in enumerate(kernel.kernels):
        if type(k) in (gpflow.kernels.Constant, gpflow.kernels.Linear):
            Z = columns[k.active_dims] if isinstance(k, gpflow.kernels.Linear) else columns[:1]
            parts[index] = InducingPoints(Z)
            gpflow.set_trainable(parts[index], False)
        elif not isinstance(k, gpflow.kernels.White):
            others.append(index)
    if not parts and not others:
        raise TypeError(
            "White needs no features. Add a kernel for the signal, such as ZonalMatern."
        )
    remaining = num_inducing - sum(_size(part) for part in parts.values())
    summands = [kernel.kernels[index] for index in others]
    least = [len(k.columns) if isinstance(k, SparseANOVA) else 1 for k in summands]
    if remaining < sum(least):
        needed = num_inducing - remaining + sum(least)
        raise ValueError(f"This sum of kernels needs num_inducing of at least {needed}.")
    for position, index in enumerate(others):
        share = min(remaining // (len(others) - position), remaining - sum(least[position + 1 :]))
        count = max(share, least[position])
        parts[index] = per_summand(
            X, summands[position], count, build, maximum, on_network, are_units
        )
        remaining -= _size(parts[index])
    if len(parts) == len(others) == 1:
        return cast(Features, parts[others[0]])
    return ConcatenatedFeatures([parts[index] for index in sorted(parts)], sorted(parts))
