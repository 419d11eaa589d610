"""What a node says of its op, in plain values."""

from __future__ import annotations

from typing import TypedDict, assert_never

from graphdh.ir import ops
from graphdh.ir.buffer import Operand, Side
from graphdh.ir.rates import moved_bytes


class Description(TypedDict):
    """docs/graph.md says what each attribute means."""

    kind: str
    label: str
    side: str
    bytes: int | None
    file: str | None
    line: int | None
    seconds: float | None
    peers: str | None
    op: ops.Op


def describe(op: ops.Op) -> Description:
    kind, label = _kind_and_label(op)
    return {
        "kind": kind,
        "label": label,
        "side": _side(op).value,
        "bytes": _bytes(op),
        "file": op.site.file if op.site else None,
        "line": op.site.line if op.site else None,
        "seconds": op.seconds,
        "peers": _peers(op),
        "op": op,
    }


def array_label(operand: Operand) -> str:
    """`u`, or `u~1` if it is of the second data handling, as in the printed program."""
    return f"{operand.array}~{operand.handling}" if operand.handling else operand.array


def _kind_and_label(op: ops.Op) -> tuple[str, str]:
    match op:
        case ops.Allocate(name):
            return "allocate", f"allocate {array_label(name)}"
        case ops.Bind(name, buffer):
            return "bind", f"{'bind' if buffer else 'release'} {array_label(name)}"
        case ops.Swap(first, second):
            return "swap", f"swap {array_label(first)}, {array_label(second)}"
        case ops.Fill(target):
            return "fill", f"fill {array_label(target)}"
        case ops.Transfer(source):
            kind = "upload" if op.upload else "download"
            return kind, f"{kind} {array_label(source)}"
        case ops.Exchange(target):
            return "exchange", f"exchange {array_label(target)}"
        case ops.Launch(kernel):
            return "kernel", kernel.name
        case ops.View(target):
            return "view", f"view {array_label(target)}"
        case ops.HostCall(what):
            return "host call", f"{what} {_arrays(op)}".rstrip()
        case ops.CustomData(what):
            return "custom data", f"{what} {op.name}"
        case ops.Opaque(what):
            return "opaque", what
        case _:
            assert_never(op)


def _arrays(op: ops.Op) -> str:
    return ", ".join(dict.fromkeys(array_label(effect.operand) for effect in op.effects))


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
    if isinstance(op, ops.Allocate):
        return op.buffer.nbytes
    # A count of 0 visits may also mean that the count is unknown.
    return None if isinstance(op, ops.Launch) and not op.visits else moved_bytes(op)
