"""`compare`: train every family of features on the user's data, for the same time.

`call` holds `compare`. It has `problem` split and scale the data, `families` make each kernel and
its features, and `result` score and show the trained models.
"""

from .call import compare
from .result import Comparison

__all__ = ["Comparison", "compare"]
