"""uninitialized-read: a kernel or a reduction reads cells that nothing wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.wording import actor, at, describe_cells, just_after, just_before, literal


@reports(errors=["uninitialized-read"])
def uninitialized_read(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    # Where the value exists and only has not arrived, the finding is the missing copy.
    reads = [
        (event, use, cells)
        for event, use, cells in bad_reads(events, lambda s: s.unwritten - s.stale - s.behind)
        if not isinstance(event.op, ops.HostCall) or event.op.reduces
    ]
    # Through swaps, one line may read several buffers under one name. Its remedy covers them all.
    fills: dict[tuple[ops.Site | None, str], dict[str, None]] = {}
    sources: dict[int, list[Buffer]] = {}
    for event, use, _ in reads:
        for buffer in _sources(event, use, history, sources):
            fills.setdefault((event.op.site, use.array), {})[_fill(buffer, history)] = None

    for event, use, cells in reads:
        buffer = use.buffer
        cause = f"it was allocated {at(history.allocation(buffer))}"
        if buffer.array != use.array:
            swap = history.last_swap(use, event)
            cause += (
                f" as {buffer.array!r}, and renamed by the swap {at(swap.op if swap else None)}"
            )
        if use.state.unwritten_by:
            cause = f"they were computed {at(use.state.unwritten_by)} from cells that nothing wrote"
        fix = f"give them values: for zeros, call {', and '.join(fills[event.op.site, use.array])}"
        if not cells & buffer.inner and not all(buffer.periodic or (False,)):
            fix += f"; or if a boundary handling is to set them, run it {just_before(event.op)}"
        finding = event.finding(
            "uninitialized-read",
            use.array,
            f"{actor(event.op)} reads cells of {use.array!r} that nothing has written",
            cause=cause,
            caused_by=use.state.unwritten_by or history.allocation(buffer),
            cells=f"unwritten cells read: {describe_cells(cells, buffer)}",
            help=fix,
        )
        yield Candidate(finding, (buffer,))


def _sources(
    event: Event, use: Use, history: History, known: dict[int, list[Buffer]]
) -> list[Buffer]:
    """The buffers in which the unwritten values arose, before kernels passed them on."""
    found: dict[Buffer, None] = {}
    pending, seen = [(event, use)], set[int]()
    while pending:
        reader, read = pending.pop()
        writer = history.event_of(read.state.unwritten_by, reader)
        if writer is None:
            found[read.buffer] = None
        elif writer.position in known:
            found |= dict.fromkeys(known[writer.position])
        elif writer.position not in seen:
            seen.add(writer.position)
            pending += ((writer, u) for u in writer.uses if u.state.unwritten & u.effect.must_read)
    if first := history.event_of(use.state.unwritten_by, event):
        known[first.position] = list(found)
    return list(found) or [use.buffer]


def _fill(buffer: Buffer, history: History) -> str:
    """Anywhere later, it might wipe out what the script has stored."""
    allocation = history.allocation(buffer)
    call = f"fill({literal(buffer.array)}, 0.0, ghost_layers=True)"
    return f"{history.handling(allocation, buffer)}.{call} {just_after(allocation)}"
