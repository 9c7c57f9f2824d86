"""The plugin itself: what GPflow's dispatchers call when a model holds our features.

`covariances` registers `Kuu` and `Kuf`, which is all that GPflow needs. `posteriors` gives the same
predictions and KL divergence sooner, by the formulas in `whitened`. `last_layer` does so for deep
kernels, and `expectations` serves uncertain inputs.
"""
