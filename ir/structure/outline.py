"""What a reader is shown of the script's structure.

A loop gets a box if anything in it repeats. A function gets one if it is called more than once and
does more than one thing. All other loops and functions are told in line. What only some iterations
do stands in a box that says which.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise, takewhile
from operator import attrgetter
from typing import NamedTuple

from graphdh.ir.buffer import Origin
from graphdh.ir.ops import Allocate, Launch, View
from graphdh.ir.program import Program
from graphdh.ir.structure.certainty import Certainty, Tally
from graphdh.ir.structure.counting import Counts
from graphdh.ir.structure.frequency import at_levels, coarsened, in_iterations, in_unseen_iterations
from graphdh.ir.structure.items import Box, BoxKind, Entry, Item, entries_in
from graphdh.ir.structure.likeness import is_bookkeeping
from graphdh.ir.structure.placing import Place, Places, certain
from graphdh.ir.structure.routes import Kind


class _Around(NamedTuple):
    """The boxes around a place."""

    loop: Place | None = None
    noun: str = "step"
    trips: int = 1
    """How many of the iterations that `loop` counts make one of the box."""
    recursion: Place | None = None
    said: frozenset[str] = frozenset()
    """What they say of when they run."""
    runs: int = 1
    """How often the innermost runs its contents."""
    is_exact: bool = True
    total: int | None = None
    """These two are those of the loop's `Tally`."""
    innermost: Place | None = None
    """The last of the loops that its box stands for."""


