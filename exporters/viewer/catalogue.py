"""What the page's ops refer to, as plain data. Whatever recurs is stored once, under a number."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, TypeAlias

import networkx as nx

from graphdh.exporters.picture.style import Appearance
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Operand, Origin
from graphdh.ir.labels import ArrayLabels
from graphdh.ir.printer import format_site
from graphdh.ir.program import Program
from graphdh.ir.region import Region
from graphdh.ir.words import printable

Entry: TypeAlias = dict[str, Any]
"""An object of the page's JSON. model.js reads them."""

_MAX_BOXES = 2000


class _Table:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable, entry: Callable[[], Entry]) -> int:
        number = self._numbers.get(key)
        if number is None:
            self.entries.append(entry())
            number = self._numbers[key] = len(self.entries) - 1
        return number


class Catalogue:
    """Each method gives the number of an entry, which it adds to its table if it is new."""

    def __init__(self, program: Program) -> None:
        self._label = ArrayLabels(program)
        self._arrays, self._kernels, self._footprints = _Table(), _Table(), _Table()
        self._sites, self._looks = _Table(), _Table()
        self._swapped: nx.Graph[int] = nx.Graph()

    def tables(self) -> dict[str, list[Entry]]:
        """An array's `partners` trade buffers with it."""
        for group in nx.connected_components(self._swapped):
            for array in group:
                self._arrays.entries[array]["partners"] = sorted(group - {array})
        return {
            "arrays": self._arrays.entries,
            "kernels": self._kernels.entries,
            "footprints": self._footprints.entries,
            "sites": self._sites.entries,
            "looks": self._looks.entries,
        }

    def array(self, operand: Operand, buffer: Buffer | None = None) -> int:
        """The same for both sides. `buffer` is the one that bears the name."""

        def entry() -> Entry:
            name, label = printable(operand.array), printable(self._label(operand))
            return {
                "name": name,
                "label": label,
                "whose": self._label.where([operand]),
                "sides": [],
            }

        number = self._arrays.number((operand.handling, operand.array), entry)
        known = self._arrays.entries[number]
        if buffer and buffer.side not in known["sides"]:
            known["sides"].append(buffer.side)
            known.update(
                size="×".join(str(len(axis)) for axis in buffer.inner_ranges),
                layout=f"{'×'.join(map(str, buffer.shape + buffer.value_shape))} {buffer.dtype}",
                bytes=buffer.nbytes,
                ghostLayers=buffer.ghost_layers,
                list=buffer.origin is Origin.INDEX_LIST,
            )
        return number

    def name_of(self, array: int) -> str:
        return str(self._arrays.entries[array]["name"])

    def note_swap(self, first: int, second: int) -> None:
        self._swapped.add_edge(first, second)

    def site(self, site: ops.Site | None) -> int | None:
        if site is None:
            return None
        caller = self.site(site.caller)
        return self._sites.number(
            (site, site.function, caller),
            lambda: {
                "place": format_site(site),
                "file": site.file,
                "line": site.line,
                "text": site.statement.text,
                "function": printable(site.function),
                "via": site.via,
                "caller": caller,
            },
        )

    def look(self, appearance: Appearance) -> int:
        return self._looks.number(appearance, appearance._asdict)

    def kernel(self, launch: ops.Launch) -> int:
        kernel = launch.kernel
        points = tuple(point for argument in launch.arguments for point in argument.points)
        accesses = points or kernel.stencil
        fields = tuple(argument.field for argument in launch.arguments)
        return self._kernels.number(
            (kernel.formula, accesses, kernel.operations, fields),
            lambda: {
                "formula": kernel.formula,
                "stencil": [[a.field, a.component, a.offset, a.write] for a in accesses],
                "operations": kernel.operations,
                "fields": fields,
            },
        )

    def footprint(self, effect: ops.Effect, buffer: Buffer) -> int:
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


def _cells(must: Region, may: Region, buffer: Buffer) -> Entry | None:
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
