"""The numbers that a plan leaves open: a loop's trip count, and the values of scalars.

A program with these in it stands for all the programs that differ only in those numbers, so it is
optimised once for all of them. No recorded or saved program has any.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import total_ordering


@dataclass(frozen=True)
class ScalarSlot:
    """Stands for each scalar of one op. The slot is filled when the plan runs."""

    number: int


@total_ordering
@dataclass(frozen=True)
class TripCount:
    """`share * n + offset`, for an unknown number n. It takes the place of a `Loop`'s count.

    The passes compute with it as with any count, so it ends up saying what they did to the loop:

        loop n + 1:               loop n/2 - 1:
          step            ==>       step; step      unrolled by 2,
                                  step; step; step  with 3 iterations peeled

    It compares as if n were larger than any number, and divides as if n were a multiple of the
    divisor. Whoever fills in n must check both: that the count is whole, and is not too small.
    """

    share: Fraction = Fraction(1)
    offset: int = 0

    def __add__(self, other: TripCount | int) -> TripCount | int:
        share, offset = _terms(other)
        return _count(self.share + share, self.offset + offset)

    __radd__ = __add__

    def __sub__(self, other: TripCount | int) -> TripCount | int:
        return self + other * -1

    def __mul__(self, factor: int) -> TripCount | int:
        return _count(self.share * factor, self.offset * factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> TripCount:
        return TripCount(self.share / divisor, self.offset // divisor)

    def __mod__(self, divisor: int) -> int:
        return self.offset % divisor

    def __divmod__(self, divisor: int) -> tuple[TripCount, int]:
        return self // divisor, self % divisor

    def __lt__(self, other: TripCount | int) -> bool:
        return _terms(self) < _terms(other)


def _terms(count: TripCount | int) -> tuple[Fraction | int, int]:
    return (count.share, count.offset) if isinstance(count, TripCount) else (0, count)


def _count(share: Fraction, offset: int) -> TripCount | int:
    return TripCount(share, offset) if share else offset
