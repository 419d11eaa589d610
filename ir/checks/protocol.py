"""What a check is. A new one is a file like this, and a line in `run.CHECKS`:

@reports(errors=["empty-sweep"])
def empty_sweep(events, history):
    for event in events:
        if isinstance(event.op, Launch) and not event.op.visits:
            yield Candidate(event.finding("empty-sweep", None, "the kernel visits no cell"))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.finding import SEVERITIES, Finding, Severity
from graphdh.ir.checks.history import History


@dataclass(frozen=True)
class Candidate:
    """A finding at one event. Those of one code, array and line are reported as one."""

    finding: Finding
    buffers: tuple[Buffer, ...] = ()
    explains: tuple[str, ...] = ()
    """The codes that this mistake brings on for the same buffers, and that go unreported."""
    suspicious: bool = False
    """For a note: whether it may well be a mistake, so that advice on waste would mislead."""
    general_help: str | None = None
    """What to advise instead if the line also fails in ways that the finding's help won't cure."""
    decisive: bool = False
    """Whether `general_help` cures those too, and so goes before theirs."""
    role: Hashable = None
    """Findings with the same `History.role` are one, under the name of the first one's array."""


Search: TypeAlias = Callable[[Sequence[Event], History], Iterable[Candidate]]


@dataclass(frozen=True)
class Check:
    """A search through a program's events, with the codes that it may report."""

    search: Search
    severities: Mapping[str, Severity]
    """For each code."""

    def __call__(self, events: Sequence[Event], history: History) -> Iterator[Candidate]:
        for each in self.search(events, history):
            severity = self.severities.get(each.finding.code)
            if severity is None:
                raise ValueError(f"a check reports {each.finding.code!r} without declaring it")
            yield replace(each, finding=replace(each.finding, severity=severity))


def reports(
    *, errors: Iterable[str] = (), warnings: Iterable[str] = (), notes: Iterable[str] = ()
) -> Callable[[Search], Check]:
    """Make a function a check. The codes can then be ignored, and set each finding's severity."""
    groups = zip(SEVERITIES, (errors, warnings, notes), strict=True)
    severities = {code: severity for severity, codes in groups for code in codes}
    return lambda search: Check(search, severities)
