"""The page: figures, all that was scheduled, a few iterations enlarged, and the small print."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from graphdh.exporters.gantt.canvas import Canvas, fitted, text_width, wrapped
from graphdh.exporters.gantt.panel import LEFT, RIGHT, Panel, appearance, paint
from graphdh.exporters.picture import style
from graphdh.ir.printer import format_bytes
from graphdh.ir.schedule import Placement, Timetable
from graphdh.ir.schedule.summary import basis, coverage, figures

_WIDTH, _MARGIN = 960, 20
_LEGIBLE = 16
"""About how many ops fit side by side with their names."""
_ROOMY, _TIGHT = 38, 20


def chart(table: Timetable, ids: Sequence[int] = ()) -> str:
    """For a numbered program, `ids` may give the bars of each op a `data-op`."""
    canvas = Canvas(_WIDTH)
    _draw_heading(canvas, table)
    if table.placements:
        detail = _detail(table)
        overview = Panel(canvas, table, 0, table.makespan, _TIGHT if detail else _ROOMY, ids)
        _draw(overview, annotated=not detail)
        _draw_memory(canvas, table, overview)
        overview.draw_axis()
        if detail:
            _draw_enlarged(canvas, table, overview, *detail)
        _draw_legend(canvas, table)
    notes = (f"Covers {coverage(table)}.", f"Costs: {basis(table)}.")
    for line in (line for note in notes for line in wrapped(note, _WIDTH - 2 * _MARGIN)):
        canvas.y += 15
        canvas.text(_MARGIN, canvas.y, line, fill=style.FAINT)
    canvas.y += 16
    said = ", ".join(f"{name} {value}" for name, value in figures(table).items())
    return canvas.svg(f"Gantt chart: {said}")


def _draw_heading(canvas: Canvas, table: Timetable) -> None:
    x = float(_WIDTH - RIGHT)
    for name, value in reversed(figures(table).items()):
        canvas.text(x, 24, name, 10, fill=style.FAINT, text_anchor="end")
        canvas.text(x, 41, value, 14, text_anchor="end")
        x -= 90
    title = f"Schedule of {table.title}" if table.title else "Schedule"
    canvas.text(_MARGIN, 27, fitted(title, x - _MARGIN, 17.5), 16, font_weight="bold")
    measured = {each.cost.measured for each in table.placements if each.cost.seconds}
    source = " and ".join(("modelled", "measured")[each] for each in sorted(measured or {False}))
    extent = "whole run" if table.whole else "a window of the run"
    canvas.text(_MARGIN, 43, f"{extent} · {source} times", fill=style.FAINT)
    canvas.y = 60


def _draw(panel: Panel, *, annotated: bool) -> None:
    panel.draw_lanes()
    if annotated:
        panel.draw_critical_path()
        panel.draw_waits()
    panel.draw_bars()
    panel.draw_labels(insist=annotated)


def _draw_memory(canvas: Canvas, table: Timetable, panel: Panel) -> None:
    """The device's memory, stacked on the host's."""
    if not table.peak_bytes:
        return
    height = 28
    canvas.y += height + 5
    floor, ends = canvas.y, [level.time for level in table.memory[1:]] + [table.makespan]
    layers = (
        (style.DEVICE_TINT, style.DEVICE, [level.host + level.device for level in table.memory]),
        (style.HOST_TINT, style.HOST, [level.host for level in table.memory]),
    )
    for tint, line, held in layers[not any(level.device for level in table.memory) :]:
        steps: list[str | float] = []
        for nbytes, end in zip(held, ends, strict=True):
            steps += ("V", floor - height * nbytes / table.peak_bytes, "H", panel.x(end))
        canvas.path("M", LEFT, floor, *steps, "V", floor, "z", fill=tint)
        canvas.path("M", LEFT, steps[1], *steps, stroke=line, stroke_width=0.8)
    for side, y in (("host", floor - 4), ("device", floor - height + 10)):
        if most := max(getattr(level, side) for level in table.memory):
            said = f"{side} {format_bytes(most)}"
            canvas.text(_WIDTH - RIGHT - 4, y, said, 9, fill=style.FAINT, text_anchor="end")
    canvas.text(LEFT - 8, floor - height / 2 + 4, "memory", text_anchor="end")


def _draw_enlarged(
    canvas: Canvas, table: Timetable, overview: Panel, start: float, end: float
) -> None:
    left, right = overview.x(start) - 1, overview.x(end) + 1
    frame = {"y": overview.top - 1, "height": overview.bottom - overview.top + 2}
    canvas.add("rect", x=left, width=right - left, **frame, fill="none", stroke=style.INK)
    top, canvas.y = canvas.y, canvas.y + 24
    funnel = ("M", LEFT, canvas.y, "L", left, top, "H", right, "L", _WIDTH - RIGHT, canvas.y)
    canvas.path(*funnel, fill=style.STRETCH, stroke=style.RULE)
    panel = Panel(canvas, table, start, end, _ROOMY, overview.ids)
    _draw(panel, annotated=True)
    panel.draw_axis()


def _draw_legend(canvas: Canvas, table: Timetable) -> None:
    canvas.y += 20
    x, y = float(_MARGIN), canvas.y - 4

    def explain(meaning: str) -> float:
        canvas.text(x + 23, canvas.y, meaning)
        return x + 23 + text_width(meaning) + 14

    for its in sorted(
        {appearance(each).meaning: appearance(each) for each in table.placements}.values()
    ):
        canvas.add("rect", x=x, y=y - 5, width=18, height=10, **paint(its))
        x = explain(its.meaning)
    canvas.path("M", x, y, "h", 18, stroke=style.INK, stroke_width=2)
    x = explain("critical path")
    if any(each.waits for each in table.placements):
        canvas.path("M", x, y, "h", 18, stroke=style.FAINT, stroke_width=0.8)
        canvas.path("M", x + 18, y, "l", -5, -2.6, "v", 5.2, "z", fill=style.FAINT)
        explain("wait")
    canvas.y += 6


def _detail(table: Timetable) -> tuple[float, float] | None:
    """The time to enlarge: iterations from the middle of the loop that takes longest."""
    if len(table.placements) <= _LEGIBLE:
        return None
    rounds = _main_iterations(table)
    if not rounds or len(rounds[0]) > 4 * _LEGIBLE:
        middle = len(table.placements) // 2 - _LEGIBLE // 2
        chosen = table.placements[middle : middle + _LEGIBLE]
        start, end = chosen[0].start, max(each.end for each in chosen)
    else:
        wanted = min(len(rounds), max(1, min(2, _LEGIBLE // len(rounds[0]))))
        first = (len(rounds) - wanted) // 2
        shown = [each for one in rounds[first : first + wanted] for each in one]
        start, end = min(each.start for each in shown), max(each.end for each in shown)
    return (start, end) if 1e-9 * end < end - start < 0.9 * table.makespan else None


def _main_iterations(table: Timetable) -> Sequence[list[Placement]]:
    by_loop: defaultdict[tuple[int, ...], defaultdict[tuple[int, ...], list[Placement]]]
    by_loop = defaultdict(lambda: defaultdict(list))
    for each in table.placements:
        if each.loops:
            by_loop[each.loops][each.iteration].append(each)

    def weight(loops: tuple[int, ...]) -> float:
        once = next(iter(by_loop[loops].values()))
        return math.prod(table.loop_counts[n] for n in loops) * sum(p.cost.seconds for p in once)

    return list(by_loop[max(by_loop, key=weight)].values()) if by_loop else []
