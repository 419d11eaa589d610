"""Lossless loop rolling, one symbol at a time.

    s a b a b a b o a b a b a b o   ==>   s (( a b )×3 o)×2

A symbol stands for one call of the script. Symbols are pushed on a stack, and two rules shrink it:
when its top repeats what lies just below, the two become a loop; when its top repeats the body of
the loop below, that loop grows. A new loop is pushed like a symbol, so loops come to nest.

    next symbol    stack afterwards
    a b a          s a b a
    b              s (a b)×2                    the top repeats what is below it
    a b            s (a b)×3                    the top repeats the body of the loop
    o              s (a b)×3 o
    a b a b a b    s (a b)×3 o (a b)×3
    o              s ((a b)×3 o)×2

Neither rule searches the stack. The first tries only places where the top symbol stood before, and
the second only loops that would have exactly one iteration above them.

The newest loop stays *open*: it is kept off the stack, with its body as a flat list and a position
in that. While symbols follow the body, appending is one comparison and takes no memory. The first
symbol that differs closes the loop, which goes on the stack with the begun iteration above it.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Generic, TypeAlias, TypeVar, cast

S = TypeVar("S", bound=Hashable)

_LONGEST_OPEN_BODY = 4096
_CANDIDATES = 32
"""How many earlier occurrences of a symbol are tried as the end of the previous iteration."""
_HIGH = 1024
_PROBE = 128
"""So many symbols must repeat, for a stretch to be searched while the stack is `_HIGH`."""


@dataclass(frozen=True, slots=True)
class Repeat(Generic[S]):
    count: int
    body: tuple[S | Repeat[S], ...]
    steps: int | None = None
    period: int = field(init=False, compare=False)
    """The symbols in one iteration."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "period", length(self.body))


Rolled: TypeAlias = tuple[S | Repeat[S], ...]


