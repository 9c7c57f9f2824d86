"""The polynomials in which a kernel of a dot product is a series. Nothing here knows GPflow.

They do for neurons and harmonics what sinusoids do for a stationary kernel.
"""
