"""Stage 1: any source of rows, as clean chunks.

`chunks` and `dask_blocks` cut up the data and add up a function of the pieces. `columns` reads each
piece, with its dates on the `clocks` of the fit, into `rows`. `survey` is the cheap first pass.
"""
