"""pystencils' `SerialDataHandling`.

`handling` is the public subclass with the calls of a time step, and `host_methods` has those that
make, read or write arrays from the host. Its arrays are in a `table`, which the script sees as a
`mapping`.
"""
