"""uninitialized-read: a kernel or a reduction reads cells that nothing wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.liveness import is_dead
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import actor, at, describe_cells, literal


def uninitialized_read(steps: Sequence[Step]) -> Iterator[Sighting]:
    allocations = {step.op.buffer: step.op for step in steps if isinstance(step.op, ops.Allocate)}
    # Where the value exists and only has not arrived, the finding is the missing copy.
    for step, use, cells in bad_reads(steps, lambda s: s.unwritten - s.stale - s.behind):
        if isinstance(step.op, ops.HostCall) and not step.op.reduces:
            continue
        # lbmpy's phase-field steps start from garbage once, and then start again.
        if (
            step.op.site
            and step.op.site.via
            and is_dead(step.op, tuple(u.lasting for u in step.uses))
        ):
            continue
        buffer = use.buffer
        cause = f"it was allocated {at(allocations.get(buffer))}"
        if buffer.array != use.array:
            cause += f" as {buffer.array!r}, and a swap has renamed it"
        if use.state.unwritten_by:
            cause = f"they were computed {at(use.state.unwritten_by)} from cells that nothing wrote"
        ghosts = ", ghost_layers=True" * (not cells <= buffer.inner)
        fix = f"set them first, for example with dh.fill({literal(buffer.array)}, 0.0{ghosts})"
        if ghosts and not cells & buffer.inner and not all(buffer.periodic or (False,)):
            fix = f"run the boundary handling before this line; or if they are constant, {fix}"
        finding = step.finding(
            "uninitialized-read",
            use.array,
            f"{actor(step.op)} reads cells of {use.array!r} that nothing has written",
            cause=cause,
            cells=f"cells read: {describe_cells(cells, buffer)}",
            help=fix,
        )
        yield Sighting(finding, (buffer,))
