"""C++ for a plan.

`cells` prints a kernel's body for one cell, and `loops` puts loops round it. `vectors` writes it
out for several cells at a time, and maps the files that help it. `kernels` chooses between the two
and calls the result. `unit` makes a library of one kernel, for the runtime, and `standalone` a file
of a whole time loop. The fixed C++ is in the `.hpp` files.
"""
