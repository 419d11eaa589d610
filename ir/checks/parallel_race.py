"""parallel-race: in an OpenMP or GPU kernel, one cell writes what another reads or writes.

Only accesses that every visit makes count, so a red-black sweep is none, be it by slices or by a
condition. OpenMP gives each thread whole rows of the inner loops, and visits those in order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from graphdh.ir import ops
from graphdh.ir.analysis.sweep import counters
from graphdh.ir.analysis.updates import choices
from graphdh.ir.body.expressions import Counter, Expression, offset_from
from graphdh.ir.body.statements import Store, nested
from graphdh.ir.buffer import Side
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, describe_cells
from graphdh.ir.dependences.cells import Clash, clashes
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.kernel import Access
from graphdh.ir.region import Region


@reports(errors=["parallel-race"], notes=["unseen"])
def parallel_race(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    races, doubts = (lru_cache(maxsize=None)(each) for each in (_race, _race_under_select))
    for event in events:
        launch = event.op
        if not (isinstance(launch, ops.Launch) and launch.kernel.parallel_axes) or launch.unseen:
            continue
        if event.sets_walls and launch.space is None:
            continue  # A boundary's entries do meet in the corners, which no cell reads.
        if (clash := races(launch)) and (use := event.use_of(clash.buffer)):
            write, other = _text(clash.write, clash), _text(clash.other, clash)
            verb = "writes too" if clash.other.write else "reads"
            cause, fix = f"each cell writes {write} and {verb.split()[0]} {other}", _remedy(clash)
            if not clash.step or not any(clash.step):
                cause, fix = f"several cells or entries update one value of {use.array!r}", _SUMS
            threads = "GPU threads" if launch.kernel.side is Side.DEVICE else "OpenMP threads"
            cells = clash.cells.across(range(use.buffer.components)) & use.effect.may_write
            finding = event.finding(
                "parallel-race",
                use.array,
                f"in {actor(launch)}, one thread writes cells of {use.array!r} that another {verb}",
                cause=f"{cause}, and {threads} do so in no fixed order",
                cells=f"cells at stake: {describe_cells(cells, use.buffer)}",
                help=fix,
            )
            yield Candidate(finding, (use.buffer,))
        elif (clash := doubts(launch)) and (use := event.use_of(clash.buffer)):
            finding = event.finding(
                "unseen",
                use.array,
                f"whether the threads of {actor(launch)} race on {use.array!r} depends on values",
                cause=f"each cell writes {_text(clash.write, clash)}, and reads "
                f"{_text(clash.other, clash)} in a branch of a select",
                help=f"if a cell that changes is read like that, {_remedy(clash)}",
            )
            yield Candidate(finding, (use.buffer,))


_SUMS = "use a ReductionAssignment, or let each target cell gather what it gets"


def _race(launch: ops.Launch) -> Clash | None:
    pattern = AccessPattern(launch)
    if not (space := counters(launch)):
        return _over_list(pattern)
    # Two fields that are one array are the matter of aliased-arguments.
    certain = (c for c in clashes(pattern) if _is_certain(c) and c.write.field == c.other.field)
    return next((clash for clash in certain if _parts_threads(launch, space, clash)), None)


def _race_under_select(launch: ops.Launch) -> Clash | None:
    """A mask may mark red and black cells, which do not race, or solid ones, which do."""
    if not (choices(launch) and (space := counters(launch))):
        return None
    own = (c for c in clashes(AccessPattern(launch)) if c.write.field == c.other.field and c.step)
    reads = (clash for clash in own if clash.write.certain and not clash.other.write)
    return next((clash for clash in reads if _parts_threads(launch, space, clash)), None)


def _is_certain(clash: Clash) -> bool:
    return all(each.certain and each.component is not None for each in (clash.write, clash.other))


def _parts_threads(launch: ops.Launch, space: tuple[range, ...], clash: Clash) -> bool:
    """Whether two visits that different threads may make do meet."""
    axes = launch.kernel.parallel_axes
    if step := clash.step:
        visited = Region.box(*space)
        return any(step[axis] for axis in axes) and bool(visited & visited.shifted(step))
    # A sum made by hand, as in `total[0] += u`. There are more visits than places to write, and the
    # place does not follow each counter that the threads share out.
    body = launch.kernel.body
    written = next(a.effect for a in launch.arguments if a.field == clash.write.field).must_write
    if not body or clash.other.write or clash.other.offset or clash.write.offset:
        return False
    stores = (each.target for each in nested(body.statements) if isinstance(each, Store))
    indices = [at for target in stores if target.field == clash.write.field for at in target.index]
    threaded = (sweep.counter for sweep in body.sweeps if sweep.counter.axis in axes)
    shared = (each for each in threaded if len(space[each.axis]) > 1)
    return 0 < written.projected().size < launch.visits and not all(
        _is_followed(counter, indices) for counter in shared
    )


def _is_followed(counter: Counter, indices: Sequence[Expression]) -> bool:
    return any(offset_from(counter, index) is not None for index in indices)


def _over_list(pattern: AccessPattern) -> Clash | None:
    """Any two entries may go to different threads, even two that name one cell."""
    assert isinstance(pattern.op, ops.Launch)
    if pattern.entries is None or pattern.visited is None:
        return None
    fixed = {a for a in pattern.op.kernel.stencil if a.offset is not None and a.certain}
    repeats = pattern.visited.size < len(pattern.entries)
    for clash in clashes(pattern):
        same_field = clash.write.field == clash.other.field
        if (
            same_field
            and {clash.write, clash.other} <= fixed
            and not pattern.by_entry(clash.buffer)
        ):
            return clash
    for buffer in (each for each in pattern.written if repeats and not pattern.by_entry(each)):
        for write in fixed.intersection(pattern.accesses(buffer)):
            if write.write and (read := replace(write, write=False)) in fixed:
                return Clash(buffer, write, read, pattern.cells(buffer, write=True).projected())
    return None


def _text(access: Access, clash: Clash) -> str:
    place = f"{access.field}[{','.join(map(str, access.offset or ()))}]"
    return place + f"({access.component})" * (clash.buffer.components > 1)


def _remedy(clash: Clash) -> str:
    if clash.other.write:
        return "let each cell write only its own value, gathering what its neighbours give it"
    return (
        "write the result to a second array and swap the two; or split the kernel, into one that "
        "writes and one that reads, or into red and black cells"
    )
