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
                cells=f"cells lost: {describe_cells(cells, target.buffer)}",
                help=_remedy(event, kind, history),
            )
            yield Candidate(finding, (target.buffer,))


def _remedy(event: Event, kind: str, history: History) -> str:
    op, (source, target) = event.op, event.uses
    array, side = target.array, target.buffer.side
    lost = history.event_of(target.state.ahead_by, event)
    later = lost and history.first_write(source.buffer, lost)
    if later and later.position < event.position:
        # Each side has a part of the newest values.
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
        forth = transfer_call(history.handling(write.op, source.buffer), name, side)
        remedy += f", and call {forth} {just_after(write.op)}"
    return remedy