class Roller(Generic[S]):
    """A growing sequence of symbols, stored rolled. Symbols are compared by identity."""

    __slots__ = (
        "_at",
        "_cycle",
        "_due",
        "_floor",
        "_inner",
        "_open",
        "_rounds",
        "_stack",
        "_stacked",
        "_where",
    )

    def __init__(self) -> None:
        self._stack: list[S | Repeat[S]] = []
        self._stacked = 0
        """How many symbols the stack stands for."""
        self._floor = 0
        """The items below this height are no longer searched."""
        self._where: dict[S | Repeat[S], list[int]] = {}
        """The positions of each item on the stack."""
        self._due: dict[int, list[int]] = {}
        """By stack height, the loops that would have one more whole iteration above them."""
        self._open: Repeat[S] | None = None
        self._cycle: list[S | None] = [None]
        """The open loop's symbols, walked with negative indices so that 0 is the end."""
        self._at = -1
        self._rounds = 0
        """The open loop's whole iterations."""
        self._inner: dict[int, tuple[list[S], int]] | None = None
        """`expected`, by `_at`, for the loops inside the open one."""

    def expects(self, symbol: S) -> bool:
        return self._cycle[self._at] is symbol

    def follows(self, symbol: S) -> bool:
        """Append the symbol only if it is the open loop's next, and say whether it was."""
        # No call or loop in here, so that Ctrl-C cannot leave it half done.
        if self._cycle[self._at] is not symbol:
            return False
        self._at += 1
        if not self._at:
            self._rounds += 1
            self._at = -self._open.period  # type: ignore[union-attr]
        return True

    def append(self, symbol: S) -> None:
        if self.follows(symbol):
            return
        if self._open is not None:
            self._close()
            # A loop whose iteration ends in an inner loop is completed only by closing that one.
            top = self._stack[-1]
            if isinstance(top, Repeat) and _first(top) is symbol and self._may_open(top):
                self._pop(len(self._stack) - 1)
                self._opened(top)
                self.follows(symbol)
                return
        self._push(symbol, may_open=True)

    @property
    def expected(self) -> tuple[list[S], int]:
        """If a loop is about to repeat: an iteration's symbols, and how often they may follow."""
        if self._open is None:
            return [], 0
        if not self.mid_iteration:
            return cast("list[S]", self._cycle), sys.maxsize
        if self._inner is None:
            self._inner = dict(_repetitions(self._open.body, -self._open.period))
        return self._inner.get(self._at, ([], 0))

    def advance(self, count: int) -> None:
        """Append the next `count` symbols of the open loop."""
        period = len(self._cycle)
        rounds, at = divmod(period + self._at + count, period)
        self._rounds, self._at = self._rounds + rounds, at - period

    def extend(self, symbols: list[S]) -> None:
        """Append these. That takes no Python for each if they are the open loop's next.

        Nor does it if they repeat nothing, and the stack is so high that the earlier ones did not.
        """
        if self._open is not None:
            at, count = len(self._cycle) + self._at, len(symbols)
            ahead = self._cycle[at : at + count]
            laps, more = divmod(count - len(ahead), len(self._cycle))
            if ahead + self._cycle * laps + self._cycle[:more] == symbols:
                self.advance(count)
                return
        if len(self._stack) > _HIGH and len(symbols) > 2 * _PROBE and not _has_period(symbols):
            self._close()
            self._stack += symbols
            self._stacked += len(symbols)
            self._floor, self._where, self._due = len(self._stack), {}, {}
            return
        for symbol in symbols:
            if not self.follows(symbol):
                self.append(symbol)

    def repeat(self, body: Rolled[S], count: int, steps: int | None = None) -> None:
        """Append `body` `count` times, at a cost that does not depend on `count`."""
        self._close()
        searched = len(self._stack) - self._floor
        top = self._stack[-1] if searched else None
        if isinstance(top, Repeat) and (top.body, top.steps) == (body, steps):
            count += top.count
            self._pop(len(self._stack) - 1)
        elif count and 0 < len(body) <= searched and tuple(self._stack[-len(body) :]) == body:
            count += 1
            self._pop(len(self._stack) - len(body))
        for item in repeated(body, count, steps):
            self._push(item, may_open=False)

    def __len__(self) -> int:
        if self._open is None:
            return self._stacked
        return self._stacked + (self._rounds + 1) * self._open.period + self._at

    @property
    def height(self) -> int:
        """How many symbols and loops stand side by side, before the open loop."""
        return len(self._stack)

    @property
    def in_open_loop(self) -> int:
        """How many symbols its whole iterations have."""
        return self._rounds * self._open.period if self._open else 0

    @property
    def mid_iteration(self) -> bool:
        return self._at != -len(self._cycle)

    def items(self) -> Rolled[S]:
        return _aligned([*self._stack, *self._open_items()])

    def last(self, count: int) -> Rolled[S]:
        """The last `count` symbols, rolled."""
        tail = self._open_items()
        covered, start = length(tail), len(self._stack)
        while covered < count:
            start -= 1
            covered += length(self._stack[start : start + 1])
        return split((*self._stack[start:], *tail), covered - count)[1]

    def _open_items(self) -> Rolled[S]:
        if self._open is None:
            return ()
        body, steps = self._open.body, self._open.steps
        return (Repeat(self._rounds, body, steps), *split(body, len(self._cycle) + self._at)[0])

    def _close(self) -> None:
        items = self._open_items()
        self._open, self._cycle, self._at, self._inner = None, [None], -1, None
        for item in items:
            self._push(item, may_open=False)

    def _push(self, item: S | Repeat[S], may_open: bool) -> None:
        while True:  # a loop that is made here may complete an iteration of an outer one
            position = len(self._stack)
            self._stack.append(item)
            self._stacked += item.count * item.period if isinstance(item, Repeat) else 1
            self._where.setdefault(item, []).append(position)
            if isinstance(item, Repeat):
                self._due.setdefault(position + 1 + len(item.body), []).append(position)
            loop = self._grown() or self._found()
            if loop is None:
                return
            if may_open and self._may_open(loop):
                self._opened(loop)
                return
            item = loop

    def _may_open(self, loop: Repeat[S]) -> bool:
        return loop.period <= _LONGEST_OPEN_BODY

    def _opened(self, loop: Repeat[S]) -> None:
        self._cycle = list(unroll(loop.body))
        self._open, self._rounds, self._at = loop, loop.count, -loop.period

    def _grown(self) -> Repeat[S] | None:
        """Pop a loop and one more iteration above it, if there are such, and return them as one."""
        for position in self._due.get(len(self._stack), ()):
            loop = self._stack[position]
            assert isinstance(loop, Repeat)
            if loop.body[-1] == self._stack[-1] and loop.body == tuple(self._stack[position + 1 :]):
                self._pop(position)
                return Repeat(loop.count + 1, loop.body, loop.steps)
        return None

    def _found(self) -> Repeat[S] | None:
        """Pop the shortest stretch that stands twice at the top, and return it as a loop."""
        stack = self._stack
        for end in self._where[stack[-1]][-2 : -2 - _CANDIDATES : -1]:
            size = len(stack) - 1 - end
            if 2 * size > len(stack) - self._floor:
                break
            # The last items are known to match, and the first ones rule out most candidates.
            if stack[-size] == stack[-2 * size] and all(
                stack[-back] == stack[-back - size] for back in range(2, size)
            ):
                body = tuple(stack[-size:])
                self._pop(len(stack) - 2 * size)
                return Repeat(2, body)
        return None

    def _pop(self, height: int) -> None:
        while len(self._stack) > height:
            item = self._stack.pop()
            self._stacked -= length((item,))
            self._where[item].pop()
            if not self._where[item]:
                del self._where[item]
            if isinstance(item, Repeat):
                self._due[len(self._stack) + 1 + len(item.body)].pop()


