"""What is known of one buffer's walls, and how each kind of write changes that.

What a wall kernel stored is a `Setting`, which goes out of date when the cells that it was computed
from change. A constant has no such cells.

                               wall   domain
    u[0] = u[1]                 a     a b c d        a setting of u[0], from u[1]
    a sweep writes u            a     e f g h        the setting is stale, and u[0] is *behind*
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import carried, halo_of
from graphdh.ir.analysis.populations import layout_of, slots_of
from graphdh.ir.analysis.updates import computed_from, updates
from graphdh.ir.body.expressions import Type
from graphdh.ir.buffer import Buffer
from graphdh.ir.region import EMPTY, Region

_FLAG_TYPES = {each.value for each in Type if each.is_integer or each is Type.BOOL}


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
        return Region.union(_outdated(launch, read, cells, to) for read, to in self.sources)


def _outdated(launch: ops.Launch, source: int, cells: Region, target: int) -> Region:
    """Through views, the cells cannot be followed one by one. But if all the inner cells that
    the kernel read have changed, then all that it wrote is out of date."""
    read = launch.effects[source].must_read & launch.effects[source].buffer.inner
    if launch.arguments[source].window and read and read <= cells:
        return launch.effects[target].must_write
    return computed_from(launch, source, cells, target)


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


def after_wall_kernel(launch: ops.Launch, index: int, state: WallState) -> WallState:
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
    return with_setting(state, Setting(launch, cells, tuple((n, index) for n in sources)))


def after_sweep(launch: ops.Launch, index: int, states: tuple[WallState, ...]) -> WallState:
    """The kernel computes the domain, and may visit obstacles and ghost cells as well."""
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
    spares_constants = pointwise or reads_flags(launch) or has_conditions(launch)
    changed, renewed = effect.must_write, effect.may_write - ruined
    state = after_write(state, launch, changed, renewed, EMPTY if spares_constants else ruined)
    state = state._replace(
        behind=buffer.cells - renewed, behind_by=launch, layout=layout, evolved=evolved
    )
    return with_setting(state, Setting(launch, passed)) if passed else state


def after_write(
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


def with_setting(state: WallState, new: Setting) -> WallState:
    earlier = (
        each._replace(current=each.current - new.current, stale=each.stale - new.current)
        for each in state.settings
    )
    return state._replace(settings=_not_empty([*earlier, new]))


def after_exchange(op: ops.Exchange, state: WallState) -> WallState:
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


def reads_flags(launch: ops.Launch) -> bool:
    return any(each.may_read and each.buffer.dtype in _FLAG_TYPES for each in launch.effects)


def has_conditions(launch: ops.Launch) -> bool:
    return not all(access.certain for access in launch.kernel.stencil)
