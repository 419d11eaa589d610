"""The words on a card, on a loop's frame and under the title."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from graphdh.exporters.picture.cards import ARRAYS, FOLD, QUIET, Card
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.dataflow import Graph
from graphdh.ir.dataflow.attributes import array_label
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.program import Program
from graphdh.ir.totals import counts
from graphdh.ir.words import counted, printable

_MAX_CHARACTERS = 48
_MAX_ARRAYS = 12


class Caption(NamedTuple):
    title: str
    lines: tuple[str, ...] = ()
    table: tuple[tuple[str, ...], ...] = ()


def caption(graph: Graph, card: Card) -> Caption:
    nodes = [graph.nodes[f"op{index}"] for index in card.ops]
    if not nodes:
        return Caption(legible(card.array))
    if card.kind == ARRAYS:
        return Caption("allocate", table=_array_table([node["op"].buffer for node in nodes]))
    if card.kind == QUIET:
        kinds = Counter[str]()
        for node in nodes:
            kind = _QUIET_KINDS.get(node["kind"], node["kind"])
            if kind == "view" and node["op"].held:
                kind = "kept view"
            kinds[kind] += node["count"] // card.count
        return Caption("bookkeeping", tuple(counted(n, kind) for kind, n in kinds.items()))
    if card.kind == FOLD:
        kinds = Counter(node["kind"] for node in nodes)
        parts = [counted(n, kind) for kind, n in kinds.most_common()]
        lines = [", ".join(parts[start : start + 3]) for start in range(0, len(parts), 3)]
        if (calls := sum(node["count"] for node in nodes) // card.count) > len(nodes):
            lines.append(f"with loops: {counted(calls, 'call')}")
        return Caption(f"{counted(len(nodes), 'op')}, folded", (*lines, *_sites(nodes)))
    facts, sites = list(_facts(nodes)), _sites(nodes)
    lines = [" · ".join(facts), *sites] if len(facts) > 1 else [" · ".join((*facts, *sites))]
    return Caption(legible(_title(nodes)), tuple(filter(None, lines)))


def loop_title(count: int, steps: int | None) -> str:
    if steps is None:
        return f"Loop × {count:,}"
    return f"Time loop × {count:,}" + (f", {steps} steps each" if steps > 1 else "")


def totals_line(program: Program) -> str:
    total = counts(program.body)
    parts = [f"rank 0 of {len(program.ranks) + 1}"] if program.ranks else []
    parts.append(counted(total["kernel_calls"], "kernel call"))
    if total["exchange_bytes"]:
        size = format_bytes(total["exchange_bytes"])
        parts.append(f"{counted(total['exchanges'], 'exchange')} ({size})")
    if transfers := total["uploads"] + total["downloads"]:
        parts.append(f"{counted(transfers, 'transfer')} ({format_bytes(total['transfer_bytes'])})")
    return " · ".join(parts)


def listed(names: Iterable[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(map(legible, names)))
    more = f" +{len(distinct) - most}" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more


def legible(text: str) -> str:
    """Printable, and short enough for a card."""
    text, half = printable(text), _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}…{text[1 - half :]}"


_QUIET_KINDS = {
    "exchange": "empty exchange",
    "fill": "starting value",
    "bind": "rebinding",
    "custom data": "custom allocation",
}


def _title(nodes: list[dict[str, Any]]) -> str:
    if nodes[0]["kind"] != "view":
        return str(nodes[0]["label"])
    views = [node["op"] for node in nodes]
    verb = "reads"
    if any(view.changed for view in views):
        verb = "writes"
    elif any(view.unseen for view in views):
        verb = "accesses"
    return f"script {verb} {array_label(views[0].target)}"


def _facts(nodes: list[dict[str, Any]]) -> Iterable[str]:
    node, op = nodes[0], nodes[0]["op"]
    if isinstance(op, ops.Transfer):
        yield f"{op.source.side} → {op.target.side}"
    elif node["side"] == Side.DEVICE:
        yield "device"
    if isinstance(op, ops.Exchange) and op.kernel:
        yield legible(op.kernel)
    if isinstance(op, ops.Launch) and op.visits:
        yield (
            counted(op.visits, "cell")
            if op.space
            else f"{op.visits:,} list {'entry' if op.visits == 1 else 'entries'}"
        )
    if node["bytes"] is not None:
        yield format_bytes(node["bytes"])
    if node["peers"]:
        yield legible(f"rank{'s' * (',' in node['peers'])} {node['peers']}")
    if isinstance(op, ops.Launch | ops.Opaque) and op.unseen:
        yield "not analysed"
    if isinstance(op, ops.HostCall) and op.file:
        yield legible(op.file)
    if len(nodes) > 1:
        yield counted(len(nodes), "op")


def _sites(nodes: list[dict[str, Any]]) -> tuple[str, ...]:
    sites = [node["op"].site for node in nodes if node["op"].site]
    if not sites:
        return ()
    first = min((site for site in sites if site.file == sites[0].file), key=lambda s: s.line)
    last = max(site.line for site in sites if site.file == first.file)
    more = f"–{last}" * (last != first.line) + ", …" * any(s.file != first.file for s in sites)
    return (legible(format_site(first)) + more,)


def _array_table(buffers: list[Buffer]) -> tuple[tuple[str, ...], ...]:
    sides: dict[tuple[str, str, str], dict[str, None]] = {}
    for buffer in buffers:
        shape = "×".join(map(str, buffer.shape + buffer.value_shape))
        layout = f"{shape} {legible(buffer.dtype)}"
        key = legible(array_label(buffer)), layout, format_bytes(buffer.nbytes)
        sides.setdefault(key, {})[buffer.side.value] = None
    on_device = any(buffer.side is Side.DEVICE for buffer in buffers)
    rows = [(*key, *[" + ".join(where)] * on_device) for key, where in sides.items()]
    if len(rows) > _MAX_ARRAYS:
        rows[_MAX_ARRAYS - 1 :] = [(f"{len(rows) - _MAX_ARRAYS + 1:,} more",)]
    return tuple(rows)
