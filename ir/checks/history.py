"""What came before an event, and what else its line does: all that causes and advice need."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.wording import at
from graphdh.ir.observations import Observations
from graphdh.ir.resolve import Names

_RECEIVER = r"(?<![\w.\])])((?:\w+(?:\[[\w\"'-]*\])*\.)*?\w+(?:\[[\w\"'-]*\])*)\."
_TAKES_ARRAY = re.compile(_RECEIVER + r"[cg]pu_arrays\b")
_CALLS_METHOD = re.compile(
    _RECEIVER + r"(?:run_kernel|gather_array|swap|(?:fill|min|max)(?=\([\"'])|(?:all_)?to_[cg]pu"
    r"|[cg]pu_arrays|add_array\w*|save_all|load_all|get_kernel_kwargs)\b"
)


class History:
    """An index of the events, so that no question costs a walk through them."""

    def __init__(self, events: Sequence[Event], observed: Observations) -> None:
        self.observed = observed
        """What the run saw besides its ops."""
        self._events = events
        self._positions: dict[object, list[int]] = {}
        self._calls: dict[object, int] = {}
        self._leading: dict[object, Event | None] = {}
        self._allocations: dict[Buffer, ops.Allocate] = {}
        self._outputs: set[tuple[ops.Site | None, str, Buffer]] = set()
        self._names = Names()
        self._nameless: dict[Buffer, ops.Bind] = {}
        self._replacements: dict[tuple[int, Buffer], ops.Bind] = {}
        self.on_device: set[int] = set()
        """The handlings that have an array on the device."""
        for event in events:
            self._add(event)
            self._follow_names(event)

    def _add(self, event: Event) -> None:
        op = event.op
        keys: list[object] = [id(op), type(op)]
        if isinstance(op, ops.Allocate):
            self._allocations[op.buffer] = op
            if op.buffer.side is Side.DEVICE:
                self.on_device.add(op.buffer.handling)
        elif isinstance(op, ops.Swap):
            keys += (("swap", n.handling, n.array, n.side) for n in (op.first, op.second))
        elif isinstance(op, ops.View) and op.wraps:
            keys.append(("wrap by view", op.target.handling))
        elif isinstance(op, ops.Launch) and (given := op.applies):
            keys.append(("boundaries", given.handling, given.array, given.flags))
        for use in event.uses:
            if isinstance(op, ops.Exchange):
                keys += ("exchange", use.buffer), ("exchange", use.buffer.handling, use.array)
                keys += [("wrap", use.buffer.handling)] * bool(op.kernel)
            elif use.effect.must_write and not isinstance(op, ops.Transfer):
                keys.append(("write", use.buffer))
                if isinstance(op, ops.Launch) and not use.effect.may_read:
                    self._outputs.add((op.site, op.kernel.name, use.buffer))
            if use.state.ahead & use.buffer.inner:
                line = op.site, use.array, use.buffer.side
                self._leading.setdefault(line, self.event_of(use.state.ahead_by, event))
        for key in keys:
            self._positions.setdefault(key, []).append(event.position)
        self._calls[op.site, type(op)] = self._calls.get((op.site, type(op)), 0) + event.times

    def _follow_names(self, event: Event) -> None:
        op = event.op
        for use in event.uses:
            if bind := self._nameless.get(use.buffer):
                self._replacements[event.position, use.buffer] = bind
        old = self._names.buffers.get(op.name) if isinstance(op, ops.Bind) else None
        self._names.apply(op)
        if isinstance(op, ops.Bind) and op.buffer:
            self._nameless.pop(op.buffer, None)
            if old and old not in self._names.buffers.values():
                self._nameless[old] = op

    def replacement(self, use: Use, event: Event) -> ops.Bind | None:
        """If no name denotes the buffer any more: where the script put another in its place."""
        return self._replacements.get((event.position, use.buffer))

    def _last(self, key: object, before: Event, since: Event | None = None) -> Event | None:
        positions = self._positions.get(key, [])
        index = bisect_left(positions, before.position) - 1
        if index < 0 or (since and positions[index] <= since.position):
            return None
        return self._events[positions[index]]

    def event_of(self, op: ops.Op | None, before: Event) -> Event | None:
        """The last execution of an op that a `State` blames."""
        return self._last(id(op), before)

    def last_write(self, buffer: Buffer, before: Event) -> Event | None:
        """Transfers and exchanges only copy, and are no writes here."""
        return self._last(("write", buffer), before)

    def runs_of(self, given: ops.Boundaries) -> list[Event]:
        """The kernels that a boundary handling runs, at any time."""
        key = "boundaries", given.handling, given.array, given.flags
        return [self._events[position] for position in self._positions.get(key, ())]

    def last_run(self, given: ops.Boundaries, before: Event, since: Event | None) -> Event | None:
        return self._last(("boundaries", given.handling, given.array, given.flags), before, since)

    def first_write(self, buffer: Buffer, since: Event) -> Event | None:
        positions = self._positions.get(("write", buffer), [])
        index = bisect_right(positions, since.position)
        return self._events[positions[index]] if index < len(positions) else None

    def last_launch(self, before: Event, since: Event) -> Event | None:
        return self._last(ops.Launch, before, since)

    def last_swap(self, use: Use, before: Event, since: Event | None = None) -> Event | None:
        """The swap that gave the buffer the name it bears in `use`."""
        return self._last(("swap", use.buffer.handling, use.array, use.buffer.side), before, since)

    def written(self, by: ops.Op | None, side: Side, use: Use, event: Event) -> str:
        """Where `by` wrote the array of `use` on that side, with its name then if that differs."""
        writer, handling = self.event_of(by, event), use.buffer.handling
        swap = writer and self._last(("swap", handling, use.array, side), event, writer)
        buffer = use.buffer if side is use.buffer.side else use.state.mate
        then = writer and buffer and writer.use_of(buffer)
        if swap and then and then.array != use.array:
            return f"{at(by)} as {then.array!r}, renamed by the swap {at(swap.op)},"
        return at(by)

    def last_exchange(self, buffer: Buffer, before: Event, since: Event | None) -> Event | None:
        return self._last(("exchange", buffer), before, since)

    def last_exchange_by_name(self, use: Use, before: Event, since: Event | None) -> Event | None:
        """Of whichever buffer then bore that name, on either side."""
        return self._last(("exchange", use.buffer.handling, use.array), before, since)

    def wraps(self, handling: int) -> list[Event]:
        """The exchanges that the script's kernels make in one container, at any time."""
        return [self._events[position] for position in self._positions.get(("wrap", handling), ())]

    def wraps_itself(self, handling: int) -> bool:
        """Whether the script ever makes a container's periodic copies, by kernels or with NumPy."""
        return any((key, handling) in self._positions for key in ("wrap", "wrap by view"))

    def role(self, event: Event, use: Use) -> Hashable:
        """Equal for the buffers that take turns as one field of a line's kernel, where the script
        passes them itself and so no swap gives them one name. None for any other."""
        launch = event.op
        if (
            isinstance(launch, ops.Launch)
            and (launch.site, launch.kernel.name, use.buffer) in self._outputs
        ):
            argument = next(each for each in launch.arguments if each.effect is use.effect)
            return (launch.site, launch.kernel.name, argument.field) if argument.pinned else None
        return None

    def allocation(self, buffer: Buffer) -> ops.Allocate | None:
        return self._allocations.get(buffer)

    def calls(self, op: ops.Op) -> int:
        """How many calls of its kind the op's line makes in all."""
        return self._calls[op.site, type(op)]

    def leading_write(self, op: ops.Op, use: Use) -> Event | None:
        """If the op's line ever finds values in that array which the other side lacks: what wrote
        them, the first time."""
        return self._leading.get((op.site, use.array, use.buffer.side))

    def handling(self, op: ops.Op | None, buffer: Buffer) -> str:
        """What the script calls the buffer's handling at the op's line, if the text tells."""
        allocation = self.allocation(buffer)
        files = {each.site.file for each in (op, allocation) if each and each.site}
        for each in (op, allocation) if len(files) == 1 else (op,):
            # At a view, `a.fill(0)` and `a.max()` are NumPy's methods.
            pattern = _TAKES_ARRAY if isinstance(each, ops.View) else _CALLS_METHOD
            if found := each and each.site and pattern.search(each.site.text):
                return found[1]
        return "dh"
