"""What every output says of a timetable: its figures, what they cover and where costs came from."""

from __future__ import annotations

from collections.abc import Iterator

from graphdh.ir.ops import View
from graphdh.ir.printer import format_bytes, format_seconds
from graphdh.ir.schedule.machine import Engine
from graphdh.ir.schedule.placements import Timetable
from graphdh.ir.words import counted, printable

_LISTED = 12


def figures(table: Timetable) -> dict[str, str]:
    return {
        "makespan": format_seconds(table.makespan),
        "lower bound": format_seconds(table.lower_bound),
        "critical path": format_seconds(table.critical_seconds),
        "one by one": format_seconds(table.serial_seconds),
        "peak memory": format_bytes(table.peak_bytes),
    }


def coverage(table: Timetable) -> str:
    placed = len(table.placements)
    if table.whole:
        return f"the whole run, {counted(placed, 'op')}"
    return (
        f"{placed:,} of {table.executions:,} ops, with long loops cut short; "
        f"the whole run is estimated at {format_seconds(table.estimate)}"
    )


def basis(table: Timetable) -> str:
    timed = [each for each in table.placements if not isinstance(each.op, View)]
    modelled = [each for each in timed if not each.cost.measured]
    if timed and not modelled:
        return "measured times"
    engines = {each.lane.engine for each in modelled}
    rates = ", ".join(_rates(table, engines))
    model = f"machine model ({rates})" if rates else "machine model"
    if len(modelled) < len(timed):
        return f"measured times; for {len(modelled):,} ops without one, the {model}"
    return model + ("; the device was simulated" if table.simulated else "")


def format_timetable(table: Timetable) -> str:
    rows = {**figures(table), "covers": coverage(table), "costs": basis(table)}
    lines = [f"{name:14}{text}" for name, text in rows.items()]
    if table.placements:
        lines += ["", *_lane_lines(table), "", *_placement_lines(table)]
    return "\n".join(lines)


def _rates(table: Timetable, engines: set[Engine]) -> Iterator[str]:
    users = {
        "host": {Engine.HOST},
        "device": {Engine.STREAM},
        "link": {Engine.UPLOAD, Engine.DOWNLOAD},
        "network": {Engine.NETWORK},
    }
    for part in (part for part, its in users.items() if its & engines):
        latency, bandwidth = (getattr(table.model, f"{part}_{x}") for x in ("latency", "bandwidth"))
        yield f"{part} {format_seconds(latency)} + {format_bytes(bandwidth)}/s"


def _lane_lines(table: Timetable) -> Iterator[str]:
    yield f"{'lane':10}{'ops':>8}{'busy':>7}"
    for lane in table.lanes:
        times = [each.end - each.start for each in table.placements if each.lane == lane]
        yield f"{lane!s:10}{len(times):8,}{sum(times) / (table.makespan or 1):7.0%}"


def _placement_lines(table: Timetable) -> Iterator[str]:
    yield f"{'#':>3}{'start':>10}{'takes':>10}  {'lane':10}op"
    for number, each in enumerate(table.placements[:_LISTED]):
        start, takes = format_seconds(each.start), format_seconds(each.end - each.start)
        after = f", after #{', #'.join(map(str, each.waits))}" if each.waits else ""
        yield f"{number:3}{start:>10}{takes:>10}  {each.lane!s:10}{printable(each.name)}{after}"
    if len(table.placements) > _LISTED:
        yield f"    and {len(table.placements) - _LISTED:,} more"
