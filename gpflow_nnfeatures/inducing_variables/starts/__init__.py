"""Where each family starts: what `from_data` does in place of k-means for inducing points."""
