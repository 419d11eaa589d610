"""What stops the analysis of a kernel."""

from __future__ import annotations


class Unanalysable(Exception):
    """What a kernel does, or which cells it touches, is unknown. The message says why."""
