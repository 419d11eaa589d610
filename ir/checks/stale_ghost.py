"""stale-ghost: a kernel reads ghost cells that are older than the cells they mirror."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.steps import Sighting, Step, Use
from graphdh.ir.checks.wording import actor, at, describe_cells, literal
from graphdh.ir.region import Region


def stale_ghost(steps: Sequence[Step]) -> Iterator[Sighting]:
    written_at: dict[Buffer, int] = {}
    exchanges: dict[tuple[int, str], tuple[int, Step]] = {}
    for position, step in enumerate(steps):
        if isinstance(step.op, ops.Launch):
            for _, use, cells in bad_reads([step], lambda state: state.stale - state.behind):
                when, exchange = exchanges.get((use.buffer.handling, use.array), (-1, None))
                since = exchange if when > written_at.get(use.buffer, -1) else None
                yield Sighting(_finding(step, use, cells, since), (use.buffer,))
        for use in step.uses:
            if isinstance(step.op, ops.Exchange):
                exchanges[use.buffer.handling, use.array] = position, step
            elif use.effect.must_write:
                written_at[use.buffer] = position


def _finding(step: Step, use: Use, cells: Region, exchange: Step | None) -> Finding:
    """`exchange` is one of an array of that name, made since the buffer was written."""
    name, side = repr(use.array), use.buffer.side
    there = f" on the {side}" if use.state.mate or side is Side.DEVICE else ""
    target = there and f", target=ps.Target.{'CPU' if side is Side.HOST else 'GPU'}"
    message = f"reads ghost cells of {name} that are out of date"
    cause = (
        f"{name} was last written {at(use.state.stale_by)} and has not been exchanged{there} since"
    )
    fix = f"call dh.synchronization_function([{literal(use.array)}]{target})() between these lines"
    if cells & use.buffer.inner:
        message = f"reads cells of {name} whose new values are still in the ghost layers"
        fix = "copy them inward between these lines, as lbmpy's LBMPeriodicityHandling does"
    elif exchange and exchange.uses[0].buffer.side is not side:
        cause += f"; the exchange {at(exchange.op)} acts on the {side.other}"
    elif exchange and exchange.uses[0].buffer != use.buffer:
        cause += f"; the exchange {at(exchange.op)} refreshed the buffer that a swap then put away"
        fix = "move that exchange after the swap"
    return step.finding(
        "stale-ghost",
        use.array,
        f"{actor(step.op)} {message}",
        cause=cause,
        cells=f"cells read: {describe_cells(cells, use.buffer)}",
        help=fix,
    )
