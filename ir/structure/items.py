"""What an outline is made of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from graphdh.ir.ops import Site
from graphdh.ir.structure.placing import Place


@dataclass(eq=False)
class Entry:
    """The ops that one call in the script made, in any iteration and on any data."""

    place: Place
    site: Site | None
    """The line that a reader would look for: its own, or that of the call of a small helper."""
    times: int = 1
    """How often it runs each time that the box around it does, if that is always the same."""

    @property
    def ops(self) -> list[int]:
        """Positions in `walk`."""
        return self.place.ops


class BoxKind(StrEnum):
    LOOP = "loop"
    FUNCTION = "function"
    RECURSION = "recursion"
    """A function's call of itself. It is empty: the box of that function has the ops."""
    SOMETIMES = "sometimes"


@dataclass(eq=False)
class Box:
    kind: BoxKind
    items: list[Item]
    text: str = ""
    """A loop's header, a function's name, or such words as "every 250 steps"."""
    site: Site | None = None
    """The loop's line, or the call's."""
    place: Place | None = None
    """For a loop, the one that counts its iterations."""
    counts: tuple[int, int] = (1, 1)
    """The fewest and the most iterations in a run of a loop; for a function, its calls."""
    in_all: bool = False
    """Whether that is of several runs together, since no op shows where each ends."""
    at_least: bool = False
    """Whether there may have been more iterations or calls than the ops show."""
    is_time_loop: bool = False
    noun: str = "step"
    """What an iteration is. A "run" sets up arrays of its own, as in a sweep, and an "iteration"
    only has another loop make the steps."""
    levels: int = 1
    """For a function, how deep it recurses."""


Item: TypeAlias = Entry | Box


def entries_in(items: Iterable[Item]) -> Iterator[Entry]:
    for item in items:
        yield from entries_in(item.items) if isinstance(item, Box) else (item,)
