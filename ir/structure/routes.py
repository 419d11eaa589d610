"""The way from the top of the script to each op: the calls and loops that lead there.

An op's site has that way, if it was recorded with callers and the source was at hand. Where the
sites show no loop that explains a loop of the IR, that loop itself is put on the way. This covers
`dh.capture()`, loops inside libraries, traces of format 1 and programs written by hand.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import takewhile
from typing import TypeAlias

from graphdh.ir.ops import Construct, Loop, Node, Op, Site, Syntax
from graphdh.ir.program import walk
from graphdh.ir.structure.guessing import Guess, call_key, guessed_loops
from graphdh.ir.structure.likeness import Likeness, is_bookkeeping


class Kind(Enum):
    CALL = auto()
    LOOP = auto()
    """A `for` or `while` of the script's."""
    TIME_LOOP = auto()
    ROLLED = auto()
    """A loop that only the IR knows of."""
    OP = auto()


@dataclass(eq=False)
class Leg:
    """One part of a route."""

    kind: Kind
    key: Hashable
    """Tells it from the others that start where it does."""
    site: Site | None = None
    """The line that it starts from."""
    line: int = 0
    """The first line of that statement, or the loop's."""
    branches: tuple[Construct, ...] = ()
    """Those entered since the last leg."""
    what: Hashable = None
    """For an op: its `Likeness`."""
    callee: tuple[str, str] = ("", "")
    """For a call: the function's file and name."""
    header: str = ""
    trips: int | None = None
    """For a loop: how many iterations one run of it probably has."""
    runs_out: bool = False
    is_literal: bool = False
    """These two are those of a loop's `Construct`."""
    per_step: Counter[Hashable] = field(default_factory=Counter)
    """For a loop without source: how many legs with each key one step has."""
    weight: int = 1
    """For a loop without source: the time steps in what looks like one."""
    states_steps: bool = False
    """For a loop without source: whether it is known to make time steps."""

    @property
    def is_loop(self) -> bool:
        return self.kind not in (Kind.CALL, Kind.OP)

    @property
    def is_named(self) -> bool:
        """Lambdas and comprehensions all have one name, and the top level of a file has none."""
        return self.callee[1].rpartition(".")[2].isidentifier()

    @property
    def lacks_source(self) -> bool:
        """Whether it is a loop whose body has no lines that say what comes first."""
        return self.kind in (Kind.TIME_LOOP, Kind.ROLLED)


Route: TypeAlias = list[Leg]


def routes_of(
    body: Sequence[Node], likeness: Likeness, is_adrift: Callable[[Op], bool]
) -> list[Route]:
    """For each op, in the order of `walk`. Each ends in a leg of the kind OP."""
    return _Router(likeness, is_adrift).routes(body)


