"""The data handling of one MPI rank, and what changes in pystencils once there is one.

handling, table, slices, whole_block   the serial interface, on one block
kernels, exchange, boundaries, masks   this rank's part of each call
boundary_data                          a boundary's callback, on the links of all ranks
borrowing, requests                    the exchanges that are inserted for kernels and `iterate`
backlog                                the calls of a plain loop, until all ranks can replay it
serial_loops                           loops over `iterate` that need the whole domain
randomness, reach                      the same random numbers on all ranks
bare_calls                             kernels that cannot be distributed
"""
