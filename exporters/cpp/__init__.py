"""C++ for a plan: a file that stands alone, or the pieces that a replay compiles."""

from graphdh.exporters.cpp.standalone import export

__all__ = ["export"]
