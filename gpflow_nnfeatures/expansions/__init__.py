"""Descriptions of a kernel, ours or stock, in the form that a family of features needs."""
