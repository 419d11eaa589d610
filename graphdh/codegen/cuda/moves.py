"""Exchanges and fills, as the `Move`s of cells.cuh."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from graphdh.codegen.cpp.moves import Move, Place


def row(move: Move) -> tuple[tuple[int, ...], int, *tuple[tuple[int, tuple[int, ...]], ...]]:
    """The members of its struct."""

    def corner(place: Place) -> tuple[int, tuple[int, ...]]:
        steps = zip(move.box, place.strides, strict=True)
        return place.offset + sum(axis.start * stride for axis, stride in steps), place.strides

    return tuple(map(len, move.box)), move.nbytes, corner(move.target), corner(move.source)


def longest(moves: Iterable[Move]) -> int:
    """In cells."""
    return max((math.prod(map(len, move.box)) for move in moves), default=0)


def word_type(moves: Iterable[Move]) -> str:
    """The widest integer to which all that they copy is aligned."""
    return f"uint{8 * math.gcd(8, *_byte_counts(moves))}_t"


def _byte_counts(moves: Iterable[Move]) -> Iterator[int]:
    for move in moves:
        yield move.nbytes
        for place in (move.target, move.source):
            yield from (place.offset, *place.strides)
            if place.buffer:  # An array may begin at any of its elements' addresses.
                yield from (place.buffer.itemsize, *(at for *_, at in place.buffer.members))
