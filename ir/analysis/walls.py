"""Which wall cells hold what their boundaries would store in them now.

A *wall kernel* is one that writes for no cell of the domain: only ghost cells, obstacles, or slots
of populations that come from outside. What it stored is a `Setting`, which goes out of date when
the cells that it was computed from change. A constant has no such cells.

                               wall   domain
    u[0] = u[1]                 a     a b c d        a setting of u[0], from u[1]
    a sweep writes u            a     e f g h        the setting is stale, and u[0] is *behind*
    v[0,0] = u[-1,0] + ...                           a `Lapse`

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
from graphdh.ir.analysis.halo import carried, halo_of
from graphdh.ir.analysis.populations import layout_of, outside, slots_of, streaming_reach
from graphdh.ir.analysis.updates import computed_from, updates
from graphdh.ir.body.expressions import Type
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.program import walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.renaming import renamed
from graphdh.ir.resolve import Names


class Setting(NamedTuple):
    """The wall cells that one op was the last to set."""

    by: ops.Op
    current: Region
    sources: tuple[tuple[int, int], ...] = ()
    """For a kernel that computed them from the same buffer: the arguments read and written."""
    stale: Region = EMPTY
    stale_by: ops.Op | None = None

    @property
    def boundaries(self) -> ops.Boundaries | None:
        return self.by.applies if isinstance(self.by, ops.Launch) else None

    def computed_from(self, cells: Region) -> Region:
        if not isinstance(launch := self.by, ops.Launch):
            return EMPTY
        return Region.union(computed_from(launch, read, cells, to) for read, to in self.sources)


class WallState(NamedTuple):
    """What is known of one buffer."""

    settings: tuple[Setting, ...] = ()
    applied: frozenset[ops.Boundaries] = frozenset()
    """The boundary handlings that have run on it."""
    behind: Region = EMPTY
    """What the last write of the domain left out, and nothing has written since."""
    behind_by: ops.Op | None = None
    layout: sweep.Points = ()
    """The slots in which that write left the populations."""
    evolved: bool = False
    """Whether its values come from a stencil, and so are no initial state."""

    @property
    def held(self) -> Region:
        return Region.union(each.current for each in self.settings)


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
_FLAG_TYPES = {each.value for each in Type if each.is_integer or each is Type.BOOL}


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
            self._states[op.effects[0].buffer] = _exchanged(op, states[0])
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
                self._states[buffer] = _set(launch, index, self[buffer])
            elif _sweeps(launch, effect, self[buffer]):
                self._states[buffer] = _swept(launch, index, states)
            else:
                self._states[buffer] = _changed(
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
        state = _changed(self[buffer], op, must, may)
        anew = 2 * may.size > buffer.cells.size and not op.unseen
        if anew:
            applied = state.applied if state.settings else frozenset()
            state = state._replace(applied=applied, layout=(), evolved=False)
        stored = op.stored if isinstance(op, ops.View) else None
        if stored is ops.Stored.ALL_WITH_WALLS or not (anew or stored is ops.Stored.ALL):
            # A store apart from that of the whole domain gives ghost cells values of their own.
            own = may - buffer.inner - buffer.borrowed - halo_of(buffer.mirrors).ghosts
            state = _with_setting(state, Setting(op, own)) if own else state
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
        if visited and not _has_conditions(launch):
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
            if each.array in self._arrays.get(buffer, ()) and (reach or each not in state.applied):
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
        return _reads_flags(launch) or any(not self[each].evolved for each in scalars)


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


def _set(launch: ops.Launch, index: int, state: WallState) -> WallState:
    """After a wall kernel."""
    effect, given = launch.effects[index], launch.applies
    cells, applied, settings = effect.may_write, state.applied, state.settings
    sources = [n for n, each in enumerate(launch.effects) if each.buffer == effect.buffer]
    if given:
        # What the handling set before its boundaries moved is part of the domain again.
        former = {
            each for each in applied if each.array == given.array and each.flags == given.flags
        }
        former.discard(given)
        applied = applied - former | {given}
        settings = tuple(each for each in settings if each.boundaries not in former)
    else:
        cells -= halo_of(effect.buffer.mirrors).ghosts  # `Validity` keeps track of those
        if any(set(each.reads[index]) & set(each.writes[index]) for each in updates(launch)):
            sources = []  # It advances the wall in time, as a radiating boundary does.
    state = state._replace(
        settings=settings, applied=applied, behind=state.behind - effect.may_write
    )
    return _with_setting(state, Setting(launch, cells, tuple((n, index) for n in sources)))


def _swept(launch: ops.Launch, index: int, states: tuple[WallState, ...]) -> WallState:
    """After a kernel that computes the domain. It may visit obstacles and ghost cells as well."""
    argument, state = launch.arguments[index], states[index]
    effect, buffer = argument.effect, argument.effect.buffer
    layout, pointwise = layout_of(launch, argument), sweep.is_pointwise(launch)
    inputs = [n for n, each in enumerate(launch.effects) if each.may_read]
    evolved = any(
        states[n].evolved or _moves_values(launch, launch.arguments[n], layout, buffer)
        for n in inputs
    )
    # The wall cells that it overwrites with what is no wall value, and those that it passes on.
    ruined = passed = EMPTY
    if evolved and pointwise:
        walls = effect.must_write - slots_of(sweep.domain(launch, argument), (), buffer)
        ruined = walls
        if any(states[n].settings for n in inputs):
            unset = ((n, launch.effects[n].must_read - states[n].held) for n in inputs)
            ruined &= Region.union(computed_from(launch, n, cells, index) for n, cells in unset)
        passed = walls - ruined
    elif evolved:
        obstacles = sweep.obstacles(launch, argument).at(0)
        ruined = effect.must_write & slots_of(obstacles, layout, buffer)

    # A pointwise kernel may add zero to a constant, and one with a mask may leave it alone.
    spares_constants = pointwise or _reads_flags(launch) or _has_conditions(launch)
    changed, renewed = effect.must_write, effect.may_write - ruined
    state = _changed(state, launch, changed, renewed, EMPTY if spares_constants else ruined)
    state = state._replace(
        behind=buffer.cells - renewed, behind_by=launch, layout=layout, evolved=evolved
    )
    return _with_setting(state, Setting(launch, passed)) if passed else state


def _changed(
    state: WallState, op: ops.Op, changed: Region, renewed: Region, ruined: Region = EMPTY
) -> WallState:
    """`changed` certainly has new values, and no fault is to be found with those of `renewed`."""
    settings = []
    for each in state.settings:
        outdated = (each.current & (each.computed_from(changed) | ruined)) - renewed
        current, stale = each.current - outdated - renewed, (each.stale - renewed) | outdated
        by = op if outdated else each.stale_by
        settings.append(each._replace(current=current, stale=stale, stale_by=by))
    return state._replace(settings=_not_empty(settings), behind=state.behind - renewed)


def _with_setting(state: WallState, new: Setting) -> WallState:
    earlier = (
        each._replace(current=each.current - new.current, stale=each.stale - new.current)
        for each in state.settings
    )
    return state._replace(settings=_not_empty([*earlier, new]))


def _exchanged(op: ops.Exchange, state: WallState) -> WallState:
    """An exchange undoes a boundary handling's work unless it copies wall values over it."""
    written, settings = op.effects[0].may_write, []
    # What another rank sends may be a wall value.
    received = Region.union(copy.destination for copy in op.copies if copy.peer is not None)
    for each in state.settings:
        lost = each.current & written if each.boundaries else EMPTY
        lost = lost and lost - carried(op.copies, state.held) - received
        stale, by = (each.stale - written) | lost, op if lost else each.stale_by
        settings.append(each._replace(current=each.current - lost, stale=stale, stale_by=by))
    return state._replace(settings=_not_empty(settings), behind=state.behind - written)


