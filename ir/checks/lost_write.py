"""lost-write: a transfer overwrites values that never reached the other side.

Values that have served their purpose and are not read again don't count, so `all_to_gpu` may
overwrite a scratch array.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.halo import halo_of
from graphdh.ir.buffer import Side
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import (
    before_writes,
    describe_cells,
    just_after,
    just_before,
    transfer_call,
)
from graphdh.ir.passes.changes import Subject, is_library_call


@reports(errors=["lost-write"])
def lost_write(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        if not isinstance(event.op, ops.Transfer):
            continue
        target = event.uses[1]
        needed = target.live if target.state.consumed else target.live | target.lasting
        # A periodic ghost cell holds nothing of its own; if it is missed, that is a stale ghost.
        if cells := (target.state.ahead & needed) - halo_of(target.buffer.mirrors).ghosts:
            side, name = target.buffer.side, repr(target.array)
            kind, back = ("upload", "download") if event.op.upload else ("download", "upload")
            where = history.written(target.state.ahead_by, side, target, event)
            finding = event.finding(
                "lost-write",
                target.array,
                f"the {kind} of {name} overwrites values that only the {side} holds",
                cause=f"{name} was written on the {side} {where} and has not been {back}ed since",
                caused_by=target.state.ahead_by,
                cells=f"cells lost: {describe_cells(cells, target.buffer)}",
                help=_remedy(event, kind, history),
            )
            yield Candidate(finding, (target.buffer,))


def _remedy(event: Event, kind: str, history: History) -> str:
    op, (source, target) = event.op, event.uses
    array, side = target.array, target.buffer.side
    lost = history.event_of(target.state.ahead_by, event)
    later = lost and history.first_write(source.buffer, lost)
    passed_on = lost and _pass_on(lost, event, history)
    if lost and passed_on and (fetched := _fetch_first(lost, event, history)):
        return f"call {fetched}, and {passed_on}"
    if lost and later and later.position < event.position:
        # Each side has a part of the newest values. A transfer at a line that runs more often than
        # the lost write would undo that line's own progress.
        if passed_on and history.calls(lost.op) < history.calls(later.op):
            return f"call {passed_on}"
        name = (later.use_of(source.buffer) or target).array
        back = transfer_call(history.handling(later.op, source.buffer), name, side.other)
        return f"call {back} {before_writes(later.op)}"
    handling = history.handling(op, target.buffer)
    if is_library_call(Subject(kind, array, op.site)):
        return f"call {transfer_call(handling, array, side.other)} {just_before(op)}"
    remedy = f"do not {kind} {array!r} here"
    if op.site and op.site.within is ops.Within.ALL_TRANSFERS:
        remedy += f" (to_{'cpu' if side is Side.HOST else 'gpu'} moves one array)"
    if write := history.leading_write(op, source):
        name = (write.use_of(source.buffer) or target).array
        if name != array and passed_on:
            # The line is needed at other times, and a transfer from before a swap can't replace it.
            return f"call {passed_on}"
        forth = transfer_call(history.handling(write.op, source.buffer), name, side)
        remedy += f", and call {forth} {just_after(write.op)}"
    return remedy


def _pass_on(lost: Event, transfer: Event, history: History) -> str | None:
    """The call that takes the lost write to the transfer's source, unless a swap parts the two."""
    source, target = transfer.uses
    written = lost.use_of(target.buffer)
    if not written or (written.array != target.array and written.state.mate != source.buffer):
        return None
    handling = history.handling(lost.op, target.buffer)
    return f"{transfer_call(handling, written.array, source.buffer.side)} {just_after(lost.op)}"


def _fetch_first(lost: Event, transfer: Event, history: History) -> str | None:
    """If the lost write changed only a part of an outdated copy: the call that renews the rest."""
    source, target = transfer.uses
    buffer = target.buffer
    if isinstance(lost.op, ops.View) and lost.op.overwrites(buffer.inner):
        return None
    earlier = history.last_write(source.buffer, lost)
    first = earlier and history.first_write(buffer, earlier)
    written = first and first.use_of(buffer)
    if not (first and written and written.state.behind & source.state.ahead & buffer.inner):
        return None
    call = transfer_call(history.handling(first.op, buffer), written.array, buffer.side)
    return f"{call} {before_writes(first.op)}"
