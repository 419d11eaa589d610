"""What a pass is.

To add a built-in one, write a `BuiltInPass` in a file of its own, and list it in `pipeline`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from graphdh.ir.buffer import Buffer
from graphdh.ir.program import Program
from graphdh.ir.region import Region


@runtime_checkable
class Pass(Protocol):
    """A rewrite with a name. A plain function from `Program` to `Program` serves as one too."""

    @property
    def name(self) -> str: ...

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        """Rewrite a resolved program. The pipeline verifies the result, and tells what changed.

        `at_end` gives the cells whose last values matter; of a buffer that it omits, all do.
        """


@dataclass(frozen=True, kw_only=True)
class Advice:
    """How the script itself could make a pass's change. In a text, `{}` stands for the op."""

    if_fewer: str | None = None
    """For an op that runs less often."""
    if_gone: str | None = None
    automatic: bool = False
    """Whether the advice for an op that remains is to use `--fast`."""
    follows: str | None = None
    """The earlier pass whose work this one completes. What both do to an op is one change."""


class BuiltInPass(Pass, Protocol):
    @property
    def advice(self) -> Advice: ...
