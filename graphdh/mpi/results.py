"""The ranks' programs, put together on the root."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.run import ERRORS, NOTES, check
from graphdh.ir.codec import Decoder, Encoder
from graphdh.ir.ops import Launch
from graphdh.ir.printer import format_bytes
from graphdh.ir.program import Program, walk
from graphdh.ir.words import counted
from graphdh.mpi.world import RANK, TRAFFIC, together


def gathered_program(own: Program) -> Program | None:
    """On the root, its program with the others' as `ranks`. Elsewhere, None."""
    own = replace(own, executed=own.executed + tuple(TRAFFIC.items()))
    documents = together().gather(_encoded(own) if RANK else None)
    if documents is None:
        return None
    others = tuple(Decoder(each).decode(Program, each["program"]) for each in documents[1:])
    fallbacks = dict.fromkeys(each for program in (own, *others) for each in program.fallbacks)
    return replace(own, ranks=others, fallbacks=tuple(fallbacks))


def summary(program: Program, checked: bool) -> Iterator[str]:
    """What the root says of the job. A serial script may lack exchanges that it now needs, so
    stale ghost cells are reported even if the run was not `checked`."""
    blocks = dict.fromkeys(buffer.block for buffer in program.buffers if buffer.block)
    grids = ", ".join(dict.fromkeys("×".join(map(str, block.grid)) for block in blocks))
    totals = [dict(each.executed) for each in (program, *program.ranks)]
    sent, messages = (sum(each[key] for each in totals) for key in ("sent_bytes", "messages"))
    if program.ranks and blocks:
        yield (
            f"that was rank 0 of {len(totals)}, in a grid of {grids}; all ranks together sent "
            f"{format_bytes(sent)} in {messages:,} messages"
        )
    launches = ((op, times) for op, times in walk(program.body) if isinstance(op, Launch))
    whole = sum(times for op, times in launches if _is_bare(op))
    if program.ranks and whole:
        yield f"not distributed: each rank made {counted(whole, 'kernel call')} on bare arrays"
    others = [code for code in ERRORS + NOTES if code != "stale-ghost"]
    for finding in () if checked or not program.ranks else check(program, others):
        yield f"warning: the result may differ from a serial run's\n{finding}"


def _is_bare(launch: Launch) -> bool:
    operands = (effect.operand for effect in launch.effects)
    return all(isinstance(each, Buffer) and not each.block for each in operands)


def _encoded(program: Program) -> dict[str, object]:
    encoder = Encoder()
    fields = encoder.encode(program)
    for buffer in encoder.tables["buffers"]:  # each is there once, wherever ops mention it
        assert isinstance(buffer, dict)
        buffer["rank"] = RANK
    return {**encoder.tables, "program": fields}
