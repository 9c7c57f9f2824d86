"""A GPflow kernel as a few hundred sinusoids: the core of `QuadratureKernel` and `fit_streaming`.

    terms → structure → nodes (lattices, allocation, fitted_nodes) → basis → QuadratureKernel

`terms` reads the kernel, and `structure` gives each node's weight from the hyperparameters. The
nodes and the box in which they hold make a `basis`, which training leaves alone. `detail` is the
prior for what the nodes leave out.
"""
