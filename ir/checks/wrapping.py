"""What is particular to arrays whose periodic copies the script makes itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import used_reads
from graphdh.ir.checks.wording import actor, at, describe_cells, just_before
from graphdh.ir.region import EMPTY, Region

_STORES_GHOSTS = (ops.Stored.ALL, ops.Stored.ALL_WITH_WALLS)


def is_wrapped_by_hand(buffer: Buffer, history: History) -> bool:
    """Whether no data handling's exchange is there to refresh its ghost cells."""
    return bool(buffer.patch or buffer.uneven_layers) or history.wraps_itself(buffer.handling)


def wrap_again(event: Event, use: Use, cells: Region, history: History) -> str:
    """The advice for a stale read: which of the script's kernels refresh those cells."""
    own = history.wraps(use.buffer.handling)
    if use.buffer.origin is not Origin.FOREIGN:  # a bare array's name does not follow a swap
        own = [each for each in own if each.uses[0].array == use.array]
    kernels: dict[str | None, ops.Op] = {}
    cells = cells.projected()  # Which components a lattice's kernel copies depends on the parity.
    for each in own:
        written = each.uses[0].effect.must_write.projected()
        if isinstance(each.op, ops.Exchange) and each.uses[0].buffer.cells is use.buffer.cells:
            if written & cells:
                kernels.setdefault(each.op.kernel, each.op)
            cells -= written
    if cells:
        return f"copy these cells of {use.array!r} from the other side {just_before(event.op)}"
    calls = " and ".join(f"{name!r} (as {at(op)})" for name, op in kernels.items())
    return f"make the periodic copies {just_before(event.op)}: call {calls}"


@reports(notes=["unseen"])
def never_wrapped(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    """Zeros in the ghost cells are a wall or a forgotten copy, and the run does not tell which."""
    written: dict[Buffer, Region] = {}
    periodic: dict[int, dict[int, str]] = {}
    for event in events:
        for use in event.uses:
            if not use.buffer.patch or isinstance(op := event.op, ops.Fill):
                continue
            cells = use.effect.may_write
            if isinstance(op, ops.View) and op.changed is not None:
                cells = use.buffer.cells if op.stored in _STORES_GHOSTS else op.changed
            written[use.buffer] = written.get(use.buffer, EMPTY) | cells
            for axis, wraps in enumerate(use.buffer.periodic):
                if wraps and isinstance(op, ops.Exchange):
                    periodic.setdefault(use.buffer.handling, {}).setdefault(axis, use.array)

    for event in events:
        for index, use in enumerate(event.uses if isinstance(event.op, ops.Launch) else ()):
            buffer, others = use.buffer, periodic.get(use.buffer.handling, {})
            unwrapped = [axis for axis in others if not any(buffer.periodic[axis : axis + 1])]
            if not (unwrapped and written.get(buffer)):
                continue
            untouched = Region.union(_faces(buffer, axis) for axis in unwrapped) - written[buffer]
            if cells := used_reads(event, index, untouched):
                other = next(others[axis] for axis in unwrapped if cells & _faces(buffer, axis))
                finding = event.finding(
                    "unseen",
                    use.array,
                    f"{actor(event.op)} reads ghost cells of {use.array!r} that stay zero, and "
                    "whether they are a wall cannot be seen",
                    cause=f"{other!r} is periodic there, but no kernel wraps {use.array!r}",
                    cells=f"cells read: {describe_cells(cells, buffer)}",
                    help=f"if it is periodic too, make its copies {just_before(event.op)}",
                )
                yield Candidate(finding, (buffer,), suspicious=True)


def _faces(buffer: Buffer, axis: int) -> Region:
    axes = range(len(buffer.shape))
    if axis not in axes:  # as for the result of a reduction
        return EMPTY
    return Region.union(buffer.ghosts(tuple(s * (a == axis) for a in axes)) for s in (-1, 1))
