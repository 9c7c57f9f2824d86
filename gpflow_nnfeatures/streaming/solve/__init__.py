"""Stage 4: the hyperparameters and q(u), from the sums.

`evidence` is the marginal likelihood as a function of the `prior`'s hyperparameters, through the
nodes' `weights`. `maximum` climbs it under the `tempering` that unresolved detail asks for. For
other likelihoods than the Gaussian, `observations` and `passes` first turn the rows into sites.
"""
