"""`ps.grids.PatchData` and the operators of `ps.flow`, on which `lbmpy.lattice` builds too.

    data[u], .data, .args ──► entries ──► table ──► recorder
    operator(data) ─────────► operators ────┘

A `PatchData` keeps its class. Only its dictionary is replaced, by `entries`, so every method of
stock's is right on it without a hook. What `hooks` adds is to record allocations, swaps, copies
and operators as what they are, and not as views that the script takes.

Under MPI the table is a `block_table`, and `block_calls` works out each rank's part of a call.
"""
