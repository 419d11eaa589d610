"""What a node says of its op, in plain values."""

from __future__ import annotations

from typing import Any, assert_never

from graphdh.ir import ops
from graphdh.ir.buffer import Side


def describe(op: ops.Op) -> dict[str, Any]:
    kind, label = _kind_and_label(op)
    return {
        "kind": kind,
        "label": label,
        "side": _side(op).value,
        "bytes": _bytes(op),
        "file": op.site and op.site.file,
        "line": op.site and op.site.line,
        "seconds": op.seconds,
        "peers": _peers(op),
        "op": op,
    }


def _kind_and_label(op: ops.Op) -> tuple[str, str]:
    match op:
        case ops.Allocate(name):
            return "allocate", f"allocate {name.array}"
        case ops.Bind(name, buffer):
            return "bind", f"{'bind' if buffer else 'release'} {name.array}"
        case ops.Swap(first, second):
            return "swap", f"swap {first.array}, {second.array}"
        case ops.Fill(target):
            return "fill", f"fill {target.array}"
        case ops.Transfer(source):
            kind = "upload" if op.upload else "download"
            return kind, f"{kind} {source.array}"
        case ops.Exchange(target):
            return "exchange", f"exchange {target.array}"
        case ops.Launch(kernel):
            return "kernel", kernel.name
        case ops.View(target):
            return "view", f"view {target.array}"
        case ops.HostCall(what):
            return "host call", f"{what} {_arrays(op)}".rstrip()
        case ops.CustomData(what):
            return "custom data", f"{what} {op.name}"
        case ops.Opaque(what):
            return "opaque", what
        case _:
            assert_never(op)


def _arrays(op: ops.Op) -> str:
    return ", ".join(dict.fromkeys(effect.operand.array for effect in op.effects))


def _side(op: ops.Op) -> Side:
    match op:
        case ops.Allocate(name) | ops.Bind(name) | ops.Swap(name):
            return name.side
        case ops.Launch(kernel):
            return kernel.side
        case _:  # a transfer's last effect is on its target
            return op.effects[-1].operand.side if op.effects else Side.HOST


def _peers(op: ops.Op) -> str | None:
    copies = op.copies if isinstance(op, ops.Exchange) else ()
    peers = {copy.peer for copy in copies if copy.peer is not None}
    return ", ".join(map(str, sorted(peers))) or None


def _bytes(op: ops.Op) -> int | None:
    match op:
        case ops.Allocate():
            return op.buffer.nbytes
        case ops.Transfer() | ops.Exchange():
            return op.nbytes
        case ops.Launch(kernel) if kernel.bytes_per_cell is not None and op.visits:
            return kernel.bytes_per_cell * op.visits
        case _:
            return None
