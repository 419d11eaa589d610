"""unused-array: an array that is at most filled, exchanged and moved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Origin
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.passes.changes import Subject, is_library_call
from graphdh.ir.printer import format_site
from graphdh.ir.program import numbers_of

_ON_ALL_ARRAYS = (ops.Within.ALL_TRANSFERS, ops.Within.CHECKPOINT)


@reports(notes=["unused-array"])
def unused_array(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    used: set[tuple[int, str]] = set()
    allocations: dict[tuple[int, str], list[ops.Allocate]] = {}
    lines: dict[tuple[int, str], dict[str, None]] = {}
    for event in events:
        op = event.op
        if isinstance(op, ops.Allocate) and op.buffer.origin is Origin.HANDLING:
            allocations.setdefault((op.name.handling, op.name.array), []).append(op)
        elif isinstance(op, ops.Fill | ops.Transfer | ops.Exchange):
            use = event.uses[0]
            starts_it = use.buffer.patch and isinstance(op, ops.Fill)
            if op.site and op.site.within not in _ON_ALL_ARRAYS and not starts_it:
                lines.setdefault((use.buffer.handling, use.array), {})[format_site(op.site)] = None
        else:
            for use in event.uses:
                used.update((use.buffer.handling, name) for name in (use.array, use.buffer.array))

    # One line may add an array to many handlings, as for the levels of a multigrid solver.
    needed = {(made[0].site, key[1]) for key, made in allocations.items() if key in used}
    for (handling, array), made in allocations.items():
        others = ", ".join(lines.get((handling, array), ()))
        also = others and f", and take it out of the calls at {others}"
        site = made[0].site
        if (site, array) not in needed and not is_library_call(Subject("allocation", array, site)):
            finding = Finding(
                "unused-array",
                array,
                site,
                f"no kernel uses {array!r}, and the script never accesses it",
                help="do not add the array" + also,
                wasted_bytes=sum(op.buffer.nbytes for op in made),
                ops=numbers_of(made),
            )
            yield Candidate(finding, (made[0].buffer,))
