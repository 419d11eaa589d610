"""stale-host and stale-device: one side is read while the other holds newer values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.wording import (
    actor,
    before_writes,
    describe_cells,
    just_after,
    just_before,
    transfer_call,
)
from graphdh.ir.region import Region


@reports(errors=["stale-host", "stale-device"])
def stale_side(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event, use, cells in chain(bad_reads(events, lambda s: s.behind), _passed_on(events)):
        side, by = use.buffer.side, use.state.behind_by
        verb = {ops.Swap: "swapped", ops.Bind: "replaced"}.get(type(by), "written")
        moved = "downloaded" if side is Side.HOST else "uploaded"
        where = history.written(by, side.other, use, event)
        finding = event.finding(
            f"stale-{side}",
            use.array,
            f"{actor(event.op)} reads {use.array!r} on the {side}, "
            f"but the {side.other} holds newer values",
            cause=f"{use.array!r} was {verb} on the {side.other} {where} "
            f"and has not been {moved} since",
            caused_by=by,
            cells=f"stale cells read: {describe_cells(cells, use.buffer)}",
            help=_remedy(event, use, history)
            + ", or make that swap on the device" * (verb == "swapped" and side is Side.DEVICE),
        )
        yield Candidate(finding, (use.buffer,))


def _remedy(event: Event, use: Use, history: History) -> str:
    """A transfer copies the whole array each time its line runs. So it goes before the read only
    if it never overwrites progress there, and if that is the line which runs less often."""
    buffer, side = use.buffer, use.buffer.side
    change = history.event_of(by := use.state.behind_by, event)
    if isinstance(by, ops.Launch) and by.applies and isinstance(event.op, ops.Launch):
        # Without a transfer each way in every step, an upload would undo the kernel's progress.
        handling = f"the boundary handling of {by.applies.array!r}"
        return f"make {handling} with the target of {actor(event.op)}"
    safe = not history.leading_write(event.op, use)
    if change is None or (safe and history.calls(event.op) <= history.calls(change.op)):
        handling = history.handling(event.op, buffer)
        return f"call {transfer_call(handling, use.array, side)} {just_before(event.op)}"

    changed = use.state.mate and change.use_of(use.state.mate)
    array, handling = (changed or use).array, history.handling(change.op, buffer)
    remedy = f"{transfer_call(handling, array, side)} {just_after(change.op)}"
    own = history.event_of(use.state.ahead_by, event) if use.state.ahead & buffer.inner else None
    replaced = isinstance(change.op, ops.View) and change.op.overwrites(buffer.inner)
    if own and changed and own.position < change.position and not replaced:
        # Each side has a part of the newest values.
        first = history.first_write(changed.buffer, own) or change
        remedy = (
            f"{transfer_call(handling, array, side.other)} {before_writes(first.op)}, and {remedy}"
        )
    return f"call {remedy}"


def _passed_on(events: Sequence[Event]) -> Iterator[tuple[Event, Use, Region]]:
    """Transfers of old values that are then read. Over values that exist nowhere else, that is a
    lost write instead."""
    for event in events:
        if isinstance(event.op, ops.Transfer):
            source, target = event.uses
            cells = source.state.behind & source.buffer.inner & target.live
            if cells and not (source.state.excused or target.state.ahead & cells):
                yield event, source, cells
