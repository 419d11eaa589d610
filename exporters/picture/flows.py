"""How values pass between the places of a script, whichever cards those are on.

The ops are followed just far enough into each loop to meet every dependency. A value that changes
its name is led through the swaps that rename it, and past the ops that the figure hides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from graphdh.ir.buffer import Buffer, Name, Operand, Origin
from graphdh.ir.dataflow.executions import Outline as Numbering
from graphdh.ir.dependences.order import Dependency, Hazards, Kind
from graphdh.ir.ops import Bind, Op, Swap, View
from graphdh.ir.region import EMPTY
from graphdh.ir.resolve import Names
from graphdh.ir.structure.cursor import Cursor, Visit
from graphdh.ir.structure.likeness import is_bookkeeping
from graphdh.ir.structure.placing import Place, Places

_FLOWS = Kind.READ_AFTER_WRITE, Kind.KEEP
_MOST_SWAPS = 16
"""A value that has passed more of them is not led through any."""


class Hop(NamedTuple):
    tail: Place | None
    """None for a value from before the program."""
    head: Place
    name: Name
    """What the head calls the array."""
    loop: Place | None
    """The loop that went round in between, if one did."""


@dataclass(eq=False, slots=True)
class _Run:
    """One execution of an op."""

    index: int
    serial: int
    when: tuple[tuple[Visit, int], ...] = ()
    """The calls and loops around it, with their iterations."""
    trades: dict[Buffer, int] = field(default_factory=dict)
    """For each buffer that it touched, how often that had been renamed."""
    passes_on: dict[str, dict[_Run | None, None]] = field(default_factory=dict)
    """If it is hidden: by array, the writers of what it read."""


_Swaps: TypeAlias = list[tuple[_Run, Name]]
"""Each with the name that it gave to a buffer."""


class Flows(Cursor):
    def __init__(self, places: Places, hidden: Set[int]) -> None:
        super().__init__(places)
        self.ways: list[list[Hop]] = []
        """Each from a writer, through any swaps, to a reader."""
        self.reads: dict[tuple[int, int], None] = {}
        """The positions of each writer and reader of a value."""
        self.awaited: defaultdict[Place, set[Place]] = defaultdict(set)
        """What each place must follow within one iteration, because of an array."""
        self._hidden, self._names = hidden, Names()
        self._unplaced: dict[int, list[_Run]] = defaultdict(list)
        self._renamings: defaultdict[Buffer, list[tuple[_Run, Name] | None]] = defaultdict(list)
        """Each swap of a buffer with the name that it gave; None for a rebinding."""
        self._orders: list[tuple[_Run | None, _Run]] = []
        """Pairs that must keep their order, though no value flows."""
        found = list(self._values())
        self.finish()
        met = set()
        for source, target, name, swaps in found:
            if (hop := self._hop(source, target, name)) not in met:
                met.add(hop)
                self.ways.append(list(self._way(source, target, name, swaps)) if swaps else [hop])
        for source, target in self._orders:
            earlier, place, loop = self._ends(source, target)
            if earlier and not loop:
                self._wait(place, earlier)

    def _wait(self, place: Place, earlier: Place) -> None:
        """An op that gets no card of its own hands on what it waits for."""
        index = earlier.ops[0] if earlier.ops else None
        if index is not None and (index in self._hidden or is_bookkeeping(self._places.ops[index])):
            self.awaited[place] |= self.awaited[earlier]
        else:
            self.awaited[place].add(earlier)

    def arrived(self, index: int, depth: int) -> None:
        when = tuple([(visit, visit.laps) for visit in self.stack[:depth]])
        for run in self._unplaced.pop(index, ()):
            run.when = when

    def _values(self) -> Iterator[tuple[_Run | None, _Run, Name, _Swaps]]:
        """Each writer and reader of a value, the name that it is read by, and the swaps between."""
        names = self._names
        hazards = Hazards[_Run](names.__getitem__)
        executions = Numbering(self._places.body).executions(names, sampled=True)
        for serial, execution in enumerate(executions):
            run, op = _Run(execution.index, serial), _muted(execution.op)
            self._unplaced[run.index].append(run)
            self.move(run.index)
            found = hazards.step(run, op)
            read = (e.source for e in found if e.kind is Kind.READ_AFTER_WRITE and e.source)
            self.reads.update(((source.index, run.index), None) for source in read)
            orders = (each for each in found if each.operand and each.kind not in _FLOWS)
            self._orders += ((source, run) for source in dict.fromkeys(e.source for e in orders))
            for each in _from_last_writer(found) if isinstance(op, View) else found:
                if each.operand is None or each.kind not in _FLOWS:
                    continue
                name = Name(each.operand.handling, each.operand.array, each.operand.side)
                if (buffer := names[each.operand]).origin is not Origin.INDEX_LIST:
                    for source in self._writers(each):
                        if run.index in self._hidden:
                            run.passes_on.setdefault(name.array, {})[source] = None
                        else:
                            yield source, run, name, self._swaps(source, each.operand, buffer)
            self._note_names(run, op)

    def _writers(self, dependency: Dependency[_Run]) -> list[_Run | None]:
        source = dependency.source
        if source is None or source.index not in self._hidden:
            return [source]
        effect = self._places.ops[source.index].effects[dependency.slot : dependency.slot + 1]
        return list(source.passes_on.get(effect[0].operand.array, ())) if effect else []

    def _note_names(self, run: _Run, op: Op) -> None:
        for effect in op.effects:
            buffer = self._names[effect.operand]
            run.trades[buffer] = len(self._renamings[buffer])
        if isinstance(op, Swap):
            for old, new in ((op.first, op.second), (op.second, op.first)):
                self._renamings[self._names[old]].append((run, new))
        elif isinstance(op, Bind) and op.buffer:
            self._renamings[op.buffer].append(None)

    def _swaps(self, source: _Run | None, read: Operand, buffer: Buffer) -> _Swaps:
        """Those that explain the name under which it is read. Swaps that undo others do not."""
        if source is None or isinstance(read, Buffer) or buffer not in source.trades:
            return []
        start = source.trades[buffer]
        since = self._renamings[buffer][start : start + _MOST_SWAPS + 1]
        if len(since) > _MOST_SWAPS or None in since:
            return []
        kept: _Swaps = []
        for swap, new in filter(None, since):
            earlier = [self._name_before(*each) for each in (*kept, (swap, new))]
            kept = kept[: earlier.index(new)] if new in earlier else [*kept, (swap, new)]
        if len(kept) == 1 and (first := since[0]) and first[1] == kept[0][1]:
            kept = [first]  # Of three that come to one, the last two cancel.
        return [each for each in kept if each[0].index not in self._hidden]

    def _name_before(self, run: _Run, new: Name) -> Name:
        swap = self._places.ops[run.index]
        assert isinstance(swap, Swap)
        return swap.first if new == swap.second else swap.second

    def _way(self, source: _Run | None, target: _Run, name: Name, swaps: _Swaps) -> Iterator[Hop]:
        for swap, new in swaps:
            yield self._hop(source, swap, self._name_before(swap, new))
            source = swap
        yield self._hop(source, target, name)

    def _hop(self, source: _Run | None, target: _Run, name: Name) -> Hop:
        tail, head, loop = self._ends(source, target)
        return Hop(tail, head, name, loop)

    def _ends(self, source: _Run | None, target: _Run) -> tuple[Place | None, Place, Place | None]:
        """Their places, and the loop that went round in between."""
        if source is None:
            return None, self._places.paths[target.index][-1], None
        shared, loop = 0, None
        for (visit, laps), (other, its_laps) in zip(source.when, target.when, strict=False):
            if visit is not other:
                break
            shared += 1
            if laps != its_laps:
                loop = visit.place
                break
        return self._end(source, shared), self._end(target, shared), loop

    def _end(self, run: _Run, shared: int) -> Place:
        """Seen from a level of a recursion, all deeper ones are at the recursive call."""
        path = self._places.paths[run.index]
        if not any(path[-1].levels):
            return path[-1]
        return next((place for place in path[shared:] if place.again), path[-1])


def _muted(op: Op) -> Op:
    """Lets values flow past a view that was merely kept, which gets no card of its own."""
    return replace(op, cells=EMPTY) if isinstance(op, View) and is_bookkeeping(op) else op


def _from_last_writer(found: list[Dependency[_Run]]) -> list[Dependency[_Run]]:
    """A view may read any cell, but an arrow from each old writer of a few would say nothing."""
    flows = [each for each in found if each.kind in _FLOWS]
    last = max((each.source.serial for each in flows if each.source), default=None)
    return [e for e in found if e.kind not in _FLOWS or (e.source and e.source.serial) == last]
