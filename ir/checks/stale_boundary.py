"""stale-boundary and open-boundary: a kernel reads wall cells that lack their values.

`ir/analysis/walls.py` finds such reads. This file says which were meant, and explains the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis.taint import Flaw
from graphdh.ir.analysis.walls import Lapse
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import FlawedRead, Read, flawed_reads, used_reads
from graphdh.ir.checks.wording import (
    actor,
    at,
    describe_cells,
    describe_sides,
    just_before,
    runs_time_loop,
)
from graphdh.ir.printer import format_site
from graphdh.ir.region import Region


@reports(errors=["stale-boundary"])
def stale_boundary(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        if isinstance(event.op, ops.Launch):
            for read in flawed_reads(event, Flaw.STALE_WALL, history):
                lapses = [each for each in read.first.use.lapses if each.cells & read.first.cells]
                if lapses := [e for e in lapses if not (e.is_open or _is_start(e, history))]:
                    yield _stale(read, lapses, history)


def _is_start(lapse: Lapse, history: History) -> bool:
    """Whether the script stored the initial state, and the handling only stores constants later.
    The walls may well hold those from the start."""
    if lapse.set_by or not lapse.boundaries or isinstance(lapse.since, ops.Launch):
        return False
    runs = history.runs_of(lapse.boundaries)
    uses = (use for each in runs for use in each.uses if use.buffer.origin is not Origin.INDEX_LIST)
    return bool(runs) and not any(use.effect.may_read for use in uses)


def _stale(read: FlawedRead, lapses: list[Lapse], history: History) -> Candidate:
    event, use, cells = read.used
    lapse, source = lapses[0], read.first.use
    if lapse.boundaries:
        cause, fix, general_fix = _of_handling(read.first, lapse, lapse.boundaries, history)
    else:
        cause, fix = _of_own_kernels(read.first, lapses, history)
        general_fix = fix
    state = "that are out of date"
    if lapse.boundaries and not (lapse.set_by or read.chain):
        state = "that its boundary handling has not set"
    if read.chain:
        state = "that come from stale wall cells"
        cause = f"{read.path()} from wall cells of {source.array!r}; {cause}"
    finding = event.finding(
        "stale-boundary",
        use.array,
        f"{actor(event.op)} reads wall cells of {use.array!r} {state}",
        cause=cause,
        caused_by=lapse.since,
        cells=f"wall cells read: {describe_cells(cells, use.buffer)}",
        help=fix,
    )
    # Cells that were never set are the boundary's to set, so to fill them would be no cure.
    explains, role = ("uninitialized-read",), history.role(event, use)
    return Candidate(finding, (use.buffer,), explains, general_help=general_fix, role=role)


def _of_handling(
    read: Read, lapse: Lapse, boundaries: ops.Boundaries, history: History
) -> tuple[str, str, str]:
    """The cause, the least change that cures it, and one that cures other causes at that line."""
    event, use, _ = read
    handling, side = f"the boundary handling of {boundaries.array!r}", use.buffer.side
    fix = f"call {handling} {just_before(event.op)}"
    if runs_time_loop(event.op):
        fix = f"add {handling} to the time loop, just before the call of {actor(event.op)}"
    elif boundaries.array != use.array:
        fix = f"make {handling} for {use.array!r} instead, and call it {just_before(event.op)}"
    runs = history.runs_of(boundaries)
    if not runs:
        where = f" at {format_site(boundaries.site)}" if boundaries.site else ""
        return f"{handling} was given its boundaries{where}, but it never runs", fix, fix
    if isinstance(lapse.since, ops.Exchange):
        cause = f"the exchange {at(lapse.since)} overwrote what the handling set {at(lapse.set_by)}"
        return cause, "exchange first, and call the boundary handling after that", fix

    writer = history.event_of(lapse.since, event)
    cause = f"{use.array!r} was written {history.written(lapse.since, side, use, event)}"
    run = history.last_run(boundaries, event, writer)
    if run and run.use_of(use.buffer):
        cause += f" and the handling's call {at(run.op)} has set other cells than these"
        if use.walls.layout or use.buffer.components > 2 * len(use.buffer.shape):
            return cause, _FOR_THIS_PATTERN, _FOR_THIS_PATTERN
        return cause, fix, fix
    cause += " and the boundary handling has not run on it since"
    if run and all(each.buffer.side is not side for each in run.uses):
        cause += f"; its call {at(run.op)} acts on the {side.other}"
        fix = f"make {handling} with the target of {actor(event.op)}"
    elif run and boundaries.array == use.array and (swap := history.last_swap(use, event, run)):
        cause += f"; its call {at(run.op)} set the buffer that the swap put away"
        if not runs_time_loop(run.op):
            return cause, f"move that call after the swap {at(swap.op)}", fix
    return cause, fix, fix


_FOR_THIS_PATTERN = (
    "give the handling the kernel's streaming_pattern, and as prev_timestep the parity of the "
    "update that ran last"
)


def _of_own_kernels(read: Read, lapses: list[Lapse], history: History) -> tuple[str, str]:
    event, use, _ = read
    lapse, side = lapses[0], use.buffer.side
    written = history.written(lapse.since, side, use, event)
    setter = actor(lapse.set_by) if lapse.set_by else "the script"
    cause = (
        f"{use.array!r} was written {written} after {setter} had set its walls {at(lapse.set_by)}"
    )
    calls = dict.fromkeys(f"{actor(e.set_by)} (as {at(e.set_by)})" for e in lapses if e.set_by)
    return cause, f"set the walls again {just_before(event.op)}: call {' and '.join(calls)}"


@reports(warnings=["open-boundary"])
def open_boundary(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    by_hand, tended = _with_walls_by_hand(events), _tended(events)
    for event in events:
        for index, use in enumerate(() if event.sets_walls else event.uses):
            lapse = next((each for each in use.lapses if each.is_open), None)
            if lapse is None or (use.buffer.handling, use.buffer.cells) in by_hand:
                continue
            if event.op.site in history.observed.timed and use.buffer.handling not in tended:
                continue  # a benchmark of the kernel alone
            # For cells that nothing wrote, or that the other side has, there is an error.
            state = use.state
            left = lapse.cells - state.unwritten - state.behind - state.stale
            if cells := used_reads(event, index, left):
                yield _open(Read(event, use, cells), lapse, history)


def _open(read: Read, lapse: Lapse, history: History) -> Candidate:
    event, use, cells = read
    sides = describe_sides(cells, use.walls.layout, use.buffer)
    written = history.written(lapse.since, use.buffer.side, use, event)
    cause = f"{use.array!r} was last written {written} and since then neither a boundary nor an "
    cause += "exchange has set these populations"
    fix = f"give that side a boundary or periodic copies, and apply them {just_before(event.op)}"
    last = history.last_write(use.buffer, event)
    if last and last.op is not lapse.since and _is_wall_for_other_parity(last, use):
        cause += f"; {actor(last.op)} {at(last.op)} has set the slots of the other parity"
        fix = "run the walls' kernels after the parity has advanced"
    finding = event.finding(
        "open-boundary",
        use.array,
        f"{actor(event.op)} streams populations of {use.array!r} in from outside the domain",
        cause=cause,
        caused_by=lapse.since,
        cells=f"open at: {sides}",
        help=fix,
    )
    return Candidate(finding, (use.buffer,), role=history.role(event, use))


def _is_wall_for_other_parity(writer: Event, use: Use) -> bool:
    """Whether it is a lattice's kernel at the border that overwrote the domain's own slots."""
    own = writer.use_of(use.buffer)
    if not (own and use.buffer.patch and isinstance(writer.op, ops.Launch)) or writer.sets_walls:
        return False
    return bool(use.walls.layout) and not own.effect.must_write & _core(use.buffer, depth=2)


def _with_walls_by_hand(events: Sequence[Event]) -> set[tuple[int, Region]]:
    """The arrays, by container and shape, into whose border the script stores between steps.

    In a fluid at rest such a boundary changes no value, so which sides it covers cannot be seen.
    """
    found = set()
    for event in events:
        if isinstance(view := event.op, ops.View) and view.writable and event.uses[0].walls.evolved:
            buffer = event.uses[0].buffer
            if view.overwrites(buffer.inner):
                continue
            changed = view.cells if view.changed is None else view.changed
            if changed - _core(buffer) or (not changed and view.stored is not ops.Stored.UNKNOWN):
                found.add((buffer.handling, buffer.cells))
    return found


def _tended(events: Sequence[Event]) -> set[int]:
    """The containers with any boundary or exchange, or at whose results the script looks."""
    found = set[int]()
    for event in events:
        looks = event.op.external and not (isinstance(event.op, ops.View) and event.op.held)
        for use in event.uses:
            shown = looks and use.walls.evolved and use.buffer.origin is not Origin.FOREIGN
            if shown or event.sets_walls or isinstance(event.op, ops.Exchange):
                found.add(use.buffer.handling)
    return found


def _core(buffer: Buffer, depth: int = 1) -> Region:
    """The inner cells but the outermost."""
    return Region.box(
        range(buffer.components), *(axis[depth:-depth] for axis in buffer.inner_ranges)
    )
