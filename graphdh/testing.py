"""Assertions for users' own test suites."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from graphdh.graph import Graph
from graphdh.ir.checks.unjudged import unjudged
from graphdh.ir.coverage import coverage
from graphdh.ir.ops import Exchange, Transfer
from graphdh.ir.printer import format_op, format_site
from graphdh.ir.program import walk
from graphdh.ir.totals import totals

__all__ = ["assert_clean", "assert_within"]

_SPENDERS = {"transfer_bytes": Transfer, "exchange_bytes": Exchange}


class _Recorded(Protocol):
    def graph(self) -> Graph: ...


def assert_clean(
    recorded: Graph | _Recorded,
    *,
    warnings: bool = False,
    notes: bool = False,
    ignore: Collection[str] = (),
) -> None:
    """Fail with the findings if a graph, trace or handling has an error.

    With `warnings` it fails on those as well, and with `notes` on any finding. It fails too if no
    kernel was called, or if an error may hide behind something that the trace could not see.
    `ignore=["unseen"]` accepts the latter.
    """
    __tracebackhide__ = True
    graph = _graph(recorded)
    findings = graph.check(ignore)
    if failures := findings.at_least("note" if notes else "warning" if warnings else "error"):
        raise AssertionError("\n\n".join(map(str, failures)))
    if doubts := unjudged(graph.program, [ignore] if isinstance(ignore, str) else ignore):
        raise AssertionError("\n\n".join(["the trace cannot be called clean:", *doubts]))


def assert_within(recorded: Graph | _Recorded, **budget: int) -> None:
    """Fail if a total of the report, such as `transfer_bytes`, is over its budget."""
    __tracebackhide__ = True
    program = _graph(recorded).program
    spent = totals(program)
    if not budget or budget.keys() - spent.keys():
        raise TypeError(f"give a budget for some of: {', '.join(spent)}")
    lines = []
    for key, most in budget.items():
        if spent[key] > most:
            lines.append(f"{key} is {spent[key]:,}, over the budget of {most:,}")
            lines += (
                f"  {times:,} × {format_op(op)}"
                + (f" at {format_site(op.site)}" if op.site else "")
                for op, times in walk(program.body)
                if type(op) is _SPENDERS.get(key)
            )
    if lines:
        raise AssertionError("\n".join(lines))


def _graph(recorded: Graph | _Recorded) -> Graph:
    __tracebackhide__ = True
    graph = recorded if isinstance(recorded, Graph) else recorded.graph()
    if coverage(graph.program).is_empty:
        raise AssertionError(
            "no kernel call was recorded that can be checked: make the data handling, and call "
            "the kernels, inside the trace"
        )
    return graph
