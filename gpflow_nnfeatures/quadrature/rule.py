"""A rule: a few weighted frequencies, whose sinusoids stand in for a stationary kernel."""

from dataclasses import dataclass, field, replace
from math import log10

import numpy as np

from ..inputs import Array, as_floats
from .spectrum import GAUSSIAN, Spectrum

MAX_NODES = 1_000_000
MAX_COORDINATES = 100_000_000


class RuleUnavailable(ValueError):
    """This kind of rule cannot serve this size, dimension or spectrum. Another kind can."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A few frequencies with weights, which stand in for a kernel's whole spectrum:

        k(x − y) ≈ Σ weights · cos(nodes·(x − y))

    :param nodes: [n, D], in radians per lengthscale.
    :param weights: [n].
    :param name: the kind of rule.
    :param degree: the even degree R of `error_bound`, for rules that integrate polynomials exactly.
    :param errors: from `fit_rule`, the RMS kernel error of each kind tried, on held-out pairs.
    """

    nodes: Array
    weights: Array
    name: str = "custom"
    degree: int | None = None
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def has_sine(self) -> Array:
        """[n] booleans: every node but the origin."""
        return self.nodes.any(1)

    @property
    def num_features(self) -> int:
        """A cosine for each node, and a sine for each but the origin."""
        return len(self.nodes) + int(self.has_sine.sum())

    def merged(self) -> "Rule":
        """The same kernel from one node of each ±ω, by rising |ω|, without weights of zero."""
        leading = self.nodes[np.arange(len(self.nodes)), np.argmax(self.nodes != 0, 1)]
        rule = replace(self, nodes=self.nodes * np.sign(leading)[:, None]).distinct()
        order = np.argsort(np.sum(rule.nodes**2, 1), kind="stable")
        return replace(rule, nodes=rule.nodes[order], weights=rule.weights[order])

    def distinct(self) -> "Rule":
        """The same rule with repeated nodes added up."""
        nodes = np.ascontiguousarray(self.nodes + 0.0)  # Without −0.
        keys = nodes.view(f"V{nodes[0].nbytes}").ravel()  # These sort much faster than rows.
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(group, self.weights)
        nodes = nodes[first[weights != 0]]
        return replace(self, nodes=nodes, weights=weights[weights != 0])

    def kernel(self, differences: Array) -> Array:
        """The kernel that the rule gives. Weights keep their signs.

        :param differences: x − y, as [N, D], in lengthscales.
        :return: [N].
        """
        differences = as_floats(differences, "differences")
        blocks = np.array_split(differences, 1 + len(differences) * len(self.nodes) // 2**21)
        return np.concatenate([np.cos(block @ self.nodes.T) @ self.weights for block in blocks])

    def echoes(self, column: int, distances: Array, spectrum: Spectrum = GAUSSIAN) -> Array:
        """The correlation that the rule invents between rows that differ in one column.

        A grid repeats along its columns, in peaks too narrow for random pairs to find.

        :param column: the column in which the rows differ.
        :param distances: by how many lengthscales, as [N].
        :param spectrum: that of the true kernel.
        :return: [N]: the rule's kernel less the true one.
        """
        along = replace(self, nodes=self.nodes[:, [column]]).kernel(distances[:, None])
        return along - spectrum.kernel(distances)

    def rms_error(self, differences: Array, spectrum: Spectrum = GAUSSIAN) -> float:
        """The root mean square distance from the true kernel.

        :param differences: x − y, as [N, D], in lengthscales.
        :param spectrum: that of the true kernel.
        :return: the error, where the kernel's variance is 1.
        """
        exact = spectrum.kernel(np.linalg.norm(differences, axis=1))
        return float(np.sqrt(np.mean((self.kernel(differences) - exact) ** 2)))

    @property
    def amplitudes(self) -> Array:
        """√weights for each feature: the cosines, then the sines."""
        if (self.weights < 0).any():
            raise ValueError(
                f"This {self.name} rule has negative weights, so it has no real feature map and is "
                "no valid prior. Use reweighted_grid(..., pool=rule), or fit_rule."
            )
        return np.sqrt(np.concatenate([self.weights, self.weights[self.has_sine]]))

    def features(self, X: Array, scale: float = 1.0, out: Array | None = None) -> Array:
        """√weights·cos(nodes·x), and then the sines, whose inner products are the rule's kernel.

        :param X: [..., D].
        :param scale: the factor that turns X into lengthscales.
        :param out: an array to write the result to.
        :return: [..., num_features].
        """
        if out is None:
            X = as_floats(X)
            out = np.empty((*X.shape[:-1], self.num_features))
        nodes = (scale * self.nodes.T).astype(out.dtype)
        angles = (X.reshape(-1, X.shape[-1]) @ nodes).reshape(*X.shape[:-1], len(self.nodes))
        has_sine = self.has_sine
        # In a merged rule only the first node can lack a sine, and a slice saves a copy.
        with_sine = slice(int(not has_sine[0]), None) if has_sine[1:].all() else has_sine
        (cosines, sines), amplitudes = cos_and_sin(angles), self.amplitudes.astype(out.dtype)
        cut = len(self.nodes)
        np.multiply(cosines, amplitudes[:cut], out=out[..., :cut])
        np.multiply(sines[..., with_sine], amplitudes[cut:], out=out[..., cut:])
        return out


def cos_and_sin(angles: Array) -> tuple[Array, Array]:
    if angles.dtype == np.float32:  # NumPy vectorises these.
        return np.cos(angles), np.sin(angles)
    tangent = np.tan(angles / 2)  # One slow call in place of two, with an error of 1e-16.
    shifted = 2 / (1 + tangent**2)
    return shifted - 1, shifted * tangent


def check_size(num_nodes: int, dim: int, what: str, remedy: str = "Ask for fewer nodes.") -> None:
    limit = min(MAX_NODES, MAX_COORDINATES // dim)
    if num_nodes > limit:
        size = f"{num_nodes:,}" if num_nodes < 10**18 else f"over 1e{int(log10(num_nodes))}"
        raise RuleUnavailable(
            f"{what} has {size} nodes, and the limit in {dim} columns is {limit:,}. {remedy}"
        )
