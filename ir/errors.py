"""The errors that graphdh raises on purpose."""


class GraphdhError(Exception):
    """Something that the user can put right. The message names the cause, in one line."""


class InvalidProgram(GraphdhError, ValueError):
    """A program or a trace file breaks a rule of the IR."""


class Unanalysable(Exception):
    """What a kernel does, or which cells it touches, is unknown. The message says why."""
