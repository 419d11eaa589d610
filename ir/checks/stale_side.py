"""stale-host and stale-device: one side is read while the other holds newer values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import actor, at, describe_cells, transfer_call


def stale_side(steps: Sequence[Step]) -> Iterator[Sighting]:
    for step, use, cells in bad_reads(steps, lambda state: state.behind):
        side, by = use.buffer.side, use.state.behind_by
        verb = {ops.Swap: "swapped", ops.Bind: "replaced"}.get(type(by), "written")
        moved = "downloaded" if side is Side.HOST else "uploaded"
        finding = step.finding(
            f"stale-{side}",
            use.array,
            f"{actor(step.op)} reads {use.array!r} on the {side}, "
            f"but the {side.other} holds newer values",
            cause=f"{use.array!r} was {verb} on the {side.other} {at(by)} "
            f"and has not been {moved} since",
            cells=f"cells read: {describe_cells(cells, use.buffer)}",
            help=f"call {transfer_call(use.array, side)} between these lines",
        )
        yield Sighting(finding, (use.buffer,))
