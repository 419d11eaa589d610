"""What a proof knows of a value, in place of the value."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from typing import TypeAlias

import numpy as np


class Unproven(Exception):
    """The instruction may run code that is not known, so it is a stop."""


class Simple(Enum):
    PLAIN = auto()
    """Whatever is done with plain values runs no code of the script's, reaches no held array and
    gives a plain value: numbers, text, and arrays that no kernel has been given."""
    INTEGER = auto()
    SLICE = auto()
    ELLIPSIS = auto()
    RANGE = auto()
    """These four are plain too. The first three select a view of an array, and read no cell."""
    UNSET = auto()
    """No value, as of a variable that is not bound."""
    UNKNOWN = auto()


PLAIN, INTEGER, SLICE, ELLIPSIS, RANGE, UNSET, UNKNOWN = Simple


@dataclass(frozen=True)
class Constant:
    value: int | str


@dataclass(frozen=True)
class Cells:
    """An array that may be held. Without `dimensions`, it may be a copy or a number too."""

    dimensions: int | None


@dataclass(frozen=True)
class Items:
    """A tuple."""

    kinds: tuple[Kind, ...]


@dataclass(frozen=True)
class Keywords:
    """A dictionary that was made for a call."""

    kinds: tuple[tuple[str, Kind], ...]


@dataclass(frozen=True)
class Steps:
    """An iterator that runs no code of the script's."""

    kind: Kind


@dataclass(frozen=True)
class Method:
    """One of a list's or an array's own."""

    owner: Kind
    name: str


@dataclass(frozen=True)
class Objects:
    """One of some objects of the script's, by their numbers among the premises."""

    numbers: frozenset[int]


Kind: TypeAlias = Simple | Constant | Cells | Items | Keywords | Steps | Method | Objects

_NUMPY_TYPES = {np.dtype(code).type: np.dtype(code).kind for code in "?bhilqBHILQefdgFDG"}
SIMPLE_TYPES: dict[type, Simple] = {
    **dict.fromkeys((float, complex, bool, str, bytes, type(None)), PLAIN),
    **dict.fromkeys((random.Random, np.random.Generator, np.random.RandomState), PLAIN),
    **{each: INTEGER if kind in "iu" else PLAIN for each, kind in _NUMPY_TYPES.items()},
    int: INTEGER,
    range: RANGE,
    type(...): ELLIPSIS,
}
"""Subclasses are not among them, since those may have methods of the script's."""


def of_constant(value: object) -> Kind:
    if type(value) is tuple:
        return Items(tuple(map(of_constant, value)))
    if type(value) is int or type(value) is str:
        return Constant(value)
    return SLICE if type(value) is slice else SIMPLE_TYPES.get(type(value), PLAIN)


def is_plain(kind: Kind) -> bool:
    if isinstance(kind, Items):
        return all(map(is_plain, kind.kinds))
    return kind not in (UNSET, UNKNOWN) and isinstance(kind, Simple | Constant)


def is_integer(kind: Kind) -> bool:
    return kind is INTEGER or (isinstance(kind, Constant) and isinstance(kind.value, int))


def require(condition: object) -> None:
    if not condition:
        raise Unproven


def join(first: Kind, second: Kind) -> Kind:
    """The kind of a value that has either."""
    if first == second or second is UNSET:
        return first
    match first, second:
        case Simple.UNSET, _:
            return second
        case Objects(some), Objects(others):
            return Objects(some | others)
        case Items(some), Items(others) if len(some) == len(others):
            return Items(tuple(map(join, some, others)))
        case Keywords(named), Keywords(alike) if dict(named).keys() == dict(alike).keys():
            return Keywords(tuple((name, join(each, dict(alike)[name])) for name, each in named))
        case Steps(one), Steps(other):
            return Steps(join(one, other))
        case Cells(), Cells():
            return Cells(None)
    if is_integer(first) and is_integer(second):
        return INTEGER
    return PLAIN if is_plain(first) and is_plain(second) else UNKNOWN


def join_all(kinds: Iterable[Kind]) -> Kind:
    return reduce(join, (UNSET, *kinds))
