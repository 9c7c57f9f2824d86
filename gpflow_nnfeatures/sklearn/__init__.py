"""Estimators for raw tables, and quadrature features, for scikit-learn. Needs the `sklearn` extra.

`estimators` has the interface. It reads a table with `columns`, merges its copies with `rows`, and
makes a matrix with `encoding`. Then `exact` fits a small one, and `deep` a large one.
"""

from .estimators import NeuronGPClassifier, NeuronGPRegressor
from .sampler import QuadratureSampler

__all__ = ["NeuronGPClassifier", "NeuronGPRegressor", "QuadratureSampler"]
