"""The only code that knows pystencils and lbmpy, and the only code that patches them.

Each file or folder adapts one thing, and turns its calls into ops for `recording`:

    data_handling/   `SerialDataHandling`; distributed/ is the same on MPI ranks
    time_loop        `TimeLoop`
    boundaries       `BoundaryHandling`; periodicity is lbmpy's `LBMPeriodicityHandling`
    private_lists    the index lists in which its boundaries keep state
    direct_calls     which container records `kernel(src=a, dst=b)`; if none, then bare_arrays
    kernel_calls     a call of a compiled kernel, on any `container`
    kernels/         what a kernel computes

`hooks` lists every patch, and a `scope` keeps them in for as long as something is recorded.
"""
