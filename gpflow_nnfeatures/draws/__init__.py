"""Draws from a sparse GP's posterior that are fixed functions: a prior draw plus an update.

    f(x) = g(x) + Kfu·Kuu⁻¹·(u − ⟨g, z⟩),    g from the prior, u from q(u)

`priors` writes g as a random sum of basis functions, with the help of `spheres` for zonal
kernels. `products` gives ⟨g, z⟩ for each family of features z, and `functions` puts f together.
"""

from .functions import FunctionDraws, draw_functions

__all__ = ["FunctionDraws", "draw_functions"]
