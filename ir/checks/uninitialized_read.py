"""uninitialized-read: a kernel or a reduction uses cells that nothing wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.taint import Flaw
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import FlawedRead, flawed_reads
from graphdh.ir.checks.unseen import MAY_READ_STALE
from graphdh.ir.checks.wording import actor, at, describe_cells, just_after, just_before, literal


@reports(errors=["uninitialized-read"], notes=["unseen"])
def uninitialized_read(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    reads, doubtful = list[FlawedRead](), list[FlawedRead]()
    for event in events:
        op = event.op
        if isinstance(op, ops.Launch) or (isinstance(op, ops.HostCall) and op.reduces):
            certain = list(flawed_reads(event, Flaw.UNSET, history, [u.needed for u in event.uses]))
            reads += certain
            if not certain:
                possible = [use.live & use.lasting for use in event.uses]
                doubtful += flawed_reads(event, Flaw.UNSET, history, possible)

    # Through swaps, one line may read several buffers under one name. Its remedy covers them all.
    fills: dict[tuple[ops.Site | None, str], dict[str, None]] = {}
    for read in reads + doubtful:
        own = fills.setdefault((read.used.event.op.site, read.used.use.array), {})
        own.update(dict.fromkeys(_fill(buffer, history) for buffer in _sources(read)))

    for number, read in enumerate(reads + doubtful):
        event, use, cells = read.used
        buffer, message = use.buffer, f"reads cells of {use.array!r} that nothing has written"
        code = "uninitialized-read"
        if number >= len(reads):
            code = "unseen"
            message = (
                f"computes values from unwritten cells of {use.array!r}; a later kernel has them "
                f"in a select, {MAY_READ_STALE}"
            )
        fix = f"give them values: for zeros, call {', and '.join(fills[event.op.site, use.array])}"
        if not cells & buffer.inner and not all(buffer.periodic or (False,)):
            fix += f"; or if a boundary handling is to set them, run it {just_before(event.op)}"
        finding = event.finding(
            code,
            use.array,
            f"{actor(event.op)} {message}",
            cause=_cause(read, history),
            caused_by=read.chain[0] if read.chain else history.allocation(buffer),
            cells=f"unwritten cells read: {describe_cells(cells, buffer)}",
            help=fix,
        )
        yield Candidate(finding, (buffer,), explains=("non-finite",))


def _cause(read: FlawedRead, history: History) -> str:
    event, use, _ = read.first
    if read.chain:
        return f"{read.path()} from cells of {use.array!r} that nothing wrote"
    cause = f"it was allocated {at(history.allocation(use.buffer))}"
    if use.buffer.array != use.array:
        swap = history.last_swap(use, event)
        where = at(swap.op if swap else None)
        cause += f" as {use.buffer.array!r}, and renamed by the swap {where}"
    return cause


def _sources(read: FlawedRead) -> Iterator[Buffer]:
    """The buffers in which the unwritten values arose, before kernels passed them on."""
    yield read.first.use.buffer
    for use in read.first.event.uses if read.chain else ():
        if use.state.unwritten & use.effect.must_read:
            yield use.buffer


def _fill(buffer: Buffer, history: History) -> str:
    """Anywhere later, it might wipe out what the script has stored."""
    allocation = history.allocation(buffer)
    call = f"fill({literal(buffer.array)}, 0.0, ghost_layers=True)"
    return f"{history.handling(allocation, buffer)}.{call} {just_after(allocation)}"
