"""Which cells of which arrays a kernel reads and writes.

`stencil` sums up the reads and writes that `ir/indexing/` finds in a kernel's body. For one call,
`effects` turns them into `regions` of the buffers, through `views`. `copies` recognises a kernel
that is a periodic exchange.
"""
