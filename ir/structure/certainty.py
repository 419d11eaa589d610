"""Which of the cursor's counts are the script's.

The cursor misses an iteration that makes no op, and takes two for one if the second only makes ops
further down than the first. Neither can happen in a loop whose iterations all make one same op, or
one from either arm of an `if`. Of any other loop it has only the least that the count can be.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from math import prod
from typing import NamedTuple

from graphdh.ir.ops import View
from graphdh.ir.structure.counting import Counts
from graphdh.ir.structure.placing import Place, Places, certain
from graphdh.ir.structure.routes import Kind


class Tally(NamedTuple):
    """What can be said of a loop's iterations."""

    counts: tuple[int, int]
    """The fewest and the most in a run."""
    loops: list[Place]
    """Those that it is of. If they are several, it counts the iterations of the innermost."""
    inner_trips: int = 1
    """How many of the iterations that the cursor saw make one."""
    is_exact: bool = True
    """Whether the cursor knew in which iteration each op was."""
    total: int | None = None
    """If it did not: the iterations of all runs, where the source says them."""
    at_least: bool = False
    in_all: bool = False


class Certainty:
    def __init__(self, places: Places, counts: Counts) -> None:
        self._places, self._counts = places, counts
        self._is_marked = cache(self._shows_in_ops)

    def tally(self, loop: Place) -> Tally:
        """Of a loop that counts, which may be for the loops inside it too."""
        lengths, fused = self._counts.lengths[loop], loop.fused
        fewest, most, is_exact = min(lengths), max(lengths), self._is_exact(loop)
        if trips := self._inner_trips(loop):
            return Tally((fewest // trips, most // trips), [loop], trips)
        if len(fused) == 1 and lengths.keys() == {fused[0].leg.trips} and not loop.leg.runs_out:
            return Tally((fewest, most), fused)  # as in a generator, whose outer loop goes on later
        may_join = self._may_join_runs(loop) and lengths.keys() != {loop.leg.trips}
        stated = self._stated_count(loop) if fused or may_join or not is_exact else None
        if stated and (fused or may_join or most <= stated):
            total = None if may_join else stated * lengths.total()
            if total or not fused:
                return Tally((stated, stated), [loop], is_exact=False, total=total)
        if may_join:
            fewest = most = self._counts.iterations(loop)
        elif fused and lengths.total() == 1:  # The outer loop may go round without the inner.
            fewest = most = self._counts.visits[fused[-1]]
        tally = Tally((fewest, most), [loop, *fused], is_exact=is_exact and not may_join)
        return tally._replace(at_least=not is_exact, in_all=may_join or bool(fused))

    def inner_tally(self, loop: Place) -> Tally:
        """Of the loops whose iterations this one has counted."""
        count, is_exact = self._counts.visits[loop.fused[-1]], self._is_exact(loop)
        return Tally((count, count), loop.fused, 1, is_exact, at_least=not is_exact, in_all=True)

    def visits(self, place: Place) -> int | None:
        """How often it was reached, unless two visits may have been taken for one."""
        is_sure = place.kind is Kind.OP or (place.kind is Kind.CALL and self._is_marked(place))
        return self._counts.visits[place] if is_sure or not self._may_join_runs(place) else None

    def _is_exact(self, loop: Place) -> bool:
        """Whether the cursor saw every iteration of a loop that counts."""
        nest = [loop, *loop.fused]
        product = prod(each.leg.trips or 0 for each in nest)
        return self._is_marked(nest[-1]) or self._counts.lengths[loop].keys() == {product}

    def _may_join_runs(self, place: Place) -> bool:
        """Whether two runs of this loop, or calls of this function, may have been taken for one."""
        around = place.parent
        while around and not around.counts:
            around = around.parent
        return around is not None and not self._is_exact(around)

    def _inner_trips(self, loop: Place) -> int | None:
        """Those of the loop whose iterations it counted, if the source bears out the count."""
        if len(loop.fused) != 1:
            return None
        lengths, outer, inner = self._counts.lengths[loop], loop.leg.trips, loop.fused[0]
        trips, is_certain = inner.leg.trips, inner in certain(loop)
        if inner.leg.lacks_source and not is_certain:
            return None
        if outer and lengths.keys() == {outer} and is_certain:
            return 1
        if outer and trips and lengths.keys() == {outer * trips}:
            return trips
        if not (trips and is_certain and inner.leg.runs_out and inner.witnesses):
            return None
        # In `for kernel in kernels`, each iteration has places of its own, and so is not counted.
        lines = (each.leg.site for each in inner.witnesses)
        places = Counter(site.place for site in lines if site).values()
        if all(count == trips for count in places):
            return 1
        divides = max(lengths) > trips and not any(length % trips for length in lengths)
        return trips if divides and inner.leg.is_literal and 1 in places else None

    def _stated_count(self, loop: Place) -> int | None:
        """The length of what a `for` draws on, if it is sure to have gone through all of that."""
        leg = loop.leg
        runs_once = loop.parent is not None and not loop.parent.in_loop
        if not (leg.runs_out and leg.trips and (runs_once or leg.is_literal)):
            return None
        # An exception may have ended it, unless the script went on.
        paths, last = self._places.paths, max(leaf.ops[-1] for leaf in loop.leaves())
        later = (at for at in range(last + 1, len(paths)) if not self._places.adrift[at])
        went_on = (after := next(later, None)) is not None and paths[after][1] is paths[last][1]
        return leg.trips if went_on else None

    def _shows_in_ops(self, place: Place) -> bool:
        """Whether each iteration of a loop, or each call of a function, shows in the ops."""
        if place.leg.is_loop and not place.leg.header:
            return True  # Without a loop in the source, the ops are all that there is.
        if self._makes_an_op(place.children):
            return True
        # A loop's end shows by another loop or a view after it, unless either is at times empty.
        counts = self._counts
        times = counts.iterations(place) if place.counts else counts.visits[place]
        loops = [each for each in certain(place) if each.leg.is_loop and self._is_marked(each)]
        stated = self._stated_count(place) if place.counts and not place.fused else None
        is_borne_out = not stated or counts.lengths[place].keys() == {stated}
        views = [each for each in certain(place) if self._is_view(each)][:1]
        return is_borne_out and sum(counts.visits[each] >= times for each in loops + views) > 1

    def _makes_an_op(self, places: Iterable[Place], depth: int = 0) -> bool:
        """Whether one is sure to be made. All the places share their first `depth` branches."""
        arms: defaultdict[int, defaultdict[int, list[Place]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for place in places:
            if branches := place.leg.branches[depth:]:
                arms[branches[0].line][branches[0].arm].append(place)
            elif self._is_always_logged(place):
                return True
        return any(
            its.keys() == {0, 1} and all(self._makes_an_op(arm, depth + 1) for arm in its.values())
            for its in arms.values()
        )

    def _is_always_logged(self, place: Place) -> bool:
        if place.kind is Kind.CALL:
            return place.again is not None or self._is_marked(place)
        is_op = place.kind is Kind.OP and not self._places.is_incidental(place)
        return is_op and not self._is_view(place)

    def _is_view(self, place: Place) -> bool:
        """One that the line takes. It is logged with the next unless another op parts them."""
        op = self._places.ops[place.first]
        return place.kind is Kind.OP and isinstance(op, View) and not op.held
