"""unused-array: an array that is at most filled, exchanged and moved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Origin
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.steps import Sighting, Step
from graphdh.ir.passes.changes import Subject, is_library_call


def unused_array(steps: Sequence[Step]) -> Iterator[Sighting]:
    used: set[tuple[int, str]] = set()
    allocations: dict[tuple[int, str], list[ops.Allocate]] = {}
    for step in steps:
        op = step.op
        if isinstance(op, ops.Allocate) and op.buffer.origin is Origin.HANDLING:
            allocations.setdefault((op.name.handling, op.name.array), []).append(op)
        elif not isinstance(op, ops.Fill | ops.Transfer | ops.Exchange):
            for use in step.uses:
                used.update((use.buffer.handling, name) for name in (use.array, use.buffer.array))

    # One line may add an array to many handlings, as for the levels of a multigrid solver.
    needed = {(made[0].site, key[1]) for key, made in allocations.items() if key in used}
    for (_, array), made in allocations.items():
        site = made[0].site
        if (site, array) not in needed and not is_library_call(Subject("allocation", array, site)):
            finding = Finding(
                "unused-array",
                array,
                site,
                f"no kernel uses {array!r}, and the script never looks at it",
                help="do not add the array",
                wasted_bytes=sum(op.buffer.nbytes for op in made),
            )
            yield Sighting(finding)
