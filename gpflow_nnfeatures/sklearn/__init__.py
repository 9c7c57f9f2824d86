"""Estimators for raw tables, and quadrature features, for scikit-learn. Needs the `sklearn` extra.

`estimators` has the interface. It reads a table with `columns`, which asks `cells` what each value
is. `splits` finds the rows that belong together, and `encoding` makes a matrix. Then `exact` fits
a small one, and `deep` a large one.
"""

from .estimators import NeuronGPClassifier, NeuronGPRegressor
from .sampler import QuadratureSampler

__all__ = ["NeuronGPClassifier", "NeuronGPRegressor", "QuadratureSampler"]
