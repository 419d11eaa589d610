"""What a kernel takes, read from its parameter list alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pystencils import Field, FieldType
from pystencils.codegen import Kernel
from pystencils.codegen import Parameter as StockParameter
from pystencils.codegen.properties import FieldBasePtr, FieldShape, FieldStride
from pystencils.types import PsPointerType, PsScalarType, PsType

from graphdh.arrays import Array
from graphdh.ir.body.expressions import Type
from graphdh.ir.buffer import Side
from graphdh.ir.kernel import Parameter, Role


@dataclass(frozen=True)
class Signature:
    """The keywords that a compiled kernel takes. It ignores all others."""

    side: Side
    arrays: tuple[str, ...]
    """Fields, index lists and the results of reductions."""
    scalars: tuple[str, ...]
    index_lists: frozenset[str]
    writable: frozenset[str]
    """The arrays that it does not take as const."""


def signature(kernel: Kernel) -> Signature:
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


def stable_name(kernel: Kernel) -> str:
    """Its name, the same in every process; "kernel" if it has none."""
    return without_hashes(kernel.name) or "kernel"


def without_hashes(text: str) -> str:
    """`ps.flow` names a graph or a node after its `hash()`, which changes with each process."""
    return re.sub(r"(?:_|\b)(?:flowgraph|subgraph|equationsblock|cases)_[0-9a-f]{6}\b", "", text)


def parities(kernel: Kernel) -> tuple[str, ...]:
    """The scalars that say in which half of its in-place streaming each of its lattices is."""
    symbols = (getattr(field, "timestep_symbol", None) for field in kernel.get_fields())
    names = {symbol.name for symbol in symbols if symbol is not None}
    return tuple(each.name for each in kernel.parameters if each.name in names)


def scalar_types(kernel: Kernel) -> dict[str, np.dtype[np.generic]]:
    pairs = zip(kernel.parameters, parameters(kernel), strict=True)
    return {c.name: c.dtype.numpy_dtype for c, p in pairs if p.role is Role.SCALAR}


def fits(kernel: Kernel, arrays: Mapping[str, Array]) -> bool:
    """Whether the compiled kernel is sure to accept these arrays. False may mean "cannot tell"."""
    domains = set()
    for parameter in kernel.parameters:
        if not isinstance(parameter.dtype, PsPointerType):
            continue
        field = parameter.fields[0] if parameter.fields else None
        if not isinstance(field, Field):
            return False
        array = arrays[field.name]
        dimensions = (
            field.spatial_dimensions if field.index_shape in ((), (1,)) else len(field.shape)
        )
        # A struct goes in as bytes, and a dtype may be left to the kernel's configuration.
        dtype = getattr(field.dtype, "numpy_dtype", parameter.dtype.base_type.numpy_dtype)
        if _elements(array.dtype) != _elements(dtype) or len(array.shape) != dimensions:
            return False
        actual = (*array.shape, *(stride // array.dtype.itemsize for stride in array.strides))
        for wanted, has in zip(
            (*field.shape[:dimensions], *field.strides[:dimensions]), actual, strict=True
        ):
            if not getattr(wanted, "free_symbols", None) and wanted != has:
                return False
        if field.field_type == FieldType.GENERIC:
            domains.add(array.shape[: field.spatial_dimensions])
    return len(domains) <= 1


def _elements(dtype: np.dtype[np.generic]) -> object:
    """Stock takes any struct for any other."""
    return "struct" if dtype.names else dtype


def parameters(kernel: Kernel) -> tuple[Parameter, ...]:
    """The parameters of the kernel's C function, in order."""
    return tuple(map(_parameter, kernel.parameters))


def type_of(dtype: PsType | None) -> Type:
    if isinstance(dtype, PsScalarType):
        return Type(dtype.numpy_dtype.name)
    return Type.POINTER if isinstance(dtype, PsPointerType) else Type.OTHER


def _parameter(parameter: StockParameter) -> Parameter:
    for kind, role in (
        (FieldBasePtr, Role.DATA),
        (FieldShape, Role.SHAPE),
        (FieldStride, Role.STRIDE),
    ):
        if found := parameter.get_properties(kind):
            first = min(found, key=lambda each: each.field.name)
            return Parameter(role, first.field.name, getattr(first, "coordinate", 0))
    if isinstance(parameter.dtype, PsPointerType):
        return Parameter(Role.DATA, parameter.name)
    return Parameter(Role.SCALAR, parameter.name, type=type_of(parameter.dtype))