def _not_empty(settings: Iterable[Setting]) -> tuple[Setting, ...]:
    return tuple(each for each in settings if each.current or each.stale)


def _moves_values(
    launch: ops.Launch, source: ops.Argument, layout: sweep.Points, target: Buffer
) -> bool:
    """Whether the kernel reads a neighbour in `source`, or pushes its populations to one."""
    if layout and source.effect.buffer.components == target.components:
        return True
    reads = (a for a in launch.kernel.stencil if a.field == source.field and not a.write)
    return any(access.offset and any(access.offset) for access in reads)


def _writes_populations(launch: ops.Launch, buffer: Buffer) -> bool:
    return any(e.may_write and e.buffer.components == buffer.components for e in launch.effects)


def _reads_flags(launch: ops.Launch) -> bool:
    return any(each.may_read and each.buffer.dtype in _FLAG_TYPES for each in launch.effects)


def _has_conditions(launch: ops.Launch) -> bool:
    return not all(access.certain for access in launch.kernel.stencil)


@lru_cache(maxsize=64)
def _linked(boundaries: ops.Boundaries, inner: Region) -> Region:
    """The boundaries' cells that lie next to a cell of the domain."""
    if boundaries.cells.dimensions != inner.dimensions:
        return EMPTY
    domain = inner - boundaries.cells
    return Region.union(boundaries.cells & domain.shifted(each) for each in boundaries.directions)


def _neighbours(cells: Region) -> Region:
    for axis in range(1, cells.dimensions):
        step = [int(axis == other) for other in range(cells.dimensions)]
        cells |= cells.shifted(step) | cells.shifted([-each for each in step])
    return cells
