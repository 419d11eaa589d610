"""How a resolved program may be cut up and reordered, from its footprints alone.

Each kernel call, exchange, transfer and fill is a *stage*. The two slowest axes of a grid are seen
as rings, on which a periodic ghost cell lies where the cell that it mirrors does. An exchange then
moves nothing along a ring, and any two stages are a *distance* apart: the later one may run at a
place as soon as the earlier one has run everywhere within that distance of it. A `Strategy` says
how to use that freedom, and codegen/cpp/team.hpp uses it.
"""
