"""What a pass is."""

from __future__ import annotations

from collections.abc import Mapping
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
