"""stale-index-list: a boundary runs on a list built from flags that have changed since."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import at, describe_box, just_after, just_before, runs_time_loop


@reports(errors=["stale-index-list"])
def stale_index_list(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    writers: dict[tuple[int, str], ops.Op] = {}
    """For each array, the last op that wrote it."""
    counted: dict[tuple[ops.Site | None, ops.Boundaries], str] = {}
    for event in events:
        op = event.op
        writers |= {(u.buffer.handling, u.array): op for u in event.uses if u.effect.must_write}
        if not (isinstance(op, ops.Launch) and (given := op.applies) and op.relinked):
            continue
        # One call of a handling runs a kernel for each of its boundaries.
        if counted.setdefault((op.site, given), op.kernel.name) != op.kernel.name:
            continue
        writer = writers.get((given.handling, given.flags))
        if writer and writer.site == given.site:
            writer = None  # that is the `set_boundary` before the lists, and a held view came later
        by_handling = writer and writer.site and writer.site.via and isinstance(writer, ops.View)
        fix = (
            "change the flags with the handling's set_boundary, or call its "
            "set_boundary_where_flag_is_set(boundary, flag) "
            + (just_after(writer) if writer else just_before(op))
        )
        if by_handling and runs_time_loop(op):
            fix = f"build the time loop anew {just_after(writer)}"
        finding = event.finding(
            "stale-index-list",
            given.flags,
            f"the boundaries of {given.array!r} run on index lists that were built from old flags",
            cause=f"{given.flags!r} was changed {at(writer) if writer else 'by the script'}, "
            "after these lists were built",
            caused_by=writer,
            cells=f"cells whose links have changed: {describe_box(op.relinked)}",
            help=fix,
        )
        buffers = tuple(use.buffer for use in event.uses if use.effect.may_write)
        yield Candidate(finding, buffers, explains=("stale-boundary", "open-boundary"))
