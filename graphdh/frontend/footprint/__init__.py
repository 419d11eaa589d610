"""Which cells of which arrays a kernel reads and writes.

`update` keeps a kernel's work on one cell, or `lowered` recovers it. `touches` finds its reads
and writes, with indices as `terms`, and `stencil` and `formula` sum them up. For one call, `grid`
evaluates the terms, and `effects` turns them into `regions` of the buffers, through `views`.
"""
