"""lost-write, on bare arrays: each step writes a variable that does not follow `a, b = b, a`.

Bare arrays have no names to tell which one was meant. But the script changes the same cells of one
array both before it is a kernel's input and before it is that kernel's output, and of no other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at, describe_cells
from graphdh.ir.region import Region


@reports(errors=["lost-write"])
def write_to_old_array(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    pending: dict[Buffer, tuple[Event, ops.View]] = {}
    read: set[tuple[Buffer, Region]] = set()
    lost: list[tuple[Event, ops.View, Event]] = []
    for event in events:
        if isinstance(event.op, ops.View) and event.op.first_change:
            pending[event.uses[0].buffer] = event, event.op
        for use in event.uses if isinstance(event.op, ops.Launch) else ():
            if use.buffer in pending:
                write, view = pending.pop(use.buffer)
                if any(u.buffer == use.buffer and u.effect.may_read for u in event.uses):
                    read.add((use.buffer, view.first_change))
                elif view.first_change <= use.effect.must_write:
                    lost.append((write, view, event))
    for write, view, overwriter in lost:
        (use,), cells, kernel = write.uses, view.first_change, overwriter.op
        if {u.buffer for u in overwriter.uses if (u.buffer, cells) in read} == {use.buffer}:
            finding = write.finding(
                "lost-write",
                use.array,
                f"what the script writes into {use.array!r} is overwritten unread, by "
                f"{actor(kernel)} {at(kernel)}",
                cause="it always writes this array, which the kernel reads only in some steps",
                caused_by=kernel,
                cells=f"cells lost: {describe_cells(cells, use.buffer)}",
                help="write through the variable that holds the kernel's input in each step",
            )
            yield Candidate(replace(finding, site=view.written_at or view.site), (use.buffer,))
