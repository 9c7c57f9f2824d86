"""`fit`, the package's one training loop.

`call` holds `fit`, which has `checks` look at the data, and `run` choose what to do.

- What is minimised: `latents` gives a model's Kuu and Kuf, and `natural` its q(u). From these,
  `objectives` computes the loss, its gradient and the next q(u) in one pass over a batch.
- How: `descent` loops over `adam`'s steps on `minibatches`, and `lbfgs` serves few rows. Both move
  the one vector of `variables`. For a network's layers, Adam steps along their own `axes`.
- From where: `start` scales a new model to Y, and `stages` trains a quarter of the features first.
- Until when: `schedule` watches the loss, or for a network the rows in `held_out`.
- `last_pass` sets q(u) from all rows in float64, and `history` is the record that `fit` returns.
"""

from .call import fit
from .history import History

__all__ = ["History", "fit"]
