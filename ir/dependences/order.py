"""Which earlier ops an op must wait for, cell by cell.

Each buffer has a history: who last wrote each cell, and who has read it since. A reader waits for
the writers of its cells. A writer waits for their writers and readers, and takes their place.

    op                    waits for      history afterwards
    1 fill u[0:8]                        1 1 1 1 1 1 1 1
    2 read u[0:4]         1              1 1 1 1 1 1 1 1     2 has read 0:4
    3 fill u[6:8]         1              1 1 1 1 1 1 3 3     2 has read 0:4
    4 fill u[2:7]         1, 2, 3        1 1 4 4 4 4 4 3     2 has read 0:2

Where an op only may write, it makes a new version that *keeps* the old one, as a may-definition
does in memory SSA. The old values still reach later readers, through that op, and a run of such ops
costs one edge each rather than one for every pair.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from graphdh.ir.buffer import Buffer, Name, Operand, Origin
from graphdh.ir.ops import Allocate, Effect, Op
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.renaming import renamed

T = TypeVar("T")

MAX_PIECES = 32
"""How many versions or read regions of one buffer are told apart. Past that, the next writer
waits for all of them and stands for the whole buffer, which keeps the graph linear in the ops."""

_OTHER, _CHOSEN = range(2)


class Kind(StrEnum):
    """Why an edge is there."""

    WRITE = "write"
    READ_AFTER_WRITE = "read-after-write"
    WRITE_AFTER_READ = "write-after-read"
    WRITE_AFTER_WRITE = "write-after-write"
    KEEP = "keep"
    NAME = "name"
    SCRIPT = "script"


class Dependency(NamedTuple, Generic[T]):
    kind: Kind
    source: T | None
    """The earlier op; None for what a buffer held before the program."""
    operand: Operand | None = None
    """What the later op calls the buffer or the name at stake."""
    cells: Region = EMPTY
    slot: int = 0
    """Which of the source's `accesses` wrote the cells."""


def accesses(op: Op) -> tuple[Effect, ...]:
    """The op's effects, where an allocation counts as the first write of its buffer."""
    if isinstance(op, Allocate):
        return (Effect.exact(op.buffer, write=op.buffer.cells),)
    return op.effects


class Hazards(Generic[T]):
    """Is shown ops in the order in which they ran, each with a token that stands for it."""

    def __init__(self, lookup: Callable[[Operand], Buffer]) -> None:
        self._lookup = lookup
        self._histories: dict[Buffer, _History[T]] = {}
        self._named_by: dict[Name, T] = {}
        self._used_by: defaultdict[Name, list[T]] = defaultdict(list)
        self._last_in_script: T | None = None

    def step(self, token: T, op: Op) -> list[Dependency[T]]:
        """What `op` waits for. Everything else that it must follow precedes one of these."""
        touched = [(effect, self._history(effect.operand)) for effect in accesses(op)]
        found = list(self._on_names(token, op))
        # All reads come first, since they are of the values from before the op.
        for effect, history in touched:
            if effect.may_read:
                found += history.read(token, effect)
        for slot, (effect, history) in enumerate(touched):
            if effect.may_write:
                found += history.write(token, slot, effect)
        # The script may use an array of its own between any two calls.
        if meets_the_outside(op) or any(history.foreign for _, history in touched):
            if self._last_in_script is not None:
                found.append(Dependency(Kind.SCRIPT, self._last_in_script))
            self._last_in_script = token
        return [dependency for dependency in found if dependency.source is not token]

    def _history(self, operand: Operand) -> _History[T]:
        buffer = self._lookup(operand)
        history = self._histories.get(buffer)
        if history is None:
            history = self._histories[buffer] = _History(buffer)
        return history

    def _on_names(self, token: T, op: Op) -> Iterator[Dependency[T]]:
        for effect in op.effects:
            if isinstance(name := effect.operand, Name):
                self._used_by[name].append(token)
                if name in self._named_by:
                    yield Dependency(Kind.NAME, self._named_by[name], name)
        for name in renamed(op):
            # A name gets a new buffer only after all its users, or else after the op that named it.
            users = self._used_by.pop(name, [])
            if not users and name in self._named_by:
                users = [self._named_by[name]]
            yield from (Dependency(Kind.NAME, user, name) for user in users)
            self._named_by[name] = token


