"""out-of-bounds: a kernel reaches outside its array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, face
from graphdh.ir.region import Box
from graphdh.ir.words import counted


@reports(errors=["out-of-bounds"])
def out_of_bounds(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        if not isinstance(event.op, ops.Launch):
            continue
        for argument, use in zip(event.op.arguments, event.uses, strict=True):
            if argument.outside:
                shape = argument.window.shape if argument.window else use.buffer.shape
                reached = argument.outside.projected().bounds()
                remedy = _remedy(event.op, reached, shape)
                if argument.stripped:
                    remedy = _remedy_for_flow(argument.stripped, reached, shape)
                finding = event.finding(
                    "out-of-bounds",
                    use.array,
                    f"{actor(event.op)} reaches outside {use.array!r}",
                    cause=f"the array it is given has the shape {shape}",
                    cells=f"cells reached: {argument.outside.projected()}",
                    help=remedy,
                )
                yield Candidate(finding, (use.buffer,))


def _remedy_for_flow(
    margins: Sequence[tuple[int, int]], reached: Box, shape: tuple[int, ...]
) -> str:
    """`ps.flow` counts from the first inner cell, and its sweep does not grow with the array."""
    lengths = (n - below - above for n, (below, above) in zip(shape, margins, strict=False))
    reach = max(max(-axis.start, axis.stop - n) for axis, n in zip(reached, lengths, strict=False))
    return (
        f"give the field {counted(reach, 'ghost layer')}, or leave the outermost cells out of the "
        "operator's ispace"
    )


def _remedy(launch: ops.Launch, reached: Box, shape: tuple[int, ...]) -> str:
    """More ghost layers are no cure: a sweep is measured from the array's ends, and grows too."""
    if launch.space is None:
        return "take the cells from which it reaches outside off its index list"
    cuts = [
        f"{counted(excess, 'more layer')} at {face(axis, step)}"
        for axis, (extent, length) in enumerate(zip(reached, shape, strict=False))
        for step, excess in ((-1, -extent.start), (1, extent.stop - length))
        if excess > 0
    ]
    if not cuts:
        return "give the array as many values per cell as the kernel's field has"
    return f"leave {' and '.join(cuts)} out of the kernel's sweep (ghost_layers or iteration_slice)"
