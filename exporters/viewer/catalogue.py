"""What the page knows of ops, arrays and kernels, as plain data. Whatever recurs is stored once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

import networkx as nx

from graphdh.exporters.picture.cards import Card
from graphdh.exporters.picture.diagram import Diagram, Section
from graphdh.ir import ops, rates
from graphdh.ir.buffer import Buffer, Operand, Origin
from graphdh.ir.dataflow import Graph, Kind
from graphdh.ir.dataflow.attributes import array_label
from graphdh.ir.printer import format_scalar, format_site
from graphdh.ir.region import Region
from graphdh.ir.renaming import renamed
from graphdh.ir.resolve import Names
from graphdh.ir.words import printable

_MAX_BOXES = 2000


class _Table:
    def __init__(self) -> None:
        self.entries: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable, entry: Callable[[], Any]) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.entries)
            self.entries.append(entry())
        return self._numbers[key]


class Catalogue:
    def __init__(self) -> None:
        self._arrays, self._kernels, self._footprints = _Table(), _Table(), _Table()
        self._swapped: nx.Graph[int] = nx.Graph()

    def view(self, diagram: Diagram) -> dict[str, object]:
        """One picture's cards, links, loops and ops, numbered as in its SVG."""
        number = {card: index for index, card in enumerate(diagram.captions)}
        card_of = {index: number[card] for card in number for index in card.ops}
        names, sources, described = Names(), _sources(diagram.graph), []
        for index in range(len(card_of)):
            op = self._op(diagram.graph.nodes[f"op{index}"], names)
            described.append(
                op | {"card": card_of[index], "sources": sorted(sources[f"op{index}"])}
            )
        links = [
            {
                "tail": number[link.tail],
                "head": number[link.head],
                "arrays": [self._array(arrow.name) for arrow in link.arrows],
            }
            for link in diagram.links
        ]
        cards = [
            {"kind": card.kind, "title": caption.title, "ops": card.ops}
            for card, caption in diagram.captions.items()
        ]
        loops = [_loop(each, number) for each in diagram.whole.sections() if each.loop is not None]
        return {"cards": cards, "links": links, "loops": loops, "ops": described}

    def tables(self) -> dict[str, object]:
        """What the views refer to by number. An array's `partners` trade buffers with it."""
        for group in nx.connected_components(self._swapped):
            for array in group:
                self._arrays.entries[array]["partners"] = sorted(group - {array})
        tables = {"arrays": self._arrays, "kernels": self._kernels, "footprints": self._footprints}
        return {name: table.entries for name, table in tables.items()}

    def _op(self, node: dict[str, Any], names: Names) -> dict[str, object]:
        op: ops.Op = node["op"]
        uses = [(e, names[e.operand]) for e in op.effects]
        names.apply(op)
        arrays = [self._array(e.operand, buffer) for e, buffer in uses]
        arrays += (self._array(name, names.buffers.get(name)) for name in renamed(op))
        if isinstance(op, ops.Swap):
            self._swapped.add_edge(*arrays)
        fields = [a.field for a in op.arguments] if isinstance(op, ops.Launch) else None
        described = {
            **{key: node[key] for key in ("kind", "side", "count", "bytes", "seconds", "peers")},
            "label": printable(node["label"]),
            "site": op.site and [format_site(op.site), op.site.text, op.site.file, op.site.via],
            "scalars": [f"{name} = {format_scalar(value)}" for name, value in op.scalars],
            "unseen": op.unseen,
            "byteRate": rates.bytes_per_second(op),
            "cellRate": rates.updates_per_second(op),
            "arrays": arrays,
            "footprints": [self._footprint(effect, buffer) for effect, buffer in uses],
            "fields": fields,
        }
        if isinstance(op, ops.Launch):
            described.update(kernel=self._kernel(op), visits=op.visits or None)
        return {key: value for key, value in described.items() if value is not None}

    def _array(self, operand: Operand, buffer: Buffer | None = None) -> int:
        key = operand.handling, operand.array
        number = self._arrays.number(
            key, lambda: {"name": printable(array_label(operand)), "sides": []}
        )
        entry = self._arrays.entries[number]
        if buffer and buffer.side not in entry["sides"]:
            entry["sides"].append(buffer.side)
            entry.update(
                layout=f"{'×'.join(map(str, buffer.shape + buffer.value_shape))} {buffer.dtype}",
                bytes=buffer.nbytes,
                ghostLayers=buffer.ghost_layers,
                list=buffer.origin is Origin.INDEX_LIST,
            )
        return number

    def _kernel(self, launch: ops.Launch) -> int:
        kernel = launch.kernel
        points = tuple(point for argument in launch.arguments for point in argument.points)
        accesses = points or kernel.stencil

        def entry() -> dict[str, object]:
            stencil = [[a.field, a.component, a.offset, a.write] for a in accesses]
            return {"formula": kernel.formula, "stencil": stencil, "operations": kernel.operations}

        return self._kernels.number((kernel.formula, accesses, kernel.operations), entry)

    def _footprint(self, effect: ops.Effect, buffer: Buffer) -> int:
        regions = effect.must_read, effect.may_read, effect.must_write, effect.may_write
        return self._footprints.number(
            (regions, buffer.side, buffer.shape, buffer.ghost_layers),
            lambda: {
                "side": buffer.side,
                "shape": buffer.shape,
                "ghostLayers": buffer.ghost_layers,
                "read": _cells(effect.must_read, effect.may_read, buffer),
                "write": _cells(effect.must_write, effect.may_write, buffer),
            },
        )


def _cells(must: Region, may: Region, buffer: Buffer) -> dict[str, object] | None:
    """`boxes` are of the first two axes, through the middle of any others; None if too many."""
    if not may:
        return None
    middle = [n // 2 for n in buffer.shape[2:]]
    section = Region.box(*map(range, buffer.shape[:2]), *(range(at, at + 1) for at in middle))
    found = islice((may.projected() & section).boxes(), _MAX_BOXES + 1)
    boxes = [[edge for axis in box[:2] for edge in (axis.start, axis.stop)] for box in found]
    bounds = ", ".join(f"{axis.start}:{axis.stop}" for axis in may.bounds()[1:])
    return {
        "values": may.size,
        "certain": must is may,
        "bounds": f"[{bounds}]",
        "boxes": boxes if len(boxes) <= _MAX_BOXES else None,
    }


def _sources(graph: Graph) -> dict[str, set[int]]:
    """For each op node, the ops whose values it reads."""
    sources = defaultdict(set)
    for data, reader, edge in graph.edges(data=True):
        if edge["kind"] == Kind.READ_AFTER_WRITE and (writer := data.partition(".")[0]) != data:
            sources[reader].add(graph.nodes[writer]["index"])
    return sources


def _loop(section: Section, number: dict[Card, int]) -> dict[str, object]:
    """A loop's cards have consecutive numbers."""
    cards = [number[card] for row in section.rows() for card in row]
    return {"id": section.loop, "title": section.title, "first": cards[0], "last": cards[-1]}
