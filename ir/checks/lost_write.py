"""lost-write: a transfer overwrites values that never reached the other side.

Values that have served their purpose and are not read again don't count, so `all_to_gpu` may
overwrite a scratch array.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.halo import halo_of
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import at, describe_cells, transfer_call


def lost_write(steps: Sequence[Step]) -> Iterator[Sighting]:
    for step in steps:
        if not isinstance(step.op, ops.Transfer):
            continue
        target = step.uses[1]
        needed = target.live if target.state.consumed else target.lasting
        # A periodic ghost cell holds nothing of its own; if it is missed, that is a stale ghost.
        if cells := (target.state.ahead & needed) - halo_of(target.buffer.mirrors).ghosts:
            side, name = target.buffer.side, repr(target.array)
            kind, back = ("upload", "download") if step.op.upload else ("download", "upload")
            finding = step.finding(
                "lost-write",
                target.array,
                f"the {kind} of {name} overwrites values that only the {side} holds",
                cause=f"{name} was written on the {side} {at(target.state.ahead_by)} "
                f"and has not been {back}ed since",
                cells=f"cells lost: {describe_cells(cells, target.buffer)}",
                help=f"do not {kind} {name} here, or call "
                f"{transfer_call(target.array, side.other)} before the {side.other} changes it",
            )
            yield Sighting(finding, (target.buffer,))
