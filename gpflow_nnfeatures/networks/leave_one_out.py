"""What a network's errors would be on rows that it had not seen, from training rows alone.

Linearise the network, and take the ridge penalty at which the linear model fits as closely as the
network does. Leaving a row out moves that model's prediction there by a known amount, and we move
the network's by the same.

The gradients of later layers are hidden activations, which have memorised each row: with them, an
overfitted network looks better than it is. But a small first layer cannot show what the others have
memorised. So hidden layers are added until there is a weight for each row, and the largest estimate
is taken.
"""

import numpy as np

from ..inputs import Array
from .tangent import Factors, products

LOO_ROWS = 1500


def largest_held_out_errors(J: Factors, Y: Array, errors: Array, num_data: int) -> Array:
    """[N, P] from the training errors of N rows out of `num_data`, whose gradients are J."""
    sizes = np.cumsum([a.shape[1] * g.shape[1] for a, g in J])
    lasts = range(1 + np.count_nonzero(sizes[:-2] < len(Y)))
    kernels = (products(J[: last + 1]).numpy() for last in lasts)
    kernels = (K + (K.diagonal().mean() or 1.0) for K in kernels)  # The output's bias.
    estimates = np.array([held_out_errors(K, Y, errors, num_data) for K in kernels])
    largest = np.mean(estimates**2, 1).argmax(0)
    return estimates[largest, :, np.arange(Y.shape[1])].T


def held_out_errors(K: Array, Y: Array, errors: Array, num_data: int) -> Array:
    """The same for one tangent kernel K."""
    power, U = np.linalg.eigh(K)
    ridges = np.mean(power) * np.logspace(-7, 3, 201)
    unfitted = ridges[:, None] / (np.maximum(power, 0) + ridges[:, None])
    targets, trained = U.T @ (Y - Y.mean(0)), np.mean(errors**2, 0)
    closer = np.sum(unfitted**2 @ targets**2 / len(Y) < trained, 0)
    unfitted = unfitted[np.maximum(closer - 1, 0)].T
    moves = U @ (unfitted * targets) * (1 / (U**2 @ unfitted) - 1)
    errors = errors + np.clip(moves, -np.ptp(Y, 0), np.ptp(Y, 0))
    estimate = np.maximum(np.mean(errors**2, 0), 1e-300)

    # The network saw more rows than these. That closes the gap between training and test error as
    # 1/N where it hardly overfits, and not at all where it interpolates.
    gap = np.maximum(estimate - trained, 0)
    gap *= (len(Y) / num_data) ** np.minimum(trained / estimate, 1)
    return errors * np.sqrt((trained + gap) / estimate)
