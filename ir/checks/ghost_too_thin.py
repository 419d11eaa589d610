"""ghost-too-thin: a stencil reaches past the ghost layers, so the kernel skips inner cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor
from graphdh.ir.region import EMPTY, Region


@reports(errors=["ghost-too-thin"])
def ghost_too_thin(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    launches = [(event, event.op) for event in events if isinstance(event.op, ops.Launch)]
    exchanged = {event.uses[0].buffer for event in events if isinstance(event.op, ops.Exchange)}
    updated: dict[Buffer, set[Region]] = {}
    for event, _ in launches:
        for use in event.uses:
            updated.setdefault(use.buffer, set()).add(use.effect.may_write)

    for event, launch in launches:
        for argument, use in zip(launch.arguments, event.uses, strict=True):
            skipped, reach = _skipped(launch, argument)
            if not skipped or _is_closed(event, skipped, updated):
                continue
            layers = use.buffer.ghost_layers
            if (launch.kernel.chosen_sweep or not layers) and not _wraps(use.buffer, skipped):
                continue  # the outermost cells are the script's walls
            if launch.kernel.chosen_sweep and use.buffer not in exchanged:
                continue
            cause = "pystencils shrinks the sweep until the stencil fits into the array"
            if launch.kernel.chosen_sweep:
                cause = "its sweep leaves them out, though exchanges copy them to the ghost layers"
            finding = event.finding(
                "ghost-too-thin",
                use.array,
                f"{actor(launch)} skips inner cells, because it reaches {reach} "
                f"cell{'s' * (reach > 1)} far and {use.array!r} has {layers} "
                f"ghost layer{'s' * (layers != 1)}",
                cause=cause,
                cells=f"cells skipped: {skipped.size:,} of {use.buffer.inner.at(0).size:,}, "
                f"next to the border",
                help=f"add the kernel's arrays with ghost_layers={reach}; for those that name no "
                f"number, default_ghost_layers={reach} of the data handling does it",
            )
            buffers = use.buffer, *(each.buffer for each in event.uses)
            yield Candidate(finding, buffers, explains=("uninitialized-read",))


def _skipped(launch: ops.Launch, argument: ops.Argument) -> tuple[Region, int]:
    """The inner cells left out for the sake of this argument's stencil, and its reach."""
    buffer, space = argument.effect.buffer, launch.space
    if not space or len(space) != len(buffer.shape) or buffer.origin is not Origin.HANDLING:
        return EMPTY, 0
    if any(each.stripped for each in launch.arguments):
        return EMPTY, 0  # ps.flow sweeps all inner cells, however far a stencil reaches
    layers = buffer.ghost_layers
    margins = {n - axis.stop for axis, n in zip(space, buffer.shape, strict=True)}
    margins |= {axis.start for axis in space}
    if max(margins) <= layers:
        return EMPTY, 0
    offsets = (a.offset for a in launch.kernel.stencil if a.field == argument.field and a.offset)
    reach = max((abs(step) for offset in offsets for step in offset), default=0)
    # Any wider margin is a slice that the script chose.
    if max(margins) != reach:
        return EMPTY, 0
    return buffer.inner.at(0) - Region.box(*(range(a.start, a.stop) for a in space)), reach


def _wraps(buffer: Buffer, skipped: Region) -> bool:
    """Whether a whole face is skipped where the domain is periodic, and so has no wall."""
    inner = buffer.inner.at(0).bounds()
    periodic = buffer.block.periodicity if buffer.block else buffer.periodic
    return any(
        wraps and Region.box(*inner[:axis], end, *inner[axis + 1 :]) <= skipped
        for axis, wraps in enumerate(periodic)
        for end in (inner[axis][:1], inner[axis][-1:])
    )


def _is_closed(event: Event, skipped: Region, updated: dict[Buffer, set[Region]]) -> bool:
    """Whether kernels of the border's own, such as a scheme of lower order, update those cells."""
    for use in event.uses:
        if (written := use.effect.may_write) and written.dimensions == skipped.dimensions + 1:
            others = (cells for cells in updated[use.buffer] if not cells & written)
            if not skipped <= Region.union(others).projected():
                return False
    return any(use.effect.may_write.dimensions == skipped.dimensions + 1 for use in event.uses)
