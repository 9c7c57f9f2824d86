"""What every accepted pair of features and kernel must satisfy."""

import gpflow
import numpy as np
from gpflow.covariances import Kuf, Kuu


def residual_eigenvalue(features, kernel, X):
    """The least eigenvalue of Kff − Qff, scaled to a unit diagonal of Kff."""
    Kff = kernel(X).numpy()
    lower = np.linalg.cholesky(Kuu(features, kernel, jitter=gpflow.default_jitter()))
    whitened = np.linalg.solve(lower, Kuf(features, kernel, X))
    scale = np.sqrt(np.diag(Kff)) + 1e-150
    return np.linalg.eigvalsh((Kff - whitened.T @ whitened) / np.outer(scale, scale))[0]


def exact_evidence(model):
    exact = gpflow.models.GPR(model.data, model.kernel, likelihood=model.likelihood)
    return float(exact.log_marginal_likelihood())


def assert_valid_bound(model, tolerance=1e-7):
    """For an SGPR. The tolerance is the rounding of kernels with a cusp, such as Matérn 1/2."""
    X = model.data[0].numpy()
    assert residual_eigenvalue(model.inducing_variable, model.kernel, X) >= -tolerance
    evidence = exact_evidence(model)
    slack = tolerance * (len(X) + abs(evidence))
    assert float(model.elbo()) <= evidence + slack
    assert evidence <= float(model.upper_bound()) + slack
