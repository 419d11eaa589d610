"""One stretch of time: its lanes, bars, waits and axis."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphdh.exporters.gantt.canvas import Canvas, fitted, text_width
from graphdh.exporters.picture import style
from graphdh.exporters.picture.cards import Card
from graphdh.exporters.picture.style import Appearance
from graphdh.ir.ops import Transfer
from graphdh.ir.printer import format_seconds, format_site
from graphdh.ir.schedule import Engine, Lane, Placement, Timetable

LEFT, RIGHT = 92, 24
_UNITS = (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0))
_OUTLINED, _NAMED = 2.5, 48
"""The widths from which a bar gets an outline, and a name in an overview."""


def appearance(placement: Placement) -> Appearance:
    """The pictures' appearance for the same op."""
    side = "device" if placement.lane.engine is Engine.STREAM else "host"
    return style.appearance(Card(placement.kind, side))


class Panel:
    """The lanes from `start` to `end`, at the canvas's current height."""

    def __init__(
        self,
        canvas: Canvas,
        table: Timetable,
        start: float,
        end: float,
        pitch: float,
        ids: Sequence[int],
    ) -> None:
        self.ids = ids
        self._canvas, self._table, self._pitch = canvas, table, pitch
        self._start, self._end = start, end if end > start else start + 1e-6
        self._bar = round(pitch * 0.3) * 2
        self._shown = [p for p in table.placements if self._holds(p)]
        lanes = sorted({each.lane for each in self._shown}, key=table.lanes.index)
        self._rows = {lane: canvas.y + row * pitch for row, lane in enumerate(lanes)}
        self.top, self.bottom = canvas.y, canvas.y + len(self._rows) * pitch
        canvas.y = self.bottom

    def x(self, time: float) -> float:
        share = (time - self._start) / (self._end - self._start)
        return LEFT + min(max(share, 0.0), 1.0) * (self._canvas.width - LEFT - RIGHT)

    def draw_lanes(self) -> None:
        canvas, width = self._canvas, self._canvas.width - LEFT - RIGHT
        for lane, top in self._rows.items():
            size = {"width": width, "height": self._pitch - 2}
            canvas.add("rect", x=LEFT, y=top + 1, **size, fill=style.STRETCH)
            canvas.text(LEFT - 8, self._middle(lane) + 4, str(lane), text_anchor="end")
        for time, _ in self._ticks():
            canvas.path(
                "M", self.x(time), self.top, "V", self.bottom, stroke=style.RULE, stroke_width=0.5
            )

    def draw_axis(self) -> None:
        canvas, y = self._canvas, self._canvas.y + 2
        canvas.path("M", LEFT, y, "H", self.x(self._end), stroke=style.FAINT)
        for time, label in self._ticks():
            canvas.path("M", self.x(time), y, "v", 4, stroke=style.FAINT)
            canvas.text(self.x(time), y + 16, label, 10, fill=style.FAINT, text_anchor="middle")
        unit = f"time, {self._unit()[0]}"
        canvas.text(LEFT - 22, y + 16, unit, 10, fill=style.FAINT, text_anchor="end")
        canvas.y = y + 20

    def draw_bars(self) -> None:
        slivers: defaultdict[tuple[str, int | None], list[str | float]] = defaultdict(list)
        for each in self._shown:
            left, right, its = self.x(each.start), self.x(each.end), appearance(each)
            top = self._middle(each.lane) - self._bar / 2
            op = self.ids[each.op.number] if self.ids and each.op.number is not None else None
            if right - left >= _OUTLINED:
                box = {"x": left + 0.4, "y": top, "width": right - left - 0.8, "height": self._bar}
                self._canvas.add("rect", _tip(each), **box, **paint(its), data_op=op)
            else:  # one path for each colour, in which thousands blend to their true density
                width = right - left if len(self._shown) > 200 else max(right - left, 1.0)
                slivers[its.outline, op] += (
                    "M",
                    left,
                    top,
                    "h",
                    width,
                    "v",
                    self._bar,
                    "H",
                    left,
                    "z",
                )
        for (colour, op), steps in slivers.items():
            self._canvas.path(*steps, fill=colour, data_op=op)

    def draw_labels(self, *, insist: bool) -> None:
        """Inside each wide bar. With `insist`, else in the idle time after it, or shortened."""
        for lane in self._rows:
            own = [each for each in self._shown if each.lane == lane]
            for each, idle_until in zip(own, [p.start for p in own[1:]] + [self._end], strict=True):
                if insist or self.x(each.end) - self.x(each.start) >= _NAMED:
                    self._draw_label(each, idle_until if insist else each.end)

    def _draw_label(self, each: Placement, idle_until: float) -> None:
        left, right, y = self.x(each.start), self.x(each.end), self._middle(each.lane) + 3.5
        name = each.name.removeprefix(f"{each.lane} " * isinstance(each.op, Transfer))
        room, short = right - left - 6, each.part or name
        if room < text_width(short, 10) <= self.x(idle_until) - right - 14:
            self._canvas.text(right + 5, y, short, 10, fill=style.FAINT)
        elif text := name if text_width(name, 10) <= room else fitted(short, room, 10):
            middle = (left + right) / 2
            self._canvas.text(middle, y, text, 10, fill=appearance(each).ink, text_anchor="middle")

    def draw_critical_path(self) -> None:
        steps: list[str | float] = []
        for each in filter(self._holds, self._table.critical_path):
            y = self._middle(each.lane) + self._bar / 2 + 3
            steps += ("M", self.x(each.start), y, "H", self.x(each.end))
        if steps:
            self._canvas.path(*steps, stroke=style.INK, stroke_width=2)

    def draw_waits(self) -> None:
        for each in self._shown:
            for earlier in (self._table.placements[position] for position in each.waits):
                if self._holds(earlier) and self._start <= each.start:
                    self._draw_wait(earlier, each)

    def _draw_wait(self, earlier: Placement, later: Placement) -> None:
        down = math.copysign(1, self._rows[later.lane] - self._rows[earlier.lane])
        y0 = self._middle(earlier.lane) + down * self._bar / 2
        y1 = self._middle(later.lane) - down * self._bar / 2
        x0, x1 = self.x(earlier.end), self.x(later.start)
        neck = y1 - 5 * down
        curve = ("C", x0, (y0 + neck) / 2, x1, (y0 + neck) / 2, x1, neck)
        self._canvas.path("M", x0, y0, *curve, stroke=style.FAINT, stroke_width=0.8)
        self._canvas.path("M", x1, y1, "l", -2.6, -5 * down, "h", 5.2, "z", fill=style.FAINT)

    def _holds(self, each: Placement) -> bool:
        if each.start == each.end:
            return self._start <= each.start <= self._end
        return each.start < self._end and each.end > self._start

    def _middle(self, lane: Lane) -> float:
        return self._rows[lane] + self._pitch / 2

    def _unit(self) -> tuple[str, float]:
        return next(
            (unit for unit in _UNITS if (self._table.makespan or self._end) < 2000 * unit[1]),
            _UNITS[-1],
        )

    def _ticks(self) -> Iterator[tuple[float, str]]:
        size = self._unit()[1]
        first, last = self._start / size, self._end / size
        exponent = math.floor(math.log10((last - first) / 10))
        step = next(
            n * 10.0**exponent for n in (1, 2, 5, 10) if n * 10.0**exponent * 10 > last - first
        )
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        for number in range(math.ceil(first / step), math.floor(last / step + 1e-9) + 1):
            yield number * step * size, f"{number * step:,.{decimals}f}"


def paint(its: Appearance) -> dict[str, object]:
    dashes = {"stroke_dasharray": "3 2"} if its.dashed else {}
    return {"fill": its.fill, "stroke": its.outline, "stroke_width": 0.8, **dashes}


def _tip(each: Placement) -> str:
    where = f", {format_site(each.op.site)}" if each.op.site else ""
    took = format_seconds(each.end - each.start)
    source = "measured" if each.cost.measured else "modelled"
    return f"{each.name}{where}: {took} from {format_seconds(each.start)}, {source}"