class Outline:
    def __init__(self, program: Program) -> None:
        self.places = Places(program.body)
        self.ops = self.places.ops
        self._counts = Counts(self.places)
        self._certainty = Certainty(self.places, self._counts)
        calls = {place for path in self.places.paths for place in path if place.kind is Kind.CALL}
        self._call_places = Counter(place.leg.callee for place in calls)
        self._calls: Counter[tuple[str, str]] = Counter()
        for place in calls:
            self._calls[place.leg.callee] += self._counts.visits[place]
        self._moved_out: set[Place] = set()
        self.items = self._inside(self.places.root.children, _Around())

    def work(self, items: Iterable[Item]) -> tuple[int, int]:
        """To compare parts by: the cells that their kernels visit, and all their executions."""
        cells = executions = 0
        for entry in entries_in(items):
            launches = (op for index in entry.ops if isinstance(op := self.ops[index], Launch))
            visits = sum(op.visits or 1 for op in launches)
            cells += visits * entry.place.executions // len(entry.ops)
            executions += entry.place.executions
        return cells, executions

    def _inside(self, places: Iterable[Place], around: _Around) -> list[Item]:
        items: list[Item] = []
        marked = [pair for place in places for pair in self._marked(place, around)]
        told = [at for at, (_, item) in enumerate(marked) if not self._is_bookkeeping(item)]
        for start, stop in pairwise(told):  # Bookkeeping breaks up no box.
            if (mark := marked[start][0]) and mark == marked[stop][0]:
                marked[start:stop] = [(mark, item) for _, item in marked[start:stop]]
        for mark, group in groupby(marked, lambda pair: pair[0]):
            run = [item for _, item in group]
            items += [Box(BoxKind.SOMETIMES, run, mark)] if mark else run
        return items

    def _marked(self, place: Place, around: _Around) -> list[tuple[str, Item]]:
        """The items for a place, each with the words for when it runs."""
        if place in self._moved_out:
            return []
        if place.kind is Kind.OP and self._is_bookkeeping(entry := Entry(place, place.leg.site)):
            return [("", entry)]
        words = [each for each in self._when(place, around) if each and each not in around.said]
        mark, within = ", ".join(words), around._replace(said=around.said.union(words))
        if place.kind is Kind.OP:
            times, rest = divmod(place.executions, max(around.runs, 1))
            return [(mark, Entry(place, place.leg.site, 1 if rest or mark else max(times, 1)))]
        if place.again:
            calls = (self._counts.visits[place],) * 2
            box = Box(BoxKind.RECURSION, [], place.leg.callee[1], place.leg.site, place, calls)
            return [(mark, box)]
        if place.leg.is_loop and self._repeats(place, around):
            before, after = self._move_out(place)
            if loop := self._loop(place, within):
                return [(mark, item) for item in [*before, loop, *after]]
        elif place.kind is Kind.CALL and (function := self._function(place, within)):
            return [(mark, function)]
        children = place.children
        if place.leg.is_loop and not self._repeats(place, around):
            children = sorted(children, key=attrgetter("first"))
        marked = [pair for child in children for pair in self._marked(child, around)]
        if place.kind is Kind.CALL and self._is_helper(place):
            for entry in entries_in(item for _, item in marked):
                entry.site = place.leg.site
        return marked

    def _move_out(self, loop: Place) -> tuple[list[Item], list[Item]]:
        """The ops that an optimiser has put before the loop, and after it."""
        before: list[Item] = []
        after: list[Item] = []
        for leaf in loop.seldom:
            presence = self._counts.presence[loop, leaf]
            if not presence.gaps and (
                presence.firsts.keys() <= {0} or presence.tails.keys() == {0}
            ):
                self._moved_out.add(leaf)
                (before if presence.firsts[0] else after).append(Entry(leaf, leaf.leg.site))
        return before, after

    def _is_bookkeeping(self, item: Item) -> bool:
        return isinstance(item, Entry) and all(is_bookkeeping(self.ops[each]) for each in item.ops)

    def _when(self, place: Place, around: _Around) -> Iterator[str]:
        if around.recursion:
            yield at_levels(place.levels, around.recursion.levels)
        if not around.loop or self._is_on_the_way_in(place, around):
            return
        if self._is_sure_view(place, around.loop):
            return
        way = list(takewhile(lambda each: each is not around.loop, _way_up(place)))
        # One box for nested loops counts the steps of the innermost, which say nothing outside it.
        if not around.is_exact or around.innermost not in (around.loop, *way):
            if any(each.leg.branches or (each.leg.is_loop and each is not place) for each in way):
                yield in_unseen_iterations(self._certainty.visits(place), around.total, around.noun)
        else:
            presence = coarsened(self._counts.presence[around.loop, place], around.trips)
            runs = self._counts.lengths[around.loop].items()
            lengths = Counter({length // around.trips: times for length, times in runs})
            yield in_iterations(presence, lengths, around.noun) if presence.firsts else ""

    def _is_sure_view(self, place: Place, loop: Place) -> bool:
        """A view that is in no branch is taken in each iteration, though it may not be logged:
        it joins the next view of its array, and waits for the next op."""
        view = self.ops[place.first] if place.ops else None
        if not isinstance(view, View):
            return False
        if view.held:  # Its first use is logged with its taking, before the loop.
            presence = self._counts.presence[loop, place]
            missed = self._counts.iterations(loop) - presence.iterations
            return missed == presence.firsts[1] == 1
        return place in certain(loop)

    def _is_on_the_way_in(self, place: Place, around: _Around) -> bool:
        """Whether it is or has a loop whose iterations the loop around has counted."""
        fused = around.loop.fused if around.loop else []
        return bool(fused) and not set(fused).isdisjoint([place, *_below(place)])

    def _loop(self, place: Place, around: _Around) -> Box | None:
        counter = place if place.counts else around.loop
        if counter is None:
            return None
        if place is counter:
            tally = self._certainty.tally(place)
        elif around.trips > 1:  # the inner one of two whose iterations were counted together
            tally = Tally((around.trips,) * 2, [place])
        elif around.total:
            tally = self._certainty.inner_tally(counter)
        else:
            return None
        headers, trips = tally.loops, tally.inner_trips
        together = len(headers) > 1
        noun = "step" if together or headers[0] is not place else self._noun(place, trips)
        runs = tally.total or self._counts.iterations(counter) // trips
        within = _Around(counter, noun, trips, around.recursion, runs=runs)
        within = within._replace(is_exact=tally.is_exact, total=tally.total, innermost=headers[-1])
        if around.recursion:
            said = at_levels(place.levels, around.recursion.levels)
            within = within._replace(said=frozenset([said]))
        leg, weight = headers[0].leg, headers[-1].leg.weight
        fewest, most = tally.counts
        return Box(
            BoxKind.LOOP,
            self._inside(place.children, within),
            " › ".join(filter(None, (each.leg.header for each in headers))),
            replace(leg.site, line=leg.line, text=leg.header)
            if leg.site and leg.header
            else leg.site,
            counter,
            (fewest * weight, most * weight),
            in_all=tally.in_all,
            at_least=tally.at_least,
            is_time_loop=any(p.kind is Kind.TIME_LOOP or p.leg.states_steps for p in headers),
            noun=noun,
        )

    def _repeats(self, loop: Place, around: _Around) -> bool:
        """Whether any op is in two iterations of one run. `for name in names` often has none."""
        if loop.counts:
            return any(self._counts.presence[loop, leaf].gaps for leaf in loop.leaves())
        if around.loop is None or around.trips == 1:
            return True
        gaps = (self._counts.presence[around.loop, leaf].gaps for leaf in loop.leaves())
        return any(min(each, default=around.trips) < around.trips for each in gaps)

    def _noun(self, loop: Place, trips: int) -> str:
        firsts = (self.ops[leaf.ops[0]] for leaf in loop.leaves() if len(leaf.ops) > 1)
        if any(isinstance(op, Allocate) and op.buffer.origin is Origin.HANDLING for op in firsts):
            return "run"
        around = _Around(loop, trips=trips)
        inner = [each for each in _below(loop) if each.leg.is_loop and self._repeats(each, around)]
        # A loop over the levels of a grid, or over coupled grids, is part of one step.
        stepping = [each for each in inner if self._kernels(each) and not self._changes_data(each)]
        if any(each.kind is Kind.TIME_LOOP or each.leg.states_steps for each in stepping):
            return "iteration"
        own = self._kernels(loop).difference(*map(self._kernels, stepping))
        total = self._counts.iterations(loop) // trips if loop.counts else 0
        return "step" if not stepping or any(k.executions >= total for k in own) else "iteration"

    def _kernels(self, place: Place) -> set[Place]:
        return {leaf for leaf in place.leaves() if isinstance(self.ops[leaf.ops[0]], Launch)}

    def _changes_data(self, loop: Place) -> bool:
        """Whether its kernels go to another handling about as often as it goes round."""
        kernel = min(self._kernels(loop), key=attrgetter("first"))
        handlings = {e.operand.handling for each in kernel.ops for e in self.ops[each].effects}
        longest = max(self._counts.lengths[loop], default=loop.leg.trips or 0)
        return 1 < longest <= len(handlings)

    def _function(self, place: Place, around: _Around) -> Box | None:
        name, calls = place.leg.callee[1], self._counts.visits[place]
        recurses = len(place.levels) > 1 and any(each.again is place for each in _below(place))
        is_reused = place.leg.is_named and self._calls[place.leg.callee] > 1
        if not recurses and (not is_reused or self._does_one_thing(place)):
            return None
        if self._is_on_the_way_in(place, around):
            if around.trips == 1:  # Its calls were not told apart.
                return None
            calls //= around.trips
        if recurses:
            calls += sum(self._counts.visits[each] for each in _below(place) if each.again is place)
            around = around._replace(recursion=place)
        items = self._inside(place.children, around._replace(runs=calls))
        if len(items) == 1 and isinstance(only := items[0], Box) and only.kind is BoxKind.FUNCTION:
            return replace(only, site=place.leg.site)  # This one is a wrapper, as of a decorator.
        levels = len(place.levels) if recurses else 1
        box = Box(BoxKind.FUNCTION, items, name, place.leg.site, place, (calls, calls))
        return replace(box, levels=levels, at_least=self._certainty.visits(place) is None)

    def _does_one_thing(self, call: Place) -> bool:
        """Whether all its ops come from one line, and none from a loop that repeats."""
        leaves = [leaf for leaf in call.leaves() if not is_bookkeeping(self.ops[leaf.ops[0]])]
        loops = (each for each in _below(call) if each.leg.is_loop)
        lines = {(leaf.parent, leaf.leg.line) for leaf in leaves}
        return len(lines) <= 1 and not any(self._repeats(loop, _Around()) for loop in loops)

    def _is_helper(self, call: Place) -> bool:
        """Whether it is a wrapper for one call, such as `def run(k): dh.run_kernel(k)`.

        Its own line would be on many entries, and would say nothing of any.
        """
        site = call.leg.site
        if site is None or self._call_places[call.leg.callee] == 1:
            return False
        script = site.chain()[0].file
        return self._does_one_thing(call) and (site.file == script or call.leg.callee[0] != script)


def _way_up(place: Place | None) -> Iterator[Place]:
    while place:
        yield place
        place = place.parent


def _below(place: Place) -> Iterator[Place]:
    for child in place.children:
        yield child
        yield from _below(child)
