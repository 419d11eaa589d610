"""The ranks' programs, put together on the root."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from graphdh.ir.buffer import Buffer
from graphdh.ir.codec import Decoder, Encoder
from graphdh.ir.ops import Exchange, Inserted, Launch, Site
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.words import counted
from graphdh.mpi.world import RANK, RANKS, TRAFFIC

_SHOWN = 5
_WHY = {Inserted.FOR_READ: "for the read", Inserted.FROM_BOUNDARY: "after the write"}


def gathered_program(own: Program) -> Program | None:
    """On the root, its program with the others' as `ranks`. Elsewhere, None."""
    own = replace(own, executed=own.executed + tuple(TRAFFIC.items()))
    documents = RANKS.gather(_encoded(own) if RANK else None)
    if documents is None:
        return None
    others = tuple(Decoder(each).decode(Program, each["program"]) for each in documents[1:])
    fallbacks = dict.fromkeys(each for program in (own, *others) for each in program.fallbacks)
    return replace(own, ranks=others, fallbacks=tuple(fallbacks))


def summary(program: Program) -> Iterator[str]:
    """What the root says of the job."""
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
    inserted = Counter[tuple[str, Site | None, Inserted]]()
    for op, times in walk(program.body):
        if isinstance(op, Exchange) and op.inserted:
            inserted[op.target.array, op.site, op.inserted] += times
    if inserted:
        lines = [
            f"{counted(times, 'exchange')} of {array!r} {_WHY[why]}"
            + (f" at {format_site(site)}" if site else "")
            for (array, site, why), times in inserted.most_common(_SHOWN)
        ]
        lines += [f"and at {counted(len(inserted) - _SHOWN, 'more place')}"] * (
            len(inserted) > _SHOWN
        )
        head = f"inserted {counted(inserted.total(), 'exchange')} between ranks:"
        yield "\n  ".join([head, *lines])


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
