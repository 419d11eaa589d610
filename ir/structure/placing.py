"""The tree of the places in the script at which ops were made.

Inside a loop, all ops that take one route and are alike share a place. Outside loops, only those
that follow on each other do, so that the tree keeps their order. A function that calls itself has
one set of places for all its levels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from graphdh.ir.ops import Allocate, Exchange, Launch, Node, Op, Transfer, View
from graphdh.ir.program import walk
from graphdh.ir.structure.drift import Drift
from graphdh.ir.structure.likeness import Likeness, is_bookkeeping
from graphdh.ir.structure.routes import Kind, Leg, Route, routes_of


@dataclass(eq=False)
class Place:
    leg: Leg
    parent: Place | None = None
    in_loop: bool = False
    """Whether it is a loop or inside one."""
    line: int = 0
    """Within one iteration, its parent reaches no place with a lower `line` after it."""
    first: int = 0
    """The position of its first op."""
    children: list[Place] = field(default_factory=list)
    ops: list[int] = field(default_factory=list)
    """Positions in `walk`."""
    executions: int = 0
    again: Place | None = None
    """For a function's call of itself: the first call, which has the children of both."""
    levels: set[int] = field(default_factory=set)
    """At which depths of such calls it was reached."""
    witnesses: list[Place] = field(default_factory=list)
    """For a loop: the ops and time loops that no iteration can be without."""
    fused: list[Place] = field(default_factory=list)
    """For a loop: those inside it whose iterations it counts, since nothing marks its own."""
    seldom: list[Place] = field(default_factory=list)
    """For a loop that counts: the copies that are in no branch, and yet in few iterations. An
    optimiser has moved them, so they are adrift."""
    counts: bool = False
    """Whether it is a loop that counts iterations."""

    @property
    def kind(self) -> Kind:
        return self.leg.kind

    def leaves(self) -> Iterator[Place]:
        if self.kind is Kind.OP:
            yield self
        for child in self.children:
            yield from child.leaves()


class Places:
    def __init__(self, body: Sequence[Node]) -> None:
        self.body = body
        self.ops: list[Op] = []
        self.likeness = Likeness(op for op, _ in walk(body))
        self.root = Place(Leg(Kind.CALL, None))
        self.paths: list[tuple[Place, ...]] = []
        """For each op, from the root to its place."""
        self._children: dict[tuple[Place, Hashable], Place] = {}
        self._latest: dict[Place, Place] = {}
        self._met: Counter[tuple[Place, Hashable]] = Counter()
        self._turns: dict[Leg, int] = {}
        is_adrift = Drift(body)
        self.adrift = [is_adrift(op) for op, _ in walk(body)]
        routes = routes_of(body, self.likeness, is_adrift)
        for (op, times), route in zip(walk(body), routes, strict=True):
            path = tuple(self._path(route))
            path[-1].ops.append(len(self.ops))
            path[-1].executions += times
            self.paths.append(path)
            self.ops.append(op)
        self._finish(self.root)

    def _path(self, route: Route) -> Iterator[Place]:
        parent = function = self.root
        level = 0
        yield parent
        for leg in route:
            place = self._child(parent, leg)
            if level < min(place.levels, default=0):
                place.leg = leg  # Its site has the fewest callers.
            place.levels.add(level)
            yield place
            if leg.kind is Kind.CALL and leg.callee == function.leg.callee and leg.is_named:
                place.again, place, level = function, function, level + 1
                function.levels.add(level)
                self._merge_below(function)
            function = place if leg.kind is Kind.CALL else function
            parent = place

    def _merge_below(self, function: Place) -> None:
        """Deeper levels come back to its places, as the iterations of a loop do."""
        if not function.in_loop:
            function.in_loop = True
            for child in function.children:
                self._merge_below(child)

    def _child(self, parent: Place, leg: Leg) -> Place:
        key = leg.key, self._turn(parent, leg)
        place, latest = self._children.get((parent, key)), self._latest.get(parent)
        if place is None or not (parent.in_loop or place is latest):
            line = 0 if parent.leg.lacks_source else leg.line
            place = Place(leg, parent, parent.in_loop or leg.is_loop, line, len(self.ops))
            place.counts = leg.is_loop
            self._children[parent, key] = place
            siblings = parent.children
            if latest is None or latest is siblings[-1]:
                siblings.append(place)
            else:
                siblings.insert(siblings.index(latest) + 1, place)
        self._latest[parent] = place
        return place

    def _turn(self, parent: Place, leg: Leg) -> int:
        """Tells apart the alike ops that one step of a loop without source has."""
        if not (parent.leg.lacks_source and leg.kind in (Kind.OP, Kind.ROLLED)):
            return 0
        if leg not in self._turns:
            self._turns[leg] = self._met[parent, leg.key] % (parent.leg.per_step[leg.key] or 1)
            self._met[parent, leg.key] += 1
        return self._turns[leg]

    def _finish(self, place: Place) -> None:
        for child in place.children:
            self._finish(child)
        if place.in_loop and not place.leg.lacks_source:
            # What is adrift has the line of the op that it precedes.
            place.children.sort(key=lambda each: (each.line, not self._precedes(each)))
        if not place.leg.is_loop:
            return
        self._find_seldom(place)
        # In `for i in ...: for j in ...: step()`, no op shows where one `i` ends.
        sure = [each for each in certain(place) if not self.is_incidental(each)]
        only = sure or [each for each in _parts(place) if not self.is_incidental(each)]
        if len(only) == 1 and (inner := only[0]).leg.is_loop:
            inner.counts = False
            place.fused, place.witnesses = [inner, *inner.fused], inner.witnesses
            place.seldom, inner.seldom = place.seldom + inner.seldom, []
        else:
            place.witnesses = list(filter(self._bears_witness, sure))

    def _precedes(self, place: Place) -> bool:
        return bool(place.ops and place.line and self.adrift[place.first])

    def _find_seldom(self, loop: Place) -> None:
        leaves = [(each, self.ops[each.ops[0]]) for each in certain(loop) if each.ops]
        steps = min((each.executions for each, op in leaves if isinstance(op, Launch)), default=0)
        for leaf, op in leaves:
            if isinstance(op, Transfer | Exchange) and 2 * leaf.executions < steps:
                loop.seldom.append(leaf)
                for index in leaf.ops:
                    self.adrift[index] = True

    def is_incidental(self, place: Place) -> bool:
        """Whether it has only ops that a line makes now and then, though in no branch."""
        firsts = (leaf.ops[0] for leaf in place.leaves())
        return all(self.adrift[index] or is_bookkeeping(self.ops[index]) for index in firsts)

    def _bears_witness(self, place: Place) -> bool:
        """Views are merged where no op parts them, and a library sets things up just once."""
        if place.kind is not Kind.OP:
            return place.leg.lacks_source
        return place.executions > 1 and not isinstance(self.ops[place.ops[0]], View | Allocate)


def _parts(place: Place) -> Iterator[Place]:
    """The ops and loops inside it that are in no other loop."""
    for child in place.children:
        yield from _parts(child) if child.kind is Kind.CALL else (child,)


def certain(place: Place) -> Iterator[Place]:
    """The ops and loops inside it that are in no branch and in no other loop."""
    for child in place.children:
        if not child.leg.branches:
            yield from certain(child) if child.kind is Kind.CALL else (child,)
