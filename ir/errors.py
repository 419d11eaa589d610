"""The errors that graphdh raises on purpose."""


class GraphdhError(Exception):
    """Something that the user can put right. The message names the cause, in one line."""


class InvalidProgram(GraphdhError, ValueError):
    """A program or a trace file breaks a rule of the IR."""
