"""What a pass changed, told from the programs before and after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.ops import Site
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.resolve import Names


class Subject(NamedTuple):
    """The ops of one kind on one array that one line of the script makes."""

    kind: str
    """One of upload, download, exchange, kernel, fill, allocation and access (by the script)."""
    array: str
    site: ops.Site | None
    kernel: str = ""

    def __str__(self) -> str:
        if self.kind == "kernel":
            return f"kernel {self.kernel!r}"
        return f"the {self.kind} of {self.array!r}"


class Tally(NamedTuple):
    times: Counter[Subject]
    nbytes: Counter[Subject]
    by_op: dict[Subject, dict[int, tuple[int, int]]]
    """The same two figures for each of a subject's ops, by its number."""


@dataclass(frozen=True)
class Change:
    """What one pass did to one subject. Bytes are moved, or for an allocation held."""

    pass_name: str
    subject: Subject
    times_before: int
    times_after: int
    bytes_before: int
    bytes_after: int
    advice: str | None = None
    """How to get the same by editing the script, where that can be said."""
    ops: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """Those of the subject's ops that changed, as positions in the program that was optimised."""

    @property
    def site(self) -> Site | None:
        return self.subject.site

    @property
    def bytes_saved(self) -> int:
        return self.bytes_before - self.bytes_after

    @property
    def description(self) -> str:
        if not self.times_after:
            return f"{self.subject} is gone ({format_times(self.times_before)})"
        if self.times_after != self.times_before:
            after, before = format_times(self.times_after), format_times(self.times_before)
            return f"{self.subject} runs {after} instead of {before}"
        after, before = format_bytes(self.bytes_after), format_bytes(self.bytes_before)
        return f"{self.subject} moves {after} instead of {before}"

    def __str__(self) -> str:
        where = f"{format_site(self.site)}: " if self.site else ""
        saved = f", which saves {format_bytes(self.bytes_saved)}" if self.bytes_saved > 0 else ""
        advice = f"\n  help: {self.advice}" if self.advice else ""
        return f"[{self.pass_name}] {where}{self.description}{saved}{advice}"


WORTHWHILE = 0.25
"""The share that a change must save to be worth an edit. A star stencil's corners are not."""


def format_times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def tally(program: Program) -> Tally:
    """How often each subject of a resolved program runs, and the bytes that takes."""
    names, total = Names(), Tally(Counter(), Counter(), {})
    for op, times in walk(program.body):
        names.apply(op)
        if subject := subject_of(op, names):
            nbytes = times * _nbytes(op)
            total.times[subject] += times
            total.nbytes[subject] += nbytes
            if op.number is not None:
                own = total.by_op.setdefault(subject, {})
                earlier_times, earlier_bytes = own.get(op.number, (0, 0))
                own[op.number] = earlier_times + times, earlier_bytes + nbytes
    return total


def differences(pass_name: str, before: Tally, after: Tally) -> list[Change]:
    lines: dict[Subject, list[Change]] = {}
    for subject in {**before.times, **after.times}:
        times = before.times[subject], after.times[subject]
        nbytes = before.nbytes[subject], after.nbytes[subject]
        if times[0] != times[1] or nbytes[0] != nbytes[1]:
            changed = _changed_ops(subject, before, after)
            change = Change(pass_name, subject, *times, *nbytes, ops=changed)
            lines.setdefault(subject._replace(array=""), []).append(change)
    # An op that has only moved to another array's buffer cancels out within its line.
    return [
        change
        for line in lines.values()
        if sum(c.times_before - c.times_after for c in line) or sum(c.bytes_saved for c in line)
        for change in line
    ]


def _changed_ops(subject: Subject, before: Tally, after: Tally) -> tuple[int, ...]:
    old, new = (each.by_op.get(subject, {}) for each in (before, after))
    return tuple(sorted(number for number in old | new if old.get(number) != new.get(number)))


def advised(changes: list[Change], advice: Mapping[str, Advice]) -> tuple[Change, ...]:
    """The changes as they are shown. Where several thin out one subject, the last gives advice.

    `advice` is by the name of the pass, and may lack some.
    """
    shown: list[Change] = []
    last: dict[Subject, Change] = {}
    folded: set[int] = set()
    for change in changes:
        if change.times_after < change.times_before:
            earlier = last.get(change.subject)
            # A loop is unrolled by its swap period, so one pass takes the copies of an op and the
            # next takes the rest. To the user that is one change.
            if earlier and earlier.pass_name == advice.get(change.pass_name, Advice()).follows:
                folded.add(id(earlier))
                change = replace(
                    change,
                    times_before=earlier.times_before,
                    bytes_before=earlier.bytes_before,
                    ops=tuple(sorted({*earlier.ops, *change.ops})),
                )
            last[change.subject] = change
        shown.append(change)
    return tuple(
        replace(c, advice=_advice(c, advice))
        if c.times_after == c.times_before or c is last.get(c.subject)
        else c
        for c in shown
        if id(c) not in folded
    )


def is_library_call(subject: Subject) -> bool:
    """Whether lbmpy made the call, or it is a transfer in `fill`, `save_all` or `load_all`: the
    script cannot drop it."""
    via, within = (subject.site.via, subject.site.within) if subject.site else ("", None)
    in_method = via == "pystencils" or within is ops.Within.CHECKPOINT
    return via == "lbmpy" or (in_method and subject.kind in ("upload", "download"))


def _advice(change: Change, by_pass: Mapping[str, Advice]) -> str | None:
    advice, subject = by_pass.get(change.pass_name), change.subject
    if not advice or change.bytes_saved < WORTHWHILE * change.bytes_before:
        return None
    if advice.automatic and change.times_after:
        return "--fast makes this change by itself"
    if is_library_call(subject):
        return None
    if advice.follows and 2 * change.times_after > change.times_before:  # it is still in its loop
        advice = by_pass[advice.follows]
    text = advice.if_fewer if change.times_after else advice.if_gone
    if text and subject.site and subject.site.within is ops.Within.ALL_TRANSFERS:
        text += "; to_gpu and to_cpu move one array"
    return text and text.format(subject)


def subject_of(op: ops.Op, names: Names) -> Subject | None:
    """None for an op that only renames."""
    if isinstance(op, ops.Allocate):
        return Subject("allocation", op.name.array, op.site)
    if not op.effects:
        return None
    written = next((e for e in op.effects if e.may_write), op.effects[0]).buffer
    array = names.label(written)
    match op:
        case ops.Transfer():
            return Subject("upload" if op.upload else "download", array, op.site)
        case ops.Launch():
            return Subject("kernel", array, op.site, op.kernel.name)
        case ops.Exchange() | ops.Fill():
            return Subject(type(op).__name__.lower(), array, op.site)
        case _:
            return Subject("access", array, op.site)


def _nbytes(op: ops.Op) -> int:
    if isinstance(op, ops.Allocate):
        return op.buffer.nbytes
    if isinstance(op, ops.Transfer | ops.Exchange):
        return op.nbytes
    return sum((e.may_read.size + e.may_write.size) * e.buffer.itemsize for e in op.effects)
