"""Which cells of which arrays a kernel reads and writes.

`touches` finds the reads and writes in a kernel's body, with indices as `terms`, and `stencil` sums
them up. For one call, `grid` evaluates the terms, and `effects` turns them into `regions` of the
buffers, through `views`. `copies` recognises a kernel that is a periodic exchange.
"""
