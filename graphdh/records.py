"""The entries of a call queue."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as declared
from enum import StrEnum
from typing import Any, TypeAlias

Field: TypeAlias = Any
"""A pystencils `Field`."""


class DataTransferKind(StrEnum):
    UNKNOWN = "UNKNOWN"
    HOST_ALLOC = "HOST_ALLOC"
    DEVICE_ALLOC = "DEVICE_ALLOC"
    HOST_TO_DEVICE = "HOST_TO_DEVICE"
    DEVICE_TO_HOST = "DEVICE_TO_HOST"
    HOST_COMMUNICATION = "HOST_COMMUNICATION"
    DEVICE_COMMUNICATION = "DEVICE_COMMUNICATION"
    HOST_SWAP = "HOST_SWAP"
    DEVICE_SWAP = "DEVICE_SWAP"
    HOST_GATHER = "HOST_GATHER"
    DEVICE_GATHER = "DEVICE_GATHER"

    def is_alloc(self) -> bool:
        return self in (DataTransferKind.HOST_ALLOC, DataTransferKind.DEVICE_ALLOC)

    def is_transfer(self) -> bool:
        return self in (DataTransferKind.HOST_TO_DEVICE, DataTransferKind.DEVICE_TO_HOST)


@dataclass(frozen=True, kw_only=True)
class Record:
    """One call. `file` and `line` are the innermost frame of the user's code."""

    file: str | None = declared(default=None, compare=False, repr=False)
    line: int | None = declared(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class DataTransfer(Record):
    """An allocation, an upload, a download or a `gather_array`."""

    field: Field
    kind: DataTransferKind


@dataclass(frozen=True)
class Swap(DataTransfer):
    destination: Field


@dataclass(frozen=True)
class Communication(DataTransfer):
    """One array's ghost layers were exchanged."""

    stencil: Any = None


class Arguments(Mapping[str, Any]):
    """The scalars and arrays passed for a kernel's parameters.

    Arrays are held weakly: one that is gone reads as None. Between records only the scalars count.
    """

    def __init__(self, scalars: Mapping[str, Any], arrays: Mapping[str, Callable[[], Any]]) -> None:
        self._scalars, self._arrays = scalars, arrays

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]() if name in self._arrays else self._scalars[name]

    def __contains__(self, name: object) -> bool:
        return name in self._scalars or name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter((*self._arrays, *self._scalars))

    def __len__(self) -> int:
        return len(self._arrays) + len(self._scalars)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Arguments):
            return self._scalars == other._scalars
        return (
            isinstance(other, Mapping)
            and other.keys() == self.keys()
            and all(other[name] == value for name, value in self._scalars.items())
        )

    def __hash__(self) -> int:
        return hash(frozenset(self._scalars.items()))

    def __repr__(self) -> str:
        arrays = (f"{name!r}: <array>" for name in self._arrays)
        scalars = (f"{name!r}: {value!r}" for name, value in self._scalars.items())
        return "{" + ", ".join((*arrays, *scalars)) + "}"


@dataclass(frozen=True)
class KernelCall(Record):
    kernel: Any
    """The compiled kernel."""
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class TimeloopRun(Record):
    time_steps: int
    calls: Sequence[Record]
    """What the run did, its pre- and post-run functions included."""
    _timeloop: Callable[[], Any] = declared(compare=False, repr=False)
    asts: tuple[Any, ...] = declared(compare=False, repr=False)
    """The pystencils `Kernel`s that it called, each once."""

    @property
    def timeloop(self) -> Any:
        """The `TimeLoop`, or None once that is gone."""
        return self._timeloop()


@dataclass(frozen=True)
class Fill(Record):
    field: Field
    value: int | float | None
    """As the array's dtype holds it; None if it is no real number."""


@dataclass(frozen=True)
class HostAccess(Record):
    """The script reached an array. `field` is None for an array that is not the handling's."""

    field: Field | None
    how: str
    """"view", "held view", "replace" or "delete"."""
    writable: bool = True


@dataclass(frozen=True)
class CustomData(Record):
    name: str
    kind: DataTransferKind


@dataclass(frozen=True)
class Reduction(Record):
    """`min` or `max` of an array, or the reduction of a sequence, for which `field` is None."""

    field: Field | None
    operation: str


@dataclass(frozen=True)
class FileAccess(Record):
    fields: tuple[Field, ...]
    how: str
    """"vtk", "save_all" or "load_all"."""
    path: str
    step: int | None = None
