"""Stage 5: the `model` that users get, and the posterior of each of its `terms`."""
