"""Where everything goes on the page.

Graphviz places the cards and routes the links. It is not told of the sections, since it leads long
links round a cluster rather than through it; their frames are put round the rows here instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from graphdh.exporters.picture.diagram import Diagram, Section

PADDING, _LETTER, _MAX_WIDENING = 9, 6, 200  # in points
_POINTS_PER_INCH = 72


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


def title_height(section: Section) -> int:
    return 2 + 14 * bool(section.title) + 12 * bool(section.mark) + 11 * len(section.lines)


def placed(diagram: Diagram, laid_out: bytes) -> dict[str, dict[str, str]]:
    """The attributes that pin down each card, link and section, and the "page", by id.

    `laid_out` is Graphviz's JSON for the unframed picture, in which every title is a loose node.
    """
    return _Page(diagram, json.loads(laid_out)).attributes()


class _Page:
    def __init__(self, diagram: Diagram, graph: Mapping[str, Any]) -> None:
        self._diagram, self._ids = diagram, diagram.ids
        self._boxes = {node["name"]: _box(node) for node in graph["objects"] if "pos" in node}
        self._routes = {
            edge["id"]: {key: edge[key] for key in ("pos", "lp") if key in edge}
            for edge in graph.get("edges", ())
            if edge.get("id")
        }
        self._splines = [_points(route["pos"]) for route in self._routes.values()]

    def attributes(self) -> dict[str, dict[str, str]]:
        left, right = self._sides()
        frames: dict[Section, Box] = {}
        bottom, top = self._extent(self._diagram.whole, left, right, frames)
        # A title reads best at the left, which is worth a somewhat wider page.
        wanted = (self._room_for_title(section, frame) for section, frame in frames.items())
        extra = max((room for room in wanted if room <= _MAX_WIDENING), default=0)
        found = dict(self._routes)
        for card in self._diagram.captions:
            box = self._boxes[self._ids[card]]
            found[self._ids[card]] = {"pos": _pair(sum(box[::2]) / 2, sum(box[1::2]) / 2)}
        for section, frame in frames.items():
            wider = frame._replace(left=frame.left - extra)
            found[self._ids[section]] = _framed(wider, *self._title_at(section, wider))
        (width, heading), (_, legend) = self._size("whole"), self._size("page")
        whole = Box(left - extra, bottom, right, top + PADDING + heading)
        page = whole._replace(bottom=bottom - PADDING - legend)
        found["whole"] = _framed(whole, whole.left + width / 2, whole.top - heading / 2)
        found["page"] = _framed(page, (left - extra + right) / 2, page.bottom + legend / 2)
        return found

    def _sides(self) -> tuple[float, float]:
        """The page's left and right. Centres the top row if no link holds it in place."""
        rows = [[self._ids[card] for card in row] for row in self._diagram.whole.rows()]
        linked = {self._ids[end] for link in self._diagram.links for end in (link.tail, link.head)}
        loose = rows.pop(0) if len(rows) > 1 and linked.isdisjoint(rows[0]) else []
        xs = [x for spline in self._splines for x, _ in spline]
        xs += (x for row in rows for card in row for x in self._boxes[card][::2])
        for link in self._diagram.links:
            for x, _ in _points(self._routes[self._ids[link]].get("lp", "")):
                xs.append(x + _LETTER * len(link.label) / 2)
        middle = (min(xs, default=0) + max(xs, default=0)) / 2
        xs += self._centre(loose, middle)
        texts = (box.right - box.left for name, box in self._boxes.items() if "title" in name)
        inset = PADDING * (1 + _depth(self._diagram.whole))
        half = max(max(xs, default=0) - middle, max(texts) / 2 - PADDING) + inset
        return middle - half, middle + half

    def _centre(self, row: list[str], middle: float) -> Iterator[float]:
        """Gives the cards' new right edges."""
        widths = [self._boxes[card].right - self._boxes[card].left for card in row]
        x = middle - (sum(widths) + 2 * PADDING * (len(row) - 1)) / 2
        for card, width in zip(row, widths, strict=True):
            self._boxes[card] = self._boxes[card]._replace(left=x, right=x + width)
            yield x + width
            x += width + 2 * PADDING

    def _extent(
        self, section: Section, left: float, right: float, frames: dict[Section, Box]
    ) -> tuple[float, float]:
        """The bottom and top of a section's contents. Adds the frames of those inside it."""
        ys: list[float] = []
        for part in section.parts:
            if isinstance(part, Section):
                bottom, top = self._extent(part, left + PADDING, right - PADDING, frames)
                frames[part] = Box(
                    left, bottom - PADDING, right, top + PADDING + title_height(part)
                )
                ys += frames[part][1::2]
            else:
                ys += (y for card in part for y in self._boxes[self._ids[card]][1::2])
        return min(ys, default=0), max(ys, default=0)

    def _room_for_title(self, section: Section, frame: Box) -> float:
        """How much further left the frame must reach for its title to end before the first link."""
        end = frame.left + self._size(self._ids[section])[0] + 2 * PADDING
        return max(end - min(self._crossings(section, frame), default=end), 0)

    def _title_at(self, section: Section, frame: Box) -> tuple[float, float]:
        """The middle of the first gap between the links that is wide enough."""
        width, _ = self._size(self._ids[section])
        x = frame.left + PADDING
        for crossing in sorted(self._crossings(section, frame)):
            if x - PADDING / 2 < crossing < x + width + PADDING / 2:
                x = crossing + PADDING
        x = x if x + width < frame.right else frame.left + PADDING
        return x + width / 2, frame.top - (PADDING + title_height(section)) / 2

    def _crossings(self, section: Section, frame: Box) -> Iterator[float]:
        """Where links pass the frame's title line, taking each spline for its control polygon."""
        for y in (frame.top - PADDING, frame.top - title_height(section)):
            for (x0, y0), (x1, y1) in (leg for points in self._splines for leg in pairwise(points)):
                if min(y0, y1) <= y < max(y0, y1):
                    yield x0 + (x1 - x0) * (y - y0) / (y1 - y0)

    def _size(self, owner: str) -> tuple[float, float]:
        box = self._boxes[f"title_of_{owner}"]
        return box.right - box.left, box.top - box.bottom


def _box(node: Mapping[str, str]) -> Box:
    ((x, y),) = _points(node["pos"])
    across, up = (float(node[key]) * _POINTS_PER_INCH / 2 for key in ("width", "height"))
    return Box(x - across, y - up, x + across, y + up)


def _points(pos: str) -> list[tuple[float, float]]:
    """Without the tip of a spline's arrow, which is marked with a letter and stands out of turn."""
    pairs = (point.split(",") for point in re.sub(r"\b[se],\S+", "", pos).split())
    return [(float(x), float(y)) for x, y in pairs]


def _pair(x: float, y: float) -> str:
    return f"{x:.2f},{y:.2f}"


def _framed(box: Box, x: float, y: float) -> dict[str, str]:
    return {"bb": f"{_pair(*box[:2])},{_pair(*box[2:])}", "lp": _pair(x, y)}


def _depth(section: Section) -> int:
    return max((1 + _depth(p) for p in section.parts if isinstance(p, Section)), default=0)
