"""Runs the checks, and turns their candidates into findings.

    program -> events -> each check -> candidates -> without consequences -> one for each line
           \\-> passes -> changes -> notes on waste

One mistake often brings on others: after a swap on the wrong side, every read is stale. A candidate
says which codes it explains, and those are dropped for its buffers, so only the cause is shown.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from graphdh.ir.budget import OverBudget, budget
from graphdh.ir.buffer import Origin
from graphdh.ir.checks.aliased_arguments import aliased_arguments
from graphdh.ir.checks.continuation import check_continuation
from graphdh.ir.checks.events import events_of
from graphdh.ir.checks.finding import Finding, Findings
from graphdh.ir.checks.ghost_too_thin import ghost_too_thin
from graphdh.ir.checks.history import History
from graphdh.ir.checks.incomplete_restart import incomplete_restart
from graphdh.ir.checks.lost_write import lost_write
from graphdh.ir.checks.missing_swap import missing_swap
from graphdh.ir.checks.non_finite import non_finite
from graphdh.ir.checks.out_of_bounds import out_of_bounds
from graphdh.ir.checks.over_budget import unchecked, unsought_waste
from graphdh.ir.checks.own_ghost_layers import with_own_ghost_layers
from graphdh.ir.checks.parallel_race import parallel_race
from graphdh.ir.checks.protocol import Candidate
from graphdh.ir.checks.stale_binding import stale_binding
from graphdh.ir.checks.stale_boundary import open_boundary, stale_boundary
from graphdh.ir.checks.stale_ghost import stale_ghost
from graphdh.ir.checks.stale_index_list import stale_index_list
from graphdh.ir.checks.stale_side import stale_side
from graphdh.ir.checks.time_levels import time_levels
from graphdh.ir.checks.unequal_ghosts import unequal_ghosts
from graphdh.ir.checks.uninitialized_read import uninitialized_read
from graphdh.ir.checks.unseen import unrecorded, unseen
from graphdh.ir.checks.unused_array import unused_array
from graphdh.ir.checks.waste import REPEATED_WORK, WASTE, waste
from graphdh.ir.checks.wording import describe_handlings
from graphdh.ir.checks.wrapping import never_wrapped
from graphdh.ir.checks.write_across_swap import write_across_swap
from graphdh.ir.checks.write_to_old_array import write_to_old_array
from graphdh.ir.checks.wrong_parity import wrong_parity
from graphdh.ir.checks.wrong_side_swap import wrong_side_swap
from graphdh.ir.errors import GraphdhError
from graphdh.ir.passes.changes import Change
from graphdh.ir.passes.pipeline import REPLAY_PASSES, optimize
from graphdh.ir.program import Gap, Program, numbered
from graphdh.ir.resolve import resolve

CHECKS = (
    unequal_ghosts,
    stale_ghost,
    stale_boundary,
    stale_index_list,
    wrong_parity,
    open_boundary,
    out_of_bounds,
    ghost_too_thin,
    aliased_arguments,
    wrong_side_swap,
    stale_binding,
    stale_side,
    lost_write,
    uninitialized_read,
    write_across_swap,
    write_to_old_array,
    parallel_race,
    non_finite,
    missing_swap,
    time_levels,
    incomplete_restart,
    unused_array,
    unseen,
    never_wrapped,
)
_DECLARED = {code: severity for each in CHECKS for code, severity in each.severities.items()}
ERRORS = tuple(code for code, severity in _DECLARED.items() if severity == "error")
WARNINGS = tuple(code for code, severity in _DECLARED.items() if severity == "warning")
NOTES = (*WASTE, *(code for code, severity in _DECLARED.items() if severity == "note"))
CODES = ERRORS + WARNINGS + NOTES
_COMMENT = re.compile(r"#\s*graphdh:\s*ignore(?![\w-])\s*(?:\[(?P<entries>[^\]]*)\]?)?")


class UnknownCode(GraphdhError, ValueError):
    """An entry of `ignore` names no kind of finding."""


def check(
    program: Program, ignore: Collection[str] = (), changes: Sequence[Change] | None = None
) -> Findings:
    """Every mistake and all waste in the program, each once, with how often it happens.

    An entry of `ignore` is "code" or "code:array". A comment `# graphdh: ignore`, or
    `# graphdh: ignore[entry, ...]`, does the same for its own line. A caller that has
    `optimize(program).changes` already may give them, to save that work.

    Under MPI a mistake on any rank counts, but waste only if it is waste on every rank.
    """
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    validate_ignore(ignore)
    if program.earlier:
        return check_continuation(program, partial(check, ignore=ignore))
    if any(each.gap is Gap.CHILD_PROCESS for each in program.unrecorded):
        ignore += ("unused-array", "dead-kernel")  # a forked child may use what the parent does not
    ranks = [_on_one_rank(numbered(program), ignore, changes)]
    ranks += (_on_one_rank(other, ignore, None) for other in program.ranks)
    # Only the ops of rank 0 are in this program.
    findings = {key: replace(f, ops=()) for rank in ranks[:0:-1] for key, f in rank.items()}
    findings |= ranks[0]
    findings |= _merged(unrecorded(program), ignore)
    # That nothing reads a result, or that work is wasted, must be true of all ranks.
    on_any_rank = {*ERRORS, *WARNINGS, "unseen"} - {"missing-swap"}
    kept = (
        finding
        for key, finding in findings.items()
        if finding.code in on_any_rank or all(key in rank for rank in ranks)
    )
    return Findings(sorted(kept, key=lambda f: (f.file or "", f.line or 0, f.array or "")))


def validate_ignore(ignore: Iterable[str]) -> None:
    """Raise `UnknownCode` unless each entry starts with a code."""
    for entry in ignore:
        if str(entry).partition(":")[0] not in CODES:
            raise UnknownCode(f"cannot ignore {entry!r}: the codes are {', '.join(CODES)}")


def _on_one_rank(
    program: Program, ignore: list[str], changes: Sequence[Change] | None
) -> dict[Hashable, Finding]:
    given, program = program, resolve(program)
    try:
        with budget(program.body):
            events = events_of(with_own_ghost_layers(program))
    except OverBudget as over:
        return {"unchecked": unchecked(over.site)}  # never ignored, or the program would pass
    history = History(events, program.observed)
    candidates = _roots([candidate for each in CHECKS for candidate in each(events, history)])
    findings = _merged(candidates, ignore, _shared_names(program))
    if not set(WASTE) <= set(ignore):
        # On an array with a mistake, the call that looks needless is often the misplaced one.
        faulty = {finding.array for finding in findings.values() if finding.severity != "note"}
        faulty |= {candidate.finding.array for candidate in candidates if candidate.suspicious}
        if faulty or changes is None:
            optimized = optimize(given, REPEATED_WORK if faulty else REPLAY_PASSES)
            changes = optimized.changes
            findings |= _merged(unsought_waste(optimized.skipped), ignore)
        notes = (s for s in waste(changes, events, program.fast) if s.finding.array not in faulty)
        findings |= _merged(notes, ignore)
    return findings


def _roots(candidates: list[Candidate]) -> list[Candidate]:
    """Without those that merely follow from another mistake."""
    explained = {
        (c, buffer) for each in candidates for c in each.explains for buffer in each.buffers
    }
    return [
        each
        for each in candidates
        if not any((each.finding.code, buffer) in explained for buffer in each.buffers)
    ]


def _shared_names(program: Program) -> set[str]:
    """The names that arrays of several handlings bear."""
    arrays = {(b.array, b.handling) for b in program.buffers if b.origin is Origin.HANDLING}
    return {array for array, count in Counter(array for array, _ in arrays).items() if count > 1}


def _merged(
    candidates: Iterable[Candidate], ignore: list[str], shared_names: Collection[str] = ()
) -> dict[Hashable, Finding]:
    groups: dict[Hashable, list[Candidate]] = {}
    arrays: dict[Hashable, str | None] = {}
    for candidate in candidates:
        new = candidate.finding
        array = arrays.setdefault(candidate.role, new.array) if candidate.role else new.array
        # Without a line, only the words tell two findings apart; and a line may hide two things.
        words = new.message if new.site is None or new.code == "unseen" else None
        groups.setdefault((new.code, array, new.file, new.line, words), []).append(candidate)
    return {
        key: _as_one(group, group[0].finding.array in shared_names)
        for key, group in groups.items()
        if not is_silenced(group[0].finding, ignore)
    }


def _as_one(group: list[Candidate], name_is_shared: bool) -> Finding:
    """The first finding, made true of them all."""
    first, findings = group[0].finding, [each.finding for each in group]
    message, cause, fix = first.message, first.cause, first.help
    buffers = {b.handling: b for each in group[::-1] for b in each.buffers[:1]}
    if name_is_shared and buffers:
        which = describe_handlings([buffers[handling] for handling in sorted(buffers)])
        head, name, tail = message.rpartition(repr(first.array))
        message = f"{head}{name} ({which}){tail}" if name else message
    decisive = [each for each in group if each.decisive]
    if first.code in ("stale-ghost", "stale-boundary"):
        # In a loop, the first read is stale from the set-up and the others from the step before.
        causes = Counter[str | None]()
        for each in decisive or group:
            causes[each.finding.cause] += each.finding.count * (each.finding.array == first.array)
        if (usual := max(causes, key=causes.__getitem__)) != cause:
            cause = f"at first, {cause}; later, {usual}"
    if any(each.help != fix for each in findings):
        fix = (decisive or group)[0].general_help or fix
    return replace(
        first,
        message=message,
        cause=cause,
        help=fix,
        count=sum(each.count for each in findings),
        wasted_bytes=sum(each.wasted_bytes for each in findings),
        ops=tuple(dict.fromkeys(number for each in findings for number in each.ops)),
        cause_ops=tuple(dict.fromkeys(number for each in findings for number in each.cause_ops)),
    )


def is_silenced(finding: Finding, ignore: list[str]) -> bool:
    """Whether an entry of `ignore`, or a comment on its line, covers the finding."""
    comment = finding.site and _COMMENT.search(finding.site.text)
    if comment and comment["entries"] is None:
        return True
    entries = (
        ignore + [each.strip() for each in comment["entries"].split(",")] if comment else ignore
    )
    return finding.code in entries or f"{finding.code}:{finding.array}" in entries
