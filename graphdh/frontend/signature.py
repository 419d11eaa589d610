"""What a kernel takes, read from its parameter list alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pystencils import FieldType
from pystencils.codegen.properties import FieldBasePtr, FieldShape, FieldStride
from pystencils.types import PsPointerType

from graphdh.ir.buffer import Side
from graphdh.ir.kernel import Parameter, Role


@dataclass(frozen=True)
class Signature:
    """The keywords that a compiled kernel looks at. It ignores all others."""

    side: Side
    arrays: tuple[str, ...]
    """Fields, index lists and the results of reductions."""
    scalars: tuple[str, ...]
    index_lists: frozenset[str]
    writable: frozenset[str]
    """The arrays that it does not take as const."""


def signature(kernel: Any) -> Signature:
    described = parameters(kernel)
    arrays = dict.fromkeys(p.argument for p in described if p.role is not Role.SCALAR)
    pairs = zip(kernel.parameters, described, strict=True)
    fields = kernel.get_fields()
    return Signature(
        Side.DEVICE if kernel.target.is_gpu() else Side.HOST,
        tuple(arrays),
        tuple(p.argument for p in described if p.role is Role.SCALAR),
        frozenset(f.name for f in fields if getattr(f, "field_type", None) == FieldType.INDEXED),
        frozenset(
            p.argument for c, p in pairs if p.role is Role.DATA and not c.dtype.base_type.const
        ),
    )


def parameters(kernel: Any) -> tuple[Parameter, ...]:
    """The parameters of the kernel's C function, in order."""
    return tuple(map(_parameter, kernel.parameters))


def _parameter(parameter: Any) -> Parameter:
    name, ctype = parameter.name, parameter.dtype.c_string()
    for kind, role in (
        (FieldBasePtr, Role.DATA),
        (FieldShape, Role.SHAPE),
        (FieldStride, Role.STRIDE),
    ):
        if found := parameter.get_properties(kind):
            first = min(found, key=lambda each: each.field.name)
            return Parameter(name, ctype, role, first.field.name, getattr(first, "coordinate", 0))
    return Parameter(
        name, ctype, Role.DATA if isinstance(parameter.dtype, PsPointerType) else Role.SCALAR, name
    )