class _Router:
    def __init__(self, likeness: Likeness, is_adrift: Callable[[Op], bool]) -> None:
        self._likeness, self._is_adrift = likeness, is_adrift
        self._legs: dict[tuple[Leg | None, Hashable], Leg] = {}
        """Routes that start alike start with the same objects."""
        self._ways: dict[str, tuple[Route, Leg]] = {}
        self._guessed: tuple[Leg, Guess] | None = None
        """The loop that the ops at hand are taken to be in, though their sites have none."""

    def routes(self, body: Sequence[Node], cyclic: bool = False) -> list[Route]:
        """An op that is adrift is put next to the one after it. A loop's body is `cyclic`."""
        parts = list(self._parts(body) if cyclic else self._outermost_parts(body))
        adrift = [all(self._is_adrift(op) for op, _ in walk((node,))) for node in body]
        anchors = [part for part, drifts in zip(parts, adrift, strict=True) if not drifts]
        following = anchors[0 if cyclic else -1][0] if anchors else None
        for at in reversed(range(len(body))):
            if not adrift[at]:
                following = parts[at][0]
            elif following:
                parts[at] = [self._beside(op, following) for op, _ in walk(body[at : at + 1])]
        return [route for part in parts for route in part]

    def _parts(self, nodes: Sequence[Node]) -> Iterator[list[Route]]:
        return (self._of_loop(n) if isinstance(n, Loop) else [self._of_op(n)] for n in nodes)

    def _outermost_parts(self, body: Sequence[Node]) -> Iterator[list[Route]]:
        done = 0
        for guess in guessed_loops(body, self._likeness):
            yield from self._parts(body[done : guess.nodes.start])
            self._guessed = Leg(Kind.LOOP, guess.nodes), guess
            yield from self._parts(body[guess.nodes.start : guess.nodes.stop])
            self._guessed, done = None, guess.nodes.stop
        yield from self._parts(body[done:])

    def _beside(self, op: Op, route: Route) -> Route:
        """It stays outside a loop of the IR that follows it."""
        way = _shared_start([route])
        leg = route[len(way)]
        what = self._likeness(op)
        key = what if is_bookkeeping(op) else (leg.line, what)
        return [*way, Leg(Kind.OP, key, op.site, leg.line, leg.branches, what)]

    def _of_op(self, op: Op) -> Route:
        what = self._likeness(op)
        if (site := op.site) is None:
            return [Leg(Kind.OP, what, what=what)]
        if not site.has_way:
            key = call_key(op, self._likeness)
            if self._guessed is None:
                return [Leg(Kind.OP, key, site, site.line, what=what)]
            loop, guess = self._guessed
            branches = (Construct(Syntax.BRANCH, 0),) * (key in guess.occasional)
            return [loop, Leg(Kind.OP, key, site, 0, branches, what)]
        if site.place not in self._ways:
            self._ways[site.place] = self._way_to(site)
        way, last = self._ways[site.place]
        return [*way, replace(last, key=(last.key, what), what=what)]

    def _way_to(self, site: Site) -> tuple[Route, Leg]:
        way: Route = []

        def add(leg: Leg) -> None:
            way.append(self._legs.setdefault((way[-1] if way else None, leg.key), leg))

        ahead = Leg(Kind.CALL, None)
        for link in site.chain():
            callee = link.file, link.function
            add(replace(ahead, kind=Kind.CALL, key=(ahead.key, callee), callee=callee))
            ahead = Leg(Kind.OP, (link.line, link.column), link, link.statement.line)
            for each in link.inside:
                if each.kind is Syntax.BRANCH:
                    ahead.branches += (each,)
                elif each.kind is Syntax.LOOP:
                    loop = Leg(Kind.LOOP, each, link, each.line, ahead.branches)
                    loop.header, loop.trips = each.text, each.trips
                    loop.runs_out, loop.is_literal = each.runs_out, each.is_literal
                    add(loop)
                    ahead.branches = ()
                elif each.kind is Syntax.TIME_LOOP:
                    key = Kind.TIME_LOOP, ahead.key
                    add(Leg(Kind.TIME_LOOP, key, link, ahead.line, ahead.branches))
                    ahead.branches = ()
        return way, ahead

    def _of_loop(self, loop: Loop) -> list[Route]:
        routes = self.routes(loop.body, cyclic=True)
        if not routes:
            return routes
        shared = _shared_start(routes)
        inside = len(shared)
        if shared and shared[-1].kind is Kind.TIME_LOOP:
            _note_steps(shared[-1], loop, [route[inside] for route in routes])
        elif not any(_explains(leg, loop) for leg in shared):
            legs = [route[inside] for route in routes]
            site = legs[0].site if len({leg.site for leg in legs}) == 1 else None
            rolled = Leg(Kind.ROLLED, frozenset(leg.key for leg in legs), site, legs[0].line)
            _note_steps(rolled, loop, legs)
            for route in routes:
                route.insert(inside, rolled)
        return routes


def _explains(leg: Leg, loop: Loop) -> bool:
    """A loop that states its steps is a time loop of its own, whatever `for` is around it."""
    return leg.kind is Kind.TIME_LOOP or (leg.kind is Kind.LOOP and loop.steps is None)


def _shared_start(routes: Iterable[Route]) -> Route:
    """The legs with which all begin, up to the first op or loop of the IR."""
    alike = takewhile(lambda legs: len(set(legs)) == 1, zip(*routes, strict=False))
    firsts = (legs[0] for legs in alike)
    return list(takewhile(lambda leg: leg.kind not in (Kind.OP, Kind.ROLLED), firsts))


def _note_steps(leg: Leg, loop: Loop, inside: list[Leg]) -> None:
    """Work out what one step is, from the legs of an iteration that may make several."""
    keys = [each.key for each in dict.fromkeys(inside)]
    counts = Counter(keys)
    fewest, most = min(counts.values()), max(counts.values())
    repeats = (n for n in range(fewest, 0, -1) if keys == keys[: len(keys) // n] * n)
    steps = loop.steps or next(repeats)
    leg.per_step |= Counter({key: -(-count // steps) for key, count in counts.items()})
    leg.weight = max(steps // most, 1)
    leg.trips = loop.count * steps // leg.weight
    leg.states_steps |= loop.steps is not None
