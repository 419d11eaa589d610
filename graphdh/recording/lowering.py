"""From rolled calls to the IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphdh.ir.column import Column, Scalar
from graphdh.ir.ops import Exchange, Loop, Node, Op
from graphdh.ir.rolling import Repeat, occurrences, repeated
from graphdh.recording.call import Call, Items, LoopRun, ScalarStream, Symbol


def executions(items: Items) -> Counter[Call]:
    """How often each call runs, inside time loops too."""
    counts: Counter[Call] = Counter()
    symbols: Counter[Symbol] = occurrences(items)
    for symbol, times in symbols.items():
        if isinstance(symbol, LoopRun):
            for call, count in executions(symbol.items).items():
                counts[call] += count * times
        else:
            counts[symbol] += times
    return counts


def of_container(items: Items, container: int) -> Items:
    """The calls that concern one container."""
    return only(items, lambda call: container in call.containers)


def only(items: Items, wanted: Callable[[Call], bool]) -> Items:
    kept: list[Symbol | Repeat[Symbol]] = []
    for item in items:
        if isinstance(item, Repeat):
            kept += repeated(only(item.body, wanted), item.count, item.steps)
        elif isinstance(item, LoopRun):
            inner = only(item.items, wanted)
            if inner:
                kept.append(replace(item, items=inner))
        elif wanted(item):
            kept.append(item)
    return tuple(kept)


def lower(items: Items, first: Mapping[Call, int] | None = None) -> tuple[Node, ...]:
    """The ops of a whole trace, with their times; or of a fragment of one, in which each call's
    first execution has the index given in `first`."""
    return tuple(_Lowering(first).nodes(items, ()))


def lower_after(done: Counter[Call], items: Items) -> tuple[Node, ...]:
    """The ops of the rest of a trace, before which each call had run so often."""
    return tuple(_Lowering(None, done).nodes(items, ()))


def _as_exchanges(op: Op, exchanges: tuple[Exchange, ...]) -> list[Exchange]:
    seconds = op.seconds and op.seconds / max(len(exchanges), 1)
    return [replace(each, site=op.site, seconds=seconds) for each in exchanges]


class _Lowering:
    def __init__(self, first: Mapping[Call, int] | None, done: Counter[Call] | None = None) -> None:
        self._first = first
        self._done: Counter[Call] = Counter(done)
        self._data: dict[ScalarStream, bytes] = {}
        self._constant: dict[Call, Sequence[Op]] = {}
        """The ops of each call whose scalars change no more."""

    def nodes(self, items: Items, loops: tuple[Counter[Call], ...]) -> Iterator[Node]:
        """`loops` has, for each loop around the items, the executions in one iteration."""
        for item in items:
            if isinstance(item, Call) and (known := self._constant.get(item)):
                yield from known
            elif isinstance(item, Repeat):
                each = executions(item.body)
                if body := tuple(self.nodes(item.body, (*loops, each))):
                    yield Loop(item.count, body, item.steps)
                for call, count in each.items():
                    self._done[call] += count * (item.count - 1)
            elif isinstance(item, LoopRun):
                yield from self.nodes(item.items, loops)
            else:
                op = self._op(item, tuple(each[item] for each in loops))
                made: Sequence[Op] = _as_exchanges(op, item.stock.exchanges) or (op,)
                if item.is_constant_from(
                    self._done[item] + (self._first[item] if self._first else 0)
                ):
                    self._constant[item] = made
                yield from made
                self._done[item] += 1

    def _op(self, call: Call, strides: tuple[int, ...]) -> Op:
        seconds = call.seconds if self._first is None else None
        if not call.streams and seconds is None:
            return call.op
        scalars = [(name, self._scalar(call, s, strides)) for name, s in call.streams.items()]
        return replace(call.op, scalars=call.op.scalars + tuple(scalars), seconds=seconds)

    def _scalar(self, call: Call, stream: ScalarStream, strides: tuple[int, ...]) -> Scalar:
        first = self._first[call] if self._first else 0
        start = self._done[call]
        if not strides or first + start >= len(stream.values) - 1:
            return stream[first + start]
        integer = stream.values.typecode == "q"
        if stream not in self._data:
            values = np.array(stream.values[first:], "<i8" if integer else "<f8")
            self._data[stream] = values.tobytes()
        return Column(self._data[stream], integer, start, strides)
