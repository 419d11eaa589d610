"""What a picture or a listing shows of a program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphdh.ir.errors import GraphdhError

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Finding

VIEWS = "run", "step"


class BadFigure(GraphdhError, ValueError):
    pass


@dataclass(frozen=True)
class Figure:
    view: str = "run"
    """All of the run, or one time step."""
    hide: tuple[str, ...] = ()
    """Shell patterns for the ops, arrays and functions to leave out."""
    lines: bool = True
    """Whether to say which lines of the script made each part."""
    findings: Sequence[Finding] = ()
    """To be marked on their ops."""
    ignore: Sequence[str] = ()
    """The findings that the viewer, which makes its own check, is to leave out."""

    def __post_init__(self) -> None:
        if self.view not in VIEWS:
            raise BadFigure(f"there is no view {self.view!r}: use {' or '.join(VIEWS)}")
        for pattern in self.hide:
            if not isinstance(pattern, str):
                raise BadFigure(f"a pattern to hide must be text, not {pattern!r}")


WHOLE_RUN = Figure()
