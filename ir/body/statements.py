"""The steps of a kernel's body, and the walks over them. There are no loops within a cell."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias, assert_never

from graphdh.ir.body.expressions import Expression, Load, Local, Member


class Reduction(StrEnum):
    ADD = "+"
    SUBTRACT = "-"
    MULTIPLY = "*"
    DIVIDE = "/"
    MIN = "min"
    MAX = "max"


@dataclass(frozen=True)
class Declare:
    local: Local
    value: Expression
    c_type: str = ""
    """Where neither the variable's `Type` nor a table as its value says it."""

    @property
    def children(self) -> tuple[Part, ...]:
        return self.local, self.value


@dataclass(frozen=True)
class Assign:
    """Gives a declared variable another value."""

    local: Local
    value: Expression

    @property
    def children(self) -> tuple[Part, ...]:
        return self.local, self.value


@dataclass(frozen=True)
class Store:
    target: Load | Member
    """The place that it writes, which it does not read."""
    value: Expression

    @property
    def children(self) -> tuple[Part, ...]:
        return self.target, self.value


@dataclass(frozen=True)
class Reduce:
    """Combines a value of each cell, in any order, into the first element of the array `result`."""

    result: str
    operation: Reduction
    value: Expression

    @property
    def children(self) -> tuple[Part, ...]:
        return (self.value,)


@dataclass(frozen=True)
class Branch:
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()

    @property
    def children(self) -> tuple[Part, ...]:
        return self.condition, *self.then, *self.otherwise


@dataclass(frozen=True)
class OpaqueStatement:
    """A step that may do anything. Such a body has no footprint, and no code is printed from it."""

    reason: str

    @property
    def children(self) -> tuple[Part, ...]:
        return ()


Statement: TypeAlias = Declare | Assign | Store | Reduce | Branch | OpaqueStatement
Part: TypeAlias = Statement | Expression


def parts(roots: Iterable[Part]) -> Iterator[Part]:
    """Every node from left to right, each before its children. A long sum needs no deep stack."""
    stack = list(roots)[::-1]
    while stack:
        yield (part := stack.pop())
        stack += part.children[::-1]


def nested(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The statements, and those in their branches."""
    for statement in statements:
        yield statement
        if isinstance(statement, Branch):
            yield from nested(statement.then + statement.otherwise)


def needed(
    statements: Sequence[Statement], unwanted: Collection[str] = ()
) -> tuple[Statement, ...]:
    """Without the stores into `unwanted` fields, and without the variables that nothing uses."""
    return _needed(statements, unwanted, set())


def _needed(
    statements: Sequence[Statement], unwanted: Collection[str], used: set[str]
) -> tuple[Statement, ...]:
    """Goes backwards, and adds to `used` the variables that the kept statements mention."""
    kept: list[Statement] = []
    for statement in reversed(statements):
        mentioned: Part = statement
        match statement:
            case Declare(local) | Assign(local):
                wanted = local.name in used
            case Store(target):
                wanted = target.field not in unwanted
            case Branch(mentioned, then, otherwise):
                then, otherwise = (_needed(each, unwanted, used) for each in (then, otherwise))
                statement = replace(statement, then=then, otherwise=otherwise)
                wanted = bool(then or otherwise)
            case Reduce() | OpaqueStatement():
                wanted = True
            case _:
                assert_never(statement)
        if wanted:
            kept.append(statement)
            used.update(part.name for part in parts([mentioned]) if isinstance(part, Local))
    return tuple(reversed(kept))
