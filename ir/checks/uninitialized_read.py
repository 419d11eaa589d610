"""uninitialized-read: a kernel or a reduction reads cells that nothing wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.history import History
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step, Use
from graphdh.ir.checks.wording import actor, at, describe_cells, just_after, just_before, literal


def uninitialized_read(steps: Sequence[Step], history: History) -> Iterator[Sighting]:
    # Where the value exists and only has not arrived, the finding is the missing copy.
    reads = [
        (step, use, cells)
        for step, use, cells in bad_reads(steps, lambda s: s.unwritten - s.stale - s.behind)
        if not isinstance(step.op, ops.HostCall) or step.op.reduces
    ]
    # Through swaps, one line may read several buffers under one name. Its remedy covers them all.
    fills: dict[tuple[ops.Site | None, str], dict[str, None]] = {}
    sources: dict[int, list[Buffer]] = {}
    for step, use, _ in reads:
        for buffer in _sources(step, use, history, sources):
            fills.setdefault((step.op.site, use.array), {})[_fill(buffer, history)] = None

    for step, use, cells in reads:
        buffer = use.buffer
        cause = f"it was allocated {at(history.allocation(buffer))}"
        if buffer.array != use.array:
            swap = history.last_swap(use, step)
            cause += (
                f" as {buffer.array!r}, and renamed by the swap {at(swap.op if swap else None)}"
            )
        if use.state.unwritten_by:
            cause = f"they were computed {at(use.state.unwritten_by)} from cells that nothing wrote"
        fix = f"give them values: for zeros, call {', and '.join(fills[step.op.site, use.array])}"
        if not cells & buffer.inner and not all(buffer.periodic or (False,)):
            fix += f"; or if a boundary handling is to set them, run it {just_before(step.op)}"
        finding = step.finding(
            "uninitialized-read",
            use.array,
            f"{actor(step.op)} reads cells of {use.array!r} that nothing has written",
            cause=cause,
            cells=f"unwritten cells read: {describe_cells(cells, buffer)}",
            help=fix,
        )
        yield Sighting(finding, (buffer,))


def _sources(
    step: Step, use: Use, history: History, known: dict[int, list[Buffer]]
) -> list[Buffer]:
    """The buffers in which the unwritten values arose, before kernels passed them on."""
    found: dict[Buffer, None] = {}
    pending, seen = [(step, use)], set[int]()
    while pending:
        reader, read = pending.pop()
        writer = history.step_of(read.state.unwritten_by, reader)
        if writer is None:
            found[read.buffer] = None
        elif writer.position in known:
            found |= dict.fromkeys(known[writer.position])
        elif writer.position not in seen:
            seen.add(writer.position)
            pending += ((writer, u) for u in writer.uses if u.state.unwritten & u.effect.must_read)
    if first := history.step_of(use.state.unwritten_by, step):
        known[first.position] = list(found)
    return list(found) or [use.buffer]


def _fill(buffer: Buffer, history: History) -> str:
    """Anywhere later, it might wipe out what the script has stored."""
    allocation = history.allocation(buffer)
    call = f"fill({literal(buffer.array)}, 0.0, ghost_layers=True)"
    return f"{history.handling(allocation, buffer)}.{call} {just_after(allocation)}"
