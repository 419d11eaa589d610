"""A schedule in the Trace Event format's object form, for ui.perfetto.dev and chrome://tracing.

A rank is a process, a lane is a thread, a placement is a slice and a wait is a flow.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TypeAlias

from graphdh.ir.printer import format_site
from graphdh.ir.program import Program
from graphdh.ir.rates import moved_bytes
from graphdh.ir.schedule import Placement, Timetable, timetable
from graphdh.ir.schedule.summary import basis, coverage, figures

Event: TypeAlias = dict[str, object]


def export(program: Program) -> str:
    return trace_events([timetable(each) for each in (program, *program.ranks)])


def trace_events(ranks: Sequence[Timetable]) -> str:
    """One event a line. `otherData` has rank 0's figures, and each process's labels its own."""
    # One counter for every id: viewers take a thread's number for unique among all processes.
    ids = count(1)
    events = [
        event
        for rank, table in enumerate(ranks)
        for event in _process(table, f"rank {rank}" if len(ranks) > 1 else table.title, ids)
    ]
    about = {**figures(ranks[0]), "covers": coverage(ranks[0]), "costs": basis(ranks[0])}
    lines = ",\n".join(json.dumps(event, allow_nan=False) for event in events)
    rest = f'"displayTimeUnit": "ns", "otherData": {json.dumps(about)}'
    return f'{{"traceEvents": [\n{lines}\n], {rest}}}\n'


def _process(table: Timetable, name: str, ids: Iterator[int]) -> Iterator[Event]:
    pid = next(ids)
    process = {"pid": pid, "tid": pid}
    threads = {lane: {"pid": pid, "tid": next(ids)} for lane in table.lanes}
    yield _metadata(process, "process_name", name=name or "schedule")
    yield _metadata(process, "process_sort_index", sort_index=pid)
    yield _metadata(process, "process_labels", labels=f"{coverage(table)}; {basis(table)}")
    for lane, thread in threads.items():
        yield _metadata(thread, "thread_name", name=str(lane))
        yield _metadata(thread, "thread_sort_index", sort_index=thread["tid"])
    for time, host, device in table.memory:
        held = {"host bytes": host, "device bytes": device}
        yield {"ph": "C", "name": "memory", **process, "ts": _ticks(time) / 1000, "args": held}

    critical = {each.recorded for each in table.critical_path}
    spans = _spans(table)
    for each, (start, end) in zip(table.placements, spans, strict=True):
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        about = {"name": each.name, "cat": each.kind, **threads[each.lane], **times}
        yield {"ph": "X", **about, "args": _arguments(each, each.recorded in critical)}
    for later, each in enumerate(table.placements):
        for earlier in each.waits:
            # A flow binds to the slice around its time, so both ends lie within their slices.
            flow = {"name": "wait", "cat": "wait", "id": next(ids)}
            source = threads[table.placements[earlier].lane]
            yield {"ph": "s", **flow, **source, "ts": (spans[earlier][1] - 1) / 1000}
            yield {
                "ph": "f",
                "bp": "e",
                **flow,
                **threads[each.lane],
                "ts": (spans[later][0] + 1) / 1000,
            }


def _spans(table: Timetable) -> list[tuple[int, int]]:
    """Start and end in nanoseconds. An op that takes no time gets two, to have an inside."""
    spans: list[tuple[int, int]] = []
    free = dict.fromkeys(table.lanes, 0)
    for each in table.placements:
        start = max(_ticks(each.start), free[each.lane], *(spans[n][1] for n in each.waits))
        free[each.lane] = max(_ticks(each.end), start + 2)
        spans.append((start, free[each.lane]))
    return spans


def _ticks(seconds: float) -> int:
    return round(seconds * 1e9)


def _metadata(of: dict[str, int], what: str, **values: object) -> Event:
    return {"ph": "M", "name": what, **of, "args": values}


def _arguments(each: Placement, critical: bool) -> dict[str, object]:
    known = {
        "cost": "measured" if each.cost.measured else "modelled",
        "critical": critical,
        "source": each.op.site and format_site(each.op.site),
        "bytes": moved_bytes(each.op),
        "iteration": ", ".join(map(str, each.iteration)) or None,
    }
    return {name: value for name, value in known.items() if value is not None}
