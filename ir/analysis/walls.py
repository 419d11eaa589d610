"""Finds the kernels that read wall cells which lack their boundary's values.

A *wall kernel* is one that writes for no cell of the domain: only ghost cells, obstacles, or slots
of populations that come from outside. `wall_state` follows what such kernels have set, and to read
a setting that is out of date is a `Lapse`.

Where no boundary has run there is no setting, only cells that are behind. To read those is a lapse
if a boundary handling was told to set them, or if populations stream in from them. Otherwise they
are walls that keep their first values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import halo_of
from graphdh.ir.analysis.populations import outside, slots_of, streaming_reach
from graphdh.ir.analysis.wall_state import (
    Setting,
    WallState,
    after_exchange,
    after_sweep,
    after_wall_kernel,
    after_write,
    has_conditions,
    reads_flags,
    with_setting,
)
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.program import walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.renaming import renamed
from graphdh.ir.resolve import Names


class Lapse(NamedTuple):
    """Wall cells that a kernel reads, and that lack their boundary's values."""

    cells: Region
    since: ops.Op | None
    """The write after which the boundary should have run."""
    set_by: ops.Op | None = None
    """What last set them, if anything did."""
    boundaries: ops.Boundaries | None = None
    """The handling whose cells they are."""

    @property
    def is_open(self) -> bool:
        """Whether they have no boundary at all."""
        return self.set_by is None and self.boundaries is None


class WallFacts(NamedTuple):
    """What an op finds."""

    states: tuple[WallState, ...]
    lapses: tuple[tuple[Lapse, ...], ...]
    sets_walls: bool = False


_NOTHING_KNOWN = WallState()


class Walls:
    """Runs forward over a resolved body."""

    backward = False

    def __init__(self, body: Iterable[ops.Node]) -> None:
        self._states: dict[Buffer, WallState] = {}
        self._arrays = _handled_arrays(body)

    def __getitem__(self, buffer: Buffer) -> WallState:
        return self._states.get(buffer, _NOTHING_KNOWN)

    def step(self, op: ops.Op) -> WallFacts:
        states = tuple(self[effect.buffer] for effect in op.effects)
        if isinstance(op, ops.Launch) and not op.unseen:
            return self._launch(op, states)
        if isinstance(op, ops.Transfer):
            source, target = (effect.buffer for effect in op.effects)
            self._states[target] = states[0] if source.cells is target.cells else _NOTHING_KNOWN
        elif isinstance(op, ops.Exchange):
            self._states[op.effects[0].buffer] = after_exchange(op, states[0])
        else:
            for effect in op.effects:
                self._store(op, effect)
        return WallFacts(states, ((),) * len(states))

    def _launch(self, launch: ops.Launch, states: tuple[WallState, ...]) -> WallFacts:
        pairs = list(zip(launch.arguments, states, strict=True))
        lapses = tuple(tuple(self._lapses(launch, *pair)) for pair in pairs)
        written = [
            (index, effect.buffer)
            for index, effect in enumerate(launch.effects)
            if effect.may_write and effect.buffer.origin is not Origin.INDEX_LIST
        ]
        sets_walls = bool(launch.applies) or (
            bool(written) and all(_writes_only_walls(launch, *pairs[index]) for index, _ in written)
        )
        for index, buffer in written:
            effect = launch.effects[index]
            if sets_walls:
                self._states[buffer] = after_wall_kernel(launch, index, self[buffer])
            elif _sweeps(launch, effect, self[buffer]):
                self._states[buffer] = after_sweep(launch, index, states)
            else:
                self._states[buffer] = after_write(
                    self[buffer], launch, effect.must_write, effect.may_write
                )
        return WallFacts(states, lapses, sets_walls)

    def _store(self, op: ops.Op, effect: ops.Effect) -> None:
        """A write by the script, by a fill, or by an op that cannot be seen into."""
        buffer = effect.buffer
        must, may = effect.must_write, effect.may_write
        if isinstance(op, ops.View) and op.changed is not None:
            may = buffer.cells if op.overwrites(buffer.cells) else op.changed
        if not may:
            return
        state = after_write(self[buffer], op, must, may)
        anew = 2 * may.size > buffer.cells.size and not op.unseen
        if anew:
            applied = state.applied if state.settings else frozenset()
            state = state._replace(applied=applied, layout=(), evolved=False)
        stored = op.stored if isinstance(op, ops.View) else None
        if stored is ops.Stored.ALL_WITH_WALLS or not (anew or stored is ops.Stored.ALL):
            # A store apart from that of the whole domain gives ghost cells values of their own.
            own = may - buffer.inner - buffer.borrowed - halo_of(buffer.mirrors).ghosts
            state = with_setting(state, Setting(op, own)) if own else state
        if isinstance(op, ops.Launch) and op.applies:
            state = state._replace(applied=state.applied | {op.applies})
        awaits_boundaries = buffer in self._arrays and not state.applied
        if awaits_boundaries and (left := _neighbours(must & buffer.inner) - may - buffer.inner):
            state = state._replace(behind=state.behind | left, behind_by=op)
        self._states[buffer] = state

    def _lapses(
        self, launch: ops.Launch, argument: ops.Argument, state: WallState
    ) -> Iterator[Lapse]:
        buffer, reads = argument.effect.buffer, sweep.points(launch, argument, write=False)
        read = argument.effect.must_read if state.behind or state.settings else EMPTY
        visited = sweep.visited(launch, argument) if read and launch.obstacles else None
        if visited and not has_conditions(launch):
            read &= sweep.reached(reads, visited - sweep.obstacles(launch, argument).at(0))
        missing = state.behind & read
        for setting in state.settings:
            missing = missing - setting.current - setting.stale
            has_moved = setting.boundaries and setting.boundaries not in launch.boundaries
            if (cells := setting.stale & read) and not has_moved:
                yield Lapse(cells, setting.stale_by, setting.by, setting.boundaries)
        if not missing:
            return
        reach = streaming_reach(reads, state.layout) if state.evolved else 0
        for each in launch.boundaries:
            # A kernel that reads the flags may do the boundary's work itself.
            looks = any(effect.buffer.array == each.flags for effect in launch.effects)
            is_its = each.array in self._arrays.get(buffer, ())
            if (
                is_its
                and each.cells.dimensions == len(buffer.shape)
                and (reach or each not in state.applied)
            ):
                linked = _linked(each, buffer.inner.at(0))
                if not looks and (cells := missing & slots_of(linked, state.layout, buffer)):
                    yield Lapse(cells, state.behind_by, boundaries=each)
                missing -= slots_of(each.cells, state.layout, buffer)
        if reach and _writes_populations(launch, buffer) and not self._reads_mask(launch):
            cells = missing & slots_of(outside(buffer, reach), state.layout, buffer)
            if cells:
                yield Lapse(cells, state.behind_by)

    def _reads_mask(self, launch: ops.Launch) -> bool:
        """Whether one of its inputs may mark solid cells, at which it turns populations back."""
        scalars = (e.buffer for e in launch.effects if e.may_read and e.buffer.components == 1)
        return reads_flags(launch) or any(not self[each].evolved for each in scalars)


