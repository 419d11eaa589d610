"""pystencils on CuPy, and CuPy itself.

- `simulation`: puts the simulated device in CuPy's place.
- `handler`: transfers for any view of an array, such as a lease.
- `arguments`: pystencils' cache of kernel arguments.
- `exchange`: pystencils' kernels for an exchange on the device.
- `streams`: the script's own streams, events and graphs.
"""
