"""The data handling of one MPI rank, and what changes in pystencils once there is one."""
