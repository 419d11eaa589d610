"""out-of-bounds: a kernel reaches outside its array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import actor


def out_of_bounds(steps: Sequence[Step]) -> Iterator[Sighting]:
    for step in steps:
        if not isinstance(step.op, ops.Launch):
            continue
        for argument, use in zip(step.op.arguments, step.uses, strict=True):
            if argument.outside:
                shape = argument.window.shape if argument.window else use.buffer.shape
                finding = step.finding(
                    "out-of-bounds",
                    use.array,
                    f"{actor(step.op)} reaches outside {use.array!r}",
                    cause=f"the array it is given has the shape {shape}",
                    cells=f"cells reached: {argument.outside.projected()}",
                    help="leave more cells out of the sweep (ghost_layers or iteration_slice of "
                    "the kernel), or give the array more ghost layers",
                )
                yield Sighting(finding, (use.buffer,))
