"""A GPU trace's time loop as one file of CUDA C++, which runs its schedule as CUDA graphs."""

from __future__ import annotations

from graphdh.codegen.cpp.standalone import file_text
from graphdh.codegen.cuda.file import CudaFile
from graphdh.ir.program import Program


def export(program: Program) -> str:
    """Raises a `GraphdhError` that says why, if the loop cannot stand alone on a GPU."""
    return file_text(CudaFile, program)
