"""Stage 2: the basis, and a start for the hyperparameters, from fits to the survey's sample.

`search` sets nodes and hyperparameters in turn, and asks the `residuals` for detail that it has
missed. `periods` are refined before that. `subsets` uses the same fits to choose a kernel's terms.
"""
