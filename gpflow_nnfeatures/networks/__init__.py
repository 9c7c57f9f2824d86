"""Networks in and out: error bars for a trained network, and a network from a sparse GP."""

from .error_bars import from_network
from .export import kernel_ridge, to_network
from .hidden_layer import neurons_from_layer

__all__ = ["from_network", "kernel_ridge", "neurons_from_layer", "to_network"]
