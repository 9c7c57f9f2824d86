"""What a network's errors would be on rows that it had not seen, from training rows alone.

Take ridge regression on the network's tangent kernel, with the penalty at which it fits as closely
as the network does. Leaving a row out moves its prediction there by a known amount, and we move the
network's by the same.
"""

import numpy as np

from ..inputs import Array

LOO_ROWS = 1500


def held_out_errors(K: Array, Y: Array, errors: Array, num_data: int) -> Array:
    """For training rows with tangent kernel K, out of `num_data`: [N, P] from [N, P]."""
    power, U = np.linalg.eigh(K)
    ridges = np.mean(power) * np.logspace(-7, 3, 201)
    unfitted = ridges[:, None] / (np.maximum(power, 0) + ridges[:, None])
    targets, trained = U.T @ (Y - Y.mean(0)), np.mean(errors**2, 0)
    closer = np.sum(unfitted**2 @ targets**2 / len(Y) < trained, 0)
    unfitted = unfitted[np.maximum(closer - 1, 0)].T
    errors = errors + U @ (unfitted * targets) * (1 / (U**2 @ unfitted) - 1)
    estimate = np.maximum(np.mean(errors**2, 0), 1e-300)

    # The kernel was itself fitted to each row, which no formula undoes. Measured on overfitted
    # networks, that hides about half of the gap between training and test error.
    gap = 2 * np.maximum(estimate - trained, 0)
    # More rows close the gap as 1/N for a network that hardly overfits, and not at all for one
    # that interpolates.
    gap *= (len(Y) / num_data) ** np.minimum(trained / estimate, 1)
    return errors * np.sqrt((trained + gap) / estimate)
