"""stale-ghost in the first step: the script has stored ghost cells that are not periodic.

Ghost cells that are stored together with the inner cells are not older than those, and may be
meant. But if a line later gets these very cells from an exchange, its first call needed one too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.halo import halo_of, images
from graphdh.ir.analysis.populations import in_place_slots
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import Read, used_reads
from graphdh.ir.checks.stale_ghost import exchange_before, role_of
from graphdh.ir.checks.wording import actor, at, describe_cells
from graphdh.ir.checks.wrapping import is_wrapped_by_hand
from graphdh.ir.region import EMPTY, Region


@reports(errors=["stale-ghost"])
def unequal_ghosts(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    reads = list(_reads_of_unequal_cells(events))
    exchanged: dict[object, Region] = {}
    """For each field of a line's kernel, the ghost cells that it ever finds freshly exchanged."""
    for event in events if reads else ():
        for index, use in enumerate(event.uses if isinstance(event.op, ops.Launch) else ()):
            key = _field(event, index)
            exchanged[key] = exchanged.get(key, EMPTY) | use.state.mirrored

    for read, index, view in reads:
        event, use, cells = read
        if not is_wrapped_by_hand(use.buffer, history):
            cells &= exchanged[_field(event, index)]
        if cells:
            stored = f"were stored {at(view)}" if view.changed else "are as the script set them up"
            finding = event.finding(
                "stale-ghost",
                use.array,
                f"{actor(event.op)} reads ghost cells of {use.array!r} that are out of date",
                cause=f"they {stored} and differ from the cells that they mirror",
                caused_by=view,
                cells=f"stale cells read: {describe_cells(cells, use.buffer)}",
                help=exchange_before(read, history),
            )
            role = role_of(event, use, history)
            yield Candidate(finding, (use.buffer,), general_help=finding.help, role=role)


def _field(event: Event, index: int) -> object:
    name = event.op.kernel.name if isinstance(event.op, ops.Launch) else None
    return event.op.site, name, index


def _takes_ghosts_for_copies(event: Event, index: int) -> bool:
    """To in-place streaming, they are where some of the domain's own populations lie."""
    if not isinstance(launch := event.op, ops.Launch) or event.sets_walls:
        return False
    is_one_sided = not all(map(all, event.uses[index].buffer.margins))
    return not (is_one_sided or in_place_slots(launch, launch.arguments[index]))


def _reads_of_unequal_cells(events: Sequence[Event]) -> Iterator[tuple[Read, int, ops.View]]:
    """Each with the number of its use, and the view through which the cells were stored."""
    unequal: dict[Buffer, tuple[Region, ops.View]] = {}
    for event in events:
        op = event.op
        if isinstance(op, ops.Transfer):
            source, target = (use.buffer for use in event.uses)
            unequal.pop(target, None)
            if source in unequal and source.cells is target.cells:
                unequal[target] = unequal[source]
            continue
        for index, use in enumerate(event.uses):
            halo = halo_of(use.buffer.mirrors)
            if use.buffer in unequal:
                cells, view = unequal[use.buffer]
                if _takes_ghosts_for_copies(event, index):
                    current = cells - use.state.stale - use.state.behind
                    if used := used_reads(event, index, current):
                        yield Read(event, use, used), index, view
                written = use.effect.may_write
                if isinstance(op, ops.View) and op.changed is not None:
                    written = op.changed | (op.mirrored if op.mirrored_along else EMPTY)
                unequal[use.buffer] = cells - written - images(halo, written), view
            if isinstance(op, ops.View) and (cells := op.unequal & halo.ghosts):
                unequal[use.buffer] = cells, op
