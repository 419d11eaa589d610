"""C++ for a plan.

`cells` prints a kernel's body for one cell, and `loops` and `vectors` put loops round it. `kernels`
chooses between them and calls the result. `unit` makes a library of one kernel, for the runtime,
and `standalone` a file of a whole time loop. The fixed C++ is in the `.hpp` files.
"""
