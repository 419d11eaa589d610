"""What graphdh says about a run. It goes to stderr, since stdout is the script's."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphdh.ir.ops import Launch, Op, Site, View
from graphdh.ir.printer import format_bytes, format_op, format_seconds, format_site, format_text
from graphdh.ir.program import Program, walk
from graphdh.ir.rates import bytes_per_second, updates_per_second
from graphdh.ir.totals import counts
from graphdh.ir.words import counted
from graphdh.options import Options

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Findings
    from graphdh.recording.snapshot import Replay

_SHOWN = 5


def say(text: str) -> None:
    print(f"graphdh: {text}", file=sys.stderr)


def summarize(program: Program, replay: Replay | None, options: Options) -> None:
    if not program.body:
        say("nothing was recorded: the script added no array to a data handling, or traces itself")
        return
    lines = [_totals(counts(program.body)) + ", on the simulated device" * program.simulated]
    if not options.fast:
        lines += _times(program)
    if options.fast or replay:
        lines += _replay(program, replay)
    if not options.check:  # else they are among the notes
        lines += _unseen(program)
    say("\n  ".join(lines))


def say_findings(findings: Findings) -> None:
    for finding in findings:
        print(f"\n{finding}", file=sys.stderr)
    print(end="\n" * bool(findings), file=sys.stderr)
    say(tally(findings))


def tally(findings: Findings) -> str:
    unseen = sum(finding.code == "unseen" for finding in findings)
    text = f"{counted(len(findings.errors), 'error')}, {counted(len(findings.notes), 'note')}"
    return text + (f"; {counted(unseen, 'place')} could not be seen" if unseen else "")


def _totals(total: Counter[str]) -> str:
    parts = [counted(total["kernel_calls"], "kernel call")]
    if total["exchanges"]:
        parts.append(
            f"{counted(total['exchanges'], 'exchange')} ({format_bytes(total['exchange_bytes'])})"
        )
    if total["uploads"] or total["downloads"]:
        ways = (
            f"{counted(total['uploads'], 'upload')} and {counted(total['downloads'], 'download')}"
        )
        parts.append(f"{ways} ({format_bytes(total['transfer_bytes'])})")
    return ", ".join(parts + [counted(total["swaps"], "swap")] * bool(total["swaps"]))


def _times(program: Program) -> Iterator[str]:
    spent: dict[tuple[str, Site | None], list[tuple[Op, int]]] = {}
    for op, times in walk(program.body):
        if op.seconds:
            name = (
                f"kernel {format_text(op.kernel.name)}" if isinstance(op, Launch) else format_op(op)
            )
            spent.setdefault((re.split(r" [\[(]", name)[0][:40], op.site), []).append((op, times))
    seconds = {key: sum((op.seconds or 0) * n for op, n in ops) for key, ops in spent.items()}
    total = sum(seconds.values())
    slowest = [
        key for key in sorted(seconds, key=lambda k: -seconds[k]) if seconds[key] >= total / 100
    ]
    width = max((len(name) for name, _ in slowest[:_SHOWN]), default=0)
    if slowest:
        yield f"where the time goes ({format_seconds(total)} in these calls, from samples):"
    for name, site in slowest[:_SHOWN]:
        op = max(spent[name, site], key=lambda entry: entry[1])[0]
        rate, updates = bytes_per_second(op), updates_per_second(op)
        share, each = seconds[name, site] / total, format_seconds(op.seconds or 0)
        yield (
            f"{share:6.0%}  {name:{width}}  {each:>8}"
            + (f"  {rate / 1e9:6.2f} GB/s" if rate else " " * 13)
            + (f"  {updates / 1e6:7,.1f} M cells/s" if updates else " " * 19)
            + (f"  {format_site(site)}" if site else "")
        )


def _replay(program: Program, replay: Replay | None) -> Iterator[str]:
    ran = Counter(dict(program.executed))
    native, calls = ran["native_kernel_calls"], ran["kernel_calls"]
    if any(ran[key] != count for key, count in counts(program.body).items()):
        yield f"really ran: {_totals(ran)}"
    yield f"ran natively: {native:,} of {counted(calls, 'kernel call')}"
    loops = sorted(replay.native if replay else (), key=lambda loop: -loop[1])
    for site, count, strategy in loops[:_SHOWN]:
        yield f"  {format_site(site) if site else 'loop'}: {counted(count, 'call')}; {strategy}"
    for fallback in program.fallbacks:
        yield f"fallback{_at(fallback.site)}: {fallback.reason}"
    if 2 * native < calls and any(buffer.block for buffer in program.buffers):
        yield "  under MPI only a TimeLoop or a dh.capture() is replayed, once its code is compiled"
    elif 2 * native < calls and not program.fallbacks:
        yield "  the rest was too brief to pay for compiling; --compile always compiles it anyway"


def _unseen(program: Program) -> Iterator[str]:
    # Every script sets its arrays up through views. Only a check is the worse for not seeing that.
    ops = (op for op, _ in walk(program.body) if not isinstance(op, View))
    places = list(dict.fromkeys((op.unseen, op.site) for op in ops if op.unseen))
    for reason, site in places[:3]:
        yield f"not seen{_at(site)}: {reason}"
    if len(places) > 3:
        yield f"not seen: {len(places) - 3:,} more, which --report lists"


def _at(site: Site | None) -> str:
    return f" at {format_site(site)}" if site else ""
