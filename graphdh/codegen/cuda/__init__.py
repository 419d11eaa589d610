"""CUDA C++ for a plan.

`kernels`, `moves` and cells.cuh say what the threads of one launch do. Of that, `file` and `nodes`
make one file that builds CUDA graphs, and `units` makes the kernels of the `cuda` back end.
"""
