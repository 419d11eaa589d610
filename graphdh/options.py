"""What a trace does besides recording."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from graphdh.ir.errors import GraphdhError


class UsageError(GraphdhError, ValueError):
    """graphdh was asked for something that it cannot do."""


@dataclass(frozen=True)
class Options:
    """The flags of `graphdh run`, under their own names."""

    check: bool = False
    fast: bool = False
    compile: Literal["auto", "always"] = "auto"
    strict: bool = False
    verify: bool = False
    simulate_gpu: bool = False
    mpi: bool = False
    as_serial: bool = False

    def __or__(self, other: Options) -> Options:
        """All that either one turns on."""
        changed = {name: v for name, v in vars(other).items() if v != getattr(Options, name)}
        return replace(self, **changed)

    def __post_init__(self) -> None:
        if self.compile not in ("auto", "always"):
            raise UsageError(f"compile must be 'auto' or 'always', not {self.compile!r}")
        given = {"strict": self.strict, "verify": self.verify, "compile": self.compile != "auto"}
        for option, is_given in given.items():
            if is_given and not self.fast:
                raise UsageError(f"'{option}' has a meaning only together with 'fast'")
        if self.as_serial and not self.mpi:
            raise UsageError("'as_serial' has a meaning only together with 'mpi'")
