"""The phrases from which findings are made."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from operator import mul

from graphdh.ir import ops
from graphdh.ir.analysis.populations import beyond
from graphdh.ir.analysis.sweep import Points, reaching
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.printer import format_site
from graphdh.ir.region import Region
from graphdh.ir.words import ordinal

_AXES = "xyzw"
_MOST_LISTED = 12


def actor(op: ops.Op) -> str:
    if isinstance(op, ops.Launch):
        return f"kernel {op.kernel.name!r}"
    if isinstance(op, ops.HostCall | ops.Opaque):
        return op.what if op.what.isidentifier() else repr(op.what)
    if isinstance(op, ops.Transfer):
        return "the upload" if op.upload else "the download"
    return "the script"


def at(op: ops.Op | None) -> str:
    """Where the op was made, to follow a verb."""
    if op is None or op.site is None:
        return "earlier"
    if isinstance(op, ops.View) and op.written_at:
        return f"at {format_site(op.written_at)}"
    if isinstance(op, ops.View) and op.held:
        return f"through the view taken at {format_site(op.site)}"
    return f"at {format_site(op.site)}"


def just_before(op: ops.Op | None) -> str:
    """The one place for a call that must precede the op."""
    if op is None or op.site is None:
        return "just before that call"
    return f"just before {format_site(op.site)}"


def before_writes(op: ops.Op) -> str:
    """As `just_before`. A view stands for all takes of its array since the last call on it."""
    if not isinstance(op, ops.View) or op.site is None:
        return just_before(op)
    if op.held and not op.written_at:
        return f"just before the script writes {at(op)}"
    return f"just before the writes that end at {format_site(op.written_at or op.site)}"


def just_after(op: ops.Op | None) -> str:
    """The one place for a call that must follow the op. A view may be written on later lines."""
    if op is None or op.site is None:
        return "just after that call"
    if isinstance(op, ops.View) and op.written_at:
        return f"just after {format_site(op.written_at)}"
    if isinstance(op, ops.View) and not op.stored_at_site:
        return f"just after the script writes through the view taken at {format_site(op.site)}"
    return f"just after {format_site(op.site)}"


def runs_time_loop(op: ops.Op) -> bool:
    """Whether a `TimeLoop` made the call, so that no line of the script stands next to it."""
    return bool(op.site and op.site.within is ops.Within.TIME_LOOP)


def transfer_call(handling: str, array: str, to: Side) -> str:
    return f"{handling}.to_{'cpu' if to is Side.HOST else 'gpu'}({literal(array)})"


def face(axis: int, step: int) -> str:
    """Such as "x-"."""
    return _AXES[axis % len(_AXES)] + "-+"[step > 0]


def describe_handlings(buffers: Sequence[Buffer]) -> str:
    """Tells arrays of one name apart, given one buffer from each of their handlings."""
    kind = "container" if any(each.patch for each in buffers) else "data handling"
    if len(buffers) > 1:
        return "in " + _listed(kind, [str(each.handling + 1) for each in buffers])
    (buffer,) = buffers
    size = " × ".join(str(axis.stop - axis.start) for axis in buffer.inner_ranges)
    return f"in the {ordinal(buffer.handling + 1)} {kind}, of {size} cells"


def literal(text: str) -> str:
    """A Python string literal, in double quotes where that needs no escape."""
    return f'"{text}"' if repr(text) == f"'{text}'" and '"' not in text else repr(text)


def describe_cells(cells: Region, buffer: Buffer) -> str:
    """Such as "faces x-, x+, corner x-y-, 1 layer, components 3, 4"."""
    parts = []
    if inner := cells & buffer.inner:
        whole = inner.projected() is buffer.inner.at(0)
        parts.append("all inner cells" if whole else _some(inner.projected()))
    if ghosts := cells - buffer.inner:
        parts += ["all ghost cells"] if cells is buffer.cells else _ghost_parts(ghosts, buffer)
    components = [str(index) for start, stop, _ in cells.bands for index in range(start, stop)]
    if len(components) < buffer.components:
        parts.append(_listed("component", components))
    return ", ".join(parts)


def describe_sides(slots: Region, layout: Points, buffer: Buffer) -> str:
    """From where outside the domain populations come, such as "side x+, corner x+y-"."""
    cells = reaching(layout, slots) if layout else slots.projected()
    found = [d for d in product((-1, 0, 1), repeat=len(buffer.shape)) if any(d)]
    reach = max(len(axis) for axis in cells.bounds()) + max(map(max, buffer.margins))
    found = [d for d in sorted(found, key=_by_axis) if cells & beyond(buffer, d, reach)]
    # An open side takes its edges and corners with it.
    faces = [d for d in found if sum(map(abs, d)) == 1]
    others = [d for d in found if not any(sum(map(mul, d, each)) == 1 for each in faces)]
    names = (
        ["".join(face(*s) for s in enumerate(d) if s[1]) for d in each] for each in (faces, others)
    )
    kinds = "side", "corner" if len(buffer.shape) == 2 else "edge"
    return ", ".join(_listed(kind, each) for kind, each in zip(kinds, names, strict=True) if each)


def describe_box(cells: Region) -> str:
    """Such as "12 in [7:11, 4:10]"."""
    return f"{cells.size:,} in {Region.box(*cells.bounds())}"


def _some(cells: Region) -> str:
    box = Region.box(*cells.bounds())
    return f"inner cells {box}" if cells is box else f"{cells.size:,} inner cells in {box}"


def _ghost_parts(ghosts: Region, buffer: Buffer) -> list[str]:
    dimensions = len(buffer.shape)
    found: dict[int, list[str]] = {}
    depth = 0
    for direction in sorted(product((-1, 0, 1), repeat=dimensions), key=_by_axis):
        if part := ghosts & buffer.ghosts(direction):
            steps = [(axis, step) for axis, step in enumerate(direction) if step]
            name = "".join(face(*step) for step in steps)
            found.setdefault(len(steps), []).append(name)
            depth = max(depth, *(_depth(part, buffer, *step) for step in steps))
    kinds = {
        order: "face" if order == 1 else "corner" if order == dimensions else "edge"
        for order in found
    }
    parts = [_listed(kinds[order], names) for order, names in sorted(found.items())]
    return [*parts, "1 layer" if depth == 1 else f"{depth} layers"]


def _by_axis(direction: tuple[int, ...]) -> tuple[object, ...]:
    return [not step for step in direction], direction


def _depth(part: Region, buffer: Buffer, axis: int, step: int) -> int:
    extent, inner = part.bounds()[axis + 1], buffer.inner_ranges[axis]
    return inner.start - extent.start if step < 0 else extent.stop - inner.stop


def _listed(noun: str, items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" * (len(items) > _MOST_LISTED)
    return f"{noun}{'s' * (len(items) > 1)} {', '.join(items[:_MOST_LISTED])}{more}"
