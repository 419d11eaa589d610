"""`save_all` and `load_all`: the serial `.npz` file, passed through memory a slab at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy

from graphdh.arrays import HostArray
from graphdh.ir.region import Box
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.gathering import gathered
from graphdh.mpi.held import Held
from graphdh.mpi.meetings import on_all_ranks, together
from graphdh.mpi.selection import index_of, overlap
from graphdh.mpi.world import RANK, SIZE

FileName: TypeAlias = str | os.PathLike[str] | IO[bytes]

_SLAB_BYTES = 1 << 26


def save(filename: FileName, arrays: Mapping[str, Held], compressed: bool) -> None:
    """The root writes. The file is complete when any rank returns."""
    slabs = _gathered_slabs(arrays)

    def write() -> None:
        try:
            if RANK == 0:
                _write(_path(filename), slabs, ZIP_DEFLATED if compressed else ZIP_STORED)
        finally:  # The other ranks send all of theirs, whatever becomes of the file.
            for *_, parts in slabs:
                list(parts)

    _path(filename)
    together("save_all")
    on_all_ranks("save_all", write)


def _gathered_slabs(
    arrays: Mapping[str, Held],
) -> list[tuple[str, Held, Iterator[HostArray | None]]]:
    def parts(held: Held) -> Iterator[HostArray | None]:
        for slab in _slabs(_serial_shape(held), 0, held.array.dtype.itemsize):
            yield gathered(held, slab[: len(held.buffer.shape)])

    return [(name, held, parts(held)) for name, held in arrays.items()]


def _write(
    path: str, slabs: Iterable[tuple[str, Held, Iterator[HostArray | None]]], method: int
) -> None:
    with ZipFile(path, "w", method) as archive:
        for name, held, parts in slabs:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": npy.dtype_to_descr(held.array.dtype), "fortran_order": False}
                npy.write_array_header_2_0(member, header | {"shape": _serial_shape(held)})
                member.writelines(part.tobytes() for part in parts if part is not None)


def loadable(filename: FileName, arrays: Mapping[str, Held]) -> list[str]:
    """The arrays that the file has in the right shape. As stock does, it says which it skips."""
    names = []
    with ZipFile(_path(filename, to_load=True)) as archive:
        for name, held in arrays.items():
            saved = None
            if f"{name}.npy" in archive.namelist():
                with archive.open(f"{name}.npy") as member:
                    saved = _header(member)[0]
            if saved == _serial_shape(held):
                names.append(name)
            elif RANK == 0:
                has = f"has it with the shape {saved}" if saved else "does not have it"
                print(f"Skipping read data {name} because the file {has}")
    return names


def load(filename: FileName, arrays: Mapping[str, Held]) -> None:
    """Each rank reads all that it holds, ghost cells included."""
    with ZipFile(_path(filename, to_load=True)) as archive:
        for name, held in arrays.items():
            buffer = held.buffer
            assert buffer.block
            box = (*buffer.block.held(buffer.ghost_layers), *map(range, buffer.value_shape))
            with archive.open(f"{name}.npy") as member:
                shape, fortran, dtype = _header(member)
                for slab in _slabs(shape, len(shape) - 1 if fortran else 0, dtype.itemsize):
                    sizes = [len(axis) for axis in slab]
                    values = np.frombuffer(member.read(math.prod(sizes) * dtype.itemsize), dtype)
                    values = values.reshape(sizes, order="F" if fortran else "C")
                    part = overlap(slab, box)
                    np.copyto(held.array[index_of(part, box)], values[index_of(part, slab)])


def _slabs(shape: tuple[int, ...], axis: int, itemsize: int) -> Iterator[Box]:
    """Each has about one rank's share of the array at most, but at least one index of the axis."""
    layer = math.prod(shape) // shape[axis] * itemsize
    thickness = max(min(shape[axis] // SIZE, _SLAB_BYTES // max(layer, 1)), 1)
    box = tuple(map(range, shape))
    for start in range(0, shape[axis], thickness):
        yield (*box[:axis], box[axis][start : start + thickness], *box[axis + 1 :])


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """An .npy file's shape, whether it is in Fortran's order, and its type."""
    first = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(member)


def _serial_shape(held: Held) -> tuple[int, ...]:
    return routes.whole(held.buffer).shape + held.buffer.value_shape


def _path(filename: FileName, to_load: bool = False) -> str:
    if not isinstance(filename, str | bytes | os.PathLike):
        raise NotDistributable("under MPI, all ranks use the file: give its name, and no open file")
    path = os.fsdecode(filename)
    has_suffix = ".npz" in path if to_load else path.endswith(".npz")  # as stock decides
    return path if has_suffix else f"{path}.npz"
