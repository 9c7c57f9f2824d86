"""Networks in and out: error bars for a trained network, and a network from a sparse GP."""

from .error_bars import from_network
from .export import kernel_ridge, to_network
from .hidden_layer import kernel_from_layer, neurons_from_layer

__all__ = ["from_network", "kernel_from_layer", "kernel_ridge", "neurons_from_layer", "to_network"]