def resolved_hazards() -> Hazards[int]:
    """For ops whose operands are buffers."""
    return Hazards(lambda operand: Effect(operand).buffer)


def conflicts(op: Op, earlier: Iterable[Op]) -> bool:
    """Whether a resolved op touches a cell that one of the others touches, and either writes it."""
    hazards = resolved_hazards()
    for each in earlier:
        hazards.step(_OTHER, each)
    found = hazards.step(_CHOSEN, op)
    return any(each.source == _OTHER and each.kind is not Kind.SCRIPT for each in found)


def can_go_first(ops: Iterable[tuple[Op, bool]]) -> bool:
    """Whether the resolved ops that are paired with True may all run before those that are not.

    Given the ops from last to first, it tells whether they may go last.
    """
    hazards = resolved_hazards()
    for op, chosen in ops:
        found = hazards.step(_CHOSEN if chosen else _OTHER, op)
        if chosen and any(each.source == _OTHER for each in found):
            return False
    return True


def meets_the_outside(op: Op) -> bool:
    """Whether the script, a file or another rank may notice the op. These ops keep their order."""
    return op.external or op.unseen is not None or op.has_peers


def _overlap(first: Region, second: Region) -> Region:
    """Their intersection, which for most pairs the bounds rule out at less cost."""
    if first is second:
        return first
    for one, other in zip(first.bounds(), second.bounds(), strict=False):
        if one.stop <= other.start or other.stop <= one.start:
            return EMPTY
    return first & second


class _History(Generic[T]):
    """Who last wrote each cell of one buffer, and who has read it since."""

    def __init__(self, buffer: Buffer) -> None:
        self.foreign = buffer.origin is Origin.FOREIGN
        self._cells = buffer.cells
        self._versions: list[tuple[T | None, int, Region]] = [(None, 0, buffer.cells)]
        self._readers: dict[Region, list[T]] = {}

    def read(self, token: T, effect: Effect) -> Iterator[Dependency[T]]:
        self._readers.setdefault(effect.may_read, []).append(token)
        for writer, slot, region in self._versions:
            if cells := _overlap(region, effect.may_read):
                yield Dependency(Kind.READ_AFTER_WRITE, writer, effect.operand, cells, slot)

    def write(self, token: T, slot: int, effect: Effect) -> Iterator[Dependency[T]]:
        written = self._cells if self._crowded(effect.may_write) else effect.may_write
        yield from self._after_readers(effect.operand, written)
        versions, self._versions = self._versions, []
        for writer, its_slot, region in versions:
            if cells := _overlap(region, written):
                # In a crowded history the op stands for more cells than it writes, and keeps the
                # others.
                lost = cells if written is effect.may_write else cells & effect.may_write
                if writer is not None and lost:
                    yield Dependency(Kind.WRITE_AFTER_WRITE, writer, effect.operand, lost, its_slot)
                if written is not effect.must_write and (kept := cells - effect.must_write):
                    yield Dependency(Kind.KEEP, writer, effect.operand, kept, its_slot)
            if rest := region - cells:
                self._versions.append((writer, its_slot, rest))
        self._versions.append((token, slot, written))

    def _after_readers(self, operand: Operand, written: Region) -> Iterator[Dependency[T]]:
        groups, self._readers = self._readers, {}
        for region, readers in groups.items():
            if cells := _overlap(region, written):
                yield from (Dependency(Kind.WRITE_AFTER_READ, r, operand, cells) for r in readers)
            if rest := region - cells:
                # Adding the shorter list to the longer one keeps all merges at n log n.
                few, many = sorted((self._readers.get(rest, []), readers), key=len)
                many += few
                self._readers[rest] = many

    def _crowded(self, written: Region) -> bool:
        """Whether there are too many pieces, or a long list of readers would be cut and so kept."""
        return max(len(self._versions), len(self._readers)) > MAX_PIECES or any(
            len(readers) > MAX_PIECES and region & written and region - written
            for region, readers in self._readers.items()
        )
