"""How neurons get their Kuu and Kuf, under our kernels and GPflow's own.

Default neurons are `pools` of the kernel's own values, which `radial` speeds up. Fixed activations
need the kernel as a series in a dot product (`ridge`), and become `layers` of `ridge_functions`.
`overrides` finds what a user has changed in a kernel, and `remedies` names what else to use.
"""
