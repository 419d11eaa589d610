"""The summary's lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphdh.ir.coverage import coverage, reason_for
from graphdh.ir.ops import Launch, Site, View
from graphdh.ir.printer import format_bytes, format_site, format_text
from graphdh.ir.program import Program, tally
from graphdh.ir.totals import counts
from graphdh.ir.words import counted
from graphdh.options import Options
from graphdh.summary.payoff import payoff
from graphdh.summary.replay import Replay
from graphdh.summary.times import time_table

_SHOWN = 5


def summary(program: Program, replay: Replay | None, options: Options) -> str:
    if not program.body:
        return f"nothing was recorded: {coverage(program).why_empty}"
    lines = [_totals(counts(program.body)) + ", on the simulated device" * program.simulated]
    if not options.fast:
        lines += time_table(program)
    if options.fast or replay:
        lines += _replay(program, replay, options)
    if options.verify or (replay and replay.options.verify):
        lines.append(_verified(program, replay))
    if not options.check:  # else they are among the notes
        lines += _unseen(program)
    return "\n  ".join(lines)


def _totals(total: Counter[str]) -> str:
    parts = [counted(total["kernel_calls"], "kernel call")]
    if total["exchanges"]:
        parts.append(
            f"{counted(total['exchanges'], 'exchange')} ({format_bytes(total['exchange_bytes'])})"
        )
    if ways := [counted(total[f"{w}s"], w) for w in ("upload", "download") if total[f"{w}s"]]:
        size = format_bytes(total["transfer_bytes"]) + " in all" * (len(ways) > 1)
        parts.append(f"{' and '.join(ways)} ({size})")
    return ", ".join(parts + [counted(total["swaps"], "swap")] * bool(total["swaps"]))


def _replay(program: Program, replay: Replay | None, options: Options) -> Iterator[str]:
    if not program.executed:
        yield "the containers of a trace are replayed together: ask the trace for its summary"
        return
    ran = Counter(dict(program.executed))
    native, calls = ran["native_kernel_calls"], ran["kernel_calls"]
    if any(ran[key] != count for key, count in counts(program.body).items()):
        yield f"really ran: {_totals(ran)}"
    yield f"ran natively: {native:,} of {counted(calls, 'kernel call')}"
    loops = sorted(replay.native if replay else (), key=lambda loop: -loop[1])
    for site, count, strategy in loops[:_SHOWN]:
        yield f"  {format_site(site) if site else 'loop'}: {counted(count, 'call')}; {strategy}"
    for fallback in program.fallbacks:
        cost = f", for {counted(fallback.calls, 'call')}" if fallback.calls else ""
        yield f"fallback{_at(fallback.site)}{cost}: {fallback.reason}"
    if 2 * native < calls and not program.fallbacks:
        yield f"  {_why_not_native(program, replay, replay.options if replay else options)}"
    if replay and replay.options.fast and not replay.options.verify:
        yield from payoff(replay)


def _why_not_native(program: Program, replay: Replay | None, options: Options) -> str:
    """For a run without a fallback, most of whose kernel calls ran on stock kernels."""
    launches = [times for op, times in tally(program.body) if isinstance(op, Launch)]
    if replay and replay.outran_compiler:
        flags = "--compile always" if options.fast else "--fast --compile always"
        return f"a loop ran on stock kernels while it was being compiled; {flags} waits for that"
    if not options.fast:
        return "without --fast, only a dh.capture() is replayed, and only where compiling pays"
    if options.compile == "always" or 2 * launches.count(1) > sum(launches):
        return "the rest was not repeated often enough to be compiled as a loop"
    return "the rest was too brief to pay for compiling; --compile always compiles it anyway"


def _verified(program: Program, replay: Replay | None) -> str:
    if not (replay and replay.compared.kernel_calls + replay.compared.differing):
        return "--verify compared no kernel call, since none was replayed"
    compared, calls = replay.compared, counts(program.body)["kernel_calls"]
    arrays = ", ".join(map(format_text, sorted(compared.arrays)))
    text = (
        f"--verify compared {compared.kernel_calls:,} of {counted(calls, 'kernel call')} with "
        f"stock pystencils, in {counted(compared.replays, 'replay')}: "
    )
    if compared.differing:
        return f"{text}{compared.differing:,} differed"
    untested = ", but no native code was among them" * (not replay.native)
    return f"{text}every cell of {arrays} agreed{untested}"


def _unseen(program: Program) -> Iterator[str]:
    # Every script sets its arrays up through views. Only a check is the worse for not seeing that.
    ops = (op for op, _ in tally(program.body) if not isinstance(op, View))
    places = [(reason_for(each), each.site) for each in program.unrecorded]
    places += dict.fromkeys((op.unseen, op.site) for op in ops if op.unseen)
    for reason, site in places[:3]:
        yield f"not seen{_at(site)}: {reason}"
    if len(places) > 3:
        yield f"not seen: {len(places) - 3:,} more, which --report lists"


def _at(site: Site | None) -> str:
    return f" at {format_site(site)}" if site else ""
