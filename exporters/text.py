"""The printed IR, with the user's line beside each op."""

from graphdh.ir.printer import format_program
from graphdh.ir.program import Program


def export(program: Program) -> str:
    return format_program(program, sites=True) + "\n"
