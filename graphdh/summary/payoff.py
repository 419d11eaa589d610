"""Whether a fast run paid, and the one change that would gain most."""

from __future__ import annotations

from collections.abc import Iterator

from graphdh.ir.printer import format_seconds, format_site
from graphdh.ir.words import counted
from graphdh.summary.replay import Replay

_CLEAR_GAIN = 1.15
_LEAST_SHARE = 0.1
"""Of the calls or of the time. A change that concerns less is not worth naming."""
_TOO_BRIEF = 0.05
"""Seconds."""


def payoff(replay: Replay) -> Iterator[str]:
    native, stock, compiling, own = map(format_seconds, replay.seconds)
    yield (
        f"time: {native} in native loops, {stock} in stock kernels, {compiling} waiting for the "
        f"compiler, {own} in graphdh itself"
    )
    yield _verdict(replay)
    if change := _best_change(replay):
        yield f"to gain most: {change}"


def _verdict(replay: Replay) -> str:
    total, on_stock = sum(replay.seconds), replay.seconds_on_stock
    if not replay.native:
        return "--fast did not pay, since nothing ran natively"
    if on_stock is None:
        return "no step was timed on stock kernels, so it is not known whether --fast paid"
    ratio = on_stock / total
    outcome = "paid" if ratio > _CLEAR_GAIN else "made little difference"
    return (
        f"--fast {'did not pay' if ratio < 1 / _CLEAR_GAIN else outcome}: these "
        f"{format_seconds(total)} would have been about {format_seconds(on_stock)} on stock "
        f"kernels ({ratio:.1f}×, from samples)"
    )


def _best_change(replay: Replay) -> str | None:
    """Each candidate is weighed by the seconds that it concerns."""
    seconds, total = replay.seconds, sum(replay.seconds)
    found: list[tuple[float, str]] = []
    refused = sum(each.calls for each in replay.fallbacks)
    if refused and (first := replay.fallbacks[0]).site:
        share = min(first.calls / max(replay.calls, 1), 1)
        # Heavy kernels run natively even if they cannot wait, but not tiled in time.
        at_stake = max(seconds.stock * first.calls / refused, total * share)
        where = format_site(first.site)
        found.append(
            (at_stake, f"mend the fallback at {where}, which has {share:.0%} of the calls")
        )
    if cut := replay.interruption:
        every, where = counted(round(cut.calls / cut.times), "call"), format_site(cut.site)
        advice = f"use the array at {where} less often: it ends the native loop every {every}"
        found.append((total * cut.calls / max(replay.calls, 1) / 2, advice))
    if replay.outran_compiler or seconds.compiling:
        lost = seconds.compiling + seconds.stock * (replay.outran_compiler and not refused)
        found.append((lost, "run it again, when its code is in the cache"))
    at_stake, change = max(found, default=(0.0, ""))
    return change if at_stake > _LEAST_SHARE * total and total > _TOO_BRIEF else None
