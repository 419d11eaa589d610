"""VTK output: each rank writes its piece, and the root a `.pvti` file that ParaView opens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias
from xml.etree import ElementTree

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.block import Block
from graphdh.mpi.world import RANK, SIZE

Conversion: TypeAlias = Callable[[str, HostArray, int], Iterator[tuple[str, HostArray]]]
"""From an array's name, values and spatial dimensions to VTK's arrays. All have four axes."""

_KINDS = {"f": "Float", "i": "Int", "u": "UInt", "b": "UInt"}


def cell_data(name: str, values: HostArray, dim: int) -> Iterator[tuple[str, HostArray]]:
    """As in stock's files: a scalar, a vector of three, or else one array for each value."""
    count = values.shape[-1]
    if count == 1:
        yield name, values
    elif count == dim:
        yield name, np.pad(values, [(0, 0)] * 3 + [(0, 3 - dim)])
    else:
        yield from ((f"{name}[{at}]", values[..., at : at + 1]) for at in range(count))


def flag_data(
    masks: Mapping[int, str], _: str, flags: HostArray, __: int
) -> Iterator[tuple[str, HostArray]]:
    return ((name, flags & flags.dtype.type(mask) > 0) for mask, name in masks.items())


def write(
    stem: str, block: Block, outer: int, arrays: Mapping[str, HostArray], convert: Conversion
) -> None:
    """`arrays` are the cells that this rank owns, with `outer` ghost layers around the domain."""
    dim, data = len(block.domain), dict[str, HostArray]()
    for name, values in arrays.items():
        cells = (*values.shape[:dim], 1, 1)[:3]
        data.update(convert(name, values.reshape(*cells, -1), dim))
    _write_piece(Path(f"{stem}_{RANK}.vti"), _extent(block, outer), data)
    if RANK == 0:
        whole = Block(block.domain, block.periodicity, (1,) * dim, (0,) * dim)
        root, image = _document("PImageData", _extent(whole, outer))
        described = ElementTree.SubElement(image, "PCellData")
        for name, values in data.items():
            ElementTree.SubElement(described, "PDataArray", _attributes(name, values))
        for rank in range(SIZE):
            extent, source = _extent(block.of_rank(rank), outer), f"{Path(stem).name}_{rank}.vti"
            ElementTree.SubElement(image, "Piece", Extent=extent, Source=source)
        ElementTree.ElementTree(root).write(f"{stem}.pvti", "utf-8", xml_declaration=True)


def _write_piece(path: Path, extent: str, data: Mapping[str, HostArray]) -> None:
    root, image = _document("ImageData", extent)
    cells = ElementTree.SubElement(
        ElementTree.SubElement(image, "Piece", Extent=extent), "CellData"
    )
    offset = 0
    for name, values in data.items():
        attributes = _attributes(name, values)
        ElementTree.SubElement(
            cells, "DataArray", attributes, format="appended", offset=str(offset)
        )
        offset += 8 + values.nbytes
    with path.open("wb") as file:
        file.write(ElementTree.tostring(root).removesuffix(b"</VTKFile>"))
        file.write(b'<AppendedData encoding="raw">_')
        for values in data.values():
            little = values.astype(values.dtype.newbyteorder("<"), copy=False)
            file.write(values.nbytes.to_bytes(8, "little") + little.transpose(2, 1, 0, 3).tobytes())
        file.write(b"</AppendedData></VTKFile>\n")


def _document(kind: str, extent: str) -> tuple[ElementTree.Element, ElementTree.Element]:
    root = ElementTree.Element(
        "VTKFile", type=kind, version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    return root, ElementTree.SubElement(
        root, kind, WholeExtent=extent, Origin="0 0 0", Spacing="1 1 1"
    )


def _attributes(name: str, values: HostArray) -> dict[str, str]:
    kind = f"{_KINDS[values.dtype.kind]}{8 * values.itemsize}"
    return {"Name": name, "type": kind, "NumberOfComponents": str(values.shape[-1])}


def _extent(block: Block, outer: int) -> str:
    axes = (*block.owned(outer), range(1), range(1))[:3]
    return " ".join(f"{axis.start} {axis.stop}" for axis in axes)
