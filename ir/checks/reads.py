"""The reads whose values certainly reach a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.taint import Flaw, Taint
from graphdh.ir.analysis.updates import unplaced, updates
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.wording import actor, at
from graphdh.ir.dependences.liveness import is_dead
from graphdh.ir.region import EMPTY, Region


class Read(NamedTuple):
    event: Event
    use: Use
    cells: Region


class FlawedRead(NamedTuple):
    """The use of a bad value, and where it came from."""

    used: Read
    first: Read
    """The read of the flawed cells themselves: `used`, unless kernels passed the value on."""
    chain: tuple[ops.Launch, ...] = ()
    """Those kernels."""

    def path(self) -> str:
        """Such as "kernel 'b' computed them at x.py:4 from what kernel 'a' computed at x.py:3"."""
        last, *earlier = self.chain[::-1]
        steps = (f" from what {actor(each)} computed {at(each)}" for each in earlier)
        return f"{actor(last)} computed them {at(last)}{''.join(steps)}"


def bad_reads(events: Iterable[Event], bad: Callable[[State], Region]) -> Iterator[Read]:
    """Each time a kernel or the host reads cells that are `bad`, with those cells.

    Transfers and exchanges only carry a cell's state along, and are no reads here.
    """
    for event in events:
        if isinstance(event.op, ops.Launch | ops.HostCall):
            for index, use in enumerate(event.uses):
                if cells := used_reads(event, index, bad(use.state)):
                    yield Read(event, use, cells)


def flawed_reads(
    event: Event, flaw: Flaw, history: History, needed: Sequence[Region] | None = None
) -> Iterator[FlawedRead]:
    """At most one for each argument. A wall kernel has none: it only passes values on."""
    for index, use in enumerate(() if event.sets_walls else event.uses):
        if cells := used_reads(event, index, flaw.cells(use.state, use.lapses), needed):
            read = Read(event, use, cells)
            yield FlawedRead(read, read)
            continue
        for taint in (each for each in use.taints if each.flaw is flaw):
            cells = used_reads(event, index, taint.cells - use.state.behind, needed)
            if cells and (first := _first_read(taint, event, history)):
                yield FlawedRead(Read(event, use, cells), first, taint.chain)
                break


def used_reads(
    event: Event, index: int, cells: Region, needed: Sequence[Region] | None = None
) -> Region:
    """Those of the cells that one use reads for a result: a cell of the domain, a wall value or a
    reduction. The result must be `needed`, which by default is to last until something reads it.

    So a kernel whose results are all overwritten unread, as in a warm-up, uses nothing.
    """
    cells &= event.uses[index].effect.must_read
    if not cells or not isinstance(launch := event.op, ops.Launch):
        return cells
    needed = tuple(use.lasting for use in event.uses) if needed is None else tuple(needed)
    if is_dead(launch, needed):
        return EMPTY
    argument = launch.arguments[index]
    plain = cells - sweep.obstacles(launch, argument)
    if any(effect.may_write - effect.buffer.inner for effect in launch.effects):
        plain &= argument.effect.buffer.inner  # it may read ghost cells for other ghost cells
    if event.sets_walls:
        return plain
    found = [plain and plain & unplaced(launch, index)]
    for update in updates(launch):
        if not (visits := update.reading(index, cells)):
            continue
        if update.reduces:
            visits -= sweep.obstacles(launch, argument).at(0)
        else:
            visits &= sweep.domain_visits(launch, argument)
        if visits and any(update.writes):
            visits &= Region.union(map(sweep.reaching, update.writes, needed))
        found.append(cells & sweep.reached(update.reads[index], visits))
    return Region.union(found)


def _first_read(taint: Taint, before: Event, history: History) -> Read | None:
    event = history.event_of(taint.chain[0], before)
    return Read(event, event.uses[taint.argument], taint.flawed) if event else None
