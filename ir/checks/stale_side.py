"""stale-host and stale-device: one side is read while the other holds newer values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step, Use
from graphdh.ir.checks.wording import actor, at, describe_cells, transfer_call
from graphdh.ir.region import Region


def stale_side(steps: Sequence[Step]) -> Iterator[Sighting]:
    for step, use, cells in chain(bad_reads(steps, lambda s: s.behind), _passed_on(steps)):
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
            help=f"call {transfer_call(use.array, side)} between these lines"
            + ", or make that swap on the device" * (verb == "swapped" and side is Side.DEVICE),
        )
        yield Sighting(finding, (use.buffer,))


def _passed_on(steps: Sequence[Step]) -> Iterator[tuple[Step, Use, Region]]:
    """Transfers of old values that are then read. Over values that exist nowhere else, that is a
    lost write instead."""
    for step in steps:
        if isinstance(step.op, ops.Transfer):
            source, target = step.uses
            cells = source.state.behind & source.buffer.inner & target.live
            if cells and not (source.state.excused or target.state.ahead & cells):
                yield step, source, cells
