"""Follows the ops through the script, and sees where its loops go round.

Recording notes no iteration, since that would cost time in every step. But within one iteration,
the script moves only downwards, reaches no place twice, and takes one arm of each branch. An op
that breaks one of these rules starts the next iteration of the nearest loop around it.

    for step in range(n):        ops:        A  B  A  B  C  A  B
        A; B                     iteration:  0  0  1  1  1  2  2
        if step % 3 == 1: C

Iterations that make no op at all are not seen.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from graphdh.ir.ops import View
from graphdh.ir.structure.placing import Place, Places
from graphdh.ir.structure.routes import Kind


@dataclass(eq=False)
class Visit:
    """One call of a function, or one run of a loop."""

    place: Place
    laps: int = 0
    """How often the cursor has seen it go round."""
    line: int = 0
    reached: set[Place] = field(default_factory=set)
    arms: dict[int, int] = field(default_factory=dict)
    """These three are of the current iteration."""

    def go_round(self) -> None:
        self.laps, self.line, self.reached, self.arms = self.laps + 1, 0, set(), {}

    def reach(self, child: Place) -> None:
        self.line = max(self.line, child.line)
        self.reached.add(child)
        if not self.place.leg.lacks_source:
            self.arms.update((each.line, each.arm) for each in child.leg.branches)


class Cursor:
    """Is shown the ops in the order in which they ran. Subclasses hear of each event."""

    def __init__(self, places: Places) -> None:
        self.stack = [Visit(places.root)]
        self._places = places
        self._previous: int | None = None
        self._adrift: list[int] = []

    def move(self, index: int) -> None:
        """To the op at this position. One that is adrift arrives with the next that is not."""
        if self._places.adrift[index]:
            self._adrift.append(index)
            return
        path, stack = self._places.paths[index], self.stack
        depth = self._depth_shared_with(path)
        loop = next((d for d in reversed(range(depth)) if stack[d].place.counts), None)
        if loop is not None and self._goes_round(index, depth, stack[loop].place):
            self._leave(depth := loop + 1)
            stack[loop].go_round()
            self.went_round(loop)
        self._leave(depth)
        for place in path[depth:]:
            stack[-1].reach(place)
            self.reached(place, len(stack))
            if place.kind is not Kind.OP:
                stack.append(Visit(place))
                self.entered()
        self._settle()
        self.arrived(index, len(stack))
        self._previous = index

    def finish(self) -> None:
        self._settle()
        self._leave(1)

    def reached(self, place: Place, depth: int) -> None:
        """It is inside the first `depth` visits of the stack."""

    def arrived(self, index: int, depth: int) -> None:
        """At an op, which is inside the first `depth` visits of the stack."""

    def entered(self) -> None:
        """The last visit of the stack has begun."""

    def went_round(self, depth: int) -> None:
        """The loop at this depth has begun another iteration."""

    def leaving(self) -> None:
        """The last visit of the stack ends."""

    def _settle(self) -> None:
        for index in self._adrift:
            path = self._places.paths[index]
            depth = self._depth_shared_with(path)
            self.reached(path[-1], depth)
            self.arrived(index, depth)
        self._adrift.clear()

    def _depth_shared_with(self, path: tuple[Place, ...]) -> int:
        pairs = enumerate(zip(self.stack, path, strict=False))
        return next((d for d, (visit, place) in pairs if visit.place is not place), len(self.stack))

    def _leave(self, depth: int) -> None:
        while len(self.stack) > depth:
            self.leaving()
            self.stack.pop()

    def _goes_round(self, index: int, depth: int, loop: Place) -> bool:
        assert self._previous is not None
        visit, child = self.stack[depth - 1], self._places.paths[index][depth]
        previous = self._places.paths[self._previous][-1]
        if child in visit.reached:
            # One call may make an op twice. Unless that call is all the loop does, we can tell.
            if child is previous:
                return all(each is child for each in loop.witnesses)
            if _is_one_call(child, previous) and not visit.place.leg.lacks_source:
                return all(_is_one_call(each, child) for each in loop.witnesses)
            return True
        if any(visit.arms.get(each.line, each.arm) != each.arm for each in child.leg.branches):
            return True
        # Views that no other op parts are logged together, and not in the order of their lines.
        views = all(isinstance(self._places.ops[each], View) for each in (index, self._previous))
        return child.line < visit.line and not views


def _is_one_call(first: Place, second: Place) -> bool:
    """Whether both are ops or the time loop of one call in the script."""
    in_library = {first.kind, second.kind} <= {Kind.OP, Kind.TIME_LOOP}
    return in_library and first.parent is second.parent and _where(first) == _where(second)


def _where(place: Place) -> tuple[int, int] | None:
    return (site.line, site.column) if (site := place.leg.site) else None
