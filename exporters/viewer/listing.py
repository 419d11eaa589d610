"""A program's ops as the page lists them.

Rolling leaves copies of a call: in a loop, in its remainder, and in each unrolled iteration. Ops of
one card that a reader could not tell apart are one entry, with their counts and times added up.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from graphdh.exporters.picture.diagram import Diagram
from graphdh.exporters.viewer.catalogue import Catalogue, Entry
from graphdh.ir import ops, rates
from graphdh.ir.buffer import Buffer
from graphdh.ir.dataflow.attributes import describe, kind_and_verb, named_in_label
from graphdh.ir.printer import format_scalar
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renamed
from graphdh.ir.resolve import Names
from graphdh.ir.words import printable


class Listing:
    def __init__(self, program: Program, diagram: Diagram, catalogue: Catalogue) -> None:
        self._catalogue, self._names = catalogue, Names()
        self.entries: list[Entry] = []
        self.ids: list[int] = []
        """For each position in the program, the number of its entry."""
        card_of = {at: number for number, card in enumerate(diagram.captions) for at in card.ops}
        known: dict[Hashable, int] = {}
        for position, (op, count) in enumerate(walk(program.body)):
            entry = {"card": card_of[position], **self._described(op)}
            number = known.setdefault(tuple(entry.items()), len(self.entries))
            if number == len(self.entries):
                self.entries.append({key: v for key, v in entry.items() if v is not None})
            self.ids.append(number)
            _add(self.entries[number], op, count)
            self._names.apply(op)
        self._link(diagram)

    def of(self, positions: Iterable[int]) -> list[int]:
        """The entries of these ops, each once."""
        return list(dict.fromkeys(self.ids[position] for position in positions))

    def lead_back(self, program: Program, recorded: Listing) -> None:
        """Give each entry of an optimised program the `origins` that it has in the recorded one."""
        for number, (op, _) in zip(self.ids, walk(program.body), strict=True):
            if op.number is not None:
                _include(self.entries[number], "origins", recorded.ids[op.number])

    def _described(self, op: ops.Op) -> Entry:
        """All that tells one entry from another."""
        catalogue, names, said = self._catalogue, self._names, describe(op)
        buffers = [names[effect.operand] for effect in op.effects]
        # A call that was bound to a buffer acts on whichever array has that buffer now.
        arrays = [catalogue.array(names.name_of(each) or each, each) for each in buffers]
        arrays += (catalogue.array(name, _new_buffer(op)) for name in renamed(op))
        if isinstance(op, ops.Swap):
            catalogue.note_swap(*arrays)
        label = kind_and_verb(op)[1]
        if named_in_label(op):
            label += f" {', '.join(dict.fromkeys(map(catalogue.name_of, arrays)))}"
        launch = op if isinstance(op, ops.Launch) else None
        return {
            "label": printable(label),
            "kind": said["kind"],
            "side": said["side"],
            "bytes": said["bytes"],
            "peers": said["peers"],
            "site": catalogue.site(op.site),
            "unseen": op.unseen,
            "arrays": tuple(arrays),
            "footprints": tuple(map(catalogue.footprint, op.effects, buffers)),
            "kernel": launch and catalogue.kernel(launch),
            "visits": launch and launch.visits,
        }

    def _link(self, diagram: Diagram) -> None:
        """Give each entry the `sources` whose values it reads."""
        for writer, reader in diagram.reads:
            _include(self.entries[self.ids[reader]], "sources", self.ids[writer])


def _new_buffer(op: ops.Op) -> Buffer | None:
    return op.buffer if isinstance(op, ops.Allocate | ops.Bind) else None


def _add(entry: Entry, op: ops.Op, count: int) -> None:
    """Count one more op of an entry. Its `seconds`, and what it did in them, are totals."""
    entry["count"] = entry.get("count", 0) + count
    if op.seconds:
        per_second = 1, rates.bytes_per_second(op), rates.updates_per_second(op)
        for key, rate in zip(("seconds", "moved", "cells"), per_second, strict=True):
            entry[key] = entry.get(key, 0) + (rate or 0) * op.seconds * count
        entry["timed"] = entry.get("timed", 0) + count
    for name, value in op.scalars:
        _include(entry, "scalars", f"{name} = {format_scalar(value)}")
    if isinstance(op, ops.HostCall) and op.file:
        _include(entry, "files", printable(op.file))


def _include(entry: Entry, key: str, value: object) -> None:
    if value not in entry.setdefault(key, []):
        entry[key].append(value)
