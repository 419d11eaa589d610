"""unseen: what the checks could not look into, so that no finding never means "did not look"."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Origin
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import at, just_before, transfer_call
from graphdh.ir.coverage import coverage, reason_for
from graphdh.ir.program import Gap, Program

MAY_READ_STALE = "and whether it reads them cannot be seen"

_REMEDIES = {
    Gap.BARE_ARRAYS: "keep the arrays in NumPy arrays, or in a data handling that is made while "
    "graphdh records",
    Gap.EARLIER_CONTAINER: "its exchanges and transfers cannot be seen: make it while graphdh "
    "records",
    Gap.CHILD_PROCESS: "to check their work, run one case in the main process",
    Gap.INNER_TRACE: "call .graph().check() on that trace, or take it out",
}


def unrecorded(program: Program) -> Iterator[Candidate]:
    """Kernel calls that are not in the program; or, with no better reason, that it has none."""
    for each in program.unrecorded:
        message, remedy = reason_for(each), _REMEDIES[each.gap]
        yield Candidate(Finding("unseen", None, each.site, message, each.calls or 1, help=remedy))
    if not program.unrecorded and (covered := coverage(program)).is_empty:
        message = "no kernel call was recorded, so none was checked"
        yield Candidate(Finding("unseen", None, None, message, cause=covered.why_empty))


@reports(notes=["unseen"])
def unseen(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        op = event.op
        if isinstance(op, ops.View) and event.uses[0].buffer.origin is not Origin.HANDLING:
            continue  # the script's own array has neither ghost layers nor a second side
        if op.unseen:
            array = event.uses[0].array if len(event.uses) == 1 else None
            arrays = ", ".join(dict.fromkeys(repr(use.array) for use in event.uses))
            finding = event.finding(
                "unseen",
                array,
                op.unseen,
                cause=arrays and f"mistakes with {arrays} may go unnoticed here",
                help="record with --check or check=True, which compares the values"
                if isinstance(op, ops.View)
                else None,
            )
            yield Candidate(finding)
        elif isinstance(op, ops.View) and op.writable and not (op.held or op.changed):
            (use,) = event.uses
            if use.state.behind & use.buffer.inner and not op.overwrites(use.buffer.inner):
                side = use.buffer.side
                fetch = transfer_call(history.handling(op, use.buffer), use.array, side)
                finding = event.finding(
                    "unseen",
                    use.array,
                    f"the script takes {use.array!r} on the {side} while the {side.other} holds "
                    f"newer values, {MAY_READ_STALE}",
                    cause=f"{use.array!r} changed on the {side.other} {at(use.state.behind_by)}",
                    caused_by=use.state.behind_by,
                    help=f"if it does, call {fetch} {just_before(op)}",
                )
                yield Candidate(finding, (use.buffer,), suspicious=True)
