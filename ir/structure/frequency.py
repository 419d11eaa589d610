"""In words, when a part of a loop or of a recursive function runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from graphdh.ir.structure.counting import Presence
from graphdh.ir.words import counted, ordinal

_TAKES_TURNS = 4
"""Up to this period, a reader wants to know with which iteration it begins."""


def in_iterations(presence: Presence, lengths: Counter[int], noun: str) -> str:
    """Such as "every 250 steps"; nothing if it is in every iteration of every run of the loop."""
    total = sum(length * runs for length, runs in lengths.items())
    if presence.iterations >= total:
        return ""
    in_each_run = presence.firsts.total() == lengths.total()
    pattern = _pattern(presence, noun) if in_each_run else None
    return pattern or f"in {presence.iterations:,} of {counted(total, noun)}"


def in_unseen_iterations(times: int | None, total: int | None, noun: str) -> str:
    """For a loop whose iterations the ops do not tell apart. What is not known is None."""
    if times is None:
        return f"in some {noun}s"
    if total is None or times > total:
        return "once" if times == 1 else f"{times:,} times in all"
    return f"in {times:,} of {counted(total, noun)}" * (times < total)


def coarsened(presence: Presence, trips: int) -> Presence:
    """For the loop around one of `trips` iterations, which `presence` has counted instead."""

    def divided(numbers: Counter[int]) -> Counter[int]:
        result: Counter[int] = Counter()
        for number, times in numbers.items():
            result[number // trips] += times
        return result

    gaps = divided(presence.gaps)
    del gaps[0]
    return Presence(divided(presence.firsts), gaps, divided(presence.tails))


def at_levels(levels: Set[int], of: Set[int]) -> str:
    """Such as "deepest level only"; nothing if it is at all levels `of` the recursion."""
    if levels >= of:
        return ""
    for name, level in (("deepest", max(of)), ("top", min(of))):
        if levels == {level}:
            return f"{name} level only"
    for name, level in (("deepest", max(of)), ("top", min(of))):
        if levels == of - {level}:
            return f"all but the {name} level"
    return f"at {len(levels)} of {len(of)} levels"


def _pattern(presence: Presence, noun: str) -> str | None:
    firsts, gaps, tails = presence.firsts, presence.gaps, presence.tails
    first, tail, runs = min(firsts), max(tails), firsts.total()
    if not gaps:
        if len(firsts) == 1 and not first:
            return f"first {noun} only"
        if not tail:
            return f"last {noun} only"
        return f"{ordinal(first + 1)} {noun} only" if len(firsts) == 1 else None
    period = max(gaps)
    # As with `if step % 100 == 0 or step == last`, or with `... == 99 or step == 0`.
    extra = len(gaps) == 2 and gaps[min(gaps)] == runs < gaps[period]
    if extra and period > 1 and len(firsts) == 1 and (not first or not tail):
        return f"every {counted(period, noun)}, and one more"
    if len(gaps) > 1 or (period == 1 and max(len(firsts), len(tails)) > 1):
        return None
    if period == 1:
        return _stretch(first, presence.iterations // runs, tail, noun)
    late = max(firsts) > period or (period <= _TAKES_TURNS and len(firsts) == 1)
    if tail >= period + 1 or (late and len(firsts) > 1):
        return None
    return f"every {counted(period, noun)}" + f", from the {ordinal(first + 1)}" * late


def _stretch(before: int, length: int, after: int, noun: str) -> str:
    if not after:
        return f"all but the first {noun if before == 1 else counted(before, noun)}"
    if not before:
        return f"all but the last {noun}" if after == 1 else f"first {counted(length, noun)} only"
    return f"{ordinal(before + 1)} to {ordinal(before + length)} {noun}"
