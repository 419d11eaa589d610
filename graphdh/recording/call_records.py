"""The public record of a call, derived from its op."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import assert_never

from graphdh import records
from graphdh.arrays import Array
from graphdh.ir import ops
from graphdh.ir.buffer import Operand, Side
from graphdh.recording.call import Call, Scalars
from graphdh.recording.recorder import Recorder
from graphdh.records import DataTransferKind, Field, Record


def record_of(recorder: Recorder, call: Call, execution: int) -> Record:
    record = _record(recorder, call, call.scalars_at(execution))
    return replace(record, file=call.site.file, line=call.site.line)


def _record(recorder: Recorder, call: Call, scalars: Scalars) -> Record:
    op, detail = call.op, call.detail

    def field(operand: Operand) -> Field | None:
        return recorder.buffers.field(operand.handling, operand.array)

    match op:
        case ops.Allocate():
            return records.DataTransfer(field(op.name), _on(op.name.side, "ALLOC"))
        case ops.Bind():
            return records.HostAccess(field(op.name), "replace" if op.buffer else "delete")
        case ops.Swap():
            return records.Swap(field(op.first), _on(op.first.side, "SWAP"), field(op.second))
        case ops.Fill():
            return records.Fill(field(op.target), scalars["value"])
        case ops.Transfer():
            return records.DataTransfer(field(op.target), _towards(op.target.side))
        case ops.Exchange() | ops.Opaque():  # `detail` is the stencil.
            target = call.operands[0]
            return records.Communication(field(target), _on(target.side, "COMMUNICATION"), detail)
        case ops.Launch():  # `detail` is the compiled kernel.
            arrays = {a.field: _getter(recorder, call, a) for a in op.arguments if a.pinned}
            fixed = {name: value for name, value in op.scalars if isinstance(value, int | float)}
            return records.KernelCall(detail, records.Arguments({**fixed, **scalars}, arrays))
        case ops.View():  # `detail` is the array's name at the time, if it is a container's.
            named = recorder.buffers.field(op.target.handling, str(detail)) if detail else None
            return records.HostAccess(named, "held view" if op.held else "view", op.writable)
        case ops.HostCall():
            fields = tuple(each for each in map(field, call.operands) if each is not None)
            return _host_call(op, fields, detail, scalars)
        case ops.CustomData():  # `detail` is the side that it makes or writes.
            side = Side(str(detail))
            kind = _on(side, "ALLOC") if op.what == "allocate" else _towards(side)
            return records.CustomData(op.name, kind)
        case _:
            assert_never(op)


def _host_call(
    op: ops.HostCall, fields: tuple[Field, ...], detail: object, scalars: Scalars
) -> Record:
    first = fields[0] if fields else None
    match op.what:
        case "gather_array":
            return records.DataTransfer(first, DataTransferKind.HOST_GATHER)
        case "fill":  # `detail` is the value, if that is a real number.
            return records.Fill(first, detail if isinstance(detail, int | float) else None)
        case "vtk" | "save_all" | "load_all":
            step = int(scalars["step"]) if "step" in scalars else None
            return records.FileAccess(fields, op.what, op.file or "", step)
        case _:  # `detail` is the operation, if a sequence is reduced.
            return records.Reduction(first, str(detail or op.what))


def _getter(recorder: Recorder, call: Call, argument: ops.Argument) -> Callable[[], Array | None]:
    """The array while it lives, without keeping it alive."""
    return call.stock.foreign_arrays.get(argument.field) or partial(_leased, recorder, argument)


def _leased(recorder: Recorder, argument: ops.Argument) -> Array | None:
    with recorder.lock:
        memory = recorder.buffers.memory(argument.effect.operand)
        return recorder.lease(memory, argument.window) if memory else None


def _on(side: Side, what: str) -> DataTransferKind:
    return DataTransferKind[f"{side.name}_{what}"]


def _towards(side: Side) -> DataTransferKind:
    return DataTransferKind[f"{side.other.name}_TO_{side.name}"]