def _first(item: object) -> object:
    return _first(item.body[0]) if isinstance(item, Repeat) else item


def _has_period(symbols: list[S]) -> bool:
    """Whether their last stretch stands among them once more."""
    end = symbols[-_PROBE:]
    places = range(len(symbols) - _PROBE)
    return any(symbols[at : at + _PROBE] == end for at in places if symbols[at] is end[0])


def _repetitions(body: Rolled[S], start: int) -> Iterator[tuple[int, tuple[list[S], int]]]:
    """Where each loop in `body` starts an iteration but its first, its symbols, and those left."""
    for item in body:
        if isinstance(item, Repeat):
            loop: Repeat[S] = item
            symbols = list(unroll(loop.body))
            inner = list(_repetitions(loop.body, 0))
            for done in range(loop.count):
                first = start + done * loop.period
                for offset, following in inner:
                    yield first + offset, following
                if done:
                    yield first, (symbols, loop.count - done)
        start += length((item,))


def _aligned(items: list[S | Repeat[S]]) -> Rolled[S]:
    """Turn a loop that was found in mid-step, because its first step did something extra:

    a x (b a)×9 b   ==>   a x b (a b)×9
    """
    seen: set[S | Repeat[S]] = set()
    for index, item in enumerate(items):
        if isinstance(item, Repeat):
            after = zip(item.body[:-1], items[index + 1 : index + len(item.body)], strict=False)
            size = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], after))
            if size and item.body[size] in seen:
                begun = item.body[:size]
                turned: Repeat[S] = Repeat(item.count, item.body[size:] + begun, item.steps)
                items[index : index + 1 + size] = *begun, turned
        seen.add(items[index])
    return tuple(items)


def repeated(body: Rolled[S], count: int, steps: int | None = None) -> Rolled[S]:
    return (Repeat(count, body, steps),) if count > 1 and body else body * min(count, 1)


def length(items: Iterable[S | Repeat[S]]) -> int:
    return sum([item.count * item.period if isinstance(item, Repeat) else 1 for item in items])


def unroll(items: Iterable[S | Repeat[S]]) -> Iterator[S]:
    for item in items:
        if isinstance(item, Repeat):
            loop: Repeat[S] = item
            for _ in range(loop.count):
                yield from unroll(loop.body)
        else:
            yield item


def split(items: Sequence[S | Repeat[S]], at: int) -> tuple[Rolled[S], Rolled[S]]:
    """The first `at` symbols and the rest, both rolled."""
    for index, item in enumerate(items):
        if at == 0:
            return tuple(items[:index]), tuple(items[index:])
        if isinstance(item, Repeat) and at < item.count * item.period:
            body: Rolled[S] = item.body
            whole, part = divmod(at, item.period)
            begun, rest = split(body, part) if part else ((), ())
            before = repeated(body, whole, item.steps)
            after = repeated(body, item.count - whole - bool(part), item.steps)
            return (*items[:index], *before, *begun), (*rest, *after, *items[index + 1 :])
        at -= item.count * item.period if isinstance(item, Repeat) else 1
    return tuple(items), ()


def occurrences(items: Iterable[S | Repeat[S]]) -> Counter[S]:
    """How often each symbol occurs, in order of first occurrence."""
    counts: Counter[S] = Counter()
    for item in items:
        if isinstance(item, Repeat):
            inner: Counter[S] = occurrences(item.body)
            for symbol, count in inner.items():
                counts[symbol] += count * item.count
        else:
            counts[item] += 1
    return counts
