"""Stand-ins for two parts of `SerialDataHandling`: its array handler, and its blocks."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from pystencils.datahandling import serial_datahandling
from pystencils.datahandling.blockiteration import SerialBlock


class NoDevice:
    """The array handler where there is no GPU. It names the way out."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotImplementedError(
            "this needs a GPU, and CuPy is not installed. To run without one, use "
            "`graphdh run --simulate-gpu` or pass `simulate_gpu=True`."
        )


class LazyBlock(SerialBlock):  # type: ignore[misc]
    """A block that leases an array only when asked for it, so that holding the block is free."""

    def __init__(self, block: SerialBlock, for_script: Callable[[object], object]) -> None:
        self.__dict__.update(vars(block))
        self._for_script = for_script

    def __getitem__(self, name: str) -> object:
        return self._for_script(super().__getitem__(name))


def allocates_empty(frame: FrameType) -> bool:
    """Whether this is pystencils' own `add_array`, whose arrays hold no values yet."""
    return frame.f_code.co_name == "add_array" and frame.f_globals is vars(serial_datahandling)