def _handled_arrays(body: Iterable[ops.Node]) -> dict[Buffer, set[str]]:
    """For each buffer, the names that it ever bears and that a boundary handling acts on."""
    names, borne = Names(), dict[tuple[int, str], set[Buffer]]()
    handled: set[tuple[int, str]] = set()
    for op, _ in walk(body):
        names.apply(op)
        for name in renamed(op):
            if buffer := names.buffers.get(name):
                borne.setdefault((name.handling, name.array), set()).add(buffer)
        if isinstance(op, ops.Launch):
            handled.update((each.handling, each.array) for each in op.boundaries)
    found: dict[Buffer, set[str]] = {}
    for handling, array in handled:
        for buffer in borne.get((handling, array), ()):
            found.setdefault(buffer, set()).add(array)
    return found


def _writes_only_walls(launch: ops.Launch, argument: ops.Argument, state: WallState) -> bool:
    buffer = argument.effect.buffer
    domain = slots_of(sweep.domain(launch, argument), state.layout, buffer)
    return not argument.effect.may_write & domain


def _sweeps(launch: ops.Launch, effect: ops.Effect, state: WallState) -> bool:
    """Whether it writes all over the domain, and if there are slots, all of a cell's."""
    if launch.space is None or not effect.must_write:
        return False
    components, *axes = effect.must_write.bounds()
    is_large = 2 * Region.box(*axes).size > effect.buffer.inner.at(0).size
    return is_large and (not state.layout or len(components) == effect.buffer.components)


def _writes_populations(launch: ops.Launch, buffer: Buffer) -> bool:
    return any(e.may_write and e.buffer.components == buffer.components for e in launch.effects)


@lru_cache(maxsize=64)
def _linked(boundaries: ops.Boundaries, inner: Region) -> Region:
    """The boundaries' cells that lie next to a cell of the domain."""
    domain = inner - boundaries.cells
    return Region.union(boundaries.cells & domain.shifted(each) for each in boundaries.directions)


def _neighbours(cells: Region) -> Region:
    for axis in range(1, cells.dimensions):
        step = [int(axis == other) for other in range(cells.dimensions)]
        cells |= cells.shifted(step) | cells.shifted([-each for each in step])
    return cells
