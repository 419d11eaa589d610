"""A trace's time loop as one file of C++, with a C interface."""

from __future__ import annotations

from graphdh.codegen.cpp.standalone import LoopFile, file_text
from graphdh.ir.program import Program


def export(program: Program) -> str:
    """Raises a `GraphdhError` that says why, if the loop cannot stand alone."""
    return file_text(LoopFile, program)
