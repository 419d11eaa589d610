"""Checks a program that goes on from earlier calls, as a notebook's cell does.

The earlier calls say which cells are set, and which ghost cells and sides are current. Their own
mistakes are not this program's, so one that has been put right does not show again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import takewhile

from graphdh.ir.checks.finding import Finding, Findings
from graphdh.ir.ops import Bind
from graphdh.ir.program import Program, walk


def check_continuation(program: Program, check: Callable[[Program], Findings]) -> Findings:
    """`check` takes a program that has no `earlier` calls."""
    # It is checked alone as well, since an earlier mistake can be taken for the cause of a new one.
    alone = replace(program, earlier=())
    findings = {_key(finding): finding for finding in check(alone)}

    # The names that it binds first are as the earlier calls left them.
    binds = len(list(takewhile(lambda op: isinstance(op, Bind) and not op.site, program.body)))
    earlier = len(list(walk(program.earlier)))

    def own(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(number - earlier + binds for number in numbers if number >= earlier)

    whole = replace(alone, body=program.earlier + program.body[binds:])
    for finding in check(whole).at_least("warning"):
        ops, causes = own(finding.ops), own(finding.cause_ops)
        counts_earlier_calls = len(ops) < len(finding.ops)
        if (ops or causes) and not (counts_earlier_calls and _key(finding) in findings):
            # `after` would count the earlier kernel calls.
            findings[_key(finding)] = replace(finding, ops=ops, cause_ops=causes, after=None)
    return Findings(findings.values())


def _key(finding: Finding) -> Hashable:
    words = finding.message if finding.severity == "note" else None
    return finding.code, finding.array, finding.file, finding.line, words
