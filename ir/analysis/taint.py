"""Follows bad values through the kernels that only pass them on.

To read a stale or unset cell does no harm yet if the result goes to a wall or a ghost cell: that
may be set again before anything needs it, as after `force_on_boundary`. So the result is *tainted*,
and remembers the way that it came. The fault is at the kernel that computes the domain from it.

    walls()         u[0, 0] = u[0, 1]       reads a stale ghost cell, and taints the corner
    exchange()                              refreshes u[0, 1], too late
    blur()          v[1, 1] = u[0, 0] + ... uses the corner
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import carried
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.updates import computed_from, updates
from graphdh.ir.analysis.walls import Lapse, WallFacts
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.region import EMPTY, Region

_LONGEST_CHAIN = 4
"""A longer one loses its middle, so that a loop comes to a fixed point."""


class Flaw(Enum):
    STALE_GHOST = auto()
    STALE_WALL = auto()
    UNSET = auto()

    def cells(self, state: State, lapses: Sequence[Lapse]) -> Region:
        """Those of a buffer that have it by themselves. Where the value exists and only has not
        arrived, the fault is the missing copy."""
        if self is Flaw.STALE_GHOST:
            return state.stale - state.behind
        if self is Flaw.UNSET:
            return state.unwritten - state.stale - state.behind
        return Region.union(each.cells for each in lapses if not each.is_open) - state.behind


class Taint(NamedTuple):
    """Cells that were computed from flawed ones."""

    flaw: Flaw
    cells: Region
    chain: tuple[ops.Launch, ...]
    """The kernel that read the flawed cells, and those that passed the result on."""
    argument: int
    """Of the first kernel."""
    flawed: Region
    """What it read there."""


class Taints:
    """Runs forward, in step with the analyses whose facts it is given."""

    def __init__(self) -> None:
        self._taints: dict[Buffer, tuple[Taint, ...]] = {}

    def __getitem__(self, buffer: Buffer) -> tuple[Taint, ...]:
        return self._taints.get(buffer, ())

    def step(
        self, op: ops.Op, states: Sequence[State], walls: WallFacts
    ) -> tuple[tuple[Taint, ...], ...]:
        """Move over `op`, and return the taints that each of its effects found."""
        found = tuple(self[effect.buffer] for effect in op.effects)
        if isinstance(op, ops.Transfer):
            source, target = (effect.buffer for effect in op.effects)
            self._taints[target] = found[0] if source.cells is target.cells else ()
            return found
        for effect, state in zip(op.effects, states, strict=True):
            if taints := self[effect.buffer]:
                left = (each._replace(cells=_left(op, effect, state, each)) for each in taints)
                self._taints[effect.buffer] = tuple(each for each in left if each.cells)
        if isinstance(op, ops.Launch) and not op.unseen and _passes_on(op, walls):
            for flaw in Flaw:
                reads = list(_flawed_reads(op, flaw, states, walls, found))
                if walls.sets_walls or not any(_reach_domain(op, n, t.cells) for n, t in reads):
                    for index, taint in reads:
                        self._pass_on(op, index, taint, walls.sets_walls)
        return found

    def _pass_on(self, launch: ops.Launch, index: int, taint: Taint, sets_walls: bool) -> None:
        for target, argument in enumerate(launch.arguments):
            buffer = argument.effect.buffer
            if buffer.origin is Origin.INDEX_LIST:
                continue
            cells = computed_from(launch, index, taint.cells, target)
            if not sets_walls:
                # Within an obstacle, a taint would creep on from step to step.
                cells = cells - buffer.inner - sweep.obstacles(launch, argument)
            for each in self[buffer]:
                cells -= each.cells if each.flaw is taint.flaw else EMPTY
            if cells:
                self._taints[buffer] = *self[buffer], taint._replace(cells=cells)


def _passes_on(launch: ops.Launch, walls: WallFacts) -> bool:
    return walls.sets_walls or any(e.must_write - e.buffer.inner for e in launch.effects)


def _flawed_reads(
    launch: ops.Launch,
    flaw: Flaw,
    states: Sequence[State],
    walls: WallFacts,
    found: Sequence[tuple[Taint, ...]],
) -> Iterator[tuple[int, Taint]]:
    """Each with its argument, and with the chain that its results will have."""
    if launch.applies and flaw is Flaw.STALE_WALL:
        return  # Where two of a handling's boundaries meet, their order is not the script's choice.
    for index, argument in enumerate(launch.arguments):
        read = argument.effect.must_read
        if read and launch.applies:
            read -= sweep.obstacles(launch, argument)
        if cells := read and read & flaw.cells(states[index], walls.lapses[index]):
            yield index, Taint(flaw, cells, (launch,), index, cells)
        for each in found[index]:
            if each.flaw is flaw and (cells := each.cells & read):
                yield index, each._replace(cells=cells, chain=_extended(each.chain, launch))


def _extended(chain: tuple[ops.Launch, ...], launch: ops.Launch) -> tuple[ops.Launch, ...]:
    if any((each.site, each.kernel) == (launch.site, launch.kernel) for each in chain):
        return chain
    return (*chain[: _LONGEST_CHAIN - 1], launch)


def _reach_domain(launch: ops.Launch, index: int, cells: Region) -> bool:
    """Then that is the finding, and what the kernel makes of ghost cells is no second one."""
    domain = sweep.domain_visits(launch, launch.arguments[index])
    return any(each.reading(index, cells) & domain for each in updates(launch))


def _left(op: ops.Op, effect: ops.Effect, state: State, taint: Taint) -> Region:
    """The cells that still hold the tainted values after the op."""
    if isinstance(op, ops.Exchange):
        return carried(op.copies, taint.cells)
    if not (isinstance(op, ops.View) and op.changed is not None and op.writable):
        return taint.cells - effect.may_write
    if op.overwrites(effect.buffer.cells):
        return EMPTY
    # Storing the same values again changes nothing, and so cannot be seen.
    return taint.cells - op.changed - op.mirrored - (EMPTY if op.held else state.walls)
