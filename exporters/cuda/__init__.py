"""A GPU trace's time loop as one file of CUDA C++, which runs its schedule as CUDA graphs."""

from graphdh.exporters.cuda.file import export

__all__ = ["export"]
