"""Polynomial bases on R^d and on the sphere, and series in them. Nothing here knows GPflow."""
