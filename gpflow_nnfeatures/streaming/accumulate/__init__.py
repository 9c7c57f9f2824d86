"""Stage 3: the sums over the rows.

`statistics` holds them, and `storage` is their file. `design` takes them from blocks of
`sinusoids`, or by one of two exact short cuts: `tables` and `moments`.
"""
