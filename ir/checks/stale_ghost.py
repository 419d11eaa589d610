"""stale-ghost: a kernel reads ghost cells that are older than the cells they mirror."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.checks.wording import actor, at, describe_cells, literal


def stale_ghost(steps: Sequence[Step]) -> Iterator[Sighting]:
    for step, use, cells in bad_reads(steps, lambda state: state.stale - state.behind):
        if not isinstance(step.op, ops.Launch):
            continue
        name, side = repr(use.array), use.buffer.side
        there = f" on the {side}" if use.state.mate or side is Side.DEVICE else ""
        cause = f"{name} was last written {at(use.state.stale_by)}"
        cause += f" and has not been exchanged{there} since"
        if cells & use.buffer.inner:
            message = f"reads cells of {name} whose new values are still in the ghost layers"
            fix = "copy them inward between these lines, as lbmpy's LBMPeriodicityHandling does"
        else:
            message = f"reads ghost cells of {name} that are out of date"
            target = there and f", target=ps.Target.{'CPU' if side is Side.HOST else 'GPU'}"
            fix = f"call dh.synchronization_function([{literal(use.array)}]{target})()"
            fix += " between these lines"
        finding = step.finding(
            "stale-ghost",
            use.array,
            f"{actor(step.op)} {message}",
            cause=cause,
            cells=f"cells read: {describe_cells(cells, use.buffer)}",
            help=fix,
        )
        yield Sighting(finding, (use.buffer,))
