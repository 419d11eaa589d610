"""Runs passes one after another, verifies what each returns, and collects what it changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphdh.ir.budget import OverBudget, budget
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.errors import GraphdhError, InvalidProgram
from graphdh.ir.ops import Site
from graphdh.ir.passes.changes import Change, advised, differences, tally
from graphdh.ir.passes.dead_exchanges import DeadExchanges
from graphdh.ir.passes.dead_kernels import DeadKernels
from graphdh.ir.passes.dead_transfers import DeadTransfers
from graphdh.ir.passes.hoist_exchanges import HoistExchanges
from graphdh.ir.passes.hoist_uploads import HoistUploads
from graphdh.ir.passes.protocol import BuiltInPass, Pass
from graphdh.ir.passes.redundant_exchanges import RedundantExchanges
from graphdh.ir.passes.redundant_transfers import RedundantTransfers
from graphdh.ir.passes.share_buffers import ShareBuffers
from graphdh.ir.passes.sink_downloads import SinkDownloads
from graphdh.ir.passes.trim_exchanges import TrimExchanges
from graphdh.ir.printer import format_site
from graphdh.ir.program import Program, numbered, walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names, resolve
from graphdh.ir.verifier import verify

PassLike: TypeAlias = str | Pass | Callable[[Program], Program]

# Redundant ops go first, since each one reads, and so keeps alive what came before it.
_BUILT_IN: tuple[BuiltInPass, ...] = (
    RedundantTransfers(),
    HoistUploads(),
    RedundantExchanges(),
    HoistExchanges(),
    DeadKernels(),
    DeadTransfers(),
    SinkDownloads(),
    DeadExchanges(),
    TrimExchanges(),
    ShareBuffers(),
)
PASSES = tuple(each.name for each in _BUILT_IN)
"""The names of the built-in passes, in the order in which they run by default."""

_ADVICE = {each.name: each.advice for each in _BUILT_IN}

REPLAY_PASSES = tuple(name for name in PASSES if name != ShareBuffers.name)
"""Those that leave every cell of every buffer as it would have been, when the program ends."""


class PassError(GraphdhError, ValueError):
    """A pass or an output is unknown, or a pass returned something that is no valid program."""


@dataclass(frozen=True)
class Skipped:
    """A pass that changed nothing, because an analysis ran out of its budget at `site`."""

    pass_name: str
    site: Site | None

    @property
    def reason(self) -> str:
        return f"pass {self.pass_name!r} was skipped: analysing the calls takes too much work"

    def __str__(self) -> str:
        return f"{format_site(self.site)}: {self.reason}" if self.site else self.reason


@dataclass(frozen=True)
class Optimized:
    program: Program
    changes: tuple[Change, ...]
    skipped: tuple[Skipped, ...] = ()

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.changes, *self.skipped))) or "nothing to optimise"


def optimize(
    program: Program,
    passes: Sequence[PassLike] | None = None,
    outputs: Collection[str] | None = None,
    *,
    explain: bool = True,
) -> Optimized:
    """Resolve the program and run the passes, by default all of `PASSES`.

    Whenever the script accesses an array it sees what it saw before, and so it does at the end:
    for every array, or only for those that `outputs` names. A pass that runs out of its budget is
    skipped, and so are the built-in ones after it. Without `explain`, no changes are listed: what
    they save cannot be counted for a loop whose count is open.
    """
    if isinstance(passes, str) or isinstance(outputs, str):
        raise PassError("passes and outputs are lists: put a single name in brackets")
    chosen = [_as_pass(each) for each in (PASSES if passes is None else passes)]
    program = resolve(numbered(program) if explain else program)
    at_end = {} if outputs is None else _scratch(program, outputs)
    before = tally(program) if explain else None
    changes, skipped = list[Change](), list[Skipped]()
    for each in chosen:
        if skipped and each in _BUILT_IN:  # they share their analyses, and would fare no better
            skipped.append(replace(skipped[0], pass_name=each.name))
            continue
        try:
            with budget(program.body):
                result = each.apply(program, at_end)
        except OverBudget as over:
            skipped.append(Skipped(each.name, over.site))
            continue
        if result != program:
            program = _verified(each, result, program)
            if before:
                after = tally(program)
                changes += differences(each.name, before, after)
                before = after
    return Optimized(program, advised(changes, _ADVICE), tuple(skipped))


@dataclass(frozen=True)
class _Function:
    name: str
    function: Callable[[Program], Program]

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return self.function(program)


def _as_pass(given: PassLike) -> Pass:
    if isinstance(given, str):
        if given not in PASSES:
            raise PassError(f"there is no pass {given!r}; the passes are {', '.join(PASSES)}")
        return _BUILT_IN[PASSES.index(given)]
    if isinstance(given, type):
        raise PassError(f"{given.__name__} is a class: give an instance of it as the pass")
    if isinstance(given, Pass):
        return given
    if callable(given):
        name = getattr(given, "name", None) or getattr(given, "__name__", type(given).__name__)
        return _Function(str(name), given)
    raise PassError(
        f"{given!r} is no pass: give a name, a function, or an object with name and apply"
    )


def _scratch(program: Program, outputs: Collection[str]) -> dict[Buffer, Region]:
    """No live cells for each buffer of a handling that does not end up as one of the outputs."""
    names = Names()
    for op, _ in walk(program.body):
        names.apply(op)
    arrays = sorted({name.array for name in names.buffers})
    for output in sorted(outputs, key=str):
        if output not in arrays:
            known = ", ".join(map(repr, arrays)) or "none"
            raise PassError(f"the output {output!r} is no array; the arrays are {known}")
    kept = {buffer for name, buffer in names.buffers.items() if name.array in outputs}
    return {b: EMPTY for b in program.buffers if b.origin is Origin.HANDLING and b not in kept}


def _verified(by: Pass, result: object, given: Program) -> Program:
    if not isinstance(result, Program):
        raise PassError(f"pass {by.name!r} returned {type(result).__name__}, not a Program")
    try:
        verify(result)
    except InvalidProgram as fault:
        verify(given)  # the fault may be older than the pass
        raise PassError(f"pass {by.name!r} made an invalid program: {fault}") from fault
    return result if by in _BUILT_IN else resolve(result)
