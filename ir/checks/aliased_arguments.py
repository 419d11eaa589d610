"""aliased-arguments: one buffer is both read at an offset and written, under two parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, describe_cells
from graphdh.ir.region import EMPTY, Region


@reports(errors=["aliased-arguments"])
def aliased_arguments(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        launch = event.op
        if not isinstance(launch, ops.Launch):
            continue
        if len({use.buffer for use in event.uses}) == len(event.uses):
            continue
        for (read, use), (written, _) in permutations(
            zip(launch.arguments, event.uses, strict=True), 2
        ):
            if use.buffer == written.effect.buffer and (cells := _raced(launch, read, written)):
                finding = event.finding(
                    "aliased-arguments",
                    use.array,
                    f"{actor(launch)} overwrites cells of {use.array!r} that it still has to read",
                    cause=f"it is passed both as {read.field!r}, which is read at an offset, "
                    f"and as {written.field!r}, which is written",
                    cells=f"cells read and written: {describe_cells(cells, use.buffer)}",
                    help=f"pass another array as {written.field!r}, and swap the two afterwards",
                )
                yield Candidate(finding, (use.buffer,))


def _raced(launch: ops.Launch, read: ops.Argument, written: ops.Argument) -> Region:
    """The cells that are written for one visited cell and read for another."""
    both = read.effect.must_read & written.effect.must_write
    if not both or read.window != written.window:
        return both
    writes = sweep.points(launch, written, write=True)
    others = tuple(p for p in sweep.points(launch, read, write=False) if p not in writes)
    offsets = {offset for _, offset in writes}
    others = tuple(p for p in others if offsets - {p[1]})
    if (cells := sweep.visited(launch, read)) is not None:
        return both & sweep.reached(others, cells)
    return both if others else EMPTY
